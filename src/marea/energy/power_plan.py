"""Power as one more resource of the plan.

A job is planned to add its cores' watts until its limit, whatever is predicted of it. A node that
may sleep adds its idle watts only while some job's base lies on it.
"""

from typing import TYPE_CHECKING

import numpy as np

from marea.energy.levels import Level
from marea.energy.power_profile import SLACK, PowerProfile
from marea.energy.states import ASLEEP
from marea.model.energy import PowerCap
from marea.model.units import Seconds
from marea.scheduling.demand import UNLIMITED, Spot
from marea.scheduling.job import Job
from marea.scheduling.node_table import CORES, NodeSpot

if TYPE_CHECKING:
    from marea.energy.ledger import PowerLedger


class PowerPlan:
    def __init__(self, ledger: "PowerLedger", cap: PowerCap, empty: bool = False) -> None:
        """As of the ledger's time, with its admitted jobs unless `empty`."""
        self._ledger, self._states, self.now = ledger, ledger.states, ledger.now
        states = ledger.states
        lowest = ledger.lowest_watts()
        self._waking = states.idle - lowest
        self._awake_until = np.zeros(len(lowest))
        self._sleeps = bool(self._waking.any())
        self._margin = float(states.boot.max()) if self._sleeps else 0.0
        """A job may start this much later than it was admitted."""
        self._booked: dict[tuple[Job, Seconds], tuple[float, Seconds]] = {}
        loads = []
        for job, (spot, _) in () if empty else ledger.claims.items():
            end = self._end_of(job)
            loads.append((end, added_watts(spot, ledger.level_of(job))))
            if self._sleeps:
                self._awake_until[spot.nodes] = np.maximum(self._awake_until[spot.nodes], end)
        if self._sleeps:
            ends, which = np.unique(self._awake_until, return_inverse=True)
            loads += zip(ends.tolist(), np.bincount(which, self._waking).tolist(), strict=True)
        self.profile = PowerProfile(cap, self.now, float(lowest.sum()), loads)

    def length(self, job: Job, level: Level) -> Seconds:
        """For how long a waiting job's power is planned."""
        if job.enlarges:
            return self._end_of(job.enlarges) - self.now
        return (job.cohort.demand.time_limit or UNLIMITED) * level.stretch + self._margin

    def may_fit(self, job: Job, ranks: int, level: Level) -> bool:
        """False if no spot could. Cheap, since it names no nodes."""
        end = self.now + self.length(job, level)
        return self.profile.clash(_least(job, ranks, level), self.now, end) is None

    def first_chance(self, job: Job, level: Level, after: Seconds) -> Seconds:
        """No spot fits before this."""
        least = _least(job, job.sizes[0], level)
        return self.profile.earliest(least, self.length(job, level), after)

    def fits(self, job: Job, spot: Spot, level: Level) -> bool:
        end = self.now + self.length(job, level)
        return self.profile.clash(self.need(spot, level, self.now, end), self.now, end) is None

    def earliest(self, job: Job, spot: Spot, level: Level, after: Seconds) -> Seconds:
        length = self.length(job, level)
        return self.profile.earliest(self.need(spot, level, after, after + length), length, after)

    def need(self, spot: Spot, level: Level, start: Seconds, end: Seconds) -> float:
        """A small job on a node that sleeps needs more for the boot than for its run."""
        assert isinstance(spot, NodeSpot)
        watts, nodes, states = added_watts(spot, level), spot.nodes, self._states
        if not self._sleeps:
            return watts
        asleep = (states.state[nodes] == ASLEEP) | (start > self.now)
        booted = nodes[asleep & (self._waking[nodes] > 0) & (self._awake_until[nodes] < start + 1)]
        boot = float((states.busy - states.idle)[booted].max(initial=0))
        return max(watts, boot) + self._woken(spot, end)

    def book(self, job: Job, spot: Spot, level: Level, start: Seconds, sign: int) -> None:
        assert isinstance(spot, NodeSpot)
        if sign < 0:
            if booked := self._booked.pop((job, start), None):
                self.profile.book(-booked[0], start, booked[1])
            return
        end = start + self.length(job, level)
        watts = added_watts(spot, level) + (self._woken(spot, end) if self._sleeps else 0.0)
        self._booked[job, start] = watts, end
        self.profile.book(watts, start, end)

    def holds(self, job: Job) -> bool:
        """Whether the plan stays under the cap for as long as this admitted job lasts."""
        return self.profile.clash(0.0, self.now, self._end_of(job)) is None

    def holds_on(self, job: Job, base: Spot) -> bool:
        """As `holds`, were that its base."""
        assert job.base
        level = self._ledger.level_of(job)
        more = added_watts(base, level) - added_watts(job.base, level)
        return more <= SLACK or self.profile.clash(more, self.now, self._end_of(job)) is None

    def holds_for(self, job: Job, limit: Seconds) -> bool:
        """Whether the plan would stay under the cap if a running job had this longer time limit."""
        assert isinstance(job.base, NodeSpot)
        assert job.started is not None
        end = job.started + job.paused + limit * job.stretch
        watts = added_watts(job.base, self._ledger.level_of(job)) + self._woken(job.base, end)
        return self.profile.clash(watts, self._end_of(job), end) is None

    def _woken(self, spot: NodeSpot, end: Seconds) -> float:
        """The idle watts of its nodes, but for those that another job keeps awake as long."""
        return float(self._waking[spot.nodes] @ (self._awake_until[spot.nodes] < end))

    def _end_of(self, job: Job) -> Seconds:
        limit = job.time_limit or UNLIMITED
        if job.started is None:
            return self.now + limit
        return max(job.due, job.started + job.paused + limit)


def added_watts(spot: Spot, level: Level) -> float:
    assert isinstance(spot, NodeSpot)
    return float(spot.use[CORES] @ level.core_watts[spot.nodes])


def _least(job: Job, ranks: int, level: Level) -> float:
    request = job.spec.request
    if job.enlarges and job.cohort.demand.shapes[0].exclusive:
        return 0.0  # it may have the cores already
    return ranks * request.cores_per_rank * float(level.core_watts.min())
