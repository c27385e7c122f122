"""Who may jump: nobody, or whoever delays no protected job."""

import math

from marea.model.units import DAY, Seconds
from marea.scheduling.choices import Backfill
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.plan import Plan
from marea.scheduling.prediction import Prediction

STRICT_AFTER: Seconds = DAY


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
        self._ages = max_age < math.inf

    def admit(self, plan: Plan) -> None:
        stock, heads, aged = plan.stock, plan.queue.heads, plan.now - self._max_age
        any_aged = self._ages and (plan.kept or heads[0].since <= aged)
        if not (any_aged or (plan.anything_fits() if self._ages else stock.free)):
            return
        if plan.kept:
            plan.book_kept()
        counts: dict[str, int] = {}
        line, full = iter(plan.line()), 0
        for job in line:
            if job.reservation:
                if plan.advance(job):
                    continue
            elif job.cores <= stock.free and plan.try_start(job):
                continue
            partition = job.cohort.demand.partition
            count = counts.get(partition, 0) + 1
            if count > self._protected or (plan.restricted and not plan.may_run(job)):
                continue
            if not job.reservation:
                (plan.keep if job.since <= aged else plan.protect)(job)
            if count < self._protected:
                if not (any_aged or plan.kept or plan.any_hope()):
                    return
                plan.pass_over(job)
            elif (full := full + 1) == plan.partitions:
                plan.backfill(line)
                break
            counts[partition] = count
        if plan.kept:
            plan.honour()
        for oldest in heads[:1] if any_aged else ():
            if oldest.since <= aged and not oldest.reservation and plan.may_run(oldest):
                plan.keep(oldest)


class OnPredictions(FirstK):
    """EASY on predicted run times, after Tsafrir, Etsion and Feitelson.

    A job that outlasts its prediction delays the protected one. So once any job has waited
    `STRICT_AFTER`, others jump only if their limits allow it.
    """

    predicts = True

    def __init__(self, prediction: Prediction) -> None:
        super().__init__(1)
        self._predict = prediction.of

    def admit(self, plan: Plan) -> None:
        heads, predict = plan.queue.heads, self._predict
        strict = heads[0].since <= plan.now - STRICT_AFTER
        for job in heads:
            cohort = job.cohort
            if strict:
                if not job.enlarges:
                    cohort.duration = cohort.demand.time_limit or UNLIMITED
            elif not job.enlarges:
                cohort.duration = cohort.predicted or predict(cohort)
        super().admit(plan)


class Conservative(Backfill):
    """Mu'alem and Feitelson: every job keeps a reservation, which only ever moves earlier."""

    def admit(self, plan: Plan) -> None:
        if plan.kept:
            plan.honour()
        if len(plan.kept) < plan.queue.length:
            for job in plan.in_order([job for job in plan.queue if not job.reservation]):
                if not plan.try_start(job) and plan.may_run(job):
                    plan.keep(job)
