"""Sharing the server's one thread fairly among users.

Long work is cut into slices. In each turn a user gets one slice and a few quick requests, however
many connections they have, so nobody waits behind another's backlog.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic, thread_time
from typing import TypeVar

from marea.scheduling.forecast import Steps

T = TypeVar("T")

SLICE_SECONDS = 0.003

ROUNDS_IN_A_TURN = 8
"""Of the event loop: as many as a quick request takes from its connection to its reply, so that it
meets one turn of a busy user's, and not one at each of its steps. An idle round costs little."""

QUICK_IN_A_TURN = 16
"""Enough for submissions that come together to share a commit."""

ERRANDS_AT_ONCE = 4


class Turns:
    """One user's."""

    def __init__(self) -> None:
        self._quick, self.slices = asyncio.Semaphore(QUICK_IN_A_TURN), asyncio.Lock()
        self._turn: asyncio.Task[None] | None = None
        self._left, self._ends = 0, 0.0
        self.resting_until = 0.0
        self.errands: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(ERRANDS_AT_ONCE)
        )

    async def quick(self) -> None:
        """A turn lets requests in until they are many, or have filled a slice."""
        async with self._quick:  # so that a long backlog does not all wake for each turn
            while self._turn and not self._turn.done():
                if self._left and monotonic() < self._ends:
                    self._left -= 1
                    return
                await asyncio.shield(self._turn)
            self._turn = asyncio.create_task(_make_way())
            self._left, self._ends = QUICK_IN_A_TURN - 1, monotonic() + SLICE_SECONDS

    async def slice(self) -> None:
        async with self.slices:
            await _make_way(self.resting_until)


async def _make_way(until: float = 0.0) -> None:
    await asyncio.sleep(until - monotonic())
    for _ in range(ROUNDS_IN_A_TURN - 1):
        await asyncio.sleep(0)


current: ContextVar[Turns | None] = ContextVar("turns", default=None)
"""Of the user whom this task serves. None for the server's own work."""


async def pause() -> None:
    """Return when it is this task's turn for a slice. Anything may have changed by then."""
    turns = current.get()
    await (turns.slice() if turns else _make_way())


def errand(kind: str) -> AbstractAsyncContextManager[None]:
    """For work that holds much memory, or a process: a user has only a few of a kind under way."""
    turns = current.get()
    return turns.errands[kind] if turns else nullcontext()


@asynccontextmanager
async def uncut() -> AsyncIterator[None]:
    """For work that cannot be cut. The others then get as long before this user's next slice."""
    turns = current.get() or Turns()
    async with turns.slices:
        await _make_way(turns.resting_until)
        began = thread_time()
        try:
            yield
        finally:
            turns.resting_until = monotonic() + thread_time() - began


async def each(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a pause whenever the work on them has filled a slice."""
    deadline = monotonic() + SLICE_SECONDS
    for item in items:
        if monotonic() > deadline:
            await pause()
            deadline = monotonic() + SLICE_SECONDS
        yield item


async def in_slices(steps: Steps[T], count: Callable[[float], None] = lambda seconds: None) -> T:
    """`count` hears how long each slice took."""
    while True:
        began = monotonic()
        try:
            next(steps)
            while monotonic() < began + SLICE_SECONDS:
                next(steps)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            count(monotonic() - began)
        await pause()
