"""Interrupts scheduling code that does not return, such as a user's policy that loops for ever.

It counts the ticks of a timer and reads no clock, so a machine that was frozen is not taken for a
loop. The timer stops by itself while nothing is watched.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

TICK_SECONDS = 1.0

OWN_POLICY_SECONDS = 10
"""How long one call may take while a user's own policy is in use."""

BUILT_IN_SECONDS = 30
"""How long it may take otherwise."""


class Stalled(BaseException):
    """It is no `Exception`, so that a loop which catches those does not swallow it."""


FAULTS = (Exception, Stalled, SystemExit)
"""All that faulty code may raise. A user's policy may even call `sys.exit`."""


class Watchdog:
    def __init__(self) -> None:
        self._installed = self._ticking = False
        self._limit: float | None = None
        """In seconds, for the call that is being watched."""
        self._ticks = 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Take over SIGALRM. Outside this block, calls have no limit."""
        handler = signal.signal(signal.SIGALRM, self._tick)
        timer = signal.setitimer(signal.ITIMER_REAL, 0)
        self._installed, self._ticking = True, False
        try:
            yield
        finally:
            self._installed = False
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Raises `Stalled` within the function if it takes longer than this."""
        if not self._installed or self._limit is not None:
            return function(*arguments)
        try:
            self._ticks, self._limit = 0, seconds
            if not self._ticking:
                self._ticking = True
                signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
            return function(*arguments)
        finally:
            self._limit = None

    def _tick(self, *_: object) -> None:
        if self._limit is None:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._ticking = False
            return
        self._ticks += 1
        if self._ticks * TICK_SECONDS > self._limit:
            raise Stalled(f"did not return within {self._limit:.0f} s")


watchdog = Watchdog()
"""A process has one, since it has one SIGALRM."""
