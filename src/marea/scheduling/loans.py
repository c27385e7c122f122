"""Carries out the sizes that a policy chooses, and calls in the loans that admitted jobs need.

An admitted job owns its base. Where another job's loan still lies on it, that base is a promise:
the job starts once the borrower has shrunk. A borrower that cannot shrink is pinned, and the
promises that rested on it are taken back, so that the queue goes on.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

from marea.model.allocation import Allocation
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.catalogue import Catalogue
from marea.scheduling.demand import Spot
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.floors import Floors
from marea.scheduling.job import Elasticity, Job

PATIENCE: Seconds = 20
"""How long a job may take to reach `steps()` or to resize, beyond twice its last time, before its
loan is planned as held."""

FIRST_RETRY: Seconds = 10
LAST_RETRY: Seconds = 3600
"""The wait after a failed resize doubles from the one to the other."""

REQUESTED = Motive("its user asked for that size")


def at_most(sizes: Sequence[int], ranks: int) -> int:
    """The largest of the sizes up to `ranks`, or else the smallest."""
    return sizes[max(0, bisect_right(sizes, ranks) - 1)]


class Loans:
    def __init__(self, dispatch: Dispatch, catalogue: Catalogue, lends: bool) -> None:
        self._dispatch, self._ledger, self._catalogue = dispatch, dispatch.ledger, catalogue
        self.floors = Floors(dispatch, lends)
        self.borrowers: dict[JobId, Job] = {}
        self.promised: dict[Job, None] = {}
        """Jobs that do not hold all of their base yet."""
        self.deadlines: dict[Job, Seconds] = {}
        """When a job that is starting or resizing is overdue, or a pinned one may be tried again."""
        self._aimed: dict[Job, None] = {}
        self._shrinking: set[Job] = set()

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
        options = self._catalogue.resolve(job.spec.request).sizes
        job.elastic = Elasticity(options, floor, target=floor, changed=now)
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
        job.elastic.target, job.elastic.motive = ranks, motive
        self._aimed[job] = None

    def reset_aims(self) -> None:
        """Before the policy chooses anew, each job heads for the nearest size that it may have."""
        aimed, self._aimed = self._aimed, {}
        for job in aimed:
            self.aim_in_range(job)

    def aim_in_range(self, job: Job) -> None:
        assert job.elastic
        job.elastic.target = target = at_most(job.sizes, job.ranks)
        if job.spot and target != job.ranks:
            self.aim(job, target, REQUESTED)

    def settle(self, now: Seconds) -> None:
        """Shrink, call in what is still needed, start, and grow: each as far as the cores allow."""
        for job in self._aimed:
            state = job.elastic
            assert state
            if job.spot and state.target < job.spot.ranks and job.movable:
                self._resize(job, state.target, state.motive, now)
        if self.promised:
            self._start_promised(now)
        if not self._shrinking:
            for job in [job for job in self._aimed if job.spot and job.movable]:
                self._grow(job, now)

    def resized(self, job: Job, pause: Seconds, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert state.next
        self._ledger.hold(job, state.next)
        job.paused += pause
        state.failures, state.resize_seconds = 0, now - state.changed
        self._end_resize(job)
        if state.former_base and self.floors.holds_base(job):
            state.former_base = None
            del self.promised[job]
        if pause:
            self._ledger.claim(job, job.base, job.due + pause)
        if self._dispatch.billing:
            self._dispatch.bill(job, now)
        self._repin(job, not state.ready, now)
        if job.narrowed:  # perhaps while it was resizing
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
        state.ready = ready
        if not (state.next or state.failure):
            if ready and self.deadlines.pop(job, None) is not None:
                state.resize_seconds = now - state.changed  # a new generation sets up as slowly
            self._repin(job, not ready, now)

    def narrow(self, job: Job, now: Seconds) -> None:
        """The job's range has changed. Its user's word ends any wait after a failure."""
        assert job.elastic
        if job.elastic.failure:
            self._retry(job, now)
        if job.elastic.former_base and not job.elastic.next:
            self._take_back(job, now)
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
                job.elastic.defaulted = True
            self._repin(job, True, now)

    def watch(self, job: Job, now: Seconds) -> None:
        assert job.elastic
        job.elastic.changed = now
        self.deadlines[job] = now + PATIENCE + 2 * job.elastic.resize_seconds

    def revoke(self, job: Job, now: Seconds) -> None:
        """A promised job goes back to its place in the queue."""
        self.forget(job)
        self._dispatch.dismiss(job, now)
        job.elastic, job.sizes = None, job.cohort.demand.sizes
        self._dispatch.queue.put_back(job)

    def revoke_all(self, now: Seconds) -> None:
        """Nodes may have left service, so promises are made anew."""
        for job in list(self.promised):
            self._break_promise(job, now)

    def adopt(self, job: Job, resizing_to: Allocation | None, now: Seconds) -> None:
        """A job was found running. In mid-resize, its base may lie in neither of its spots."""
        assert job.elastic
        assert job.spot
        job.elastic.target = job.spot.ranks
        self.watch(job, now)
        if resizing_to:
            spot = self._ledger.spot_of(job, resizing_to)
            self._ledger.move(job, spot)
            job.elastic.floor = min(job.elastic.floor, spot.ranks)
            self._repin(job, True, now)

    @property
    def next_deadline(self) -> Seconds:
        return min(self.deadlines.values(), default=math.inf)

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
        for job in reversed(self.borrowers.values()) if blocked else ():
            if job.spot and job.movable and (ranks := ledger.overdraft(job)):
                names = ", ".join(str(one.id) for one in blocked[:5])
                motive = Motive("its loan was called in for job {}", (names,))
                self.aim(job, at_most(job.sizes, job.ranks - ranks), motive)
                self._resize(job, at_most(job.sizes, job.ranks - ranks), motive, now)

    def _start(self, job: Job, now: Seconds) -> None:
        spot, state = job.base, job.elastic
        assert spot
        if state and state.target > spot.ranks:
            ranks = at_most(job.sizes, min(state.target, self._ledger.room(job)))
            if ranks < state.target and self._shrinking:
                return  # waiting for the cores costs less than starting small and growing
            spot, state.target = self._ledger.reshape(job, ranks), ranks
        if job.due != now + job.cohort.duration:
            self._ledger.claim(job, job.base, now + job.cohort.duration)
        del self.promised[job]
        self._dispatch.start(job, spot, now)
        if state:
            self.watch(job, now)

    def _enlarge(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        if self.floors.holds_base(job) and not state.next:
            state.former_base = None
            del self.promised[job]
        elif job.movable:
            ranks = at_most(job.sizes, min(max(state.target, job.ranks), self._ledger.room(job)))
            self._resize(job, ranks, REQUESTED, now)

    def _grow(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        if state.target > job.ranks and not (state.defaulted or job in self.promised):
            ranks = at_most(job.sizes, min(state.target, self._ledger.room(job)))
            if ranks > job.ranks:
                self._resize(job, ranks, state.motive, now)
        if job.ranks in job.sizes:
            del self._aimed[job]

    def _resize(self, job: Job, ranks: int, motive: Motive | None, now: Seconds) -> None:
        assert job.elastic
        assert motive
        if job in self.promised and not self._ledger.is_vacant(job):
            return
        if ranks < job.ranks:
            self._shrinking.add(job)
        job.elastic.target = ranks
        self._dispatch.resize(job, self._ledger.reshape(job, ranks), motive)
        self.watch(job, now)

    def _end_resize(self, job: Job) -> None:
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
        for other in list(reversed(self.promised)) if pinned else ():
            if self._ledger.is_overclaimed(other):
                self._break_promise(other, now)

    def _break_promise(self, job: Job, now: Seconds) -> None:
        if not job.spot:
            self.revoke(job, now)
        elif job.elastic and not job.elastic.next:
            self._take_back(job, now)
            self.aim_in_range(job)
