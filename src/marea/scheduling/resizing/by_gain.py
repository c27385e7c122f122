"""Lend each core where it buys the most."""

from marea.model.job import Kind
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.job import Job
from marea.scheduling.loans import at_most
from marea.scheduling.plan import Plan


class ByGain(Resizing):
    lends = True

    def start_size(self, job: Job, plan: Plan) -> int:
        return job.sizes[0] if job.spec.request.kind is Kind.MALLEABLE else job.sizes[-1]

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
                    Motive(
                        "there are idle cores to lend"
                        if ranks > job.ranks
                        else "another job needs the cores"
                    ),
                )
