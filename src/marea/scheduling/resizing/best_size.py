"""The size that a job should keep to for its own sake: to meet a goal, or to run its fastest."""

from bisect import bisect_left

from marea.model.units import Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.pace import Pace

GOAL_MARGIN = 1.1
"""How much faster than it must a job with a goal is made when its size is chosen. It is not grown
again until it would be late, nor shrunk until a smaller size has that margin twice over."""


def for_goal(job: Job, pace: Pace, now: Seconds) -> tuple[int, Motive]:
    """The rule of FLEX-MPI (Martín et al.): the fewest ranks that finish by the job's time.

    Until the program has counted its steps, the job is taken to need all of its limit.
    """
    assert job.spec.finish_by is not None
    sizes, ranks = job.sizes, job.ranks
    most = at_most(sizes, pace.ceiling or sizes[-1])
    work = pace.left if pace.counted or not job.time_limit else job.time_limit - pace.done_by(now)
    time = job.spec.finish_by - now - (pace.cost if ranks else 0)
    if work > time * pace.speed_at(most):
        return most, Motive("it needs its fastest size to come near its time to finish by")

    def fewest(margin: float) -> int:
        at = bisect_left(sizes, margin * work, key=lambda size: time * pace.speed_at(size))
        return min(most, sizes[min(at, len(sizes) - 1)])

    on_time = ranks in sizes and fewest(1) <= ranks <= fewest(GOAL_MARGIN**2)
    motive = Motive("that is the fewest ranks on which it finishes in time")
    return ranks if on_time else fewest(GOAL_MARGIN), motive


def by_measure(job: Job, pace: Pace) -> tuple[int, Motive]:
    """The most ranks for a job that is to try a size, or that has found its fastest."""
    if pace.trial:
        return at_most(job.sizes, pace.trial), Motive("its speed at that size is being measured")
    assert pace.ceiling
    motive = Motive("its steps are no faster on more ranks than {}", (pace.ceiling,))
    return at_most(job.sizes, pace.ceiling), motive
