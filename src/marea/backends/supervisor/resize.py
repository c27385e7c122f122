"""One resize, by either mechanism. `marea.protocol.runtime` gives the order of the messages."""

import os
import re
import shutil
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from marea.backends import processes
from marea.backends.supervisor import rollback, streams
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.launch import Launch
from marea.model.errors import InputError
from marea.model.job import Mechanism
from marea.model.units import Seconds, format_duration, plural
from marea.protocol import runtime
from marea.protocol.supervisor import Abandoned, Committed, Placement, Resize

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

SETUP_FACTOR = 5
SETUP_GRACE_SECONDS = 20.0
"""A set-up may take this many times the first one, plus this: it shares the old one's cores."""
STEP_FACTOR = 5
STEP_GRACE_SECONDS = 600.0
"""Likewise for the step that must end before the pause."""
TRANSFER_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 10e6
"""A transfer may take that long, plus the old generation's memory at this rate."""
RETIRE_SECONDS = 30.0
"""For the old generation's `finally` blocks."""
MARKS_SECONDS = 3.0
"""A filter of the user's may swallow the marks that end a set-up's output."""
ENTER_SECONDS = 10.0
"""A generation that takes longer from `State` to `steps()` is reported without its pause."""


class Abandon(Exception):
    def __init__(self, reason: str, *, size_unfit: bool = False, crashed: bool = False) -> None:
        self.reason = reason
        self.size_unfit = size_unfit
        self.crashed = crashed


