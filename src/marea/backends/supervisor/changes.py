"""Waiting for conditions.

Callbacks only note what happened, and call `announce`. Coroutines state what they wait for as a
condition over those notes, so the order in which things happen cannot be missed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from marea.model.units import Seconds


class Changes:
    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def announce(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object], seconds: Seconds | None = None) -> bool:
        """Whether it came true in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return bool(condition())
