"""The arithmetic of loans that the choices of size share."""

from collections.abc import Iterable

from marea.scheduling.actions import Motive
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan


def target(job: Job) -> int:
    """The size that a borrower is heading for."""
    assert job.elastic
    return job.elastic.target


def width(job: Job) -> int:
    """The cores of one rank."""
    return job.cohort.demand.request.cores_per_rank


def can_borrow(job: Job) -> bool:
    return bool(job.movable and job.elastic and not job.elastic.defaulted)


def starting(plan: Plan) -> list[Job]:
    """The borrowers that are admitted and have not started, so that any size costs no resize."""
    return [job for job in plan.promised if job.elastic and not job.spot]


def lend(plan: Plan, jobs: Iterable[Job], motive: Motive) -> None:
    """Give each job in turn all the idle cores that it can use."""
    idle = plan.idle_cores()
    for job in jobs:
        if idle <= 0:
            return
        had = target(job)
        ranks = at_most(job.sizes, had + idle // width(job))
        if ranks > had and can_borrow(job):
            plan.resize(job, ranks, motive)
            idle -= (ranks - had) * width(job)
