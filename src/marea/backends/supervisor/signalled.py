"""The `signal` mechanism: have a program save itself and exit, and launch it again.

The program knows nothing of marea. Its own command line must resume from what it saved, and do no
harm once its work is done, since an exit that follows the signal may be either.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from marea.backends import catchers, processes
from marea.backends.supervisor import own_saves, streams
from marea.backends.supervisor.checkpoint_folder import JobShelf
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.own_saves import Baseline, ReadWatch, WrappedExits
from marea.model.errors import InputError
from marea.model.job import JobState
from marea.model.units import format_duration, plural
from marea.protocol import clock
from marea.protocol.supervisor import Abandoned, Committed, Placement, Resize

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

STOP_SECONDS = 600.0
"""For the program to reach a point where it can save itself, and to do so."""
SETTLE_SECONDS = 1.0
"""Nothing shows that a program watches for a file; one that has lived this long is taken to."""
SETUP_FACTOR = 5
SETUP_GRACE_SECONDS = 60.0
"""A new generation may take this many times the first one's set-up, plus this, to get ready."""
LOOK_SECONDS = 0.02
LONGEST_LOOK_SECONDS = 2.0

FILE_CLOCK_NANOSECONDS = 10_000_000
"""A file's time may lag this far behind the system's."""

_CURE = (
    "have it save its state in its working folder, or in one that its arguments name, and then "
    "exit with code 0"
)


class Stopper:
    def __init__(self, job: "Job", launch: "Launch", shelf: JobShelf) -> None:
        settings = job.saves.settings
        self._job = job
        self._launch = launch
        self._signal = signal.Signals[f"SIG{settings.stop_signal}"]
        self._file = settings.stop_file and os.path.join(launch.context.folder, settings.stop_file)
        self._shelf = shelf
        self._baseline: Baseline | None = None
        """It is kept from when the program is told to stop until its save has been judged."""
        self._wrapped_status = 0
        self._began_ns = time.time_ns() - FILE_CLOCK_NANOSECONDS
        self._unread: ReadWatch | None = None
        """The next generation must read one of these files, or they were no save."""

    def begin(self) -> None:
        """Clear up after an earlier attempt, and take over the files that it left to be read."""
        self._remove_file()
        if self._job.charter.order.attempt and (paths := self._shelf.take_note()):
            self._unread = ReadWatch(os.fsdecode(paths).split("\0"))

    def leave_note(self) -> None:
        """Tell the job's next attempt which files its program must read."""
        if self._unread:
            self._shelf.leave_note(os.fsencode("\0".join(self._unread.paths)))

    async def await_ready(self, generation: Generation, seconds: float = float("inf")) -> None:
        """A signal that came before the program had its handler would kill it."""
        began = clock.awake()

        def can_be_told() -> bool:
            unseen = self._file or generation.far_ranks == generation.size
            settled = clock.awake() - began >= SETTLE_SECONDS
            return settled if unseen else bool(self._listeners(generation))

        if generation.stoppable:
            return
        ready = await self._poll(generation, can_be_told, seconds)
        if ready or generation.child.status == 0:
            await self._await_reading(generation)
        if ready and not self._unread:
            generation.stoppable, generation.setup_seconds = True, clock.awake() - began
            self._job.note_change()

    async def stop(self, generation: Generation) -> str | None:
        """Why it has not saved itself and exited, if it has not."""
        job, launch = self._job, self._launch
        pids = generation.child.family()
        folders = own_saves.likely_folders(launch.context.folder, launch.options.command, pids)
        baseline = await asyncio.to_thread(Baseline, folders, launch.context, job.charter.home)
        wrapped = WrappedExits(self._programs(generation))
        try:
            await self._poll(generation, wrapped.are_stopped, SETTLE_SECONDS)
            if not generation.stepping:
                return "the program had ended"
            if failure := self._tell(generation):
                return failure
            self._baseline, generation.told_to_stop = baseline, True
            await self._poll(
                generation, lambda: wrapped.collect() and generation.ended, STOP_SECONDS
            )
        finally:
            wrapped.release()
            if generation.told_to_stop:
                self._remove_file()
        self._wrapped_status = wrapped.status
        if job.ending or launch.stopped:
            return "the job is ending"
        if not generation.ended:
            return f"the program did not exit within {format_duration(STOP_SECONDS)}"
        await launch.dispose(generation)
        return await self.judge(generation)

    async def judge(self, generation: Generation) -> str | None:
        """Why a generation that has ended after it was told to stop has not saved itself."""
        baseline, self._baseline = self._baseline, None
        if baseline is None or not self._job.charter.order.spec.request.checks:
            return None
        status = generation.child.status or self._wrapped_status
        complaint = baseline.complaint()
        if status or complaint:
            written = await asyncio.to_thread(baseline.written)
        else:
            # It may have saved itself for the last time, and finished, just before it was told.
            further = own_saves.further_folders(self._launch.context, self._launch.options.command)
            written = await asyncio.to_thread(baseline.written_since, self._began_ns, further)
        if written and not (status and complaint):
            self._unread = ReadWatch(written)
            return None
        evidence = f"printed `{complaint}`" if complaint else "wrote no file in its folder"
        return self._give_up(
            f"the program did not save itself when it was told to stop: it exited with code "
            f"{status}, and {evidence}; {_CURE}"
        )

    async def _await_reading(self, generation: Generation) -> None:
        """Fail the job if the program takes no notice of the files that it has just written."""
        if not (unread := self._unread):
            return
        # Nothing shows what is read on another host.
        read = generation.far_ranks or unread.is_satisfied()
        read = read or await self._poll(generation, unread.is_satisfied, STOP_SECONDS)
        read = read or unread.is_satisfied()
        if not read and (generation.child.status or self._launch.stopped):
            return
        unread.close()
        self._unread = None
        if not read:
            self._job.stop(
                JobState.FAILED,
                "the program has not resumed: after it was told to stop, its next launch read "
                "none of the files that it had written, such as "
                f"{unread.paths[0]}; {_CURE}",
            )

    def _give_up(self, reason: str) -> str:
        """The state is lost as in a crash, so only a job that asked for retries goes on."""
        saves = self._job.saves
        if saves.expected and saves.retries_used < saves.retries:
            self._launch.lost = reason
        else:
            self._job.stop(JobState.FAILED, reason)
        return reason

    async def _poll(
        self, generation: Generation, condition: Callable[[], bool], seconds: float
    ) -> bool:
        """Whether the condition came true in time, and before the generation was over."""
        job, began = self._job, clock.awake()

        def is_over() -> bool:
            over = generation.ended or generation.mismatch or job.ending or self._launch.stopped
            return bool(over)

        while not is_over() and (waited := clock.awake() - began) < seconds:
            if condition():
                return True
            await job.changes.until(
                is_over, min(max(LOOK_SECONDS, waited / 20), LONGEST_LOOK_SECONDS)
            )
        return False

    def _remove_file(self) -> None:
        """Left there, it would stop the next generation at once. One with contents is not ours."""
        with suppress(OSError):
            if self._file and os.path.getsize(self._file) == 0:
                os.remove(self._file)

    def _tell(self, generation: Generation) -> str | None:
        if self._file:
            try:
                open(self._file, "x").close()
            except OSError as error:
                return f"cannot make the file {self._file}: {error.strerror}"
        elif (listeners := self._listeners(generation)) or generation.far_ranks == generation.size:
            processes.send(listeners, self._signal)
            generation.signal_far_ranks(self._signal, to_stop=True)
        else:
            return f"the program no longer catches {self._signal.name}"
        return None

    def _programs(self, generation: Generation) -> list[int]:
        """The processes that are about to exit, as far as they can be told from the others."""
        if not self._file:
            return self._listeners(generation)
        return [pid for pid in generation.child.family() if processes.uses_mpi(pid)]

    def _listeners(self, generation: Generation) -> list[int]:
        """The processes to signal on this host; there are none unless every rank has one."""
        found = [catchers.of_stop(head, self._signal) for head in generation.rank_pids()]
        if len(found) < generation.size - generation.far_ranks or not all(found):
            return []
        return [pid for pids in found for pid in pids]


