"""The three policies of Padhye and Dowdy (1996). Each size is rounded down into the job's own."""

from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.resizing.loan import can_borrow, lend, starting, target, width

_TAKES_ALL = Motive("a new job takes all free cores")
_UNFOLDS = Motive("cores were free, no job waited, and it was the smallest")


class Adaptive(Resizing):
    """A job starts on the cluster's cores divided by the waiting jobs, once that many are free."""

    lends = False

    def start_size(self, job: Job, plan: Plan) -> int:
        waiting = max(plan.waiting, plan.queue.length)  # a promise may have been revoked since
        ranks = at_most(job.sizes, plan.total_cores // waiting // width(job))
        return ranks if ranks * width(job) <= plan.stock.free else 0

    def resize(self, plan: Plan) -> None:
        pass

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        return "the adaptive policy interrupts no job"


class Equipartition(Resizing):
    """Whenever a job comes or goes, each gets the cores divided by the running and waiting jobs.

    Where rigid jobs hold more than that, the latest to start get less.
    """

    lends = True

    def resize(self, plan: Plan) -> None:
        ready, jobs = self._ready(plan), [job for job in plan.borrowers.values() if job.movable]
        motive = Motive("{} cores are shared equally by {} jobs", (plan.total_cores, ready))
        left = plan.idle_cores() + sum((target(job) - job.sizes[0]) * width(job) for job in jobs)
        for job in jobs:
            share = plan.total_cores // ready // width(job)
            most = job.sizes[-1] if can_borrow(job) else target(job)
            if plan.gated:  # the power of one job's core may be too little for another's
                most = min(most, target(job) + max(0, plan.idle_cores()) // width(job))
            ranks = at_most(job.sizes, min(share, most, job.sizes[0] + left // width(job)))
            left -= (ranks - job.sizes[0]) * width(job)
            if ranks != target(job):
                plan.resize(job, ranks, motive)

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        return f"{plan.total_cores} cores are shared equally by {self._ready(plan)} jobs"

    @staticmethod
    def _ready(plan: Plan) -> int:
        return len(plan.admitted()) + plan.queue.length


class Folding(Resizing):
    """A new job takes all free cores; if they are too few, the largest gives it half of its own.

    The largest is the largest that can give any, and one whose half is below its smallest size
    gives what it can. With an empty queue, free cores go to the smallest job that can use them.
    """

    lends = vets = True

    def start_size(self, job: Job, plan: Plan) -> int:
        idle = plan.idle_cores()
        if idle < job.cores and (fold := self._fold(plan, job)):
            idle += (target(fold[0]) - fold[1]) * width(fold[0])
        if idle < job.cores:
            # A power cap hides idle cores, on which the job may yet fit at a lower frequency.
            lent = any(target(other) > other.sizes[0] for other in plan.borrowers.values())
            return 0 if lent else job.sizes[0]
        return job.sizes[0] if job.cohort.demand.resizable else idle // width(job)

    def welcome(self, job: Job, plan: Plan) -> None:
        if plan.idle_cores() < 0 and (fold := self._fold(plan, job)):
            motive = Motive("it was the largest job, and gave half to job {}", (job.id,))
            plan.resize(*fold, motive)
        if job.elastic:
            lend(plan, [job], _TAKES_ALL)

    def resize(self, plan: Plan) -> None:
        lend(plan, starting(plan), _TAKES_ALL)
        if not plan.queue.length and plan.idle_cores() > 0:
            lend(plan, sorted(plan.borrowers.values(), key=_cores), _UNFOLDS)

    def why_not_started(self, job: Job, plan: Plan) -> str:
        return "that room is on loan, and folding the largest job would free too little"

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        return "jobs are waiting" if plan.queue.length else "too few cores that it can use are free"

    @staticmethod
    def _fold(plan: Plan, newcomer: Job) -> tuple[Job, int] | None:
        """Who folds, and to what size."""
        able = [
            job
            for job in plan.borrowers.values()
            if target(job) > job.sizes[0] and job.movable and job is not newcomer
        ]
        if not able:
            return None
        largest = max(able, key=_cores)
        return largest, at_most(largest.sizes, target(largest) - target(largest) // 2)


def _cores(job: Job) -> int:
    return target(job) * width(job)
