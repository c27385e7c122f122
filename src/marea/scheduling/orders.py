"""Who is next: by arrival, or by a weighted sum of size, age and fair-share."""

from collections.abc import Callable
from operator import attrgetter

from marea.model.cluster import SchedulerSettings
from marea.scheduling.choices import Order
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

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
