"""Takes the checkpoints of one launch, in the order that `marea.protocol.runtime` gives."""

import asyncio
import math
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends import scratch
from marea.backends.supervisor import caveats, rollback, streams
from marea.backends.supervisor.caveats import Caveats
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.rehearsal import Window
from marea.backends.supervisor.signalled import Stopper
from marea.backends.supervisor.transfer import LEFT_ITS_STEPS, Abandon
from marea.checks import reasons
from marea.checks.comparison import Snapshot
from marea.model.job import JobState
from marea.model.units import Seconds
from marea.protocol import clock, runtime
from marea.protocol.shelf import Shelf, partial_of
from marea.protocol.supervisor import Checkpoint

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

MARKS_SECONDS = 3.0
"""A filter of the user's may swallow the marks that end a step's output."""
RETIRE_SECONDS = 30.0
"""For the `finally` blocks of a program that is stopped."""


TRIES = 3
"""A checkpoint that lacks a variable which the checks then decide to carry is written again."""
_NOT_CHECKED = "the program ended before it had been checked"
_NO_OTHER_SIZE = "the program has not been checked on another number of ranks"


class Checkpointer:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        self.match = job.saves.identify(launch.options, launch.context)
        self.shelf, self.lasting = job.saves.place.shelves(self.match.name)
        self.scratch_outputs = job.saves.scratch_outputs(self.match.name, self.lasting)
        self.stopper = Stopper(job, launch, self.lasting) if job.saves.by_signal else None
        self.busy = False
        """A checkpoint is under way, so a resize must wait."""
        self.is_owed = False
        """The time limit is near, and no checkpoint has been tried for that yet."""
        self.tried_at: Seconds = -math.inf
        """How much of its time the job had used when it last tried to write one."""
        self.write_seconds: Seconds | None = None
        """How long the program stood still for the last one."""
        self._has_tried_last = False
        self._job = job
        self._launch = launch
        self._taken = 0
        self._rejected: tuple[Shelf, int] | None = None
        """The newest checkpoint, if it has not passed."""
        self.last_failure: str | None = None
        """Why the latest try at a checkpoint failed, if it did."""

    def variables(self, others: dict[str, str]) -> dict[str, str]:
        if self.stopper:
            # Its set-up must be free to write, so nothing in it may take itself for a runtime.
            return {name: value for name, value in others.items() if name != runtime.ADDRESS}
        signal = self._job.saves.settings.signal
        own = {runtime.CHECKPOINT_SIGNAL: signal} if signal else {}
        own[runtime.CUTS] = str(self.shelf.cuts)
        if self.shelf is not self.lasting or self.lasting.is_readable:
            own[runtime.SHELF] = str(self.shelf.folder)
        return {name: value for name, value in others.items() if name != runtime.SHELF} | own

    def newest(self) -> tuple[Shelf, int] | None:
        found = [(shelf, step) for shelf in (self.shelf, self.lasting) for step in shelf.steps()]
        return max(found, key=lambda each: each[1], default=None)

    @property
    def can_cut_output(self) -> bool:
        """Whether it is of any use to know how far the output had come at a checkpoint."""
        launch = self._launch
        return streams.is_file(launch.context.stdout) or bool(launch.redirections.by_destination)

    def bookmark(self) -> rollback.Bookmark:
        mark = rollback.bookmark(self._job.saves.owner, self._launch.context.stdout)
        return replace(mark, printed=self._launch.redirections.lengths())

    def _with_scratch(self, mark: rollback.Bookmark) -> rollback.Bookmark:
        folder = self._job.charter.order.scratch
        files = scratch.written_since(folder, self._launch.date_of_first_step) if folder else []
        return replace(mark, scratch=folder, scratch_files=files)

    async def await_output(self, generation: Generation, marks_before: int) -> None:
        """Return when all that a paused generation has printed is in the job's output."""
        relay, paused = generation.relay, generation.paused
        if relay and paused:
            await self._job.changes.until(
                lambda: relay.marks >= marks_before + paused.marks or generation.ended,
                MARKS_SECONDS,
            )

    async def keep_for_restart(self, generation: Generation, paused: runtime.Paused) -> Path:
        """Turn the draft that a restart has had written into a checkpoint. Raises OSError."""
        if self.shelf is self.lasting:
            self._launch.redirections.keep()
        rollback.write(Path(paused.source), self._with_scratch(self.bookmark()))
        caveats.write(Path(paused.source), self._caveats(generation))
        return await asyncio.to_thread(self.shelf.keep_draft, paused.step)

    async def make_lasting(self, step: int) -> Path:
        """Copy a checkpoint to disk if it is in memory, where it would end with the job."""
        if self.shelf.folder != self.lasting.folder:
            with suppress(OSError):
                draft = self.lasting.new_draft()
                self._launch.redirections.keep()
                source, copy = self.shelf.path(step), partial_of(draft)
                await asyncio.to_thread(shutil.copytree, source, copy, dirs_exist_ok=True)
                copy.rename(draft)
                return await asyncio.to_thread(self.lasting.keep_draft, step)
            self.lasting.drop_drafts()
        return self.shelf.path(step)

    def disown_all(self, objection: str) -> None:
        """Mark every checkpoint as one from which the program must not resume."""
        for shelf in (self.shelf, self.lasting):
            for step in shelf.steps():
                with suppress(OSError):
                    caveats.write(shelf.path(step), Caveats(objection))
        self._job.saves.resumable = None

    async def save_now(self, is_over: Callable[[], bool]) -> None:
        """Return when a checkpoint has been tried, or the program has ended."""
        self.is_owed = True
        self._job.changes.announce()
        await self._job.changes.until(lambda: is_over() or not self.is_owed)

    async def tend(self, is_over: Callable[[], bool]) -> None:
        """Take each checkpoint as it falls due, until the program has ended."""
        job, launch = self._job, self._launch
        every = job.saves.settings.every

        def can_save() -> bool:
            stepping = bool(launch.current and launch.current.stepping) and not self._has_tried_last
            return stepping and not (
                launch.resizing or launch.checker.busy or launch.stopped or job.ending
            )

        def request() -> Checkpoint | None:
            return job.saves.asked if job.launches == [launch] else None

        def wanted() -> bool:
            due = self.is_owed or job.last_save.cause or (launch.current and launch.current.due)
            return can_save() and bool(request() or due)

        if self.stopper and launch.current:
            await self.stopper.await_ready(launch.current)
        while True:
            await job.changes.until(lambda: is_over() or can_save())
            await job.changes.until(lambda: is_over() or wanted(), every)
            await job.changes.until(lambda: is_over() or can_save())
            if is_over():
                return
            assert launch.current is not None
            self.busy = True
            try:
                if job.last_save.cause:
                    await self._take_last(launch.current)
                else:
                    await self._take(launch.current, request())
            finally:
                self.busy = self.is_owed = False
                job.note_change()

    async def _take_last(self, generation: Generation) -> None:
        """Save the program and retire it, since the job is about to be stopped."""
        job, checker = self._job, self._launch.checker
        self._has_tried_last = self.is_owed = True
        if self.stopper:
            if not await self.stopper.stop(generation):
                self.stopper.leave_note()
            job.last_save.settle(self._launch)
            return
        is_saved = True
        if checker.enabled and (checker.has_doubts or not checker.findings.resumes):
            # The time may run out during the check, so the state is written before it as well.
            is_saved = await self._try(generation, self.lasting, None, stop=False) is not None
        if is_saved and await self._try(generation, self.lasting, None, stop=True) is not None:
            await self._retire(generation)
            job.last_save.settle(self._launch)
        elif generation.left_before is None:
            job.last_save.settle(self._launch)

    async def _take(self, generation: Generation, request: Checkpoint | None) -> None:
        saves, stop = self._job.saves, bool(request and request.stop)
        if self.stopper:
            failure = await self.stopper.stop(generation) if stop else None
            saves.answer(request, failure=failure)
            if stop and not failure:
                self.stopper.leave_note()
                await self._end_job("its program was told to save itself")
            return
        shelf = self.lasting if stop else self.shelf
        step = await self._try(generation, shelf, request, stop=stop)
        if stop and step is not None:
            await self._retire(generation)
            await self._end_job(f"its state before step {step} is in {shelf.path(step)}")

    async def _retire(self, generation: Generation) -> None:
        generation.send(runtime.Retire)
        await self._job.changes.until(lambda: generation.ended, RETIRE_SECONDS)
        await self._launch.dispose(generation)

    async def _try(
        self, generation: Generation, shelf: Shelf, request: Checkpoint | None, *, stop: bool
    ) -> int | None:
        """Write a checkpoint, report the outcome, and give the step if there is one."""
        saves = self._job.saves
        self.tried_at = self._job.limits.seconds_used()
        try:
            for tries_left in reversed(range(TRIES)):
                try:
                    step = await self._save(generation, shelf, stop)
                    break
                except Abandon as failure:
                    if not (failure.doubts and tries_left):
                        raise
        except (Abandon, OSError) as failure:
            reason = failure.reason if isinstance(failure, Abandon) else str(failure)
            generation.due = False
            generation.send(runtime.Continue)
            generation.close_window()
            if generation.stepping:
                shelf.drop_drafts()
                self._warn(reason)
            if request or generation.stepping:
                saves.answer(request, failure=reason)
            return None
        self.last_failure = None
        saves.answer(request, step, shelf.path(step))
        return step

    async def _save(self, generation: Generation, shelf: Shelf, stop: bool) -> int:
        """Write a checkpoint that is known to be sound, and give its step.

        A program that is to stop is checked first. Any other is saved first, at the very step that
        it may have asked for, and that checkpoint is then what its rehearsals start from.
        """
        checker = self._launch.checker
        if stop or checker.cannot_resume:
            await checker.clear_checkpoints(hurry=True)
        if self._rejected:
            # It must not take the place of the sound one before it.
            self._rejected[0].withdraw(self._rejected[1])
            self._rejected = None
        findings, carried = checker.findings, set(checker.findings.carried)
        is_known = findings.resumes and bool(stop or findings.resizes or findings.bound_to_size)
        observe = checker.enabled and generation.observes and not is_known
        paused, inspection = await self._write(generation, shelf, stop, observe)
        draft, path = Path(paused.source), shelf.path(paused.step)
        doubts = findings.unexplained(inspection) if inspection else []
        if stop and doubts:
            generation.send(runtime.Continue)
            checker.vet_pause(inspection, resizing=False)
        is_unchecked = checker.enabled and bool(doubts or not is_known)
        is_sound = not is_unchecked or (findings.resumes and not doubts)
        noted = self._caveats(generation) if is_sound else _unchecked(inspection, doubts)
        caveats.write(draft, noted)
        # Removing a large checkpoint takes a while, and the job's limits must still be kept.
        await asyncio.to_thread(shelf.keep_draft, paused.step)
        generation.due = False
        if not stop:
            generation.send(runtime.Continue)
        if is_unchecked:
            checker.has_doubts |= bool(doubts)
            window = Window(self._job, self._launch, kept=False) if observe else None
            if window and inspection:
                window.adopt(replace(paused, source=str(path)), inspection)
            self._rejected = shelf, paused.step
            if await self._vouch(path, window, inspection, carried, noted):
                caveats.write(path, self._caveats(generation))
            self._rejected = None
        return paused.step

    def _caveats(self, generation: Generation) -> Caveats:
        """Of a checkpoint that has passed, at least for its own size."""
        checker = self._launch.checker
        findings = checker.findings
        if not checker.enabled or (findings.resizes and not findings.bound_to_size):
            return Caveats(needs_cover=findings.needs_cover)
        objection = findings.bound_to_size or _NO_OTHER_SIZE
        return Caveats(objection, generation.size, findings.needs_cover)

    async def _vouch(
        self,
        path: Path,
        window: Window | None,
        inspection: Snapshot | None,
        carried: set[str],
        noted: Caveats,
    ) -> bool:
        """Check the program, and say whether the checkpoint at `path` has passed.

        It raises `Abandon` if the checkpoint is of no use. If the check is only cut short, one that
        is `noted` as sound at its own size remains so.
        """
        checker = self._launch.checker
        try:
            await checker.clear_checkpoints(window, hurry=self.is_owed)
        except Abandon as failure:
            if failure.refused:
                caveats.write(path, Caveats(failure.reason))
            if failure.refused or (noted.objection and not noted.sound_on):
                raise
            return False
        had = replace(checker.findings, carried=carried)
        if inspection and (missing := had.unexplained(inspection)):
            again = Abandon(reasons.unchecked(missing))
            caveats.write(path, Caveats(again.reason))
            again.doubts = True
            raise again
        return True

    async def _write(
        self, generation: Generation, shelf: Shelf, stop: bool, observe: bool
    ) -> tuple[runtime.Paused, Snapshot | None]:
        job = self._job
        self._taken += 1
        number, draft = -self._taken, shelf.new_draft()
        marks = generation.relay.marks if generation.relay else 0
        mark = self.can_cut_output and generation.relay is not None
        # A job that is stopped in any case is saved even if its program has been edited. But a
        # user who edits a program and requeues it wants the new code, which no such state fits.
        cause = job.last_save.cause if self._has_tried_last else None
        goes_on = not cause.is_requeue if cause else not stop
        generation.pause(number, str(draft), mark=mark, goes_on=goes_on, observe=observe)

        def refusal() -> runtime.Refused | None:
            refused = generation.refused
            return refused if refused and refused.resize == number else None

        def answer() -> runtime.Paused | None:
            paused = generation.paused
            inspected = paused and (paused.step in generation.observed or not generation.observes)
            return paused if paused and paused.resize == number and inspected else None

        await job.changes.until(
            lambda: answer() or refusal() or not generation.stepping or job.ending
        )
        job.runtimes.drain()
        if refused := refusal():
            raise Abandon.of(refused)
        if (paused := answer()) is None:
            raise Abandon(LEFT_ITS_STEPS)
        self.write_seconds = max(0.0, clock.awake() - paused.time)
        self.tried_at = job.limits.seconds_used()
        await self.await_output(generation, marks)
        if shelf is self.lasting:
            self._launch.redirections.keep()
        bookmark = self.bookmark()
        job.runtimes.drain()
        # The launcher of a program that has died may have dropped output, and added its own.
        if not generation.stepping:
            raise Abandon("the program died")
        rollback.write(draft, self._with_scratch(bookmark))
        inspection = generation.read_evidence(paused.step) if generation.observes else None
        if generation.observes and inspection is None:
            raise Abandon(f"the program's ranks left no evidence to check in {generation.evidence}")
        return paused, inspection

    async def _end_job(self, reason: str) -> None:
        self._job.stop(JobState.PENDING, reason)
        # The script must get its TERM before it hears that this launch has ended.
        await asyncio.sleep(0)

    def _warn(self, failure: str) -> None:
        cause = failure.partition(", ")[2] if failure.startswith("at step") else failure
        if cause != self.last_failure:
            self.last_failure = cause
            streams.tell(self._launch.context.stderr, f"marea: warning: no checkpoint: {failure}\n")


def _unchecked(inspection: Snapshot | None, doubts: list[str]) -> Caveats:
    """Until the check is over. A program that has changed nothing outside its state but timers can
    resume at its own size, if its set-up is kept from its files."""
    parts = [part for name in doubts if inspection for part in inspection.variable(name).values()]
    if inspection and all(part.timer for part in parts):
        return Caveats(_NO_OTHER_SIZE, inspection.ranks, needs_cover=True, provisional=True)
    return Caveats(_NOT_CHECKED)