async def resize(job: "Job", launch: "Launch", request: Resize) -> Committed | Abandoned:
    stopper, old = launch.checkpointer.stopper, launch.current
    assert stopper is not None
    assert old is not None

    async def relaunch(number: int, placement: Placement) -> str | None:
        try:
            new = await launch.start(number, placement, resumed=True)
        except (InputError, OSError) as error:
            return f"it could not start: {error}"
        launch.current = new
        await stopper.await_ready(
            new, SETUP_FACTOR * launch.first_setup_seconds + SETUP_GRACE_SECONDS
        )
        if not job.ending and (new.stoppable or new.child.status == 0):
            return None
        status = new.child.status
        await launch.dispose(new)
        return "it did not get ready" if status is None else f"it exited with code {status}"

    told = clock.awake()
    if failure := await stopper.stop(old):
        return Abandoned(job.id, request.generation, failure)
    job.limits.pause(clock.awake())
    try:
        if not (failure := await relaunch(request.generation, request.placement)):
            job.commit(request)
            now, pause = time.time(), clock.awake() - told
            return Committed(job.id, request.generation, now, request.mechanism, pause, 0.0)
        if job.ending or launch.stopped:
            return Abandoned(job.id, request.generation, "the job is ending")
        reason = f"on {plural(request.placement.ranks, 'rank')} {failure}"
        streams.tell(launch.context.stderr, f"marea: {reason}; going back to the old size\n")
        if again := await relaunch(old.number, job.record.placement):
            launch.lost = f"a resize failed, and so did the old size after it: {again}"
        return Abandoned(job.id, request.generation, reason, size_unfit=not again)
    finally:
        job.limits.resume()
