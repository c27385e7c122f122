"""Sorting jobs into cohorts, so that each request is resolved only once."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.model.job import JobId, JobSpec, Request
from marea.scheduling.catalogue import REMEMBERED
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Cohort

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine


class Cohorts:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.known: dict[tuple[object, ...], Cohort] = {}
        """By request, user, account, nice value and throttled array."""

    def of(self, spec: JobSpec, request: Request, array: JobId | None) -> Cohort:
        engine = self._engine
        if array is not None and not (spec.array and spec.array.throttle):
            array = None
        key = (request, spec.user, spec.account, spec.nice, array)
        cohort = self.known.get(key)
        if cohort is None:
            if len(self.known) >= REMEMBERED + len(engine.queue.heads):
                self.known = {key: one for key, one in self.known.items() if one.last}
            demand = engine.catalogue.resolve(request)
            member = engine.fair_share.association(spec.user, spec.account)
            duration = demand.time_limit or UNLIMITED
            cohort = Cohort(demand, spec.user, member, spec.nice, array, duration)
            if engine.gated:
                engine.gated.vet(spec, cohort)
            self.known[key] = cohort
            engine.queue.niced |= spec.nice != 0
            if array is not None:
                engine.plan.restricted = engine.quotas.active = True
        return cohort

    def stray(self, spec: JobSpec) -> Cohort:
        """For a job that this cluster would refuse, but an earlier one accepted."""
        engine = self._engine
        licenses = tuple(one for one in spec.request.licenses if one[0] in engine.cluster.licenses)
        request = Request(time_limit=spec.request.time_limit, licenses=licenses)
        demand = replace(engine.catalogue.smallest(), request=request)
        demand.time_limit = request.time_limit or None
        member = engine.fair_share.association(spec.user, None)
        return Cohort(demand, spec.user, member, spec.nice, None, demand.time_limit or UNLIMITED)
