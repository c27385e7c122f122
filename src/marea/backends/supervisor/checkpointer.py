"""Takes the checkpoints of one launch, in the order that `marea.protocol.runtime` gives."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from marea.backends.supervisor import rollback, streams
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.signalled import Stopper
from marea.model.job import JobState
from marea.protocol import runtime
from marea.protocol.shelf import Shelf
from marea.protocol.supervisor import Checkpoint

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

MARKS_SECONDS = 3.0
"""A filter of the user's may swallow the marks that end a step's output."""
RETIRE_SECONDS = 30.0
"""For the `finally` blocks of a program that is stopped."""


class _Failure(Exception):
    pass


class Checkpointer:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        self.shelf, self.lasting = job.saves.shelves(launch.options.command, launch.context)
        self.stopper = Stopper(job, launch, self.lasting.folder) if job.saves.by_signal else None
        self.busy = False
        """A checkpoint is under way, so a resize must wait."""
        self._job = job
        self._launch = launch
        self._taken = 0
        self._last_failure: str | None = None

    def variables(self, others: dict[str, str]) -> dict[str, str]:
        if self.stopper:
            # Its set-up must be free to write, so nothing in it may take itself for a runtime.
            return {name: value for name, value in others.items() if name != runtime.ADDRESS}
        signal = self._job.saves.settings.signal
        own = {runtime.CHECKPOINT_SIGNAL: signal} if signal else {}
        folders = {runtime.SHELF: str(self.shelf.folder), runtime.CUTS: str(self.shelf.cuts)}
        return {**others, **folders, **own}

    def newest(self) -> tuple[Shelf, int] | None:
        found = [(shelf, step) for shelf in (self.shelf, self.lasting) for step in shelf.steps()]
        return max(found, key=lambda each: each[1], default=None)

    @property
    def can_cut_output(self) -> bool:
        """A label would stay behind when the mark that it precedes is taken out."""
        return streams.is_file(self._launch.context.stdout) and not self._launch.options.label

    def bookmark(self) -> rollback.Bookmark:
        return rollback.bookmark(self._job.saves.owner, self._launch.context.stdout)

    async def await_output(self, generation: Generation, marks_before: int) -> None:
        """Return when all that a paused generation has printed is in the job's output."""
        relay, paused = generation.relay, generation.paused
        if relay and paused:
            await self._job.changes.until(
                lambda: relay.marks >= marks_before + paused.marks or generation.ended,
                MARKS_SECONDS,
            )

    async def tend(self, is_over: Callable[[], bool]) -> None:
        """Take each checkpoint as it falls due, until the program has ended."""
        job, launch = self._job, self._launch
        every = job.saves.settings.every

        def can_save() -> bool:
            stepping = bool(launch.current and launch.current.stepping)
            return stepping and not (launch.resizing or launch.stopped or job.ending)

        def request() -> Checkpoint | None:
            return job.saves.asked if job.launches == [launch] else None

        def wanted() -> bool:
            return can_save() and bool(request() or (launch.current and launch.current.due))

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
                await self._take(launch.current, request())
            finally:
                self.busy = False
                job.note_change()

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
        try:
            step = await self._write(generation, shelf, stop)
        except (_Failure, OSError) as failure:
            generation.due = False
            generation.send(runtime.Continue)
            if generation.stepping:
                shelf.drop_drafts()
                self._warn(str(failure))
            if request or generation.stepping:
                saves.answer(request, failure=str(failure))
            return
        self._last_failure, generation.due = None, False
        generation.send(runtime.Retire if stop else runtime.Continue)
        saves.answer(request, step, shelf.path(step))
        if stop:
            await self._job.changes.until(lambda: generation.ended, RETIRE_SECONDS)
            await self._launch.dispose(generation)
            await self._end_job(f"its state before step {step} is in {shelf.path(step)}")

    async def _write(self, generation: Generation, shelf: Shelf, stop: bool) -> int:
        job = self._job
        self._taken += 1
        number, draft = -self._taken, shelf.new_draft()
        marks = generation.relay.marks if generation.relay else 0
        mark = self.can_cut_output and generation.relay is not None
        generation.send(runtime.Pause, number, str(draft), mark, not stop)

        def answer() -> runtime.Paused | runtime.Refused | None:
            answers = (generation.paused, generation.refused)
            return next((each for each in answers if each and each.resize == number), None)

        await job.changes.until(lambda: answer() or not generation.stepping or job.ending)
        job.runtimes.drain()
        paused = answer()
        if isinstance(paused, runtime.Refused):
            raise _Failure(paused.reason)
        if paused is None:
            raise _Failure("the program had left its steps")
        await self.await_output(generation, marks)
        bookmark = self.bookmark()
        job.runtimes.drain()
        # The launcher of a program that has died may have dropped output, and added its own.
        if not generation.stepping:
            raise _Failure("the program died")
        rollback.write(draft, bookmark)
        # Removing a large checkpoint takes a while, and the job's limits must still be kept.
        await asyncio.to_thread(shelf.keep_draft, paused.step)
        return paused.step

    async def _end_job(self, reason: str) -> None:
        self._job.stop(JobState.PENDING, reason)
        # The script must get its TERM before it hears that this launch has ended.
        await asyncio.sleep(0)

    def _warn(self, failure: str) -> None:
        cause = failure.partition(", ")[2] if failure.startswith("at step") else failure
        if cause != self._last_failure:
            self._last_failure = cause
            streams.tell(self._launch.context.stderr, f"marea: warning: no checkpoint: {failure}\n")
