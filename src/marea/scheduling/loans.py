"""Carries out the sizes that a policy chooses, and calls in the loans that admitted jobs need.

An admitted job owns its base. Where another job's loan still lies on it, that base is a promise:
the job starts once the borrower has shrunk. A borrower that cannot shrink is pinned, and the
promises that rested on it are taken back, so that the queue goes on.

Loans follow trust. A job whose program is not known to pass its checks starts on its base alone,
and is pinned until that program reaches `steps()`.
"""

from collections.abc import Sequence

from marea.model.allocation import Allocation
from marea.model.job import JobId, Kind, Trust
from marea.model.units import Seconds
from marea.scheduling.actions import Answer, Motive
from marea.scheduling.catalogue import Catalogue
from marea.scheduling.demand import Spot
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.floors import Floors, at_most
from marea.scheduling.job import Elasticity, Job

PATIENCE: Seconds = 20
"""How long a job may take to reach `steps()` or to resize, beyond twice its last time and two of
its steps, before its loan is planned as held."""

FIRST_RETRY: Seconds = 10
LAST_RETRY: Seconds = 3600
"""The wait after a failed resize doubles from the one to the other."""

_BY_USER = Motive("its user asked for that size")
_RECALLED = Motive("its loan was called in")
_RECALLED_FOR = "its loan was called in for job {}"
_BY_PROGRAM = Motive("its program asked for another size")
_TOO_WIDE = Motive("the cluster no longer has room for its size")
_ORDERED_BEFORE = Motive("that was ordered before the server was restarted or reloaded")


