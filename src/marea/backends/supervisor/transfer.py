"""The steps by which a new generation gets the state of the old one, for a resize or a rehearsal.

`marea.protocol.runtime` gives the order of the messages.
"""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from marea.backends import processes
from marea.backends.supervisor import rollback, stragglers
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.starter import Rehearsing
from marea.checks.comparison import Snapshot
from marea.model.errors import InputError
from marea.model.units import Seconds, format_duration
from marea.protocol import runtime
from marea.protocol.supervisor import Placement

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

SETUP_FACTOR = 5
SETUP_GRACE_SECONDS = 20.0
"""A set-up may take this many times the first one, plus this: it shares the old one's cores."""
STEP_FACTOR = 5
STEP_GRACE_SECONDS = 600.0
"""Likewise for the step that must end before the pause."""
TRANSFER_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 10e6
"""A transfer may take that long, plus the old generation's memory at this rate."""
MARKS_SECONDS = 3.0
"""A filter of the user's may swallow the marks that end a set-up's output."""
ENTER_SECONDS = 10.0
"""A generation that takes longer from `State` to `steps()` is reported without its pause."""

LEFT_ITS_STEPS = "the program had left its steps"


class Abandon(Exception):
    """The job goes on as it was."""

    def __init__(
        self, reason: str, *, size_unfit: bool = False, crashed: bool = False, refused: bool = False
    ) -> None:
        """It is `refused` if the cause lies in the program's port, which its user can mend."""
        self.reason = reason
        self.size_unfit = size_unfit
        self.crashed = crashed
        self.refused = refused
        self.doubts = False
        """The program must be checked again, and may then be resized after all."""
        self.printed = ""
        """The end of a crashed generation's output."""

    @classmethod
    def of(cls, refusal: runtime.Refused) -> "Abandon":
        return cls(refusal.reason, size_unfit=refusal.size_unfit, refused=True)


