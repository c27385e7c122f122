"""A pass's plan over time, with frequencies and power beside the nodes' resources."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.energy.levels import Level
from marea.energy.power_plan import PowerPlan
from marea.model.units import Seconds
from marea.scheduling.demand import Spot
from marea.scheduling.job import Job, Reservation
from marea.scheduling.node_timeline import NodeTimeline

if TYPE_CHECKING:
    from marea.energy.ledger import PowerLedger

MAX_ROUNDS = 200
"""Of looking for a time that suits both the nodes and the cap, for one reservation."""


@contextmanager
def stretched(job: Job, level: Level) -> Iterator[None]:
    """Plan the job for its length at this frequency. An enlargement's is its job's already."""
    cohort, duration = job.cohort, job.cohort.duration
    cohort.duration *= 1.0 if job.enlarges else level.stretch
    try:
        yield
    finally:
        cohort.duration = duration


class PowerTimeline:
    def __init__(self, ledger: "PowerLedger", nodes: NodeTimeline) -> None:
        self._ledger, self._nodes, self._now = ledger, nodes, ledger.now
        self._power = PowerPlan(ledger, ledger.cap) if ledger.cap else None
        self._due: tuple[Job, Spot] | None = None
        """A reservation that was lifted at its time, so that its job can start."""

    @property
    def narrows(self) -> tuple[Seconds, int]:
        return self._nodes.narrows

    def fit(self, job: Job, ranks: int) -> Spot | None:
        spot = self._ledger.choose(job, ranks, self._nodes.fit_anew, self._power)
        if spot is None and self._due and self._due[0] is job and self._due[1].ranks == ranks:
            return self._due[1]
        return spot

    def sift(self, jobs: Iterator[Job]) -> Iterator[Job]:
        return self._nodes.sift(jobs)

    def reserve(self, job: Job, after: Seconds) -> Reservation | None:
        """At the highest frequency at which the job has a chance."""
        for level in self._ledger.levels_for(job):
            if reservation := self._reserve_at(job, level, after):
                return reservation
        return None

    def advance(self, job: Job, reservation: Reservation) -> Reservation:
        self.occupy(job, reservation, sign=-1)
        self._due, moved = None, self.reserve(job, self._now)
        if moved and moved.start <= reservation.start:
            return moved
        if moved:
            self.occupy(job, moved, sign=-1)
        self.occupy(job, reservation)
        return reservation

    def occupy(self, job: Job, reservation: Reservation, sign: int = 1) -> None:
        start, spot = reservation.start, reservation.spot
        level = self._ledger.level_on(job, spot)
        self._due = (job, spot) if sign < 0 and start == self._now else None
        self._nodes.occupy(job, self._in_full(job, reservation, level), sign)
        if self._power:
            self._power.book(job, spot, level, start, sign)

    def repeat(self, job: Job, reservation: Reservation, count: int) -> int:
        return 0

    def restore(self, jobs: Iterable[Job]) -> bool:
        kept = [(job, job.reservation) for job in jobs if job.reservation]
        fits = self._nodes.restore(())
        for job, reservation in kept:
            if self._power:
                level = self._ledger.level_on(job, reservation.spot)
                start = self._power.earliest(job, reservation.spot, level, reservation.start)
                fits &= start == reservation.start
            self.occupy(job, reservation)
        return fits and self._nodes.restore(())

    def _reserve_at(self, job: Job, level: Level, after: Seconds) -> Reservation | None:
        power, dues = self._power, self._ledger.cores.dues
        for _ in range(MAX_ROUNDS):
            if power:
                after = power.first_chance(job, level, after)
            if after == math.inf:
                break
            with stretched(job, level):
                found = self._nodes.reserve(job, after)
            if found is None:
                break
            start = power.earliest(job, found.spot, level, found.start) if power else found.start
            if start == found.start:
                if power:
                    power.book(job, found.spot, level, start, +1)
                spot = replace(found.spot, gigahertz=level.gigahertz)
                return Reservation(start, start + job.cohort.duration, spot)
            self._nodes.occupy(job, found, -1)
            if start == math.inf:  # on these nodes; more frugal ones may come free
                later = bisect_right(dues, found.start)
                start = dues[later] if later < len(dues) else math.inf
            after = start
        return None

    @staticmethod
    def _in_full(job: Job, reservation: Reservation, level: Level) -> Reservation:
        """A reservation's end is given as if the job ran at the highest frequency."""
        if level.stretch == 1 or job.enlarges:
            return reservation
        start, end = reservation.start, reservation.end
        return Reservation(start, start + (end - start) * level.stretch, reservation.spot)
