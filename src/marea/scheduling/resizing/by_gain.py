"""Lend each core where it buys the most."""

from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.experience import Experience
from marea.scheduling.floors import at_most
from marea.scheduling.plan import Plan


class ByGain(Resizing):
    lends = True

    def __init__(self, experience: Experience) -> None:
        self._experience = experience

    def resize(self, plan: Plan) -> None:
        jobs = [job for job in plan.borrowers.values() if job.movable]
        left = plan.stock.free
        for job in plan.borrowers.values():
            if not job.movable and job.base:
                left -= max(0, job.ranks - job.base.ranks) * job.base.shape.cores_per_rank
        for number, job in enumerate(jobs):
            each = job.spec.request.cores_per_rank
            ranks = at_most(job.sizes, job.sizes[0] + left // (len(jobs) - number) // each)
            left -= (ranks - job.sizes[0]) * each
            if ranks != job.ranks:
                plan.resize(
                    job,
                    ranks,
                    Motive("there are idle cores to lend")
                    if ranks > job.ranks
                    else plan.recall_motive(),
                )
