"""A pass's plan over time, for every resource at once and node by node."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from marea.model.units import Seconds
from marea.scheduling.demand import Shape, Spot
from marea.scheduling.job import Job, Reservation
from marea.scheduling.node_profile import NodeProfile
from marea.scheduling.node_table import Ints, NodeSpot
from marea.scheduling.stock import Profile

if TYPE_CHECKING:
    from marea.scheduling.node_ledger import NodeLedger


class NodeTimeline:
    """Plain counts of cores and licences are asked first, since they rule most things out."""

    def __init__(self, ledger: "NodeLedger", now: Seconds) -> None:
        self._ledger, self._table, self._now = ledger, ledger.table, now
        self._cores = Profile(ledger.cores, now)
        self._licenses = {name: Profile(stock, now) for name, stock in ledger.licenses.items()}
        self._nodes = NodeProfile(ledger.free, list(ledger.claims.values()), now)
        self._dips: list[Seconds] = []
        """When reservations begin. Between two, a longer job finds no less room than a shorter."""
        self._windows: dict[int, Ints] = {}
        self._too_long: dict[tuple[tuple[Shape, ...], int], Seconds] = {}
        """For shapes and a size, the shortest duration found not to fit now."""

    @property
    def narrows(self) -> tuple[Seconds, int]:
        return self._cores.narrows

    def fit(self, job: Job, ranks: int) -> Spot | None:
        duration, demand = job.cohort.duration, job.cohort.demand
        end, key = self._now + duration, (demand.shapes, ranks)
        if duration >= self._too_long.get(key, math.inf) and not job.enlarges:
            return None
        if not self._cores.has(job.cores, end):
            return None
        for name, count in self._ledger.licenses_of(job):
            if not self._licenses[name].has(count, end):
                return None
        if not self._ledger.might_fit(job, ranks):
            return None
        dips = bisect_left(self._dips, end)
        if dips not in self._windows:
            self._windows[dips] = self._nodes.least(self._now, end)
        spot = self._ledger.place_now(job, ranks, self._windows[dips])
        if spot is None and not job.enlarges:
            self._too_long[key] = duration
        return spot

    def reserve(self, job: Job, after: Seconds) -> Reservation | None:
        duration = job.cohort.duration
        counts = [(self._licenses[name], count) for name, count in self._ledger.licenses_of(job)]
        while True:
            start = max((one.earliest(n, duration, after) for one, n in counts), default=after)
            chances = (self._first_chance(job, shape, start) for shape in self._ledger.shapes(job))
            best = min(filter(None, chances), key=lambda chance: chance.start, default=None)
            if best is None:
                return None
            after = best.start
            if all(one.earliest(n, duration, after) == after for one, n in counts):
                self.occupy(job, best)
                return best

    def advance(self, job: Job, reservation: Reservation) -> Reservation:
        self.occupy(job, reservation, sign=-1)
        moved = self.reserve(job, self._now)
        if moved and moved.start <= reservation.start:
            return moved
        if moved:
            self.occupy(job, moved, sign=-1)
        self.occupy(job, reservation)
        return reservation

    def occupy(self, job: Job, reservation: Reservation, sign: int = 1) -> None:
        start, end, spot = reservation.start, reservation.end, reservation.spot
        assert isinstance(spot, NodeSpot)
        self._cores.book(sign * spot.cores, start, end)
        for name, count in self._ledger.licenses_of(job):
            self._licenses[name].book(sign * count, start, end)
        self._nodes.book(spot, start, end, sign)
        if sign > 0:
            insort(self._dips, start)
        self._windows.clear()
        if sign < 0:
            self._too_long.clear()

    def restore(self, jobs: Iterable[Job]) -> bool:
        for job in jobs:
            if job.reservation:
                self.occupy(job, job.reservation)
        short = any(one.overbooked() for one in self._licenses.values())
        return not short and not self._nodes.overbooked()

    @cached_property
    def _busiest_first(self) -> Ints:
        """A reservation takes the nodes that are busiest now, and leaves idle ones to backfill."""
        return self._ledger.free[0].argsort(kind="stable")

    def _first_chance(self, job: Job, shape: Shape, after: Seconds) -> Reservation | None:
        ranks, duration = job.sizes[0], job.cohort.duration
        own = self._ledger.own_ranks(job)
        spread = (None, 1) if job.enlarges else shape.spread(ranks)
        if spread is None or after == math.inf:
            return None
        count, least = spread
        room = self._ledger.room_in(shape, self._nodes.free, self._nodes.nodes, own)
        room *= self._nodes.free[0] >= 0
        if count:
            room = (room >= least).astype(np.int64)
        else:
            room = np.minimum(room, ranks) * (room >= least)
        chances = self._nodes.chances(room, count or ranks, duration, after)
        for start in dict.fromkeys(chances[:64].tolist() + chances[-1:].tolist()):
            # The first always serves, unless the GPUs that stay free change type meanwhile.
            free = self._nodes.least(start, start + duration)
            if spot := self._ledger.place(job, shape, ranks, free, self._busiest_first):
                return Reservation(start, start + duration, spot)
        return None
