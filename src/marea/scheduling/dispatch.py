"""Starts, resizes and ends jobs in the books, and keeps the bills in step."""

from marea.model.job import JobState
from marea.model.units import Seconds
from marea.scheduling.actions import Action, Command, Motive, Resize, Start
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
        self.gates, self._loan_discount = gates, loan_discount
        self._jobs = gates.jobs
        self.actions: list[Action] = []
        self.billing = True
        """A replay whose policy never asks for fair-share turns this off."""

    def admit(self, job: Job, base: Spot, due: Seconds) -> None:
        self.ledger.claim(job, base, due)
        if self.quotas.active:
            self.quotas.count(job, base.ranks)

    def start(self, job: Job, spot: Spot, now: Seconds) -> None:
        """A job that was not admitted first is admitted now, to all of its spot."""
        cohort = job.cohort
        if job.base:
            self.ledger.hold(job, spot)
        else:
            self.ledger.take(job, spot, now + cohort.duration)
            if self.quotas.active:
                self.quotas.count(job, spot.ranks)
        job.started = now
        if self.billing:
            self.bill(job, now, jobs=1)
        if job.id in self.gates.watchers:
            self.gates.note(job.id, JobState.RUNNING, now)
        limit, partition = cohort.demand.time_limit, spot.shape.partition.name
        start = Start(job.id, spot.ranks, spot.cores, spot.allocation, limit, partition)
        if job.gigahertz:
            start.gigahertz, start.time_limit = job.gigahertz, job.time_limit
        self.actions.append(start)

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
        if self.billing and job.spot:
            self.fair_share.charge(job.cohort.association, -job.rate, -1, now)
        self.ledger.release(job)
        if self.quotas.active:
            self.quotas.count(job, 0)

    def drop_actions(self, job: Job) -> None:
        """It has ended between an event that called for them and the pass that gives them out."""
        self.actions = [
            one for one in self.actions if isinstance(one, Command) or one.job != job.id
        ]

    def admitted(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.base]

    def extend_overdue(self, now: Seconds) -> None:
        """A job that has outlasted its plan is now expected to run to its limit."""
        for job in [job for job in self._jobs.values() if job.base and job.due <= now]:
            self.ledger.claim(job, job.base, self.limit_end(job, now))

    @staticmethod
    def limit_end(job: Job, now: Seconds) -> Seconds:
        started = now if job.started is None else job.started
        end = started + job.paused + (job.time_limit or UNLIMITED)
        return end if end > now else now + OVERRUN
