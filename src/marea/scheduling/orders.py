"""Who is next: by arrival, by a weighted sum of size, age and fair-share, or the shortest."""

from collections.abc import Callable
from operator import attrgetter

from marea.model.cluster import SchedulerSettings
from marea.model.units import HOUR, Seconds, format_duration
from marea.scheduling.choices import Order
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.prediction import Prediction

PATIENCE_PER_SECOND = 15
LONGEST_PASSED_OVER: Seconds = 96 * HOUR
"""Later jobs may pass one for so many times its predicted run time, and for this long at most."""

_by_nice = attrgetter("cohort.nice")


class ByArrival(Order):
    """First come, first served, except that a nicer job lets the others by."""

    def key(self, plan: Plan) -> Callable[[Job], int] | None:
        return _by_nice if plan.queue.niced else None


class Multifactor(Order):
    def __init__(self, settings: SchedulerSettings) -> None:
        self._weights, self._max_age = settings.weights, settings.max_age

    def key(self, plan: Plan) -> Callable[[Job], float]:
        now, factors, max_age = plan.now, plan.fair_share, self._max_age
        size, age, fair_share = self._weights.size, self._weights.age, self._weights.fair_share

        def negated_priority(job: Job) -> float:
            cohort, waited = job.cohort, now - job.since
            return cohort.nice - (
                size * cohort.demand.size_factor
                + (age * waited / max_age if waited < max_age else age)
                + fair_share * factors[cohort.association]
            )

        return negated_priority

    def parts(self, job: Job, plan: Plan) -> dict[str, float]:
        cohort, weights = job.cohort, self._weights
        waited = plan.now - job.since if job.place else 0.0
        parts = {
            "size": weights.size * cohort.demand.size_factor,
            "age": weights.age * min(1.0, waited / self._max_age),
            "fair_share": weights.fair_share * plan.fair_share[cohort.association],
        }
        return {**parts, "nice": -cohort.nice} if cohort.nice else parts


class ShortFirst(Order):
    """Each job's turn comes a while after its arrival: the shorter it should be, the sooner."""

    def __init__(self, prediction: Prediction) -> None:
        self._predict = prediction.of

    def key(self, plan: Plan) -> Callable[[Job], tuple[int, Seconds] | Seconds]:
        return (lambda job: (job.cohort.nice, self._turn(job))) if plan.queue.niced else self._turn

    def _turn(self, job: Job) -> Seconds:
        delay = PATIENCE_PER_SECOND * (job.cohort.predicted or self._predict(job.cohort))
        return job.since + (delay if delay < LONGEST_PASSED_OVER else LONGEST_PASSED_OVER)

    def explain(self, job: Job, plan: Plan) -> list[str]:
        left = self._turn(job) - plan.now
        passing = f"for another {format_duration(left)}" if left > 0 else "no more"
        return [
            f"It should run for {format_duration(job.cohort.predicted)} (estimated from its limit "
            f"and any jobs that its user has finished), so shorter jobs that come later may pass "
            f"it {passing}."
        ]
