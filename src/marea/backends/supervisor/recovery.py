"""Brings a launch back from its newest whole checkpoint, after a fault or in a later attempt."""

import asyncio
import os
import signal
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from marea.backends import scratch
from marea.backends.supervisor import caveats, rollback, streams
from marea.backends.supervisor.checkpointer import MARKS_SECONDS
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.starter import CannotRun
from marea.model.units import plural
from marea.protocol import runtime
from marea.protocol.scratch_paths import in_present_scratch
from marea.protocol.shelf import Shelf

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

KILLED = (signal.SIGKILL, 128 + signal.SIGKILL)
"""How MPICH, and how Open MPI or a shell, report a rank that was killed."""
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1.0, 60.0
"""A set-up may fail for want of something that comes back, such as a licence server. The wait
before the next try doubles from the one to the other."""


class Recovery:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        self._job = job
        self._launch = launch
        self._checkpointer = launch.checkpointer
        self._beginning = launch.checkpointer.bookmark()
        self._taken_over = self._beginning
        """How far the output had come when the launch first resumed from an earlier job's state."""
        is_first = not (job.has_run_before or job.charter.order.will)
        self._foreign = launch.checkpointer.lasting.steps() if is_first else []
        """An earlier job's, which may have had the same id on another server."""

    async def begin(self) -> None:
        """Give the launch its first generation."""
        job, checkpointer = self._job, self._checkpointer
        await self._heed_match()
        if checkpointer.stopper:
            checkpointer.stopper.begin()
            await self._keep_output_of_own_saves()
        elif checkpointer.newest():
            context, outputs = self._launch.context, checkpointer.scratch_outputs
            if not job.reruns and not job.charter.order.will:
                await asyncio.to_thread(outputs.restore, (context.stdout, context.stderr))
            requeued = job.charter.order.attempt > 0 and not job.reruns
            if await self._resume("the job was requeued" if requeued else "it has a checkpoint"):
                return
            outputs.discard()
            if not job.has_run_before:
                raise CannotRun(
                    f"no checkpoint in {checkpointer.lasting.folder} is whole, so the job would "
                    "begin again; submit it again if it should",
                    1,
                )
        if job.saves.expected and not checkpointer.stopper:
            with suppress(OSError):
                self._tell(checkpointer.shelf.begin(again=job.has_run_before))
        await self._start(resumed=False)

    async def _keep_output_of_own_saves(self) -> None:
        """A program that saves itself may do so at any time, so its transcripts are always kept."""
        redirections = self._launch.redirections
        if self._job.has_run_before:
            await redirections.restore(None)
        if redirections.by_destination:
            redirections.keep()
            self._checkpointer.lasting.leave_note(b"")

    async def _heed_match(self) -> None:
        """A launch whose line has changed never passes a checkpoint over in silence."""
        match = self._checkpointer.match
        self._tell([match.note] if match.note else [])
        if match.doubt:
            await self._hold(match.doubt)

    async def follow(self, last: Generation) -> bool:
        """Whether another generation has taken the place of one that has ended."""
        job, launch, saves = self._job, self._launch, self._job.saves
        if self._checkpointer.stopper and not (job.ending or launch.stopped):
            await self._checkpointer.stopper.judge(last)
        if job.winds_up or launch.stopped or last.mismatch:
            return False
        if last.told_to_stop and not launch.lost:
            # It obeyed too late for its resize, and its work is not done.
            await self._start(resumed=True)
            return True
        if not (last.child.status or launch.lost) or not self._is_protected(last):
            return False
        cause = launch.lost or f"the program died with exit code {last.child.status}"
        if not saves.spend_retry():
            if saves.retries:
                job.last_complaint = (
                    f"it had resumed {plural(saves.retries, 'time')}; see --retries"
                )
            return False
        launch.lost = None
        if self._checkpointer.stopper:
            self._announce(cause, "launching it again", None, None)
            await self._start(resumed=True)
        elif not await self._resume(cause):
            notes = self._checkpointer.shelf.undo_appends()
            # A program without a `State` is simply run again, and all its tries keep their output.
            mark = self._beginning if last.channel else None
            self._announce(cause, "beginning again", None, mark)
            self._tell(notes)
            await self._start(resumed=False)
        return True

    def _is_protected(self, last: Generation) -> bool:
        # After `--signal`, a failing exit may be the program's answer to it.
        if self._checkpointer.newest() and not self._job.was_warned:
            return True
        # A script's other launches, which know nothing of checkpoints, fail as they would anywhere.
        ours = last.channel or self._checkpointer.stopper or not self._job.script
        return self._job.saves.expected and bool(ours or last.child.status in KILLED)

    async def _start(self, *, resumed: bool) -> None:
        record = self._job.record
        started = await self._launch.start(record.generation, record.placement, resumed=resumed)
        self._launch.current = started

    async def _resume(self, cause: str) -> bool:
        """False if there is no whole checkpoint."""
        job, launch, wait = self._job, self._launch, FIRST_WAIT_SECONDS
        while newest := self._checkpointer.newest():
            shelf, step = newest
            mark = rollback.read(shelf.path(step))
            ours = mark is not None and mark.job == job.saves.owner and step not in self._foreign
            ours &= shelf.writer(step) in (shelf.key, None)
            ranks = job.record.placement.ranks if launch.follows_job else launch.options.ranks
            noted = caveats.read(shelf.path(step))
            ranks = launch.bound_to or ranks
            if ours and launch.checker.enabled and noted.sound_on not in (0, ranks):
                # Fewer or shared cores cost less than all the work so far.
                ranks = launch.bound_to = noted.sound_on
                launch.follows_job = False
                self._tell([f"the program stays on {plural(ranks, 'rank')}: {noted.objection}"])
            if noted.objection and noted.sound_on != ranks and launch.checker.enabled:
                cause = self._pass_over(shelf, step, cause, noted.objection, ours=ours)
                continue
            if mark:
                await self._heed_lost_scratch(mark, shelf, step, ours=ours)
            launch.checker.resumed_unchecked = noted.provisional and launch.checker.enabled
            job.saves.resumable = step, shelf.path(step)
            launch.checker.findings.needs_cover |= noted.needs_cover
            new = launch.incoming = await launch.start(
                job.record.generation, job.record.placement, resumed=True
            )
            assert new.relay is not None
            # In another working folder, the program must look for its files there.
            new_run = not ours or self._checkpointer.match.has_moved
            if await self._fill(new, str(shelf.path(step)), new_run=new_run):
                new.relay.hold()
                # Only the program knows where an earlier job's files now are.
                shelves = (shelf, self._checkpointer.shelf) if not new_run else ()
                locate = partial(in_present_scratch, scratch=job.scratch_path)
                notes = [note for each in shelves for note in each.undo_appends(locate)]
                words = f"resuming at step {step}, from {shelf.path(step)}"
                if is_rerun := launch.current is None:
                    await launch.redirections.restore(mark or replace(self._beginning, printed={}))
                    self._taken_over = self._checkpointer.bookmark()
                self._announce(
                    cause, words, step, mark if ours else self._taken_over, is_rerun=is_rerun
                )
                self._tell(notes)
                launch.current, launch.incoming = new, None
                new.send(runtime.Go)
                new.relay.release()
                return True
            await job.children.kill(new.child)
            printed = new.relay.hold()
            await launch.dispose(new)
            launch.incoming = None
            if new.refused and new.refused.edited:
                job.saves.hold_for_edit(new.refused.edited, shelf, step)
                # The script must get its TERM before it hears that this launch has ended.
                await asyncio.sleep(0)
            cause = self._after_failure(new, shelf, step, cause, printed)
            if not new.refused:
                await job.changes.until(lambda: job.ending or launch.stopped, wait)
                wait = min(2 * wait, LONGEST_WAIT_SECONDS)
        if launch.current is None and job.has_run_before:
            self._tell([f"{cause}; beginning again"])
        return False

    async def _heed_lost_scratch(
        self, mark: rollback.Bookmark, shelf: Shelf, step: int, *, ours: bool
    ) -> None:
        """Results that were written in an earlier scratch folder would be missing at the end."""
        folder = self._job.charter.order.scratch
        if folder is None or folder == mark.scratch:
            return
        top = scratch.for_the_job(folder)
        lost = [name for name in mark.scratch_files if not os.path.exists(os.path.join(top, name))]
        if not lost:
            return
        doubt = (
            f"before step {step} the program wrote ${scratch.VARIABLE}/{lost[0]}, which was "
            "removed when the job stopped"
        )
        if not ours:
            self._tell([f"warning: {doubt}"])
            return
        # The user is asked only once for each checkpoint.
        rollback.write(shelf.path(step), replace(mark, scratch_files=[]))
        await self._hold(doubt)

    async def _hold(self, doubt: str) -> NoReturn:
        self._job.saves.hold_for_launch(doubt, self._checkpointer.lasting.folder)
        # The script must get its TERM before it hears that this launch has ended.
        await asyncio.sleep(0)
        raise CannotRun(doubt, 1)

    def _pass_over(self, shelf: Shelf, step: int, cause: str, objection: str, *, ours: bool) -> str:
        """The cause to give for the next try. An earlier job's checkpoint is left as it is."""
        words = f"{shelf.path(step)} might not give the right result: {objection}"
        try:
            if ours:
                shelf.set_aside(step)
                return f"{cause}; {words}"
        except OSError as error:
            raise CannotRun(f"{words}; and it cannot be moved: {error}", 1) from None
        raise CannotRun(f"{words}. To resume from it all the same, submit with --no-checks", 1)

    async def _fill(self, new: Generation, source: str, *, new_run: bool) -> bool:
        job, relay = self._job, new.relay
        assert relay is not None

        def failed() -> bool:
            return bool(new.ended or new.refused or job.ending or self._launch.stopped)

        await job.changes.until(lambda: new.ready or failed())
        if (ready := new.ready) is not None:
            await job.changes.until(lambda: relay.marks >= ready.marks or failed(), MARKS_SECONDS)
            new.send(runtime.Fetch, source, new_run)
            await job.changes.until(lambda: new.filled or failed())
        job.runtimes.drain()
        return new.filled and not failed()

    def _after_failure(
        self, new: Generation, shelf: Shelf, step: int, cause: str, printed: str
    ) -> str:
        """The cause to give for the next try. Raises CannotRun if there is to be none."""
        stderr = self._launch.context.stderr
        if self._job.ending or self._launch.stopped:
            raise CannotRun("the launch was stopped", 128 + signal.SIGTERM)
        if new.refused and new.refused.damaged:
            try:
                shelf.set_aside(step)
            except OSError as error:
                raise CannotRun(f"{new.refused.reason}, and cannot be moved: {error}", 1) from None
            return f"{cause}; {new.refused.reason}"
        reason = new.mismatch or (new.refused and new.refused.reason)
        if not reason and self._job.saves.spend_retry():
            return f"{cause}; a new generation exited with code {new.child.status} in its set-up"
        if not reason:
            streams.tell(stderr, printed)
            reason = f"the program exited with code {new.child.status} in its set-up"
        raise CannotRun(f"{cause}, and cannot resume from {shelf.path(step)}: {reason}", 1)

    def _tell(self, notes: list[str]) -> None:
        streams.tell(self._launch.context.stderr, "".join(f"marea: {note}\n" for note in notes))

    def _announce(
        self,
        cause: str,
        remedy: str,
        step: int | None,
        mark: rollback.Bookmark | None,
        *,
        is_rerun: bool = False,
    ) -> None:
        """`is_rerun` means that the launch has just begun, and has restored its output."""
        saves, context = self._job.saves, self._launch.context
        redirections, cut = self._launch.redirections, b""
        is_copied = context.stdout in redirections.by_destination
        note = f"marea: {cause}; {remedy}"
        if saves.retries_used:
            note += f" (retry {saves.retries_used} of {saves.retries})"
        # What other launches have printed meanwhile will not be printed again.
        is_alone = self._job.launches == [self._launch] and not self._launch.had_company
        if mark and is_alone and not (is_rerun and is_copied):
            cut = rollback.cut_back(context.stdout, mark)
            is_wanted = saves.retries_used or (is_rerun and saves.is_output_in_doubt)
            if is_wanted and cut and (path := saves.keep_lost_output(cut)):
                note += f". What it had printed since is in {path}"
            elif (
                saves.retries_used
                and not is_copied
                and rollback.may_hold_others_lines(context.stdout, mark)
            ):
                note += ". Others write to its output file too, so what it had printed since stays"
        if mark and not is_rerun:
            redirections.go_back(mark, has_cut_stdout=bool(cut))
        streams.tell(context.stderr, note + "\n")
        saves.record_recovery(step, cause)
