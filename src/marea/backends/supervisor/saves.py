"""A job's checkpoints: where they lie, who has asked for one, and how often it may yet resume."""

import os
import shutil
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from marea.backends import patterns
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.own_saves import NOTE
from marea.model.errors import InputError
from marea.model.job import JobState, Mechanism
from marea.protocol.records import job_label
from marea.protocol.shelf import Shelf
from marea.protocol.supervisor import Checkpoint, Recovered, Saved

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

DEFAULT_RETRIES = 3


class Saves:
    def __init__(self, job: "Job") -> None:
        order = job.charter.order
        assert order.spec.launch is not None
        self.settings = settings = order.spec.launch.checkpoints
        self.by_signal = order.spec.request.resize_by is Mechanism.SIGNAL
        self.owner = f"{job.id} in {order.spec.launch.workdir}"
        self.asked: Checkpoint | None = None
        self.retries = DEFAULT_RETRIES if settings.retries is None else settings.retries
        self.retries_used = 0
        self.expected = bool(settings.every or settings.retries)
        """Its user counts on it to survive a fault, even one before its first checkpoint."""
        self.folder = Path(patterns.expand(settings.folder or "marea-%j.checkpoints", order))
        self._memory = job.charter.memory_folder if settings.in_memory else None
        self.scratch = self._memory or job.folder.path
        """For the checkpoint of a restart."""
        self._job = job
        self._has_lost_output = order.attempt > 0 or order.will is not None
        self._answered = 0
        self._launched: Counter[str] = Counter()

    def prepare(self) -> None:
        """Fail now, rather than at the first checkpoint."""
        order = self._job.charter.order
        fresh = not (self.settings.folder or order.attempt or order.will)
        try:
            if fresh and self.folder.exists():
                # They are those of another server's job with this id.
                self.folder.rename(f"{self.folder}.before-{time.strftime('%Y%m%d-%H%M%S')}")
            if self._memory:
                self._memory.mkdir(mode=0o700)
            elif self.settings.folder or self.settings.every:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot keep checkpoints in {self._memory or self.folder}: {error.strerror}; "
                "name another folder with --checkpoint-to"
            ) from None

    def shelves(self, command: Sequence[str], context: Context) -> tuple[Shelf, Shelf]:
        """The usual one of a launch, and the one that outlasts this attempt."""
        name = ""
        if self._job.script:
            # A script runs from its top at each attempt, so a launch is known by what it runs.
            key = f"{zlib.crc32(os.fsencode(repr([context.folder, *command]))):08x}"
            self._launched[key] += 1
            name = f"launch-{key}-{self._launched[key]}"
        cuts = Path(patterns.expand("marea-%j.cut", self._job.charter.order))
        return Shelf((self._memory or self.folder) / name, cuts), Shelf(self.folder / name, cuts)

    def rewind_script(self) -> None:
        """The script is to run again from its top, and its launches then find their own folders."""
        self._launched.clear()

    def tidy(self, state: JobState) -> None:
        if self._memory:
            shutil.rmtree(self._memory, ignore_errors=True)
        with suppress(OSError):
            kept = NOTE if self.by_signal else "step-*"
            useful = state is not JobState.COMPLETED and any(self.folder.rglob(kept))
            if not self.settings.folder and not useful:
                shutil.rmtree(self.folder, ignore_errors=True)

    def ask(self, request: Checkpoint) -> None:
        if request.number > (self.asked.number if self.asked else self._answered):
            stop = request.stop or bool(self.asked and self.asked.stop)
            self.asked = Checkpoint(request.number, stop)
            self._job.note_change()

    def review(self) -> None:
        """Refuse a request that no launch is going to serve."""
        launches = self._job.launches
        if not self.asked or any(each.resizing or each.checkpointer.busy for each in launches):
            return
        if len(launches) > 1:
            failure = "it is running several launches at once"
        elif not launches:
            failure = "its script is between launches"
        elif self.by_signal and not self.asked.stop:
            failure = "a job that is resized by signal saves itself only as it stops; add --stop"
        elif not (launches[0].current and launches[0].current.stepping):
            failure = self.not_stepping
        else:
            return
        self.answer(self.asked, failure=failure)

    @property
    def not_stepping(self) -> str:
        if self.by_signal:
            return "its program is not yet ready to be told to stop"
        return "its program is outside steps()"

    def answer(
        self,
        request: Checkpoint | None,
        step: int | None = None,
        path: Path | None = None,
        failure: str | None = None,
    ) -> None:
        if request:
            self._answered = request.number
        if request is self.asked:
            self.asked = None
        place = None if path is None else _text(str(path))
        failure = failure and _text(failure)
        self._job.publish(
            saved=Saved(self._job.id, self._answered, time.time(), step, place, failure)
        )

    def hold_for_edit(self, edited: str, shelf: Shelf, step: int) -> None:
        """Keep the job and its checkpoint for its user, who alone knows which file is right."""
        order = self._job.charter.order
        label = job_label(order.job, *(order.array or (None, None)))
        if not order.spec.requeue:
            return
        self._job.hold(
            f"{edited} has changed since its checkpoint at step {step}. Put the file back and run "
            f"`marea release {label}`; or, to begin again, cancel the job and submit it anew"
        )

    def spend_retry(self) -> bool:
        if self.retries_used >= self.retries:
            return False
        self.retries_used += 1
        return True

    def record_recovery(self, step: int | None, reason: str) -> None:
        job = self._job
        recovered = Recovered(job.id, time.time(), step, _text(reason))
        job.publish(recoveries=(*job.record.recoveries, recovered))

    def keep_lost_output(self, text: bytes) -> Path | None:
        path = Path(patterns.expand("marea-%j.lost", self._job.charter.order))
        with suppress(OSError):
            with open(path, "ab" if self._has_lost_output else "wb") as file:
                file.write(text)
            self._has_lost_output = True
            return path
        return None


def _text(words: str) -> str:
    """A path may hold bytes that are not text, which no message carries."""
    return os.fsencode(words).decode(errors="replace")
