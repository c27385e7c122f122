"""A pass's plan over time, where counts of cores say it all.

Kept reservations make this the inner loop of a replay. So one pass hands its profile to the next,
and a reservation looks for an earlier start only where cores have come free since it last looked.
"""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from marea.model.units import Seconds
from marea.scheduling.demand import Spot
from marea.scheduling.job import Job, Reservation
from marea.scheduling.stock import Profile

if TYPE_CHECKING:
    from marea.scheduling.core_ledger import CoreLedger

REMEMBERED = 10_000
"""Openings. Past it, they are forgotten, and every reservation searches the whole profile once."""


class Bookings:
    """A profile that equals the ledger's stock, less the reservations in `held`."""

    def __init__(self, profile: Profile, held: dict[Job, Reservation | None]) -> None:
        self.profile, self.held = profile, held
        self.openings: list[tuple[Seconds, Seconds, int, int]] = []
        """Spans in which cores came free, with the fewest free there before and the most after.

        One can help only a job that needs more than the first count, and no more than the second.
        """
        self.seen: dict[Job, int] = {}
        """How many of those there were when a job's reservation was last the earliest."""
        self.unanswered = 0
        """Reservations that were lifted and not booked again, and so are missing from those."""

    def lift(self, cores: int, start: Seconds, end: Seconds) -> None:
        self.profile.book(-cores, start, end)
        if len(self.openings) >= REMEMBERED:
            self.openings.clear()
            self.seen.clear()
        counts = self.profile.counts(start, end)
        self.openings.append((start, end, min(counts) - cores, max(counts)))

    def started(self, job: Job) -> bool:
        """The job has entered the stock. False unless it was booked just so."""
        booked = self.held.pop(job, None)
        self.seen.pop(job, None)
        if not (booked and job.spot and booked.start <= self.profile.now):
            return False
        return booked.end == job.due and booked.spot.cores == job.spot.cores

    def ended(self, cores: int, due: Seconds) -> None:
        if due > self.profile.now:
            self.lift(cores, self.profile.now, due)


class CoreTimeline:
    def __init__(self, ledger: "CoreLedger", now: Seconds) -> None:
        self._ledger, self._spot, self._now = ledger, ledger.spot, now
        self._profile = Profile(ledger.cores, now)
        self._bookings: Bookings | None = None
        self._lifted: Reservation | None = None
        """One that fell due. If its job starts, as is usual, no cores have come free."""

    @property
    def narrows(self) -> tuple[Seconds, int]:
        return self._profile.narrows

    def fit(self, job: Job, ranks: int) -> Spot | None:
        end, has = self._now + job.cohort.duration, self._profile.has
        if not has(job.cores, end):
            return None
        spot = self._spot(job, ranks)
        return spot if spot.cores == job.cores or has(spot.cores, end) else None

    def sift(self, jobs: Iterator[Job]) -> Iterator[Job]:
        return jobs

    def reserve(self, job: Job, after: Seconds) -> Reservation | None:
        spot, duration = self._spot(job, job.sizes[0]), job.cohort.duration
        start = self._profile.earliest(spot.cores, duration, after)
        if start == math.inf:
            return None
        reservation = Reservation(start, start + duration, spot)
        self._profile.book(spot.cores, start, reservation.end)
        if bookings := self._bookings:
            self._hold(bookings, job, reservation)
            if after == self._now:
                bookings.seen[job] = len(bookings.openings)
        return reservation

    def advance(self, job: Job, reservation: Reservation) -> Reservation:
        profile = self._profile
        bookings = self._bookings or Bookings(profile, {})  # none, if they were all made anew
        seen, openings = bookings.seen.get(job), bookings.openings
        if seen == (count := len(openings)):
            return reservation
        bookings.seen[job] = count
        cores, old = reservation.spot.cores, reservation.start
        first = last = self._now
        if seen is None:
            last = old
        else:
            first = old
            for opens, closes, fewest, most in openings[seen:]:
                if opens < old and fewest < cores <= most:
                    if opens < first:
                        first = opens
                    if closes > last:
                        last = closes
        if last <= self._now:
            return reservation
        duration = reservation.end - old
        after = profile.free_since(cores, first)
        start = profile.earliest(cores, duration, after, held_from=min(old, last + duration))
        if start >= old or start >= last:
            return reservation
        # Where the old and the new booking overlap, nothing changes.
        end = start + duration
        profile.book(cores, start, min(end, old))
        bookings.lift(cores, max(end, old), reservation.end)
        moved = bookings.held[job] = Reservation(start, end, reservation.spot)
        return moved

    def occupy(self, job: Job, reservation: Reservation, sign: int = 1) -> None:
        self._profile.book(sign * reservation.spot.cores, reservation.start, reservation.end)
        bookings = self._bookings
        if not bookings:
            return
        if sign < 0:
            bookings.held.pop(job, None)
            bookings.unanswered += 1
            self._lifted = reservation
        else:
            bookings.unanswered -= reservation == self._lifted
            self._lifted = None
            self._hold(bookings, job, reservation)

    def repeat(self, job: Job, reservation: Reservation, count: int) -> int:
        return 0

    def restore(self, jobs: Iterable[Job]) -> bool:
        """Comes before any other booking."""
        held, bookings = {job: job.reservation for job in jobs}, self._ledger.bookings
        if bookings and not bookings.unanswered and bookings.held == held:
            bookings.profile.move_on(self._now)
        else:
            kept = filter(None, held.values())
            self._profile.book_all([(one.spot.cores, one.start, one.end) for one in kept])
            bookings = Bookings(self._profile, held)
            if self._profile.overbooked():
                self._ledger.bookings = None
                return False
        self._profile = bookings.profile
        self._bookings = self._ledger.bookings = bookings
        return True

    def detach(self) -> None:
        """Keep the profile for this timeline alone, so that it may outlast the pass."""
        self._bookings = self._ledger.bookings = None

    def _hold(self, bookings: Bookings, job: Job, reservation: Reservation) -> None:
        if job in bookings.held:
            self._ledger.bookings = None
        bookings.held[job] = reservation
