"""A pass's plan over time, for every resource at once and node by node."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from marea.model.units import Seconds
from marea.scheduling.demand import Shape, Spot
from marea.scheduling.job import Job, Reservation
from marea.scheduling.node_profile import NodeProfile
from marea.scheduling.node_table import Ints, NodeSpot
from marea.scheduling.stock import Profile

if TYPE_CHECKING:
    from marea.scheduling.node_ledger import NodeLedger


_ROUNDING: Seconds = 1e-3
"""More than is lost in adding a duration to a time."""


class _Ceiling:
    """The most ranks of some shapes that could start now, which falls as the duration rises.

    Bookings only take room away, so what was once found stays true until one is lifted.
    """

    def __init__(self) -> None:
        self.durations: list[Seconds] = []
        self.ranks: list[float] = [math.inf]
        """Below the first duration, and then from each one on."""

    def at(self, duration: Seconds) -> float:
        return self.ranks[bisect_right(self.durations, duration)]

    def lower(self, duration: Seconds, ranks: int) -> None:
        if ranks < self.at(duration):
            first = last = bisect_left(self.durations, duration)
            while last < len(self.durations) and self.ranks[last + 1] >= ranks:
                last += 1
            self.durations[first:last], self.ranks[first + 1 : last + 1] = [duration], [ranks]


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
        self._ceilings: defaultdict[tuple[Shape, ...], _Ceiling] = defaultdict(_Ceiling)
        self._found: tuple[Job, Seconds, NodeSpot] | None = None
        """The latest fit and its end, for as long as no booking touches its nodes."""

    @property
    def narrows(self) -> tuple[Seconds, int]:
        return self._cores.narrows

    def fit(self, job: Job, ranks: int) -> Spot | None:
        duration, demand = job.cohort.duration, job.cohort.demand
        end, key = self._now + duration, (demand.shapes, ranks)
        ceiling = self._ceilings[demand.shapes]
        too_long = duration >= self._too_long.get(key, math.inf)
        if (too_long or ranks > ceiling.at(duration)) and not job.enlarges:
            return None
        if not self._cores.has(job.cores, end):
            return None
        for name, count in self._ledger.licenses_of(job):
            if not self._licenses[name].has(count, end):
                return None
        if self._found and self._found[:2] == (job, end) and self._found[2].ranks == ranks:
            return self._found[2]
        if not (job.enlarges or ceiling.durations):
            ceiling.lower(0, self._ledger.most_ranks(demand.shapes, self._ledger.free))
            if ranks > ceiling.at(0):
                return None
        dips = bisect_left(self._dips, end)
        free = self._windows.get(dips)
        if free is None:
            free = self._windows[dips] = self._nodes.least(self._now, end)
        if not job.enlarges:
            # Any job that outlasts the same reservations' starts finds the same room.
            shortest = self._dips[dips - 1] - self._now + _ROUNDING if dips else 0
            ceiling.lower(min(shortest, duration), self._ledger.most_ranks(demand.shapes, free))
            if ranks > ceiling.at(duration):
                return None
        if spot := self._ledger.place_now(job, ranks, free):
            self._found = job, end, spot
        elif not job.enlarges:
            self._too_long[key] = duration
        return spot

    def fit_anew(self, job: Job, ranks: int) -> Spot | None:
        """As `fit`, for a ledger whose preference among nodes may have changed."""
        self._found = None
        return self.fit(job, ranks)

    def sift(self, jobs: Iterator[Job]) -> Iterator[Job]:
        ceilings = self._ceilings
        for job in jobs:
            cohort = job.cohort
            ceiling = ceilings[cohort.demand.shapes]
            most = ceiling.ranks[bisect_right(ceiling.durations, cohort.duration)]
            if job.sizes[0] <= most or job.enlarges:
                yield job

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

    def repeat(self, job: Job, reservation: Reservation, count: int) -> int:
        """Where all that a job takes goes by the rank, many are booked as one."""
        ledger, shape, ranks = self._ledger, reservation.spot.shape, reservation.spot.ranks
        by_node = shape.exclusive or shape.all_memory or shape.memory_per_node or shape.max_nodes
        others = shape.gpus_per_node or shape.gpus_per_rank or ledger.licenses_of(job)
        limited = shape.min_nodes or job.spec.request.ranks_per_node or job.enlarges
        if by_node or others or limited or len(ledger.shapes(job)) > 1:
            return 0
        free = self._nodes.least(reservation.start, reservation.end)
        count = min(count, int(ledger.room_in(shape, free).clip(0).sum()) // ranks)
        spot = ledger.place(job, shape, count * ranks, free, self._busiest_first) if count else None
        if spot is None:
            return 0
        self.occupy(job, Reservation(reservation.start, reservation.end, spot))
        return count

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
            self._ceilings.clear()
        if self._found and (sign < 0 or (start < self._found[1] and _touch(self._found[2], spot))):
            self._found = None

    def restore(self, jobs: Iterable[Job]) -> bool:
        for job in jobs:
            if job.reservation:
                self.occupy(job, job.reservation)
        short = any(one.overbooked() for one in self._licenses.values())
        return not short and not self._nodes.overbooked()

    @cached_property
    def _busiest_first(self) -> Ints:
        return self._ledger.reserve_order()

    def _first_chance(self, job: Job, shape: Shape, after: Seconds) -> Reservation | None:
        ranks, duration = job.sizes[0], job.cohort.duration
        ledger = self._ledger
        own = ledger.own_ranks(job)
        spread = (None, 1) if job.enlarges else shape.spread(ranks)
        if spread is None or after == math.inf:
            return None
        count, least = spread
        profile = self._nodes.part(*self._table.span(shape))
        room = ledger.room_in(shape, profile.free, profile.nodes, own)
        if own is not None:
            room *= profile.free[0] >= 0
        fitting = room >= least
        useful = fitting if count or ranks == 1 else room * fitting
        with_gpus = shape.gpus_per_node or shape.gpus_per_rank
        while (start := profile.first_chance(useful, count or ranks, duration, after)) < math.inf:
            end, order = start + duration, self._busiest_first
            if with_gpus:
                spot = ledger.place(job, shape, ranks, profile.least(start, end), order)
            else:
                rooms = profile.least(start, end, room)
                spot = ledger.place(job, shape, ranks, ledger.free, order, rooms)
            if spot:
                return Reservation(start, end, spot)
            after = profile.next_step(start)  # the GPUs that stay free change type meanwhile
            if after == math.inf:
                break
        return None


def _touch(one: NodeSpot, other: NodeSpot) -> bool:
    return not set(one.nodes.tolist()).isdisjoint(other.nodes.tolist())
