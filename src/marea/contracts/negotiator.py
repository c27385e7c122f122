"""The negotiator: it lets a short job past long ones, which checkpoint, wait and resume.

Nobody starves. A job is stopped a few times at most, must run between two stops for longer than one
delays it, and is next in line once the short job has started.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from marea.contracts.monitor import Monitor
from marea.contracts.permission import Permit, expected_left, length_of, permit
from marea.contracts.words import listed
from marea.model.job import JobId
from marea.model.units import Seconds, format_duration, plural
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Rule
from marea.scheduling.events import Notice, Unsaved
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

MOST_STOPS = 3

CONSIDERED = 8
"""Of the waiting jobs, so many at the head of the line may have others stopped."""

STOPPING: Seconds = 1.0
"""A job that is being stopped is planned to end this soon, so that nothing backfills before it."""


class Negotiator(Rule):
    name = "pre-emption"

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._guest: Job | None = None
        """The job for which others are being stopped, until it is admitted."""
        self._owed: dict[JobId, JobId] = {}
        """The jobs that were stopped and have not resumed, with the job that each gave way to."""
        self._rests: dict[JobId, Seconds] = {}
        """For how long each must run after it has resumed."""
        self._unsaved: set[JobId] = set()

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        job = plan.jobs.get(notice.job) if isinstance(notice, Unsaved) else None
        if job and job.suspending and self._owed.pop(job.id, None) is not None:
            self._unsaved.add(job.id)
            self._monitor.stops[job.id] -= 1
            self._guest = None
            plan.reprieve(job, now)

    def leave(self, job: Job) -> None:
        if not job.suspending:
            self._owed.pop(job.id, None)
            self._rests.pop(job.id, None)
            self._monitor.stops.pop(job.id, None)
        self._unsaved.discard(job.id)

    def prepare(self, plan: Plan) -> None:
        owed = [plan.jobs.get(number) for number in self._owed]
        stopping = [job for job in owed if job and job.suspending]
        for job in stopping:
            plan.ledger.claim(job, job.base, plan.now + STOPPING)
        guest = self._guest
        if guest and (not _waits(guest, plan) or plan.put_first(guest) or not stopping):
            self._guest = None
        for number, other in zip(list(self._owed), owed, strict=True):
            if other and other.suspending:
                continue
            if not other or other.base or (plan.is_queued(other) and plan.put_first(other)):
                del self._owed[number]

    def apply(self, plan: Plan) -> None:
        if self._owed or not plan.queue.length:
            return
        for job in islice(filter(plan.may_run, plan.line()), CONSIDERED):
            if victims := self._permit(job, plan).victims:
                self._stop(victims, job, plan)
                return
        for number, rest in self._rests.items():
            other = plan.jobs.get(number)
            if other and other.started is not None and other.started + rest > plan.now:
                plan.wake_at(other.started + rest)

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        if job.id in self._owed:
            verb = "is being" if job.suspending else "was"
            yield (
                f"It {verb} checkpointed and stopped to let job {self._owed[job.id]} pass, and "
                "resumes before any other job."
            )
        elif job is self._guest:
            yield f"Longer jobs are saving their state to let it pass: {listed(list(self._owed))}."
        elif plan.is_queued(job) and plan.may_run(job) and plan.ledger.shortage(job):
            first = "jobs that were stopped earlier must resume first"
            refusal = first if self._owed else self._permit(job, plan).refusal
            yield f"No job is stopped for it, because {refusal or 'it is too far down the line'}."
        elif plan.is_queued(job) and (owed := [one for one in self._owed if one != job.id]):
            yield f"Jobs that were stopped come before it in line: {listed(owed)}."
        if stops := self._monitor.stops.get(job.id):
            yield f"It has been pre-empted {plural(stops, 'time')}, of at most {MOST_STOPS}."

    def _permit(self, job: Job, plan: Plan) -> Permit:
        return permit(job, plan, self._monitor, partial(self._objection, plan.now))

    def _objection(self, now: Seconds, job: Job, delay: Seconds) -> str | None:
        """Words that follow a running job's name, if it must not be delayed for so long."""
        monitor, state = self._monitor, job.elastic
        if job.started is None or job.suspending or (state and state.next):
            return "is starting, stopping or being resized"
        if not job.spec.requeue:
            return "may not be requeued"
        if job.id not in monitor.contracts or (state and not state.ready):
            return "is not in `steps()`, and so could save nothing"
        if job.id in self._unsaved:
            return "failed to write a checkpoint"
        if monitor.is_stale(job, now):
            return "has not reported lately, so what is known of it is stale"
        if monitor.stops.get(job.id, 0) >= MOST_STOPS:
            return f"has been pre-empted {MOST_STOPS} times already"
        if now < job.started + self._rests.get(job.id, 0.0):
            return "has only just resumed"
        goal = job.spec.finish_by
        if goal is not None and now + delay + expected_left(job, monitor, now) > goal:
            return "would miss its --finish-by"
        return None

    def _stop(self, victims: list[Job], guest: Job, plan: Plan) -> None:
        monitor, now, length = self._monitor, plan.now, length_of(guest) or 0.0
        self._guest = guest
        for job in victims:
            self._owed[job.id], self._rests[job.id] = guest.id, length + 2 * monitor.cost(job)
            monitor.stops[job.id] = monitor.stops.get(job.id, 0) + 1
            counted = monitor.time_left(job, now) is not None or job.time_limit
            left = expected_left(job, monitor, now)
            motive = Motive(
                "job {} needs its cores for at most {}, and it had {} to run",
                (guest.id, format_duration(length), format_duration(left) if counted else "long"),
            )
            plan.suspend(job, motive)


def _waits(job: Job, plan: Plan) -> bool:
    if job.enlarges:
        return job.enlarges.elastic is not None and job.enlarges.elastic.enlargement is job
    return plan.is_queued(job)
