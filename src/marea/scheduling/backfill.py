"""Who may jump: nobody, or whoever delays no protected job."""

import math

from marea.model.units import Seconds
from marea.scheduling.choices import Backfill
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan


class NoBackfill(Backfill):
    """The first job that must wait holds up the rest of its partition."""

    jumps = False

    def admit(self, plan: Plan) -> None:
        if not plan.anything_fits():
            return
        stopped: set[str] = set()
        for job in plan.line():
            partition = job.cohort.demand.partition
            if partition not in stopped and not plan.try_start(job) and plan.may_run(job):
                stopped.add(partition)
                if len(stopped) == plan.partitions:
                    return


class FirstK(Backfill):
    """Protects the first k waiting jobs of each partition. With k = 1, this is Lifka's EASY.

    Under an order in which later jobs can outrank it for ever, a job that has waited `max_age`
    keeps its reservation from then on.
    """

    def __init__(self, protected: int, max_age: Seconds = math.inf) -> None:
        self._protected, self._max_age = protected, max_age

    def admit(self, plan: Plan) -> None:
        stock, heads, aged = plan.stock, plan.queue.heads, plan.now - self._max_age
        if plan.kept:
            plan.honour()
        any_aged = heads and heads[0].since <= aged
        if not (any_aged or plan.anything_fits()):
            return
        counts: dict[str, int] = {}
        unfilled, free = plan.partitions, stock.free
        for job in plan.line():
            if job.cores <= free and not job.reservation and plan.try_start(job):
                if not (any_aged or plan.anything_fits()):
                    return
                free = stock.free
            elif unfilled:
                partition = job.cohort.demand.partition
                count = counts.get(partition, 0)
                if count < self._protected and plan.may_run(job):
                    counts[partition] = count = count + 1
                    unfilled -= count == self._protected
                    self._protect(job, plan, job.since <= aged)
        for oldest in heads[:1] if any_aged else ():
            if oldest.since <= aged and not oldest.reservation and plan.may_run(oldest):
                plan.keep(oldest)

    @staticmethod
    def _protect(job: Job, plan: Plan, keeps: bool) -> None:
        if not (keeps or job.reservation):
            return plan.protect(job)
        if not job.reservation:
            plan.keep(job)
        return plan.pass_over(job)


class Conservative(Backfill):
    """Mu'alem and Feitelson: every job keeps a reservation, which only ever moves earlier."""

    def admit(self, plan: Plan) -> None:
        if plan.kept:
            plan.honour()
        if len(plan.kept) < len(plan.queue.jobs):
            for job in plan.in_order([job for job in plan.queue.jobs if not job.reservation]):
                if not plan.try_start(job) and plan.may_run(job):
                    plan.keep(job)
