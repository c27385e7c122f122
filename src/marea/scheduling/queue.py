"""The jobs that wait for nothing but their turn."""

from bisect import insort
from collections.abc import Iterator
from operator import attrgetter

from marea.scheduling.job import Job

by_place = attrgetter("place")


class Queue:
    def __init__(self) -> None:
        self.heads: list[Job] = []
        """The first job of each cohort, in order of arrival."""
        self.kept: dict[Job, None] = {}
        """The jobs that keep a reservation."""
        self.length = 0
        self.niced = False
        """Whether any job has had a nice value."""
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
        cohort = job.cohort
        if ahead := cohort.last:
            job.ahead, ahead.behind = ahead, job
        else:
            self.heads.append(job)
        cohort.last = job

    def put_back(self, job: Job) -> None:
        """In the place that it had."""
        self.length += 1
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
            self.heads.remove(behind)
        insort(self.heads, job, key=by_place)

    def remove(self, job: Job) -> None:
        self.length -= 1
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
            self.heads.remove(job)
            if behind:
                insort(self.heads, behind, key=by_place)
