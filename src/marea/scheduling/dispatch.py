"""Starts, resizes and ends jobs in the books, and keeps the bills in step."""

from marea.model.job import JobId, JobState
from marea.model.units import Seconds
from marea.scheduling.actions import Action, Motive, Resize, Start
from marea.scheduling.demand import UNLIMITED, Spot
from marea.scheduling.fair_share import FairShare
from marea.scheduling.gates import Gates
from marea.scheduling.job import Job
from marea.scheduling.ledger import Ledger
from marea.scheduling.queue import Queue
from marea.scheduling.quotas import Quotas

OVERRUN: Seconds = 10
"""How much longer a job that is past its limit is expected to take to die."""


class Dispatch:
    def __init__(
        self,
        ledger: Ledger,
        queue: Queue,
        gates: Gates,
        quotas: Quotas,
        fair_share: FairShare,
        loan_discount: float,
    ) -> None:
        self.ledger, self.queue, self.quotas, self.fair_share = ledger, queue, quotas, fair_share
        self._gates, self._loan_discount = gates, loan_discount
        self.admitted: dict[JobId, Job] = {}
        self.actions: list[Action] = []
        self.billing = True
        """A replay whose policy never asks for fair-share turns this off."""

    def admit(self, job: Job, base: Spot, due: Seconds) -> None:
        self.admitted[job.id] = job
        self.ledger.claim(job, base, due)
        if self.quotas.active or job.cohort.throttled_array is not None:
            self.quotas.count(job, base.ranks)

    def start(self, job: Job, spot: Spot, now: Seconds) -> None:
        self.run(job, spot, now, now)
        limit, partition = job.cohort.demand.time_limit, spot.shape.partition.name
        self.actions.append(Start(job.id, spot.ranks, spot.allocation, limit, partition))

    def run(self, job: Job, spot: Spot, started: Seconds, now: Seconds) -> None:
        job.started = started
        self.ledger.hold(job, spot)
        if self.billing:
            self.bill(job, now, jobs=1)
        if job.id in self._gates.watchers:
            self._gates.note(job.id, JobState.RUNNING, now)

    def resize(self, job: Job, spot: Spot, motive: Motive) -> None:
        mechanism = self.ledger.move(job, spot)
        self.actions.append(Resize(job.id, spot.ranks, spot.allocation, mechanism, motive))

    def bill(self, job: Job, now: Seconds, jobs: int = 0) -> None:
        """Charge the job for what it holds from now on."""
        assert job.spot
        rate = job.spot.rate
        if job.elastic and job.spot.ranks > job.elastic.floor:
            rate *= 1 - self._loan_discount * (1 - job.elastic.floor / job.spot.ranks)
        self.fair_share.charge(job.cohort.association, rate - job.rate, jobs, now)
        job.rate = rate

    def dismiss(self, job: Job, now: Seconds) -> None:
        """The job gives up all that it owns and holds."""
        del self.admitted[job.id]
        self.ledger.claim(job, None, 0.0)
        if job.spot:
            self.ledger.hold(job, None)
            if self.billing:
                self.fair_share.charge(job.cohort.association, -job.rate, -1, now)
        if self.quotas.active or job.cohort.throttled_array is not None:
            self.quotas.count(job, 0)

    def extend_overdue(self, now: Seconds) -> None:
        """A job that has outlasted its plan is now expected to run to its limit."""
        for job in [job for job in self.admitted.values() if job.due <= now]:
            self.ledger.claim(job, job.base, self.limit_end(job, now))

    @staticmethod
    def limit_end(job: Job, now: Seconds) -> Seconds:
        started = now if job.started is None else job.started
        end = started + job.paused + (job.time_limit or UNLIMITED)
        return end if end > now else now + OVERRUN
