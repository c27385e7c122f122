"""Why each job waits, in a few words, and when it should start if every job runs to its limit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marea.model.job import JobId
from marea.model.units import Seconds
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Job, Reservation
from marea.scheduling.outlook import Outlook

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

DEEPEST = 2000
"""How far down the queue the start of one job, asked for by name, is still worked out."""


class Forecast:
    """Books the queue, in order, into a timeline of its own. It changes no job's turn."""

    def __init__(self, engine: "Engine", now: Seconds) -> None:
        engine.plan.begin(now)
        self._engine, self._plan, self._now = engine, engine.plan, now
        self.order = self._plan.in_order(engine.queue)
        self.booked: list[tuple[Job, Reservation]] = []
        self._obstacles: dict[object, str | None] = {}
        self._led: set[str] = set()
        """Partitions whose first job has been seen."""

    def outlooks(self, limit: int) -> dict[JobId, Outlook]:
        engine = self._engine
        lines = [(job, self._promised(job)) for job in engine.loans.promised]
        lines += self._queued(self.order, limit)
        lines += [(job, self._gated(job)) for job in engine.gates.waiting]
        return {job.id: outlook for job, outlook in lines if not (job.spot or job.enlarges)}

    def outlook_of(self, job: Job) -> Outlook:
        """Afterwards the plan's timeline holds the reservations of the jobs ahead of this one."""
        if job in self._engine.gates.waiting:
            return self._gated(job)
        if job.base:
            return self._promised(job)
        *_, (_, outlook) = self._queued(self.order[: self.order.index(job) + 1], DEEPEST)
        if self.booked and self.booked[-1][0] is job:
            self._plan.timeline().occupy(job, self.booked.pop()[1], -1)
        return outlook

    def obstacle(self, job: Job) -> str | None:
        """What, other than its turn, keeps a job in the queue from starting."""
        if not self._plan.restricted:
            return None
        if job.cohort not in self._obstacles:
            engine, reason = self._engine, None
            if not engine.ledger.in_service(job):
                up = any(shape.partition.up for shape in job.cohort.demand.shapes)
                absent = "lease" if engine.cluster.leasing else "nodes drained"
                reason = absent if up else "partition down"
            elif limit := engine.quotas.obstacle(job, job.sizes[0]):
                reason = "array throttle" if limit.startswith("its array") else "user limit"
            self._obstacles[job.cohort] = reason
        return self._obstacles[job.cohort]

    def _queued(self, jobs: list[Job], limit: int) -> Iterator[tuple[Job, Outlook]]:
        plan, now = self._plan, self._now
        if limit and jobs:
            plan.book_kept()
            self.booked = [(job, job.reservation) for job in plan.kept if job.reservation]
        after: dict[object, Seconds] = {}
        last, repeats = None, 0
        for place, job in enumerate(jobs):
            if obstacle := self.obstacle(job):
                yield job, self._outlook(job, obstacle, None)
                continue
            partition, reservation = job.cohort.demand.partition, job.reservation
            reason = "priority" if partition in self._led else "resources"
            self._led.add(partition)
            line = job.cohort if self._engine.policy.backfill.jumps else partition
            if limit and not reservation:
                if repeats:
                    reservation, repeats = last, repeats - 1
                else:
                    reservation = last = plan.timeline().reserve(job, after.get(line, now))
                    # The last job is left a booking of its own, which `outlook_of` lifts.
                    stop = min(place + limit, len(jobs) - 1)
                    if last and (like := _count_like(job, jobs[place + 1 : stop])):
                        repeats = plan.timeline().repeat(job, last, like)
                if reservation:
                    self.booked.append((job, reservation))
                    after[line] = reservation.start
            limit -= limit > 0
            yield job, self._outlook(job, reason, reservation.start if reservation else None)

    def _promised(self, job: Job) -> Outlook:
        gated = self._engine.gated
        return self._outlook(job, (gated and gated.waits_for(job)) or "loan recall", self._now)

    def _gated(self, job: Job) -> Outlook:
        gates = self._engine.gates
        condition = gates.conditions.get(job)
        if job in gates.refusals:
            return Outlook("cluster changed")
        if condition and condition.hopeless:
            return Outlook("dependency never met")
        if job in gates.held:
            return Outlook("held")
        if condition and not condition.met:
            return Outlook("dependency")
        if job in gates.unplanned and gates.is_due(job, self._now):
            return Outlook("choosing machines")
        return self._outlook(job, "begin time", job.spec.begin)

    def _outlook(self, job: Job, reason: str, start: Seconds | None) -> Outlook:
        parts = self._engine.policy.order.parts(job, self._plan)
        if start is not None and start - self._now > UNLIMITED / 2 and reason != "begin time":
            start = None  # it waits for a job that has no limit
        return Outlook(reason, sum(parts.values()) if parts else None, start)


def _count_like(job: Job, following: list[Job]) -> int:
    """How many in a row are of its cohort, and need a reservation."""
    for count, other in enumerate(following):
        if other.cohort is not job.cohort or other.reservation:
            return count
    return len(following)
