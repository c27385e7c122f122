"""The ledger of a cluster whose nodes sleep, change frequency, or share a power cap.

A node that is down is not vacant, and neither is a base whose watts are not to spare. A job that
is admitted to either waits as a promise, while the rules wake nodes and make room.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from marea.energy.levels import Level, Levels
from marea.energy.power_plan import PowerPlan
from marea.energy.power_profile import SLACK
from marea.energy.profiles import Profiles
from marea.energy.states import ASLEEP, Floats, Mask, NodeStates
from marea.energy.timeline import PowerTimeline, stretched
from marea.model.cluster import Cluster
from marea.model.energy import format_watts
from marea.model.errors import InputError
from marea.model.job import JobSpec
from marea.model.units import Seconds, format_duration
from marea.scheduling.choices import Placement
from marea.scheduling.demand import Demand, Shape, Spot
from marea.scheduling.job import Cohort, Job
from marea.scheduling.ledger import Timeline
from marea.scheduling.node_ledger import NodeLedger
from marea.scheduling.node_table import CORES, Ints, NodeSpot
from marea.scheduling.node_timeline import NodeTimeline

TICK: Seconds = 1e-3
NOTICE: Seconds = 60
"""How long before the cap falls that loans are called in, or longer if a boot takes longer."""

Placing: TypeAlias = Callable[[Job, int, Ints], NodeSpot | None]
"""Finds a spot for so many ranks of a job, within the given free resources."""


class PowerLedger(NodeLedger):
    def __init__(self, cluster: Cluster, placement: Placement, profiles: Profiles) -> None:
        super().__init__(cluster, placement)
        self.states, self.levels = NodeStates(cluster), Levels(cluster.nodes, profiles)
        self.cap = cluster.energy.power_cap
        self.now: Seconds = 0.0
        self.notice = max(NOTICE, float((self.states.boot * self.states.may_sleep).max()))
        self.counts_decide = self.cap is None and not cluster.licenses
        """Until a job comes for which not every free core will do."""
        self.touched: Mask = np.zeros(len(cluster.nodes), bool)
        """The nodes on which anything has changed, since the sleep rule last looked."""
        self._levels: dict[Job, Level] = {}
        self._watts: dict[Job, tuple[float, float, float]] = {}
        """What each job adds: as it runs; with its base too; and once any resize is done."""
        self._plan: PowerPlan | None = None
        self._has_power: dict[Demand, bool] = {}
        """What `in_service` has found since the nodes in service last changed."""
        self._lending = self._staying = False
        makes = {(node.cores, node.core_watts, node.frequencies) for node in cluster.nodes}
        self._lends_in_one_order = self.cap is not None and len(makes) > 1
        """So that a smaller loan never draws more than the largest for which there is room."""
        alike = not np.ptp(self.states.core_watts) and not self.states.may_sleep.any()
        self._attempts: list[Placing | None] = [None, *[self._place_frugally] * (not alike)]
        """The ways in which `choose` tries to place a job. None stands for the policy's."""
        self._attempts += [self._place_over_loans] * self._lends_in_one_order
        self._attempt: Placing | None = None

    # What the engine asks of a ledger that can hold jobs back.

    def begin(self, now: Seconds) -> None:
        if now != self.now:
            self.now, self._plan = now, None

    def vet(self, spec: JobSpec, cohort: Cohort) -> None:
        demand = cohort.demand
        self.counts_decide &= spec.request.gigahertz is None and self._any_core_will_do(demand)
        if self.cap:
            self._refuse_if_over_cap(Job(0, spec, cohort, demand.sizes, demand.cores))

    def vet_extension(self, job: Job, limit: Seconds, now: Seconds) -> None:
        self.begin(now)
        if (power := self.power_plan()) and not power.holds_for(job, limit):
            raise InputError(
                f"job {job.id} would take the cluster over its power cap if it ran for "
                f"{format_duration(limit)}; ask for a shorter limit"
            )

    def in_service(self, job: Job) -> bool:
        """A drained node is not put to sleep, so it may draw the power that the job would need."""
        if not super().in_service(job):
            return False
        if self._all_open or not self.cap or job.enlarges:
            return True
        if (key := job.cohort.demand) not in self._has_power:
            empty = PowerPlan(self, self.cap, empty=True)
            self._has_power[key] = self._least_excess(job, empty) is None
        return self._has_power[key]

    def numbers(self, names: Iterable[str]) -> Ints:
        """The numbers of those of these nodes that the cluster still has."""
        index = self.table.index
        return np.array([index[name] for name in names if name in index], np.int64)

    def is_ready(self, spot: Spot) -> bool:
        return self.cap is None and spot.gigahertz is None and self._is_up(spot)

    def waits_for(self, job: Job) -> str | None:
        assert job.base
        if not self._is_up(job.base):
            return "nodes booting"
        return "power cap" if self.cap and super().is_vacant(job) else None

    # The plan.

    def timeline(self, now: Seconds) -> Timeline:
        self.begin(now)
        if self.cap or self.levels.several:
            return PowerTimeline(self, NodeTimeline(self, now))
        return super().timeline(now)

    def fit(self, job: Job, ranks: int) -> Spot | None:
        if not (self.cap or self.levels.several):
            return super().fit(job, ranks)
        return self.choose(job, ranks, super().fit, self.power_plan())

    def choose(
        self, job: Job, ranks: int, fit: Callable[[Job, int], Spot | None], power: PowerPlan | None
    ) -> Spot | None:
        """The policy's nodes or else the most frugal, at the highest frequency that fits."""
        attempts, shapes = self._attempts, self.shapes(job)
        if power and (len(shapes) > 1 or not self.claims):
            # A job is accepted if one of these places stays under the cap, so each must be tried.
            attempts = attempts + [partial(self._place_cheapest, shape) for shape in shapes]
        for level in self.levels_for(job):
            if power and not power.may_fit(job, ranks, level):
                continue
            for self._attempt in attempts:
                with stretched(job, level):
                    spot = fit(job, ranks)
                self._attempt = None
                if spot is None:
                    return None
                if not power or power.fits(job, spot, level):
                    return replace(spot, gigahertz=level.gigahertz) if level.gigahertz else spot
        return None

    def place_now(self, job: Job, ranks: int, free: Ints) -> NodeSpot | None:
        spot = self._attempt and self._attempt(job, ranks, free)
        return spot or super().place_now(job, ranks, free)

    def _place_frugally(self, job: Job, ranks: int, free: Ints) -> NodeSpot | None:
        """A spot on the nodes that draw least, and on nobody's loan if that can be."""
        unlent = free if job.enlarges else np.minimum(free, self._spare)
        spot = self._place_over_loans(job, ranks, unlent)
        return spot or self._place_over_loans(job, ranks, free)

    def _place_over_loans(self, job: Job, ranks: int, free: Ints) -> NodeSpot | None:
        """A spot on the nodes that draw least, even where those are on loan."""
        order = self.reserve_order()
        spots = (self.place(job, shape, ranks, free, order) for shape in self.shapes(job))
        return next(filter(None, spots), None)

    def _place_cheapest(self, shape: Shape, job: Job, ranks: int, free: Ints) -> NodeSpot | None:
        """A spot in one partition, chosen as it would be if the cluster were empty."""
        return self.place(job, shape, ranks, free, self._dearness().argsort(kind="stable"))

    def power_plan(self) -> PowerPlan | None:
        if self._plan is None and self.cap:
            self._plan = PowerPlan(self, self.cap)
        return self._plan

    def levels_for(self, job: Job) -> list[Level]:
        if job.enlarges:
            return [self.level_of(job.enlarges)]
        return self.levels.open_to(job.spec, may_lower=self.cap is not None)

    def level_of(self, job: Job) -> Level:
        return self._levels.get(job, self.levels.top)

    def level_on(self, job: Job, spot: Spot) -> Level:
        return (
            self.level_of(job.enlarges)
            if job.enlarges
            else self.levels.at(job.spec, spot.gigahertz)
        )

    def reserve_order(self) -> Ints:
        keys = [self.states.state, self.free[CORES]]
        order: Ints = np.lexsort([*keys, self._dearness()] if self.cap else keys)
        return order

    def claim(self, job: Job, base: Spot | None, due: Seconds) -> None:
        if base and not job.base and (gigahertz := base.gigahertz or job.gigahertz):
            level = self._levels[job] = self.levels.at(job.spec, gigahertz)
            job.gigahertz, job.stretch = gigahertz, level.stretch
            if job.started is not None and job.time_limit:
                due = max(due, job.started + job.paused + job.time_limit)
        if job.started is None and job.gigahertz:
            due = self.now + job.cohort.duration * job.stretch
        self._plan = None
        super().claim(job, base, due)

    def release(self, job: Job) -> None:
        super().release(job)
        if self._levels.pop(job, None):
            job.gigahertz, job.stretch = None, 1.0

    # The ground.

    def in_use(self) -> Mask:
        used: Mask = self._unpromised[CORES] < self.table.capacity[CORES]
        return used

    def may_switch(self) -> Mask:
        """A node that is out of service is left as it is."""
        return self.states.may_sleep if self._all_open else self.states.may_sleep & (self._open > 0)

    def lowest_watts(self) -> Floats:
        """What each node draws at the least, if no job needs it."""
        states = self.states
        down = self.may_switch()
        if not self._all_open:
            down = down | ((states.state == ASLEEP) & (self._open == 0))
        return np.where(down, states.asleep, states.idle)

    def limit(self) -> float:
        """The cap on the ground: the lowest up to, and at, the end of the notice."""
        return self.cap.least(self.now, self.now + self.notice + TICK) if self.cap else math.inf

    def planned_watts(self) -> float:
        """What the nodes draw now, if every core that is held is busy."""
        return self.states.watts() + self._total(0)

    def owed_watts(self) -> float:
        """What they will draw once promised jobs run, resizes are done, and idle nodes sleep."""
        needed = self._spare[CORES] < self.table.capacity[CORES]
        return float(np.where(needed, self.states.idle, self.lowest_watts()).sum()) + self._total(2)

    def boot_watts(self) -> float:
        """What the next boot for a promised job takes, beyond what that job is owed."""
        states = self.states
        if not states.down:
            return 0.0
        boots = (states.busy - states.idle) * (states.state == ASLEEP)
        unstarted = [(job, spot) for job, (spot, _) in self.claims.items() if job.spot is not spot]
        needs = [
            boots[spot.nodes].max(initial=0) - self._watts[job][1] + self._watts[job][0]
            for job, spot in unstarted
        ]
        return float(max([0.0, *needs]))

    def is_vacant(self, job: Job) -> bool:
        assert job.base
        if not (self._is_up(job.base) and super().is_vacant(job)):
            return False
        if not self.cap:
            return True
        running, with_base, _ = self._watts[job]
        more = with_base - running
        return more <= 0 or self.planned_watts() + more <= self.limit() + SLACK

    def spare_cores(self) -> int:
        spare = super().spare_cores()
        if not self.cap:
            return spare
        # `room` has the last word on what a loan may draw, so here the cheapest core will do.
        watts, dearness = self.limit() + SLACK - self.owed_watts(), self._dearness()
        free = self._spare[CORES] > 0
        each = float(dearness[free].min() if watts > 0 and free.any() else dearness.max())
        return min(spare, math.floor(watts / each)) if each else spare

    def room(self, job: Job) -> int:
        ranks = super().room(job)
        if not self.cap:
            return ranks
        assert job.base
        level, states = self.level_of(job), self.states
        to_wake = (states.state == ASLEEP) & self.in_use()
        taken = states.watts() + float((states.idle - states.asleep) @ to_wake) + self._total(1)
        allowed = self.limit() + SLACK - taken + self._watts[job][1]
        held = self.table.unfold(job.spot)[1][CORES]

        def too_much(size: int) -> bool:
            cores = np.maximum(self.table.unfold(self.reshape(job, size))[1][CORES], held)
            return float(cores @ level.core_watts) > max(allowed, self._watts[job][1] + SLACK)

        if ranks <= job.base.ranks or not too_much(ranks):
            return ranks
        return job.base.ranks + bisect_left(range(job.base.ranks + 1, ranks), True, key=too_much)

    def reshape(self, job: Job, ranks: int) -> Spot:
        """A job that shrinks holds both spots for a while, so it moves only if there is power."""
        self._lending = True
        try:
            spot = super().reshape(job, ranks)
            if self.cap and ranks < job.ranks:
                old, new = (self.table.unfold(one)[1][CORES] for one in (job.spot, spot))
                more = float((new - old).clip(0) @ self.level_of(job).core_watts)
                if more and self.planned_watts() + more > self.limit() + SLACK:
                    self._staying = True
                    spot = super().reshape(job, ranks)
            return spot
        finally:
            self._lending = self._staying = False

    def relocate(self, job: Job, onto: Sequence[str] | None, ranks: int) -> Spot | None:
        base = super().relocate(job, onto, ranks)
        if not (base and (power := self.power_plan())):
            return base
        return base if power.holds_on(job, base) and self._can_hold_both(job, base) else None

    def _can_hold_both(self, job: Job, base: Spot) -> bool:
        """Whether there is the power for a move now, during which a job holds both places."""
        if not job.spot:
            return True
        old, new = (self.table.unfold(one)[1][CORES] for one in (job.spot, base))
        states, added = self.states, (new - old).clip(0)
        woken = (states.idle - states.asleep) @ ((states.state == ASLEEP) & (added > 0))
        more = float(added @ self.level_of(job).core_watts + woken)
        return not more or self.planned_watts() + more <= self.limit() + SLACK

    def nodes_to_grow(self, job: Job, ranks: int) -> Ints:
        """Those that it would have at this size, were all nodes up."""
        spot = super().reshape(job, ranks)
        assert isinstance(spot, NodeSpot)
        return spot.nodes

    def room_in(
        self, shape: Shape, free: Ints, nodes: Ints | None = None, own: Ints | None = None
    ) -> Ints:
        room = super().room_in(shape, free, nodes, own)
        if self._staying:
            return room * 0
        return room * (self.states.state == 0) if self._lending and self.states.down else room

    def _prefer(self, job: Job, able: Ints, room: Ints, wanted: int, free: Ints) -> Ints:
        if self._lending and self._lends_in_one_order:
            order = self.reserve_order()
            return order[np.isin(order, able)]
        order = super()._prefer(job, able, room, wanted, free)
        return order[self.states.state[order].argsort(kind="stable")] if self.states.down else order

    def _recount(self, job: Job) -> None:
        if entry := self._entries.get(job):
            self.touched[entry[0]] = True
        super()._recount(job)
        if self.cap:
            self._watts.pop(job, None)
            if entry := self._entries.get(job):
                watts = self.level_of(job).core_watts[entry[0]]
                held, taken, final = (float(use[CORES] @ watts) for use in entry[1:])
                self._watts[job] = held, taken, final

    def _reopen(self) -> None:
        super()._reopen()
        self._has_power.clear()

    def _total(self, which: int) -> float:
        return math.fsum([watts[which] for watts in self._watts.values()])

    def _is_up(self, spot: Spot) -> bool:
        assert isinstance(spot, NodeSpot)
        return not (self.states.down and self.states.state[spot.nodes].any())

    def _dearness(self) -> Floats:
        """The watts of a core, with its part of what its node could save by sleeping."""
        states = self.states
        return states.core_watts + (states.idle - states.asleep) * states.may_sleep / states.cores

    def _any_core_will_do(self, demand: Demand) -> bool:
        shape, *others = demand.shapes
        needs = shape.memory_per_node, shape.memory_per_rank, shape.all_memory, shape.exclusive
        limits = shape.gpus_per_node, shape.gpus_per_rank, shape.min_nodes, shape.max_nodes
        everywhere = np.array_equal(self.table.most(shape), self.table.capacity[CORES])
        return everywhere and not (others or any(needs) or any(limits))

    def _least_excess(self, job: Job, empty: PowerPlan) -> float | None:
        """The least that the cluster would draw with this job alone, if the cap never allows it."""
        capacity, ranks = self.table.capacity, job.sizes[0]
        spots = [self._place_cheapest(shape, job, ranks, capacity) for shape in self.shapes(job)]
        needs = []
        for spot in filter(None, spots):
            for level in self.levels_for(job):
                if empty.earliest(job, spot, level, self.now + 1) < math.inf:
                    return None
                needs.append(empty.need(spot, level, self.now + 1, math.inf))
        return min(needs) + empty.profile.watts[0] if needs else None  # its partition is down

    def _refuse_if_over_cap(self, job: Job) -> None:
        assert self.cap
        opened, self._all_open = self._all_open, True
        total = self._least_excess(job, PowerPlan(self, self.cap, empty=True))
        self._all_open = opened
        if total is None:
            return
        said = f"the job needs the cluster to draw {format_watts(total)}, but the power cap"
        if total > self.cap.highest:
            raise InputError(f"{said} is {format_watts(self.cap.highest)}; ask for fewer cores")
        if not job.time_limit:
            raise InputError(f"{said} falls below that each day; give -t, or ask for fewer cores")
        raise InputError(
            f"{said} never stays that high for {format_duration(job.time_limit)}; lower -t, or ask "
            "for fewer cores"
        )
