"""One resize, by hand-over or restart. `marea.protocol.runtime` gives the order of the messages."""

import asyncio
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends.supervisor import rollback, streams
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.launch import Launch
from marea.backends.supervisor.transfer import ENTER_SECONDS, Abandon, Transfer
from marea.checks.comparison import Snapshot
from marea.model.job import Mechanism
from marea.model.units import Seconds, format_duration
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Committed, Resize

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

RETIRE_SECONDS = 30.0
"""For the old generation's `finally` blocks."""


class Resizing(Transfer):
    def __init__(self, job: "Job", launch: Launch, request: Resize) -> None:
        super().__init__(job, launch, request.generation)
        self._request = request
        self._checkpoint = job.saves.scratch / f"checkpoint.{request.generation}"
        self._pace = self._old.advanced, self._old.advanced_at
        self._inspection: Snapshot | None = None

    async def run(self) -> Committed:
        """Raises `Abandon` if the job goes on as it was."""
        try:
            if self._request.mechanism == Mechanism.RESTART:
                return await self._restart()
            return await self._handover()
        finally:
            self._job.limits.resume()
            if self._checkpoint.is_symlink():
                self._checkpoint.unlink()
            shutil.rmtree(self._checkpoint, ignore_errors=True)

    async def _handover(self) -> Committed:
        old = self._old
        try:
            new, preparation = await self._prepare_while_checking()
            paused = await self._pause(None)
            await self._fill(new, paused)
            await self._vet(paused)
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
        """Once the old generation has retired, the state is only on disk. So it is kept as one of
        the job's checkpoints until another generation is stepping, whatever happens meanwhile."""
        old, checkpointer = self._old, self._launch.checkpointer
        await self._launch.checker.clear_resize(self._request.placement)
        keeps_checkpoints = self._job.saves.expected or checkpointer.newest()
        try:
            paused, kept = await self._write_state()
        except Abandon:
            old.send(runtime.Continue)
            raise
        try:
            return await self._relaunch(paused)
        finally:
            current = self._launch.current
            has_gone_on = current and current is not old and current.entered
            if kept and not has_gone_on:
                kept = await checkpointer.make_lasting(paused.step)
            if kept and (keeps_checkpoints or not has_gone_on):
                self._job.saves.answer(None, paused.step, kept)
            elif kept:
                await asyncio.to_thread(checkpointer.shelf.withdraw, paused.step)

    async def _write_state(self) -> tuple[runtime.Paused, Path | None]:
        """Pause the program, and give the path of its checkpoint.

        There is none if the job cannot make a checkpoint folder. Its state then goes by way of
        the supervisor's own folder, and serves only this resize.
        """
        checkpointer = self._launch.checkpointer
        try:
            draft = checkpointer.shelf.new_draft()
        except OSError:
            paused = await self._pause(str(self._checkpoint))
            await self._vet(paused)
            return paused, None
        try:
            paused = await self._pause(str(draft), kept=True)
            await self._vet(paused)
            kept = await checkpointer.keep_for_restart(self._old, paused)
            # Under a checkpoint's own name, the runtime would cut back files as after a crash.
            self._checkpoint.symlink_to(kept)
        except OSError as error:
            raise Abandon(f"its state could not be kept: {error}") from None
        finally:
            checkpointer.shelf.drop_drafts()
        return replace(paused, source=str(self._checkpoint)), kept

    async def _relaunch(self, paused: runtime.Paused) -> Committed:
        old = self._old
        self._old_is_needed = False
        old.send(runtime.Retire)
        await self._see_off(old)
        try:
            new = await self._prepare_new()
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
            if self._job.winds_up:
                raise Abandon("the job is ending")
            again = await self._prepare(self._old.number, self._job.record.placement)
            await self._fill(again, paused)
        except Abandon as failure:
            await self._discard(failure)
            if not self._job.winds_up:
                self._launch.refusals.tell(failure, self._old.size)
            self._launch.lost = (
                f"a resize failed, and so did the old size after it: {failure.reason}"
            )
            return
        self._promote(again)
        again.send(runtime.Go)
        await self._await_first_step(again)

    async def _prepare_while_checking(self) -> tuple[Generation, Seconds]:
        """The new generation and the time that it took, once the program has passed its checks."""
        checker, changes = self._launch.checker, self._job.changes
        check = asyncio.ensure_future(checker.clear_resize(self._request.placement))
        check.add_done_callback(lambda _: changes.announce())
        try:
            await changes.until(lambda: check.done() or checker.lets_set_up)
            if check.done():
                check.result()
            began, self._pace = clock.awake(), (self._old.advanced, self._old.advanced_at)
            if check.done() and self._old.observes:
                self._old.send(runtime.Forewarn, self._number)
            return await self._prepare_new(), clock.awake() - began
        finally:
            await check

    async def _prepare_new(self) -> Generation:
        new = await self._prepare(self._request.generation, self._request.placement)
        self._launch.checker.vet_setup(new.evidence, new.size)
        return new

    async def _vet(self, paused: runtime.Paused) -> None:
        self._inspection = await self._inspect(paused)
        self._launch.checker.vet_pause(self._inspection)

    def _promote(self, new: Generation) -> None:
        assert new.relay is not None
        new.relay.hold()
        self._launch.current, self._launch.incoming = new, None
        self._launch.checker.brief(new)

    def _commit(self, new: Generation) -> Seconds:
        self._promote(new)
        self._launch.checker.note_resize(self._inspection, new.size)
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
