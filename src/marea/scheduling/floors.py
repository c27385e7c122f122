"""How many ranks a resizable job owns. Fewer are its own to choose; for more it must queue."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from marea.model.units import Seconds
from marea.scheduling.actions import Answer
from marea.scheduling.demand import Spot
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.job import Job


def at_most(sizes: Sequence[int], ranks: int) -> int:
    """The largest of the sizes up to `ranks`, or else the smallest."""
    at = bisect_right(sizes, ranks)
    return sizes[at - 1 if at else 0]


def _lies_in(inner: Spot | None, outer: Spot | None) -> bool:
    assert inner
    assert outer
    room = {share.node: share.ranks for share in outer.allocation}
    return all(share.ranks <= room.get(share.node, 0) for share in inner.allocation)


class Floors:
    def __init__(self, dispatch: Dispatch, lends: bool) -> None:
        self._dispatch, self._ledger, self.lends = dispatch, dispatch.ledger, lends
        self.enlargements: dict[Job, None] = {}

    def wanted(self, job: Job) -> tuple[int, int]:
        """The smallest and the largest size that the job should have."""
        state = job.elastic
        assert state
        within = options = state.options
        if job.narrowed:
            low, high = job.narrowed
            within = options[bisect_left(options, low) : bisect_right(options, high)]
        if not within:
            return state.floor, options[-1]
        if state.wish is not None:
            return (at_most(within, state.wish),) * 2
        return within[0], within[-1]

    def up_to_floor(self, job: Job) -> Sequence[int]:
        """The sizes from the smallest that the job should have to the one that it owns."""
        state = job.elastic
        assert state
        low = self.wanted(job)[0]
        return [*(size for size in state.options if low <= size < state.floor), state.floor]

    def relocate(self, job: Job, onto: Sequence[str] | None, now: Seconds) -> bool:
        """Give the job a base on those nodes, as near to the size that it owns as there is room."""
        state, sizes = job.elastic, self.up_to_floor(job)
        assert state
        find = partial(self._ledger.relocate, job, onto)
        fitting = bisect_left(sizes, True, key=lambda ranks: find(ranks) is None)
        if not (fitting and (base := find(sizes[fitting - 1]))):
            return False
        self.withdraw(job)
        state.former_base, state.confined = job.base, tuple(onto or ())
        self._set(job, base.ranks, base, now)
        return True

    def limit_sizes(self, job: Job) -> None:
        state = job.elastic
        assert state
        borrows = self.lends and state.wish is None
        high = max(self.wanted(job)[1], state.floor) if borrows else state.floor
        first, last = bisect_left(state.options, state.floor), bisect_right(state.options, high)
        job.sizes = state.options[first:last] or (state.floor,)
        if not job.creditworthy:
            state.sizes_if_trusted = job.sizes
            job.sizes = job.sizes[: bisect_right(job.sizes, job.ranks) or 1]

    def follow_range(self, job: Job, now: Seconds) -> None:
        """Give up what the job no longer wants to own, and ask for what it lacks."""
        state = job.elastic
        assert state
        assert job.base
        low, high = self.wanted(job)
        if low > state.floor and low > (most := self._ledger.most_in_place(job)):
            # To queue for what can never come would only hold up the jobs behind.
            state.wish = state.wish and most
            low, high = self.wanted(job)
            low = low if low <= most else state.floor
        if state.enlargement and not state.pinned and state.enlargement.sizes == self._lack(job):
            return self.limit_sizes(job)  # it keeps its place in the queue
        self.withdraw(job)
        keep = low if self.lends else high
        if keep < state.floor and not (state.next or state.pinned):
            self._set(job, keep, self._ledger.part(job, job.base, keep), now)
        elif low > state.floor and not (state.pinned or state.former_base):
            self._ask(job, now)
        if state.asked is not None and low <= state.floor:
            self.answer(job, low)
        return self.limit_sizes(job)

    def answer(self, job: Job, ranks: int) -> None:
        """The program's request is settled at this size."""
        state = job.elastic
        assert state
        asked, state.asked, state.wish = state.asked, None, ranks
        assert asked is not None
        self._dispatch.actions.append(
            Answer(job.id, asked, "granted" if ranks >= asked else "cut down", ranks)
        )

    def grant(self, job: Job, extra: Spot, now: Seconds) -> None:
        """The job's enlargement has been admitted."""
        state = job.elastic
        assert state
        assert state.enlargement
        del self.enlargements[state.enlargement]
        state.enlargement = None
        if state.asked is not None:
            self.answer(job, state.floor + extra.ranks)
        self.enlarge(job, state.floor + extra.ranks, self._ledger.join(job, extra), now)

    def enlarge(self, job: Job, floor: int, base: Spot, now: Seconds) -> None:
        """The job owns this from now on, unless it is taken back."""
        state = job.elastic
        assert state
        state.former_base = job.base
        self._set(job, floor, base, now)
        state.target = max(state.target, state.floor)

    def take_back(self, job: Job, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert state.former_base
        base, state.former_base, state.confined = state.former_base, None, None
        self._set(job, base.ranks, base, now)
        self.follow_range(job, now)

    def withdraw(self, job: Job) -> None:
        """Take the job's enlargement, if it has one, out of the queue."""
        assert job.elastic
        if enlargement := job.elastic.enlargement:
            job.elastic.enlargement = None
            del self.enlargements[enlargement]
            self._dispatch.queue.remove(enlargement)

    def pin(self, job: Job, pinned: bool, now: Seconds) -> None:
        """Plan all that the job holds as its own; or, again, only its floor."""
        state = job.elastic
        assert state
        assert job.spot
        state.pinned = pinned
        base = state.next if state.next and state.next.ranks > job.spot.ranks else job.spot
        if not pinned:
            base = self._ledger.part(job, base, state.floor)
        self._ledger.claim(job, base, job.due)
        self.follow_range(job, now)

    def exclude(self, job: Job, ranks: int, now: Seconds) -> None:
        """The job, which is pinned, cannot run at this size."""
        state = job.elastic
        assert state
        assert job.base
        state.options = tuple(size for size in state.options if size != ranks) or (job.ranks,)
        if state.floor == ranks:
            above = (size for size in state.options if size > ranks)
            self._set(job, min(next(above, job.ranks), job.ranks), job.base, now)
        self.follow_range(job, now)

    def holds_base(self, job: Job) -> bool:
        """Whether the job already runs on all of its base."""
        return _lies_in(job.base, job.spot)

    def strays(self, job: Job) -> bool:
        """Whether the job runs anywhere outside its base."""
        return not _lies_in(job.spot, job.base)

    def refresh(self, now: Seconds) -> None:
        """An enlargement lasts as long as its job has left."""
        for enlargement in self.enlargements:
            assert enlargement.enlarges
            enlargement.cohort.duration = enlargement.enlarges.due - now

    def _lack(self, job: Job) -> tuple[int, ...]:
        """The numbers of ranks to queue for. A program's request may be met in part."""
        state = job.elastic
        assert state
        low, options = self.wanted(job)[0], state.options
        least = max(state.floor + 1, job.narrowed[0] if job.narrowed else 0)
        first = bisect_left(options, low if state.asked is None else least)
        return tuple(size - state.floor for size in options[first : bisect_right(options, low)])

    def _ask(self, job: Job, now: Seconds) -> None:
        assert job.elastic
        assert job.base
        shape, sizes = job.base.shape, self._lack(job)
        cohort = replace(job.cohort, last=None, throttled_array=None, predicted=0.0)
        cohort.duration = max(job.due - now, 1.0)
        cores = 0 if shape.exclusive else sizes[0] * shape.cores_per_rank
        enlargement = Job(job.id, job.spec, cohort, sizes, cores, now, enlarges=job)
        job.elastic.enlargement = enlargement
        self.enlargements[enlargement] = None
        self._dispatch.queue.add(enlargement)

    def _set(self, job: Job, floor: int, base: Spot, now: Seconds) -> None:
        assert job.elastic
        job.elastic.floor = floor
        self._ledger.claim(job, base, job.due)
        if self._dispatch.quotas.active:
            self._dispatch.quotas.count(job, floor)
        if self._dispatch.billing:
            self._dispatch.bill(job, now)
        self.limit_sizes(job)
