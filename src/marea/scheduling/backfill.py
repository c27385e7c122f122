"""Who may jump: nobody, or whoever delays no protected job."""

import math
from collections.abc import Iterator

from marea.model.units import HOUR, Seconds
from marea.scheduling.choices import Backfill
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.prediction import Prediction

WAIT_PER_SECOND = 100
LONG_WAIT: Seconds = 36 * HOUR
"""On predictions, a job is protected once it has waited so many times its own, or this long."""

HEADROOM = 0.03
SHORT: Seconds = HOUR
"""On predictions, this part of the cores is kept for jobs this short, where that wastes none."""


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
    """Protects the first k waiting jobs, and the first of each partition. k = 1 is Lifka's EASY.

    Under an order in which later jobs can outrank it for ever, a job that has waited `max_age`
    keeps its reservation from then on.
    """

    def __init__(self, protected: int, max_age: Seconds = math.inf) -> None:
        self._protected, self._max_age = protected, max_age
        self._ages = max_age < math.inf

    def admit(self, plan: Plan) -> None:
        stock, heads, aged = plan.stock, plan.queue.heads, plan.now - self._max_age
        any_aged = self._ages and (plan.kept or heads[0].since <= aged)
        if not (any_aged or heads[0].cores <= stock.free or plan.anything_fits()):
            return
        if plan.kept:
            plan.book_kept()
        led: set[str] = set()
        line, left = iter(plan.line()), self._protected
        for job in line:
            if not _must_wait(job, plan, aged):
                continue
            led.add(job.cohort.demand.partition)
            if not (left := left - 1):
                plan.backfill(line if len(led) == plan.partitions else _lead(line, led, plan, aged))
                break
            if not (any_aged or plan.kept or plan.any_hope()):
                return
            plan.pass_over(job)
        if plan.kept:
            plan.honour()
        for oldest in heads[:1] if any_aged else ():
            if oldest.since <= aged and not oldest.reservation and plan.may_run(oldest):
                plan.keep(oldest)
                if oldest.reservation and oldest.reservation.start == plan.now:
                    plan.advance(oldest)


def _must_wait(job: Job, plan: Plan, aged: Seconds) -> bool:
    """Start the job, or else protect it. True if it is protected."""
    if job.reservation:
        return not plan.advance(job) and plan.may_run(job)
    if job.cores <= plan.stock.free and plan.try_start(job):
        return False
    if plan.restricted and not plan.may_run(job):
        return False
    (plan.keep if job.since <= aged else plan.protect)(job)
    return True


def _lead(line: Iterator[Job], led: set[str], plan: Plan, aged: Seconds) -> Iterator[Job]:
    """The rest of the line, less the first of each other partition, which is protected too."""
    for job in line:
        if job.cohort.demand.partition in led:
            yield job
        elif _must_wait(job, plan, aged):
            led.add(job.cohort.demand.partition)


class OnPredictions(Backfill):
    """EASY on predicted run times, after Tsafrir, Etsion and Feitelson.

    A reservation keeps cores idle, so only a job that has waited long for its length gets one. A
    job that outlasts its prediction delays the protected one, so once any job has waited
    `LONG_WAIT`, others jump only if their limits allow it.
    """

    predicts = True

    def __init__(self, prediction: Prediction) -> None:
        self._predict = prediction.of

    def admit(self, plan: Plan) -> None:
        stock, now, heads, predict = plan.stock, plan.now, plan.queue.heads, self._predict
        if not plan.anything_fits():
            return
        strict = heads[0].since <= now - LONG_WAIT
        for job in heads:
            cohort = job.cohort
            predicted = cohort.predicted or predict(cohort)
            if not job.enlarges:
                cohort.duration = (cohort.demand.time_limit or UNLIMITED) if strict else predicted
        protected: set[str] = set()
        line = iter(plan.line())
        if plan.borrowers:
            line = (job for job in line if not _takes_headroom(job, plan))
        for job in line:
            if job.cores <= stock.free and plan.try_start(job):
                continue
            cohort, waited = job.cohort, now - job.since
            if waited < LONG_WAIT and waited < WAIT_PER_SECOND * cohort.predicted:
                continue
            if cohort.demand.partition not in protected and plan.may_run(job):
                plan.protect(job)
                protected.add(cohort.demand.partition)
                if len(protected) == plan.partitions:
                    plan.backfill(line)
                    return

    def why_held(self, job: Job, plan: Plan) -> str | None:
        if not job.cohort.predicted:
            self._predict(job.cohort)
        if not _takes_headroom(job, plan):
            return None
        return f"the last {HEADROOM:.0%} of the cores are only lent, to be at hand for short jobs"


def _takes_headroom(job: Job, plan: Plan) -> bool:
    """Whether a long job would leave too few cores, all of which running jobs can use on loan."""
    free = plan.stock.free
    if not 0 <= free - job.cores < int(HEADROOM * plan.total_cores):
        return False
    if job.cohort.predicted <= SHORT or plan.now - job.since >= LONG_WAIT:
        return False
    return free <= sum(
        (one.sizes[-1] - one.sizes[0]) * one.spec.request.cores_per_rank
        for one in plan.borrowers.values()
    )


class Conservative(Backfill):
    """Mu'alem and Feitelson: every job keeps a reservation, which only ever moves earlier."""

    def admit(self, plan: Plan) -> None:
        if plan.kept:
            plan.honour()
        if len(plan.kept) < plan.queue.length:
            for job in plan.in_order([job for job in plan.queue if not job.reservation]):
                if plan.may_run(job) and not plan.try_start(job):
                    plan.keep(job)
