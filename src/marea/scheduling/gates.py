"""What keeps a job out of the queue: a hold, a begin time, other jobs, or a changed cluster."""

import heapq
import math
from collections.abc import Mapping
from itertools import chain

from marea.model.job import Dependency, JobId, JobSpec, JobState
from marea.model.units import Seconds
from marea.scheduling.job import Job
from marea.scheduling.queue import Queue


class Condition:
    """A job's dependencies. The jobs of an array share one."""

    def __init__(self, spec: JobSpec) -> None:
        self.dependencies, self._any = spec.dependencies, spec.any_dependency
        self.awaited = [set(term.jobs) for term in spec.dependencies]
        """For each term, the jobs that have yet to do what it asks."""
        self.broken: dict[int, tuple[JobId, JobState]] = {}
        """For each term that can never be met, the job that ended the wrong way."""
        self.waiters: dict[Job, None] = {}

    @property
    def met(self) -> bool:
        return (any if self._any else all)(not jobs for jobs in self.awaited)

    @property
    def hopeless(self) -> bool:
        return len(self.broken) >= (len(self.awaited) if self._any else 1)

    def note(self, job: JobId, state: JobState) -> None:
        for number, term in enumerate(self.dependencies):
            if job in self.awaited[number]:
                if _satisfies(term, state):
                    self.awaited[number].remove(job)
                elif state is not JobState.RUNNING:
                    self.broken.setdefault(number, (job, state))


def _satisfies(term: Dependency, state: JobState) -> bool:
    if term.kind == "after" or state is JobState.RUNNING:
        return term.kind == "after"
    return term.kind == "afterany" or (term.kind == "afterok") == (state is JobState.COMPLETED)


class Gates:
    def __init__(self, queue: Queue, jobs: Mapping[JobId, Job]) -> None:
        self._queue, self.jobs = queue, jobs
        self.waiting: dict[Job, None] = {}
        self.held: set[Job] = set()
        self.unplanned: set[Job] = set()
        """Those whose machines a search has yet to choose."""
        self.refusals: dict[Job, str] = {}
        """Why the cluster, as it now is, cannot run a job that it once accepted."""
        self.conditions: dict[Job, Condition] = {}
        self.watchers: dict[JobId, dict[Condition, None]] = {}
        self._begins: list[tuple[Seconds, JobId]] = []
        self._latest: Condition | None = None
        self.next_opening = math.inf

    def enter(self, job: Job, ended: Mapping[JobId, JobState] | None, now: Seconds) -> None:
        spec = job.spec
        self.waiting[job] = None
        if spec.hold:
            self.held.add(job)
        if spec.dependencies:
            condition = self.conditions[job] = self._condition(spec, ended or {})
            condition.waiters[job] = None
        self.retry(job, now, since=job.since)

    def retry(self, job: Job, now: Seconds, since: Seconds | None = None) -> None:
        """Let the job into the queue, if nothing holds it any longer."""
        begin = job.spec.begin
        if begin is not None and begin > now:
            heapq.heappush(self._begins, (begin, job.id))
            self.next_opening = min(self.next_opening, begin)
        elif self.is_due(job, now) and job not in self.unplanned:
            self.leave(job)
            job.since = now if since is None else max(since, begin or since)
            self._queue.add(job)

    def is_due(self, job: Job, now: Seconds) -> bool:
        """Whether nothing keeps it out of the queue but, perhaps, the want of a plan."""
        condition, begin = self.conditions.get(job), job.spec.begin
        barred = job in self.held or job in self.refusals or (condition and not condition.met)
        return not barred and (begin is None or begin <= now)

    def leave(self, job: Job) -> None:
        del self.waiting[job]
        self.held.discard(job)
        self.unplanned.discard(job)
        self.refusals.pop(job, None)
        if condition := self.conditions.pop(job, None):
            del condition.waiters[job]
            if not (condition.waiters or condition.met):
                self._latest = None
                for other in chain.from_iterable(condition.awaited):
                    self.watchers.get(other, {}).pop(condition, None)

    def open_due(self, now: Seconds) -> None:
        while self._begins and self._begins[0][0] <= now:
            job = self.jobs.get(heapq.heappop(self._begins)[1])
            if job in self.waiting:
                self.retry(job, now)
        self.next_opening = self._begins[0][0] if self._begins else math.inf

    def note(self, job: JobId, state: JobState, now: Seconds) -> None:
        """A job that others wait for has started or ended."""
        conditions = self.watchers[job] if state is JobState.RUNNING else self.watchers.pop(job)
        for condition in conditions:
            condition.note(job, state)
            if condition.met:
                for waiter in list(condition.waiters):
                    self.retry(waiter, now)
                self.next_opening = now  # a start, in mid-pass, may have let them in

    def _condition(self, spec: JobSpec, ended: Mapping[JobId, JobState]) -> Condition:
        if self._latest and self._latest.dependencies is spec.dependencies and spec.array:
            return self._latest
        condition = self._latest = Condition(spec)
        for other in set().union(*condition.awaited):
            if other in ended and other not in self.jobs:
                condition.note(other, ended[other])
                continue
            self.watchers.setdefault(other, {})[condition] = None
            if other in self.jobs and self.jobs[other].spot:
                condition.note(other, JobState.RUNNING)
        return condition
