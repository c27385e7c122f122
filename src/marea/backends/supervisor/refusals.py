"""Tells a job's user, in its standard error, why a resize is not made."""

import re

from marea.backends.supervisor import streams
from marea.backends.supervisor.transfer import Abandon
from marea.model.job import JobId
from marea.model.text import harmless
from marea.model.units import plural


class Refusals:
    """Each cause is told once, at whatever step or size it comes up again."""

    def __init__(self, job: JobId, stderr: int) -> None:
        self._job, self._stderr = job, stderr
        self._told: set[str] = set()

    def tell_lasting(self, reason: str) -> None:
        self._tell(reason, f"job {self._job} keeps its size: {harmless(reason)}")

    def tell(self, failure: Abandon, ranks: int, *, ordered: bool = True) -> None:
        """Nothing is said of a failure that is no fault of the program's."""
        reason, size = harmless(failure.reason), plural(ranks, "rank")
        if failure.printed:
            note = (
                f"the resize to {size} was given up: {reason}. It printed:\n{failure.printed}\n"
                "marea: end of the failed generation's output"
            )
        elif not failure.refused:
            return
        elif ordered:
            note = f"the resize to {size} was refused: {reason}"
        else:
            note = f"a resize to {size} would be refused: {reason}"
        self._tell(failure.reason, note)

    def _tell(self, reason: str, note: str) -> None:
        if (cause := re.sub(r"\d+", "", reason)) not in self._told:
            self._told.add(cause)
            streams.tell(self._stderr, f"marea: {note}\n")
