"""The jobs that wait for nothing but their turn."""

from bisect import insort
from operator import attrgetter

from marea.scheduling.job import Job

by_place = attrgetter("place")


class Queue:
    def __init__(self) -> None:
        self.jobs: dict[Job, None] = {}
        self.heads: list[Job] = []
        """The first job of each cohort, in order of arrival."""
        self.widths: dict[int, int] = {}
        """How many cohorts need each number of cores."""
        self.niced = 0
        """How many cohorts have a nice value."""
        self.kept: dict[Job, None] = {}
        """The jobs that keep a reservation."""
        self._places = 0

    def add(self, job: Job) -> None:
        """At the end; or, if it has a place from before, there."""
        cohort = job.cohort
        self.jobs[job] = None
        ahead, behind = cohort.last, None
        if job.place:
            while ahead and ahead.place > job.place:
                ahead, behind = ahead.ahead, ahead
        else:
            job.place = self._places = self._places + 1
        job.ahead, job.behind = ahead, behind
        if behind:
            behind.ahead = job
        else:
            cohort.last = job
        if ahead:
            ahead.behind = job
            return
        if behind:
            self.heads.remove(behind)
        else:
            self.widths[job.cores] = self.widths.get(job.cores, 0) + 1
            self.niced += cohort.nice != 0
        if job.place == self._places:
            self.heads.append(job)
        else:
            insort(self.heads, job, key=by_place)

    def remove(self, job: Job) -> None:
        """It keeps its place, in case it comes back."""
        del self.jobs[job]
        if job.reservation:
            job.reservation = None
            del self.kept[job]
        ahead, behind = job.ahead, job.behind
        job.ahead = job.behind = None
        if behind:
            behind.ahead = ahead
        else:
            job.cohort.last = ahead
        if ahead:
            ahead.behind = behind
            return
        self.heads.remove(job)
        if behind:
            insort(self.heads, behind, key=by_place)
            return
        self.niced -= job.cohort.nice != 0
        if self.widths[job.cores] == 1:
            del self.widths[job.cores]
        else:
            self.widths[job.cores] -= 1
