"""How far a long replay has come, on standard error. A short one prints nothing."""

import sys
import time

from marea.cli.output import harmless

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2
LOGGED_EVERY_SECONDS = 10.0
"""Where standard error is not a terminal, each report is a line that stays."""


class ProgressLine:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + QUIET_SECONDS
        self._drawn = False

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self.say(f"replaying {what}: {done / total:.0%} of {total:,} jobs submitted")

    def say(self, text: str) -> None:
        if time.monotonic() < self._due and not self._drawn:
            return
        line, self._drawn = f"marea: {harmless(text)}", self._on_terminal
        sys.stderr.write(f"\r{line}\x1b[K" if self._on_terminal else f"{line}\n")
        sys.stderr.flush()
        pause = REDRAW_SECONDS if self._on_terminal else LOGGED_EVERY_SECONDS
        self._due = time.monotonic() + pause

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
