"""Why each job waits, in a few words, and when it should start if every job runs to its limit.

A deep queue takes seconds to forecast, so the work comes as `Steps`. Between two of them the engine
may hear events and make passes; the answer is then about the queue as it was at the first.
"""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from marea.model.job import JobId
from marea.model.units import Seconds
from marea.scheduling.core_timeline import CoreTimeline
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Job, Reservation
from marea.scheduling.outlook import Outlook
from marea.scheduling.queue import by_place

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]

EXPECTED_STARTS = 1000
"""How far down the queue a listing gives them."""

DEEPEST = 2000
"""How far down the queue the start of one job, asked for by name, is still worked out."""

_KEYS_IN_A_STEP = 1000


def at_once(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class Glance:
    """What can be said of a waiting job without putting the queue in order."""

    def __init__(self, engine: "Engine", now: Seconds) -> None:
        self._engine, self._plan, self._now = engine, engine.plan, now
        self._obstacles: dict[object, str | None] = {}

    def outlook(self, job: Job, earlier: Outlook | None = None) -> Outlook:
        """`earlier` is from a forecast, and tells whose turn it was."""
        if job in self._engine.gates.waiting:
            return self._gated(job)
        if job.base:
            return self._promised(job)
        if obstacle := self.obstacle(job):
            return self._outlook(job, obstacle, None)
        if earlier is None or earlier.reason not in ("priority", "resources"):
            return self._outlook(job, "priority", None)
        start = earlier.expected_start
        return self._outlook(job, earlier.reason, start and max(start, self._now))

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


class Forecast(Glance):
    """Books the queue as it is now, in order, into a timeline of its own. It changes no job's turn.

    It serves one question: `outlooks` or `reach`.
    """

    def __init__(self, engine: "Engine", now: Seconds, books: bool = True) -> None:
        super().__init__(engine, now)
        plan = self._plan
        plan.begin(now)
        self.order = list(engine.queue)
        self._key: Callable[[Job], Any] | None = engine.policy.order.key(plan)
        self.reached: tuple[Job, Outlook] | None = None
        self.found_room = False
        """Whether a time could be booked for the job that was reached, however far off."""
        self._led: set[str] = set()
        """Partitions whose first job has been seen."""
        if books and self.order:
            self.timeline = plan.book_kept()
            if isinstance(self.timeline, CoreTimeline):
                self.timeline.detach()
            plan.begin(now)
        self._kept = {job: job.reservation for job in plan.kept if job.reservation}
        self.booked: list[tuple[Job, Reservation]] = list(self._kept.items())

    def outlooks(self, limit: int) -> Steps[dict[JobId, Outlook]]:
        """Every waiting job, in order, with an expected start for the first `limit`."""
        engine = self._engine
        promised = [job for job in engine.loans.promised if not (job.spot or job.enlarges)]
        found, gated = {job.id: self._promised(job) for job in promised}, list(engine.gates.waiting)
        yield from self._put_in_order()
        yield from self._book(self.order, limit, found)
        for job in gated:
            if job in engine.gates.waiting:
                found[job.id] = self._gated(job)
            elif engine.plan.is_queued(job):
                found[job.id] = self.outlook(job)
            yield
        return found

    def reach(self, job: Job) -> Steps[Outlook]:
        """For a job in the queue. The timeline then holds the reservations of those ahead of it."""
        yield from self._put_in_order()
        outlook = yield from self._book(self.order[: self.order.index(job) + 1], DEEPEST, None)
        self.found_room = any(one is job for one, _ in self.booked)
        if self.booked and self.booked[-1][0] is job:
            self.timeline.occupy(job, self.booked.pop()[1], -1)
        assert outlook
        self.reached = job, outlook
        return outlook

    def in_way_of(self, job: Job) -> list[Job]:
        """The other jobs whose reservations begin before this one would end, if it started now."""
        end = self._now + job.cohort.duration
        return [one for one, booked in self.booked if one is not job and booked.start < end]

    def _put_in_order(self) -> Steps[None]:
        jobs = self.order
        jobs.sort(key=by_place)
        if self._key and len(jobs) > 1:
            keys: list[Any] = []
            for first in range(0, len(jobs), _KEYS_IN_A_STEP):
                yield
                keys += map(self._key, jobs[first : first + _KEYS_IN_A_STEP])
            self.order = [jobs[at] for at in sorted(range(len(jobs)), key=keys.__getitem__)]

    def _book(
        self, jobs: list[Job], limit: int, found: dict[JobId, Outlook] | None
    ) -> Steps[Outlook | None]:
        """Enter each job's outlook in `found`, and return the last one's."""
        after: dict[object, Seconds] = {}
        outlook, last, repeats = None, None, 0
        for place, job in enumerate(jobs):
            yield
            reservation = None
            if not (reason := self.obstacle(job)):
                partition, reservation = job.cohort.demand.partition, self._kept.get(job)
                reason = "priority" if partition in self._led else "resources"
                self._led.add(partition)
                if limit and not reservation:
                    line = job.cohort if self._engine.policy.backfill.jumps else partition
                    if repeats:
                        reservation, repeats = last, repeats - 1
                    else:
                        reservation = last = self.timeline.reserve(job, after.get(line, self._now))
                        # The last job is left a booking of its own, which `reach` lifts.
                        stop = min(place + limit, len(jobs) - 1)
                        if last and (like := self._count_like(job, jobs[place + 1 : stop])):
                            repeats = self.timeline.repeat(job, last, like)
                    if reservation:
                        self.booked.append((job, reservation))
                        after[line] = reservation.start
                limit -= limit > 0
            if found is not None or job is jobs[-1]:
                outlook = self._outlook(job, reason, reservation.start if reservation else None)
                if found is not None and not job.enlarges:
                    found[job.id] = outlook
        return outlook

    def _count_like(self, job: Job, following: list[Job]) -> int:
        """How many in a row are of its cohort, and need a reservation."""
        for count, other in enumerate(following):
            if other.cohort is not job.cohort or other in self._kept:
                return count
        return len(following)


def outlook_of(engine: "Engine", job: Job, now: Seconds) -> Steps[Outlook]:
    """It is about the queue as it is at this call, so the job may leave before the first step."""
    if job.base or job in engine.gates.waiting:
        engine.plan.begin(now)
        return _known(Glance(engine, now).outlook(job))
    return Forecast(engine, now).reach(job)


def _known(outlook: Outlook) -> Steps[Outlook]:
    yield
    return outlook
