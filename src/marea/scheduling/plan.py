"""What a policy sees of the cluster in a pass, and how it acts on it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from marea.model.cluster import Cluster
from marea.model.job import Kind
from marea.model.units import Seconds
from marea.scheduling.actions import Command, Motive, Suspend
from marea.scheduling.choices import Policy
from marea.scheduling.demand import Spot
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.fair_share import Association
from marea.scheduling.job import Job, Reservation
from marea.scheduling.ledger import GatedLedger, Timeline
from marea.scheduling.loans import Loans
from marea.scheduling.queue import by_place
from marea.scheduling.stock import OPEN

if TYPE_CHECKING:
    from marea.scheduling.node_ledger import NodeLedger

_start = attrgetter("reservation.start")

_LONG_LINE = 300
"""Past so many jobs, making a timeline in order to sift them costs less than trying each."""


class Plan:
    """A reservation is worked out only once a later job could take from it, which in most passes
    is never. The outcome is that of making each in its turn."""

    def __init__(self, policy: Policy, dispatch: Dispatch, loans: Loans, cluster: Cluster) -> None:
        partitions = cluster.all_partitions()
        self.total_cores, self.partitions = cluster.cores, len(partitions)
        self.queue = dispatch.queue
        self.stock = dispatch.ledger.cores
        """`stock.free` is the number of cores that no job owns, lent or idle."""
        self.borrowers = loans.borrowers
        """The admitted jobs that can be resized, in order of admission."""
        self.promised = loans.promised
        """The admitted jobs that do not hold all that they own yet."""
        self.kept = self.queue.kept
        self.restricted = dispatch.quotas.active or not all(one.up for one in partitions)
        """Whether any job may be out of the running, by a limit or for want of nodes."""
        self.drained: set[str] = set()
        self._order, self._resizing = policy.order, policy.resizing
        self._vets = policy.resizing.vets
        self._dispatch, self._loans, self._ledger = dispatch, loans, dispatch.ledger
        self.ledger, self.jobs = dispatch.ledger, dispatch.gates.jobs
        self.gated: GatedLedger | None = None
        """The ledger, if it is one."""
        self.route: Callable[[Job, tuple[str, ...], int | None], bool]
        """Have a job in the queue wait for these nodes alone, or for any if none is named, and
        for this size at most. False, and nothing changes, if it could not run there."""
        self._key: Callable[[Job], Any] | None = None
        self._floors, self._stale = loans.floors, False
        self._timeline: Timeline | None = None
        self._factors: dict[Association, float] | None = None
        self._hopes: list[Job] | None = None
        self._sifted: Iterator[Job] = iter(())
        self._hope: Job | None = None
        """The jobs that might start in this pass, those not yet looked at, and the one in hand."""
        self.wakeup = math.inf
        """When the policy wants another pass, should nothing happen before."""
        self.begin(0.0)

    def begin(self, now: Seconds) -> None:
        """Start a pass."""
        dues = self.stock.dues
        if dues and dues[0] <= now:
            self._dispatch.extend_overdue(now)
        if self._floors.enlargements:
            self._floors.refresh(now)
        self.now = now
        self.waiting = self.queue.length
        """How many jobs were in the queue as the pass began."""
        self._kept_booked = False
        self._timeline = self._factors = self._hopes = None
        self._line: list[Job] = []
        self._protected: list[Job] = []
        self._reserved = 0

    @property
    def fair_share(self) -> dict[Association, float]:
        """Look up `job.cohort.association` here for its factor, from 0 to 1."""
        if self._factors is None:
            self._factors = self._dispatch.fair_share.factors(self.now)
        return self._factors

    def anything_fits(self) -> bool:
        """False if no waiting job could start now, whatever the order."""
        free = self.stock.free
        for job in self.queue.heads if free else ():  # noqa: SIM110, as this is twice as fast
            if job.cores <= free:
                return True
        return False

    def any_hope(self) -> bool:
        """False once the jobs protected so far leave no room for any other to start now.

        The rest of the line need not then be put in order, nor reserved for.
        """
        hopes = self._hopes
        if hopes is None:
            free = self.stock.free
            hopes = self._hopes = [job for job in self.queue.heads if job.cores <= free]
            self._sifted, self._hope = self.timeline().sift(iter(hopes)), None
        fit = self.timeline().fit
        while job := self._hope or next(self._sifted, None):
            self._hope = job
            if job.base or not fit(job, job.sizes[0]):
                self._hope = None
            elif self._reserved < len(self._protected):
                self._reserve_next()
            else:
                return True
        return False

    def line(self) -> list[Job]:
        """The waiting jobs in order, less those behind a like one that is still waiting.

        The list grows, past the job in hand, as jobs are started or passed over.
        """
        key = self._key = self._order.key(self)
        self._line = line = sorted(self.queue.heads, key=key) if key else self.queue.heads[:]
        return line

    def in_order(self, jobs: Iterable[Job]) -> list[Job]:
        ordered = sorted(jobs, key=by_place)
        if len(ordered) > 1 and (key := self._order.key(self)):
            ordered.sort(key=key)
        return ordered

    def may_run(self, job: Job) -> bool:
        """False for a job that waits on a limit or on drained nodes; it holds nobody up."""
        return not self.restricted or (
            self._dispatch.quotas.obstacle(job, job.sizes[0]) is None
            and self._ledger.in_service(job)
        )

    def try_start(self, job: Job) -> bool:
        """Admit the job, if it fits now and delays no protected one."""
        ranks = job.sizes[0]
        spot = (self._timeline or self._ledger).fit(job, ranks)
        if spot is None or (self.restricted and not self.may_run(job)):
            return False
        while self._reserved < len(self._protected):
            reservation = self._reserve_next()
            if reservation and (reservation.start < self.now + job.cohort.duration or self.gated):
                spot = self.timeline().fit(job, ranks)
                if spot is None:
                    return False
        if (len(job.sizes) > 1 or self._vets) and (spot := self._widen(job, spot)) is None:
            return False
        self._admit(job, spot)
        if self._vets and not job.enlarges:
            self._resizing.welcome(job, self)
        return True

    def backfill(self, rest: Iterator[Job]) -> None:
        """`try_start` the rest of the line, once all that will be protected is.

        Where counts decide all and one job is protected, its shadow stands in for the timeline.
        """
        stock, now, protected = self.stock, self.now, self._protected
        by_shadow = self._ledger.counts_decide and len(protected) == 1 and not self.restricted
        free, (time, spare), known = stock.free, OPEN, False
        if len(self._line) > _LONG_LINE and not self._ledger.counts_decide:
            rest = self.timeline().sift(rest)
        for job in rest:
            cores = job.cores
            if cores > free or (cores > spare and now + job.cohort.duration > time):
                continue
            if by_shadow and not (self._timeline or len(job.sizes) > 1 or self._vets):
                if not known:
                    (time, spare), known = stock.shadow(protected[0].cores), True
                if now + job.cohort.duration > time:
                    if cores > spare:
                        continue
                    spare -= cores
                self._admit(job, self._ledger.fit(job, job.sizes[0]))
            elif not job.reservation:
                self.try_start(job)
                (time, spare), known = self._timeline.narrows if self._timeline else OPEN, False
            if not (free := stock.free):
                return

    def protect(self, job: Job) -> None:
        """No job that is admitted after this may delay it."""
        self._protected.append(job)

    def pass_over(self, job: Job) -> None:
        """Bring the next like job into the line."""
        line, behind, key = self._line, job.behind, self._key or by_place
        if behind and line:
            first, rank = line.index(job) + 1, key(behind)
            if first == len(line) or rank < key(line[first]):
                line.insert(first, behind)
                return
            at = bisect_right(line, rank, first, key=key)
            while at > first and line[at - 1].place > behind.place and key(line[at - 1]) == rank:
                at -= 1
            line.insert(at, behind)

    def keep(self, job: Job) -> None:
        """Give the job a reservation, after those protected so far, that only moves earlier."""
        self._kept_booked |= not self.kept
        job.reservation = self._with_protected().reserve(job, self.now)
        if job.reservation:
            self.kept[job] = None
            # A job that has room now and was not started would fare no better in another pass.
            if job.reservation.start > self.now:
                self.wake_at(job.reservation.start)

    def honour(self) -> None:
        """Move each kept reservation as early as it will go, and start the jobs that are due."""
        self._line, now, due = [], self.now, []
        self.book_kept()
        advance, wakeup = self._with_protected().advance, self.wakeup
        for job in self.in_order(self.kept):
            assert job.reservation
            reservation = job.reservation = advance(job, job.reservation)
            if reservation.start == now:
                due.append((job, reservation))
            elif reservation.start < wakeup:
                wakeup = reservation.start
        self.wakeup = wakeup
        for job, reservation in due:
            self._redeem(job, reservation)

    def advance(self, job: Job) -> bool:
        """As `honour`, for one job in its turn. True if it starts."""
        assert job.reservation
        reservation = job.reservation = self._with_protected().advance(job, job.reservation)
        return reservation.start == self.now and self._redeem(job, reservation)

    def book_kept(self) -> Timeline:
        """Enter the kept reservations in this pass's timeline.

        Where they cannot stand, as when a job overran, all are made anew in their old order.
        """
        if self._kept_booked:
            return self.timeline()
        self._kept_booked = True
        in_time = min(map(_start, self.kept), default=self.now) >= self.now and not self._stale
        if not (in_time and self.timeline().restore(self.kept)):
            self._timeline, self._stale = None, False
            jobs, wakeup = sorted(self.kept, key=_start), self.wakeup
            self.kept.clear()
            for job in jobs:
                self.keep(job)
            self.wakeup = wakeup
        return self.timeline()

    def reconsider(self) -> None:
        """The nodes in service have changed, and so must the kept reservations."""
        self._stale = True

    def resize(self, job: Job, ranks: int, motive: Motive) -> None:
        """Have a borrower take one of `job.sizes`, as soon as the cores allow."""
        self._loans.aim(job, ranks, motive)

    def idle_cores(self) -> int:
        """Those that no job holds or is owed, once the sizes chosen so far are reached.

        Below 0, loans must be called in.
        """
        return self._ledger.spare_cores() - self._loans.cores_aimed_at()

    def recall_motive(self) -> Motive:
        """For a job that shrinks so that admitted jobs can start."""
        return self._loans.recall_motive()

    def move(
        self, job: Job, motive: Motive, onto: Sequence[str] | None = None, ranks: int | None = None
    ) -> bool:
        """Have a running borrower change to nodes in service, of those named if any are.

        It gets as near to `ranks`, or to its present size, as there is room. False, and nothing
        happens, if it cannot be resized now or none of its `sizes_to_move` fits there.
        """
        self._timeline, self._reserved, self._kept_booked = None, 0, False
        moved = self._loans.move(job, motive, onto, ranks or job.ranks, self.now)
        if moved and self.queue.length:
            self.wake_at(self.now)  # a waiting job may be promised the room that it leaves
        return moved

    def sizes_to_move(self, job: Job) -> Sequence[int]:
        """The sizes, ascending, that a running borrower would accept to own after a move."""
        return self._floors.up_to_floor(job)

    def suspend(self, job: Job, motive: Motive) -> None:
        """Have a running job checkpoint, stop and queue again. It holds all until it has."""
        if not job.suspending:
            job.suspending = True
            if job.elastic:
                self._loans.set_ready(job, False, self.now)
            self._dispatch.actions.append(Suspend(job.id, motive))

    def reprieve(self, job: Job, now: Seconds) -> None:
        """A job that was to be suspended goes on after all."""
        job.suspending = False
        self._ledger.claim(job, job.base, self._dispatch.limit_end(job, now))
        if job.elastic:
            self._loans.set_ready(job, True, now)

    def rebalance(self, job: Job, motive: Motive) -> bool:
        """Hand a borrower over at the same size, on the same nodes. False if it cannot be now."""
        state = job.elastic
        if not state or state.next:
            return False
        self._loans.rebalance(job, motive, self.now)
        return state.next is not None

    def put_first(self, job: Job) -> bool:
        """Before backfill: admit a waiting job out of its turn, or else protect it."""
        self._line = []
        if self.try_start(job):
            return True
        if self.may_run(job):
            self.protect(job)
        return False

    def is_queued(self, job: Job) -> bool:
        """Whether it waits for nothing but its turn."""
        known = self.jobs.get(job.id) is job
        return known and not job.base and job not in self._dispatch.gates.waiting

    def revoke(self, job: Job) -> None:
        """Before backfill: a promised job that has not started goes back to the queue."""
        self._loans.revoke(job, self.now)

    def offer(
        self, nodes: Mapping[str, Seconds], must_last: Callable[[Job], Seconds], now: Seconds
    ) -> None:
        """Only these nodes are in service, each until its time, unless they are drained too.

        A job is admitted only to nodes that have `must_last(job)` seconds left.
        """
        # A cluster that leases has partitions, and so never the ledger of cores alone.
        cast("NodeLedger", self._ledger).offer(nodes, lambda job: self.now + must_last(job))
        self._timeline, self._reserved, self._kept_booked = None, 0, False
        self.restricted = self._stale = True
        self._loans.revoke_all(now)
        self.wake_at(now)

    def lacks_only_nodes(self, job: Job) -> bool:
        """False for a waiting job that more nodes would not help."""
        up = any(shape.partition.up for shape in job.cohort.demand.shapes)
        unlicensed = job.spec.request.licenses and "licences" in (self._ledger.shortage(job) or "")
        return up and not (unlicensed or self._dispatch.quotas.obstacle(job, job.sizes[0]))

    def command(self, command: Command) -> None:
        """A rule's own action, for whoever drives the engine to carry out."""
        self._dispatch.actions.append(command)

    def admitted(self) -> list[Job]:
        """The jobs that run, or are about to."""
        return self._dispatch.admitted()

    def wake_at(self, time: Seconds) -> None:
        """Ask for another pass. Each pass must ask anew."""
        self.wakeup = min(self.wakeup, time)

    def timeline(self) -> Timeline:
        if self._timeline is None:
            self._timeline = self._ledger.timeline(self.now)
        return self._timeline

    def _admit(self, job: Job, spot: Spot | None) -> None:
        assert spot
        now = self.now
        if self._timeline:
            self._timeline.occupy(job, Reservation(now, now + job.cohort.duration, spot))
        if job.behind:
            self.pass_over(job)
            if self._hopes:
                self._hopes.append(job.behind)
        self.queue.remove(job)
        if (
            self.borrowers
            or job.cohort.demand.resizable
            or (self.gated and not self.gated.is_ready(spot))
        ):
            self._loans.admit(job, spot, now)
        else:
            self._dispatch.start(job, spot, now)

    def _redeem(self, job: Job, reservation: Reservation) -> bool:
        self.timeline().occupy(job, reservation, -1)
        job.reservation = None
        del self.kept[job]
        return self.try_start(job)

    def _with_protected(self) -> Timeline:
        while self._reserved < len(self._protected):
            self._reserve_next()
        return self.timeline()

    def _reserve_next(self) -> Reservation | None:
        self._reserved += 1
        return self.timeline().reserve(self._protected[self._reserved - 1], self.now)

    def _widen(self, job: Job, spot: Spot) -> Spot | None:
        """The largest spot that fits, up to the size that the resizing choice wants."""
        most = job.sizes[-1] if job.enlarges else self._resizing.start_size(job, self)
        if most <= spot.ranks or (job.spec.request.kind is Kind.EVOLVING and not job.enlarges):
            return spot if most >= spot.ranks else None
        fit, quotas = (self._timeline or self._ledger).fit, self._dispatch.quotas
        sizes = job.sizes[1 : bisect_right(job.sizes, min(most, self.stock.free))]
        fitting = bisect_left(
            sizes, True, key=lambda n: bool(quotas.obstacle(job, n)) or fit(job, n) is None
        )
        return fit(job, sizes[fitting - 1]) if fitting else spot