class Resizing:
    def __init__(self, job: "Job", launch: Launch, request: Resize) -> None:
        assert launch.current is not None
        self._job = job
        self._launch = launch
        self._request = request
        self._old = launch.current
        self._old_is_needed = True
        self._checkpoint = job.saves.scratch / f"checkpoint.{request.generation}"
        self._began = time.time()
        self._pace = self._old.advanced, self._old.advanced_at
        self._printed: rollback.Bookmark | None = None
        """How far the output had come at the pause."""
        # Measured now, to keep it out of the pause.
        memory = sum(map(processes.resident_memory, self._old.child.family()))
        self._transfer_seconds = TRANSFER_SECONDS + memory / SLOWEST_BYTES_PER_SECOND

    async def run(self) -> Committed | Abandoned:
        try:
            if self._request.mechanism == Mechanism.RESTART:
                return await self._restart()
            return await self._handover()
        except Abandon as failure:
            return Abandoned(
                self._job.id, self._request.generation, failure.reason, failure.size_unfit
            )
        finally:
            self._job.limits.resume()
            shutil.rmtree(self._checkpoint, ignore_errors=True)

    async def _handover(self) -> Committed:
        old, request = self._old, self._request
        try:
            new = await self._prepare(request.generation, request.placement)
            preparation = time.time() - self._began
            paused = await self._pause(None)
            await self._fill(new, paused)
        except Abandon as failure:
            old.send(runtime.Continue)
            await self._discard(failure)
            raise
        committed = self._commit(new)
        old.send(runtime.Retire)
        if not paused.files_open:
            new.send(runtime.Go)
        await self._see_off(old)
        if paused.files_open:
            new.send(runtime.Go)
        return await self._conclude(new, paused, committed, preparation)

    async def _restart(self) -> Committed:
        old, request = self._old, self._request
        try:
            paused = await self._pause(str(self._checkpoint))
        except Abandon:
            old.send(runtime.Continue)
            raise
        self._old_is_needed = False
        old.send(runtime.Retire)
        await self._see_off(old)
        try:
            new = await self._prepare(request.generation, request.placement)
            await self._fill(new, paused)
        except Abandon as failure:
            await self._discard(failure)
            await self._fall_back(paused)
            raise
        committed = self._commit(new)
        new.send(runtime.Go)
        return await self._conclude(new, paused, committed, 0.0)

    async def _fall_back(self, paused: runtime.Paused) -> None:
        """Read the checkpoint at the old size."""
        try:
            again = await self._prepare(self._old.number, self._job.record.placement)
            await self._fill(again, paused)
        except Abandon as failure:
            await self._discard(failure)
            self._launch.lost = (
                f"a resize failed, and so did the old size after it: {failure.reason}"
            )
            return
        self._launch.current, self._launch.incoming = again, None
        again.send(runtime.Go)
        await self._await_first_step(again)

    async def _prepare(self, number: int, placement: Placement) -> Generation:
        try:
            new = self._launch.incoming = await self._launch.start(number, placement, resumed=True)
        except (InputError, OSError) as error:
            raise Abandon(f"the new generation could not start: {error}") from None
        seconds = SETUP_FACTOR * self._launch.first_setup_seconds + SETUP_GRACE_SECONDS
        if not await self._until(lambda: new.ready, seconds):
            raise Abandon(
                f"the new generation did not reach State() within {format_duration(seconds)}",
                crashed=True,
            )
        relay, ready = new.relay, new.ready
        assert relay is not None
        assert ready is not None
        await self._until(lambda: relay.marks >= ready.marks, MARKS_SECONDS)
        return new

    async def _pause(self, checkpoint: str | None) -> runtime.Paused:
        old, number = self._old, self._request.generation
        checkpointer, marks = self._launch.checkpointer, old.relay.marks if old.relay else 0
        guarded = self._job.saves.expected and checkpointer.can_cut_output
        old.send(runtime.Pause, number, checkpoint, guarded and old.relay is not None)
        step = old.advanced.step_seconds if old.advanced else 0.0
        seconds = STEP_FACTOR * step + STEP_GRACE_SECONDS
        if checkpoint:
            seconds += self._transfer_seconds
        if not await self._until(lambda: old.paused and old.paused.resize == number, seconds):
            raise Abandon(f"the program did not end its step within {format_duration(seconds)}")
        assert old.paused is not None
        self._job.limits.pause(old.paused.time)
        if guarded:
            await checkpointer.await_output(old, marks)
            self._printed = checkpointer.bookmark()
            await self._until(lambda: True, 0)
        return old.paused

    async def _fill(self, new: Generation, paused: runtime.Paused) -> None:
        assert new.relay is not None
        seconds = self._transfer_seconds
        new.send(runtime.Fetch, paused.source)
        if not await self._until(lambda: new.filled, seconds):
            raise Abandon(
                f"the new generation did not take the state within {format_duration(seconds)}",
                crashed=True,
            )
        new.relay.hold()

    def _commit(self, new: Generation) -> Seconds:
        self._launch.current, self._launch.incoming = new, None
        new.due = self._old.due
        self._job.commit(self._request)
        return time.time()

    async def _see_off(self, old: Generation) -> None:
        if not await self._job.changes.until(lambda: old.ended, RETIRE_SECONDS):
            streams.tell(
                self._launch.context.stderr,
                f"marea: the old generation was killed, {format_duration(RETIRE_SECONDS)} after it "
                "was told to exit\n",
            )
        await self._launch.dispose(old)
        # Its work is safe, so its launcher's alarm is none of the program's output.
        if old.child.status and self._printed and not self._launch.had_company:
            cut = rollback.cut_back(self._launch.context.stdout, self._printed)
            path = self._job.saves.keep_lost_output(cut) if cut else None
            streams.tell(
                self._launch.context.stderr,
                f"marea: the old generation exited with code {old.child.status} after it had given "
                f"up its state{f'; see {path}' if path else ''}\n",
            )

    async def _await_first_step(self, new: Generation) -> None:
        assert new.relay is not None
        new.relay.release()
        await self._job.changes.until(lambda: new.entered or new.ended, ENTER_SECONDS)
        self._job.runtimes.drain()
        self._job.limits.resume(new.entered.time if new.entered else None)

    async def _conclude(
        self, new: Generation, paused: runtime.Paused, committed: Seconds, preparation: Seconds
    ) -> Committed:
        await self._await_first_step(new)
        pause = new.entered.time - paused.time if new.entered else None
        times = pause, preparation, self._hindrance(paused, preparation)
        return Committed(self._job.id, new.number, committed, self._request.mechanism, *times)

    def _hindrance(self, paused: runtime.Paused, preparation: Seconds) -> Seconds | None:
        """On leased nodes much of a set-up is waiting for the batch system, which slows no step."""
        before, when = self._pace
        if before is None or not self._request.placement.hosts:
            return None
        behind = paused.time - when - (paused.step - before.step) * before.step_seconds
        return min(max(behind, 0.0), preparation)

    async def _discard(self, failure: Abandon) -> None:
        new = self._launch.incoming
        if new is None:
            return
        assert new.relay is not None
        await self._job.children.kill(new.child)
        printed = new.relay.hold()
        await self._launch.dispose(new)
        self._launch.incoming = None
        if failure.crashed and printed.strip():
            streams.tell(
                self._launch.context.stderr,
                f"marea: the resize to {plural(new.size, 'rank')} was given up: {failure.reason}. "
                f"It printed:\n{printed.rstrip()}\nmarea: end of the failed generation's output\n",
            )
            failure.reason += last_error(printed)

    async def _until(self, condition: Callable[[], object], seconds: Seconds) -> bool:
        """Raises `Abandon` as soon as the resize cannot go on."""
        came = await self._job.changes.until(lambda: condition() or self._obstacle(), seconds)
        self._job.runtimes.drain()
        if obstacle := self._obstacle():
            raise obstacle
        return came

    def _obstacle(self) -> Abandon | None:
        old, new = self._old, self._launch.incoming
        if self._job.ending or self._launch.stopped:
            return Abandon("the job is ending")
        if self._old_is_needed:
            if old.refused and old.refused.resize == self._request.generation:
                return Abandon(old.refused.reason, size_unfit=old.refused.size_unfit)
            if not old.stepping:
                return Abandon("the program had left its steps")
            if self._job.arriving:
                return Abandon("the job began another launch")
        if new is None:
            return None
        if new.refused:
            return Abandon(new.refused.reason, size_unfit=new.refused.size_unfit)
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