class Transfer:
    def __init__(self, job: "Job", launch: "Launch", number: int) -> None:
        """`number` tells the old generation's answer to this transfer from its earlier ones."""
        assert launch.current is not None
        self._job = job
        self._launch = launch
        self._number = number
        self._old = launch.current
        self._old_is_needed = True
        self._printed: rollback.Bookmark | None = None
        """How far the output had come at the pause."""
        # Measured now, to keep it out of the pause.
        self.memory = sum(map(processes.resident_memory, self._old.child.family()))
        self._transfer_seconds = TRANSFER_SECONDS + self.memory / SLOWEST_BYTES_PER_SECOND

    @property
    def _new(self) -> Generation | None:
        return self._launch.incoming

    def _set_new(self, new: Generation | None) -> None:
        self._launch.incoming = new

    @property
    def _setup_seconds(self) -> Seconds:
        return SETUP_FACTOR * self._launch.first_setup_seconds + SETUP_GRACE_SECONDS

    def _step_seconds(self, steps: int) -> Seconds:
        step = self._old.advanced.step_seconds if self._old.advanced else 0.0
        return STEP_FACTOR * steps * step + STEP_GRACE_SECONDS

    async def _prepare(
        self, number: int, placement: Placement, rehearsing: Rehearsing | None = None
    ) -> Generation:
        try:
            new = await self._launch.start(number, placement, resumed=True, rehearsing=rehearsing)
        except (InputError, OSError) as error:
            raise Abandon(f"the new generation could not start: {error}") from None
        self._set_new(new)
        seconds = self._setup_seconds
        if not await self._until(lambda: new.ready, seconds):
            raise Abandon(
                f"the new generation did not reach State() within {format_duration(seconds)}"
                + stragglers.remark(new),
                crashed=True,
            )
        relay, ready = new.relay, new.ready
        assert relay is not None
        assert ready is not None
        await self._until(lambda: relay.marks >= ready.marks, MARKS_SECONDS)
        return new

    async def _pause(
        self, checkpoint: str | None, *, observe: bool = False, kept: bool = False
    ) -> runtime.Paused:
        """If the checkpoint is to be `kept`, wait until the output has caught up with the state."""
        old, number = self._old, self._number
        checkpointer, marks = self._launch.checkpointer, old.relay.marks if old.relay else 0
        guarded = (kept or self._job.saves.expected) and checkpointer.can_cut_output
        mark = guarded and old.relay is not None
        old.pause(number, checkpoint, mark=mark, goes_on=False, observe=observe)
        seconds = self._step_seconds(1) + (self._transfer_seconds if checkpoint else 0)
        if not await self._until(lambda: old.paused and old.paused.resize == number, seconds):
            raise Abandon(f"the program did not end its step within {format_duration(seconds)}")
        assert old.paused is not None
        self._job.limits.pause(old.paused.time)
        if guarded:
            await checkpointer.await_output(old, marks)
            self._printed = checkpointer.bookmark()
            await self._until(lambda: True, 0)
        return old.paused

    async def _inspect(self, paused: runtime.Paused) -> Snapshot | None:
        """What the old generation has found outside its state; None if it is not checked."""
        old = self._old
        if not old.observes:
            return None
        await self._until(lambda: paused.step in old.observed, self._transfer_seconds)
        if (inspection := old.read_evidence(paused.step)) is None:
            raise Abandon(f"the program's ranks left no evidence to check in {old.evidence}")
        return inspection

    async def _fill(self, new: Generation, paused: runtime.Paused) -> None:
        seconds = self._transfer_seconds
        new.send(runtime.Fetch, paused.source)
        if not await self._until(lambda: new.filled, seconds):
            raise Abandon(
                f"the new generation did not take the state within {format_duration(seconds)}",
                crashed=True,
            )

    async def _discard(self, failure: Abandon | None = None) -> str:
        """End the new generation, if there is one, and give the end of what it has printed."""
        new = self._new
        if new is None:
            return ""
        assert new.relay is not None
        await self._job.children.kill(new.child)
        printed = new.relay.hold()
        await self._launch.dispose(new)
        self._set_new(None)
        if failure and failure.crashed and printed.strip():
            failure.reason += last_error(printed)
            failure.printed = printed.rstrip()
        return printed

    async def _until(self, condition: Callable[[], object], seconds: Seconds) -> bool:
        """Raises `Abandon` as soon as the transfer cannot go on."""
        came = await self._job.changes.until(lambda: condition() or self._obstacle(), seconds)
        self._job.runtimes.drain()
        if obstacle := self._obstacle():
            raise obstacle
        return came

    def _obstacle(self) -> Abandon | None:
        return self._obstacle_in_old() or self._obstacle_in_new()

    def _obstacle_in_old(self) -> Abandon | None:
        old = self._old
        if self._job.ending or self._launch.stopped:
            return Abandon("the job is ending")
        # A resize or an early check gives way to the job's last checkpoint.
        if self._job.last_save.cause and not self._launch.checkpointer.busy:
            return Abandon("the job is ending")
        if self._old_is_needed:
            if old.refused and old.refused.resize == self._number:
                return Abandon.of(old.refused)
            if not old.stepping:
                return Abandon(LEFT_ITS_STEPS)
            if self._job.arriving:
                return Abandon("the job began another launch")
        return None

    def _obstacle_in_new(self) -> Abandon | None:
        new = self._new
        if new is None:
            return None
        if new.refused:
            return Abandon.of(new.refused)
        if new.mismatch:
            return Abandon(new.mismatch)
        if new.ended:
            when = "before it had the state" if new.ready else "in its set-up"
            return Abandon(
                f"the new generation exited with code {new.child.status} {when}", crashed=True
            )
        return None


def last_error(printed: str) -> str:
    """The last line of a traceback or the like, to put in a reason."""
    lines = [line.strip() for line in os.fsencode(printed).decode(errors="replace").splitlines()]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|.*\berror:", line)]
    return f" ({errors[-1][:200]})" if errors else "; see the job's output"
