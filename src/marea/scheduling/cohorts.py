"""Sorting jobs into cohorts, so that each request is resolved only once."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.model.errors import InputError
from marea.model.job import JobId, JobSpec, Request
from marea.scheduling.catalogue import REMEMBERED
from marea.scheduling.demand import UNLIMITED, Demand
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
        array = self._throttled(spec, array)
        key = (request, spec.user, spec.account, spec.nice, array)
        cohort = self.known.get(key)
        if cohort is None:
            if len(self.known) >= REMEMBERED + len(engine.queue.heads):
                self.known = {key: one for key, one in self.known.items() if one.last}
            demand = self._within_limit(engine.catalogue.resolve(request), spec.user)
            member = engine.fair_share.association(spec.user, spec.account)
            duration = demand.time_limit or UNLIMITED
            cohort = Cohort(demand, spec.user, member, spec.nice, array, duration)
            if engine.gated:
                engine.gated.vet(spec, cohort)
            self.known[key] = cohort
            engine.queue.niced |= spec.nice != 0
        return cohort

    def _throttled(self, spec: JobSpec, array: JobId | None) -> JobId | None:
        """The job's array, if that has a throttle. The engine then begins to count running jobs."""
        if array is None or not (spec.array and spec.array.throttle):
            return None
        self._engine.plan.restricted = self._engine.quotas.active = True
        return array

    def _within_limit(self, demand: Demand, user: str) -> Demand:
        """Keep a job that takes whole nodes off those with more cores than its user may hold."""
        engine = self._engine
        if (most := engine.quotas.limits_of(user).cores) is None:
            return demand
        hosts = [host for shape in demand.shapes if shape.exclusive for host in shape.hosts]
        large = [
            engine.cluster.nodes[at].name for _, cores, on in hosts if cores > most for at in on
        ]
        if large:
            excluded = (*demand.request.excluded_nodes, *large)
            with suppress(InputError):  # then it is refused for its size
                return engine.catalogue.resolve(replace(demand.request, excluded_nodes=excluded))
        return demand

    def stray(self, spec: JobSpec, array: JobId | None) -> Cohort:
        """For a job that this cluster would refuse, but an earlier one accepted."""
        engine = self._engine
        licenses = tuple(one for one in spec.request.licenses if one[0] in engine.cluster.licenses)
        request = Request(time_limit=spec.request.time_limit, licenses=licenses)
        demand = replace(engine.catalogue.smallest(), request=request)
        demand.time_limit = request.time_limit or None
        member = engine.fair_share.association(spec.user, None)
        array, duration = self._throttled(spec, array), demand.time_limit or UNLIMITED
        return Cohort(demand, spec.user, member, spec.nice, array, duration)
