"""The jobs that wait for nothing but their turn."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter

from marea.scheduling.job import Job

by_place = attrgetter("place")

_SHORT = 50
"""A list that is searched faster from its front than by halving."""


class Queue:
    def __init__(self) -> None:
        self.heads: list[Job] = []
        """The first job of each cohort, in order of arrival."""
        self.kept: dict[Job, None] = {}
        """The jobs that keep a reservation."""
        self.length = 0
        self.niced = False
        """Whether any job has had a nice value."""
        self.changes = 0
        """How often a job has joined or left. While this stays the same, so does the queue."""
        self._places = 0

    def __iter__(self) -> Iterator[Job]:
        """Cohort by cohort."""
        for head in self.heads:
            job: Job | None = head
            while job:
                yield job
                job = job.behind

    def add(self, job: Job) -> None:
        job.place = self._places = self._places + 1
        self.length += 1
        self.changes += 1
        cohort = job.cohort
        if ahead := cohort.last:
            job.ahead, ahead.behind = ahead, job
        else:
            self.heads.append(job)
        cohort.last = job

    def put_back(self, job: Job) -> None:
        """In the place that it had."""
        self.length += 1
        self.changes += 1
        ahead, behind = job.cohort.last, None
        while ahead and ahead.place > job.place:
            ahead, behind = ahead.ahead, ahead
        job.ahead, job.behind = ahead, behind
        if behind:
            behind.ahead = job
        else:
            job.cohort.last = job
        if ahead:
            ahead.behind = job
            return
        if behind:
            del self.heads[bisect_left(self.heads, behind.place, key=by_place)]
        insort(self.heads, job, key=by_place)

    def remove(self, job: Job) -> None:
        self.length -= 1
        self.changes += 1
        if job.reservation:
            job.reservation = None
            del self.kept[job]
        ahead, behind = job.ahead, job.behind
        if behind:
            job.behind, behind.ahead = None, ahead
        else:
            job.cohort.last = ahead
        if ahead:
            job.ahead, ahead.behind = None, behind
        else:
            heads = self.heads
            if len(heads) < _SHORT:
                heads.remove(job)
            else:
                del heads[bisect_left(heads, job.place, key=by_place)]
            if behind:
                insort(heads, behind, key=by_place)
