"""The search of ReSHAPE (Sudarsan and Ribbens): grow while the steps get faster."""

from bisect import bisect_right

from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.experience import Experience
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.resizing.loan import can_borrow, target, width

DWELL = 10
"""A job stays at each size for at least so many times the cost of a resize."""


class Reshape(Resizing):
    """A job starts at its smallest size, and doubles each time that its steps have been timed.

    When that makes them no faster, it returns to the last size, and stays there.
    """

    lends = True

    def __init__(self, experience: Experience) -> None:
        self._experience = experience

    def resize(self, plan: Plan) -> None:
        idle = plan.idle_cores()
        for job in plan.borrowers.values():
            state, had = job.elastic, target(job)
            assert state
            pace = state.pace or self._experience.pace(job, plan.now)
            if pace.ceiling and had > (best := at_most(job.sizes, pace.ceiling)) and job.movable:
                plan.resize(job, best, Motive("its steps were no faster on {} ranks", (had,)))
            elif idle >= width(job) and (ranks := self._next(job, had + idle // width(job))):
                dwell = max(1.0, DWELL * pace.cost)
                due = (state.changed if job.spot else plan.now) + dwell
                if due > plan.now:
                    plan.wake_at(due)
                elif had in pace.steps and can_borrow(job):
                    plan.resize(job, ranks, Motive("its steps have got faster with each size"))
                    plan.wake_at(plan.now + dwell)
                    idle -= (ranks - had) * width(job)

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        if self._next(job, job.sizes[-1]) is None:
            return "its steps were no faster on more ranks"
        if self._next(job, job.ranks + plan.idle_cores() // width(job)) is None:
            return "too few cores are idle for its next size"
        return "its steps are still being timed at this size"

    @staticmethod
    def _next(job: Job, most: int) -> int | None:
        """Twice its size or as near as it allows, if that is within `most` and its ceiling."""
        assert job.elastic
        had, sizes, pace = target(job), job.sizes, job.elastic.pace
        if had >= sizes[-1]:
            return None
        ranks = max(at_most(sizes, 2 * had), sizes[bisect_right(sizes, had)])
        if pace and pace.ceiling:
            ranks = at_most(sizes, min(ranks, pace.ceiling))
        return ranks if had < ranks <= most else None