class Loans:
    def __init__(self, dispatch: Dispatch, catalogue: Catalogue, lends: bool) -> None:
        self._dispatch, self._ledger, self._catalogue = dispatch, dispatch.ledger, catalogue
        self.floors = Floors(dispatch, lends)
        self.borrowers: dict[JobId, Job] = {}
        self.promised: dict[Job, None] = {}
        """Jobs that do not hold all of their base yet."""
        self.deadlines: dict[Job, Seconds] = {}
        """When a job that is starting or resizing is overdue, or a failed one is tried again."""
        self._aimed: dict[Job, None] = {}
        self._shrinking: set[Job] = set()
        self._unanswered: list[Job] = []

    def admit(self, job: Job, base: Spot, now: Seconds) -> None:
        if job.enlarges:
            self.floors.grant(job.enlarges, base, now)
            self.promised[job.enlarges] = None
            return
        if job.cohort.demand.resizable:
            self.enrol(job, base.ranks, now)
        self._dispatch.admit(job, base, now + job.cohort.duration)
        self.promised[job] = None

    def enrol(self, job: Job, floor: int, now: Seconds) -> None:
        request = job.spec.request
        options = self._catalogue.resolve(request).sizes if job.narrowed else job.sizes
        job.elastic = Elasticity(options, floor, floor, changed=now)
        if request.kind is Kind.EVOLVING:
            job.elastic.wish = floor
        borrows = self.floors.lends and job.creditworthy and not job.elastic.wish
        if job.narrowed or floor != options[0] or not borrows:
            self.floors.limit_sizes(job)
        self.borrowers[job.id] = job

    def forget(self, job: Job) -> None:
        self.promised.pop(job, None)
        if job.elastic:
            self.floors.withdraw(job)
            del self.borrowers[job.id]
            self.deadlines.pop(job, None)
            self._aimed.pop(job, None)
            self._shrinking.discard(job)

    def aim(self, job: Job, ranks: int, motive: Motive) -> None:
        assert job.elastic
        if ranks not in job.sizes:
            raise ValueError(f"job {job.id} cannot have {ranks} ranks")
        if job.elastic.confined is not None:
            return  # it is on its way elsewhere
        job.elastic.target, job.elastic.motive = ranks, motive
        self._aimed[job] = None

    def reset_aims(self) -> None:
        """Before the policy chooses anew, each job heads for the nearest size that it may have."""
        if self._aimed:
            aimed, self._aimed = self._aimed, {}
            for job in aimed:
                self.aim_in_range(job)

    def cores_aimed_at(self) -> int:
        """How many more the sizes that were chosen take than the ledger counts."""
        cores = 0
        for job in self._aimed:
            state, base = job.elastic, job.base
            assert state
            assert base
            if job.movable:
                cores += (state.target - max(job.ranks, base.ranks)) * base.shape.cores_per_rank
        return cores

    def recall_motive(self) -> Motive:
        for job in self.promised:
            more = len(self.promised) - 1
            return Motive(_RECALLED_FOR + " and {} more" * bool(more), (job.id, more))
        return _RECALLED

    def request(self, job: Job, ranks: int, now: Seconds) -> None:
        """The program chooses its size, and from then on the policy does not."""
        assert job.elastic
        job.elastic.wish = job.elastic.asked = ranks
        self._unanswered.append(job)
        self.narrow(job, now)

    def rebalance(self, job: Job, motive: Motive, now: Seconds) -> None:
        """Hand the job over to a new generation of the same size, in the same place."""
        assert job.elastic
        if job.spot and job.movable and job not in self.promised and job not in self._aimed:
            job.elastic.motive = motive
            self._dispatch.resize(job, job.spot, motive)
            self.watch(job, now)

    def move(
        self, job: Job, motive: Motive, onto: Sequence[str] | None, ranks: int, now: Seconds
    ) -> bool:
        """Promise the job a base elsewhere. It goes there once that is vacant."""
        state = job.elastic
        if not (state and job.spot and job.movable) or job in self.promised:
            return False
        if any(other.spot and other.movable for other in self.promised):
            return False  # each might come to wait for what the other holds
        if not self.floors.relocate(job, onto, now):
            return False
        self._aimed.pop(job, None)
        state.target, state.motive = at_most(job.sizes, ranks), motive
        self.promised[job] = None
        return True

    def aim_in_range(self, job: Job) -> None:
        assert job.elastic
        if job.elastic.confined is not None:
            return
        job.elastic.target = target = at_most(job.sizes, job.ranks)
        if job.spot and target != job.ranks:
            self.aim(job, target, _requested(job))

    def settle(self, now: Seconds) -> None:
        """Shrink, call in what is still needed, start, and grow: each as far as the cores allow."""
        for job in self._aimed:
            state = job.elastic
            assert state
            if job.spot and state.target < job.spot.ranks and job.movable:
                self._resize(job, state.target, state.motive, now)
        if self.promised:
            self._start_promised(now)
        if self._aimed and not self._shrinking:
            for job in list(self._aimed):
                if job.spot and job.movable:
                    self._grow(job, now)
        if self._unanswered:
            self._defer()

    def resized(self, job: Job, pause: Seconds, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert state.next
        self._ledger.hold(job, state.next)
        job.paused += pause
        state.failures = 0
        if not state.with_check:
            state.resize_seconds = now - state.changed
        self._end_resize(job)
        if state.former_base and self.floors.holds_base(job):
            state.former_base = state.confined = None
            del self.promised[job]
        if pause:
            self._ledger.claim(job, job.base, job.due + pause)
        if self._dispatch.billing:
            self._dispatch.bill(job, now)
        if state.pinned or not state.ready:
            self._repin(job, not state.ready, now)
        if job.narrowed or state.wish:  # perhaps while it was resizing
            self.narrow(job, now)

    def failed(self, job: Job, reason: str, size_unfit: bool, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert state.next
        assert job.spot
        unfit = state.next.ranks if size_unfit and state.next.ranks != job.spot.ranks else None
        self._ledger.hold(job, job.spot)
        self._end_resize(job)
        state.failures, state.failure = state.failures + 1, reason
        self.deadlines[job] = now + min(FIRST_RETRY * 2 ** (state.failures - 1), LAST_RETRY)
        self._repin(job, True, now)
        if unfit:
            self.floors.exclude(job, unfit, now)
        self.aim_in_range(job)

    def set_ready(self, job: Job, ready: bool, now: Seconds) -> None:
        state = job.elastic
        assert state
        ready = ready and job.trust is not Trust.REFUSED
        if ready and not (state.ready or state.resize_seconds):
            state.resize_seconds = now - state.changed  # a new generation sets up as slowly
        state.ready = ready
        if job.trust is not Trust.KNOWN:
            self.floors.limit_sizes(job)
        if not (state.next or state.failure):
            if ready:
                self.deadlines.pop(job, None)
            self._repin(job, not ready, now)

    def follow_trust(self, job: Job, now: Seconds) -> None:
        """The trust in an admitted job's program has changed."""
        state = job.elastic
        assert state
        state.with_check |= bool(state.next) and job.trust is Trust.CHECKING
        if job.spot and job.trust is Trust.REFUSED:
            self.set_ready(job, False, now)
        self.floors.limit_sizes(job)
        if state.target > job.sizes[-1]:
            self.aim_in_range(job)

    def narrow(self, job: Job, now: Seconds) -> None:
        """The job's range has changed. Its user's word ends any wait after a failure."""
        assert job.elastic
        if job.elastic.failure:
            self._retry(job, now)
        if job.elastic.former_base and not job.elastic.next:
            self._take_back(job, now)
            self._break_overclaimed(now)
        self.floors.follow_range(job, now)
        self.aim_in_range(job)

    def expire(self, now: Seconds) -> None:
        for job in [job for job, deadline in self.deadlines.items() if deadline <= now]:
            assert job.elastic
            if job.elastic.failure:
                self._retry(job, now)
                continue
            del self.deadlines[job]
            if job in self._shrinking:
                self._shrinking.remove(job)
                job.elastic.defaulted |= not job.elastic.with_check
            self._repin(job, True, now)

    def watch(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        state.changed, state.with_check = now, bool(state.next) and job.trust is Trust.CHECKING
        self.deadlines[job] = now + PATIENCE + 2 * (state.resize_seconds + state.step_seconds)

    def revoke(self, job: Job, now: Seconds) -> None:
        """A promised job goes back to its place in the queue."""
        self.forget(job)
        self._dispatch.dismiss(job, now)
        job.elastic, job.sizes = None, job.cohort.demand.sizes
        self._dispatch.queue.put_back(job)

    def revoke_all(self, now: Seconds) -> None:
        """Nodes may have left service, so promises are made anew."""
        for job in list(self.promised):
            if job in self.promised:  # to break one may break others
                self._break_promise(job, now)

    def adopt(
        self,
        job: Job,
        floor: int,
        resizing_to: Allocation | None,
        unfit: Sequence[int],
        now: Seconds,
    ) -> None:
        """A job was found running. In mid-resize, its base may lie in neither of its spots."""
        assert job.elastic
        assert job.spot
        job.elastic.target = job.spot.ranks
        for ranks in set(unfit) - {job.spot.ranks}:
            self.floors.pin(job, True, now)
            self.floors.exclude(job, ranks, now)
            self.floors.pin(job, False, now)
        if not job.creditworthy:
            self._repin(job, True, now)
        self.watch(job, now)
        if resizing_to:
            spot = self._ledger.spot_of(job, resizing_to)
            self._ledger.move(job, spot)
            job.elastic.with_check = job.trust is Trust.CHECKING
            job.elastic.motive = _ORDERED_BEFORE
            if floor > job.spot.ranks:  # an enlargement, which is taken back if it fails
                self.promised[job] = None
                self.floors.enlarge(job, floor, self._ledger.part(job, spot, floor), now)
            job.elastic.floor = min(job.elastic.floor, spot.ranks)
            self._repin(job, True, now)
        elif job.spot.ranks > job.sizes[-1]:
            self.aim_in_range(job)

    def _start_promised(self, now: Seconds) -> None:
        ledger = self._ledger
        blocked = []
        for job in list(self.promised):
            if not ledger.is_vacant(job):
                blocked.append(job)
            elif job.spot:
                self._enlarge(job, now)
            else:
                self._start(job, now)
        if blocked and (ledger.by_node or ledger.spare_cores() < 0):
            self._call_in(blocked, now)

    def _call_in(self, blocked: list[Job], now: Seconds) -> None:
        """Make room for these jobs, where the sizes that the policy chose do not."""
        ledger = self._ledger
        if self._shrinking and not self._dispatch.queue.length:
            # With no reservation to respect, they may as well lie where others are shrinking.
            for job in blocked:
                if (
                    job.base
                    and not job.spot
                    and (base := ledger.relocate(job, None, job.base.ranks))
                ):
                    ledger.claim(job, base, job.due)
        if len(blocked) > 1 and ledger.by_node:
            self._break_deadlock(blocked, now)
        for job in reversed(self.borrowers.values()):
            if job.spot and job.movable and (ranks := ledger.overdraft(job)):
                self._resize(job, at_most(job.sizes, job.ranks - ranks), self.recall_motive(), now)

    def _break_deadlock(self, blocked: list[Job], now: Seconds) -> None:
        """A job cannot shrink while it waits for its base, so two may wait for each other."""
        astray = [job for job in blocked if job.spot and job.movable and self.floors.strays(job)]
        resizing = (job.elastic and job.elastic.next for job in self.borrowers.values())
        if len(astray) > 1 and not any(resizing):
            # An enlargement queues again, where a move would be forgotten.
            enlarging = [job for job in astray if job.elastic and job.elastic.confined is None]
            self._break_promise((enlarging or astray)[-1], now)

    def _start(self, job: Job, now: Seconds) -> None:
        spot, state = job.base, job.elastic
        assert spot
        if state and state.target > spot.ranks:
            if (room := self._ledger.room(job)) < state.target:
                if self._shrinking:
                    return  # waiting for the cores costs less than starting small and growing
                state.target = at_most(job.sizes, room)
            spot = self._ledger.reshape(job, state.target)
        if job.due != now + job.cohort.duration:
            self._ledger.claim(job, job.base, now + job.cohort.duration)
        del self.promised[job]
        self._dispatch.start(job, spot, now)
        if state:
            state.pinned = not job.creditworthy
            self.watch(job, now)
            if job in self._aimed and spot.ranks == state.target:
                del self._aimed[job]

    def _enlarge(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        if state.confined is not None:
            if job.movable:
                ranks = at_most(job.sizes, min(state.target, self._ledger.room(job)))
                self._resize(job, ranks, state.motive, now)
        elif self.floors.holds_base(job) and not state.next:
            state.former_base = None
            del self.promised[job]
        elif job.movable:
            ranks = at_most(job.sizes, min(max(state.target, job.ranks), self._ledger.room(job)))
            self._resize(job, ranks, _requested(job), now)

    def _grow(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert job.spot
        ranks, had = state.target, job.spot.ranks
        if ranks > had and not (state.defaulted or job in self.promised):
            if (room := self._ledger.room(job)) < ranks:
                ranks = at_most(job.sizes, room)
                state.target = max(ranks, had)  # so that the policy may ask again
            if ranks > had:
                self._resize(job, ranks, state.motive, now)
        if job.ranks in job.sizes:
            del self._aimed[job]

    def _resize(self, job: Job, ranks: int, motive: Motive | None, now: Seconds) -> None:
        assert job.elastic
        assert motive
        if job in self.promised and not self._ledger.is_vacant(job):
            return
        spot = self._ledger.reshape(job, ranks)
        if spot.ranks != ranks and spot.ranks not in job.sizes:
            return  # it is on nodes that the cluster no longer has, and the others lack room
        if ranks < job.ranks:
            self._shrinking.add(job)
        job.elastic.target, job.elastic.motive = ranks, motive
        self._dispatch.resize(job, spot, motive)
        self.watch(job, now)

    def _end_resize(self, job: Job) -> None:
        assert job.elastic
        job.elastic.with_check = False
        self._shrinking.discard(job)
        self.deadlines.pop(job, None)

    def _retry(self, job: Job, now: Seconds) -> None:
        assert job.elastic
        job.elastic.failure = None
        del self.deadlines[job]
        self._repin(job, not job.elastic.ready, now)

    def _take_back(self, job: Job, now: Seconds) -> None:
        """An enlargement that was granted, and not carried out, waits again."""
        del self.promised[job]
        self.floors.take_back(job, now)

    def _repin(self, job: Job, pinned: bool, now: Seconds) -> None:
        state = job.elastic
        assert state
        if not (pinned or state.pinned):
            return
        if state.former_base and not state.next:
            self._take_back(job, now)
        self.floors.pin(job, pinned, now)
        self.aim_in_range(job)
        self._break_overclaimed(now)

    def _break_overclaimed(self, now: Seconds) -> None:
        for job in list(reversed(self.promised)):
            if job in self.promised and self._ledger.is_overclaimed(job):
                self._break_promise(job, now)

    def _defer(self) -> None:
        for job in self._unanswered:
            state = job.elastic
            if state and state.asked is not None and self.borrowers.get(job.id) is job:
                self._dispatch.actions.append(Answer(job.id, state.asked, "deferred", job.ranks))
        self._unanswered = []

    def _break_promise(self, job: Job, now: Seconds) -> None:
        if not job.spot:
            self.revoke(job, now)
        elif job.elastic and not job.elastic.next:
            self._take_back(job, now)
            self.aim_in_range(job)
            self._break_overclaimed(now)


def _requested(job: Job) -> Motive:
    assert job.elastic
    if job.ranks > job.elastic.options[-1]:
        return _TOO_WIDE
    return _BY_PROGRAM if job.elastic.wish else _BY_USER
