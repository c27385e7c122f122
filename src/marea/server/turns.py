"""Sharing the server's one thread fairly among users.

Long work is cut into slices. In each round of the event loop a user gets one slice and a few quick
requests, however many connections they have, so nobody waits behind another's backlog.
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

QUICK_IN_A_ROUND = 16
"""Enough for submissions that come together to share a commit."""

ERRANDS_AT_ONCE = 4


class Turns:
    """One user's."""

    def __init__(self) -> None:
        self._quick, self.slices = asyncio.Semaphore(QUICK_IN_A_ROUND), asyncio.Lock()
        self.resting_until = 0.0
        self.errands: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(ERRANDS_AT_ONCE)
        )

    async def quick(self) -> None:
        async with self._quick:
            await asyncio.sleep(0)

    async def slice(self) -> None:
        async with self.slices:
            await asyncio.sleep(self.resting_until - monotonic())


current: ContextVar[Turns | None] = ContextVar("turns", default=None)
"""Of the user whom this task serves. None for the server's own work."""


async def pause() -> None:
    """Return when it is this task's turn for a slice. Anything may have changed by then."""
    turns = current.get()
    await (turns.slice() if turns else asyncio.sleep(0))


def errand(kind: str) -> AbstractAsyncContextManager[None]:
    """For work that holds much memory, or a process: a user has only a few of a kind under way."""
    turns = current.get()
    return turns.errands[kind] if turns else nullcontext()


@asynccontextmanager
async def uncut() -> AsyncIterator[None]:
    """For work that cannot be cut. The others then get as long before this user's next slice."""
    turns = current.get() or Turns()
    async with turns.slices:
        await asyncio.sleep(turns.resting_until - monotonic())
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
