"""The `signal` mechanism: have a program save itself and exit, and launch it again.

The program knows nothing of marea. Its own command line must resume from what it saved, and do no
harm once its work is done, since an exit that follows the signal may be either.
"""

import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from marea.backends import processes
from marea.backends.supervisor import streams
from marea.backends.supervisor.generation import Generation
from marea.model.errors import InputError
from marea.model.units import format_duration, plural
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


class Stopper:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        settings = job.saves.settings
        self._job = job
        self._launch = launch
        self._signal = signal.Signals[f"SIG{settings.stop_signal}"]
        self._file = settings.stop_file and os.path.join(launch.context.folder, settings.stop_file)

    async def await_ready(self, generation: Generation, seconds: float = float("inf")) -> None:
        """A signal that came before the program had its handler would kill it."""
        job, began, wait = self._job, time.monotonic(), LOOK_SECONDS
        while not generation.stoppable and (waited := time.monotonic() - began) < seconds:
            if generation.ended or generation.mismatch or job.ending or self._launch.stopped:
                return
            unseen = self._file or generation.far_ranks == generation.size
            if waited >= SETTLE_SECONDS if unseen else self._listeners(generation):
                generation.stoppable, generation.setup_seconds = True, waited
                job.note_change()
                return
            await job.changes.until(lambda: generation.ended or job.ending, wait)
            wait = min(max(wait, waited / 20), LONGEST_LOOK_SECONDS)

    async def stop(self, generation: Generation) -> str | None:
        """Why it has not saved itself and exited, if it has not."""
        job = self._job
        if not generation.stepping:
            return "the program had ended"
        if failure := self._tell(generation):
            return failure
        generation.told_to_stop = True
        try:
            await job.changes.until(lambda: generation.ended or job.ending, STOP_SECONDS)
        finally:
            self.remove_file()
        if job.ending or self._launch.stopped:
            return "the job is ending"
        if not generation.ended:
            return f"the program did not exit within {format_duration(STOP_SECONDS)}"
        await self._launch.dispose(generation)
        return None

    def remove_file(self) -> None:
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
            generation.signal_far_ranks(self._signal)
        else:
            return f"the program no longer catches {self._signal.name}"
        return None

    def _listeners(self, generation: Generation) -> list[int]:
        """For each rank, the innermost process that catches the signal; none unless all do.

        So a shell that wraps the program neither dies of the signal nor swallows it.
        """
        found = [processes.catcher(head, self._signal) for head in generation.rank_pids()]
        listeners = [pid for pid in found if pid]
        return listeners if len(listeners) == generation.size - generation.far_ranks else []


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
        if new.stoppable or new.child.status == 0:
            return None
        status = new.child.status
        await launch.dispose(new)
        return "it did not get ready" if status is None else f"it exited with code {status}"

    told = time.time()
    if failure := await stopper.stop(old):
        return Abandoned(job.id, request.generation, failure)
    job.limits.pause(time.time())
    try:
        if not (failure := await relaunch(request.generation, request.placement)):
            job.commit(request)
            now = time.time()
            return Committed(job.id, request.generation, now, request.mechanism, now - told, 0.0)
        if job.ending or launch.stopped:
            return Abandoned(job.id, request.generation, "the job is ending")
        reason = f"on {plural(request.placement.ranks, 'rank')} {failure}"
        streams.tell(launch.context.stderr, f"marea: {reason}; going back to the old size\n")
        if again := await relaunch(old.number, job.record.placement):
            launch.lost = f"a resize failed, and so did the old size after it: {again}"
        return Abandoned(job.id, request.generation, reason, size_unfit=not again)
    finally:
        job.limits.resume()
