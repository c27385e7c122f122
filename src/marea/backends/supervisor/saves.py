"""A job's checkpoints: where they lie, who has asked for one, and how often it may yet resume."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from marea.backends import patterns
from marea.backends.standins.options import LaunchOptions
from marea.backends.supervisor import rollback, streams
from marea.backends.supervisor.checkpoint_folder import CheckpointFolder, JobShelf
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.launch_lines import ScriptRun, describe, with_variables
from marea.backends.supervisor.launch_log import Match
from marea.backends.supervisor.scratch_outputs import ScratchOutputs
from marea.model.errors import InputError
from marea.model.job import JobState, Mechanism
from marea.protocol.records import job_label
from marea.protocol.shelf import Shelf
from marea.protocol.supervisor import Checkpoint, Recovered, Saved

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

DEFAULT_RETRIES = 3
_SHARED = b"shared"
"""It takes the place of an output file's end, and matches none, once others have written there."""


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
        self.resumable: tuple[int, Path] | None = None
        """The step and the path of the latest checkpoint that the job is known to go on from."""
        self.expected = bool(settings.every or settings.retries)
        """Its user counts on it to survive a fault, even one before its first checkpoint."""
        self._memory = job.charter.memory_folder if settings.in_memory else None
        self.place = CheckpointFolder(order, self._memory)
        self.scratch = self._memory or job.folder.path
        """For the checkpoint of a restart."""
        self.is_output_in_doubt = False
        """An attempt was killed, so it is not known who wrote the end of the job's output file."""
        self._job = job
        self._answered = 0
        self._scratch_outputs: dict[str, ScratchOutputs] = {}
        self._script_began = time.time()

    @property
    def folder(self) -> Path:
        return self.place.path

    def prepare(self) -> None:
        """Fail now, rather than at the first checkpoint."""
        try:
            self.place.open(needed=bool(self.settings.every and not self._memory))
            if self._memory:
                self._memory.mkdir(mode=0o700)
        except OSError as error:
            raise InputError(
                f"cannot keep checkpoints in {error.filename or self.folder}: {error.strerror}; "
                "name another folder with --checkpoint-to"
            ) from None
        self.place.move_receipts(to_disk=False)
        self._examine_output()
        if self._job.charter.order.spec.request.resize_by is Mechanism.SWAP and not self._memory:
            # Spare ranks write no checkpoint, so they could not learn of the folder later.
            with suppress(OSError):
                self.place.claim()

    def _examine_output(self) -> None:
        """Find out whether others have written to the job's output since its last attempt."""
        order, stdout = self._job.charter.order, self._job.outputs[0]
        end = self.place.take_output_end()
        if order.will or not order.attempt or not streams.is_file(stdout):
            return
        self.is_output_in_doubt = end is None
        if end is not None and not rollback.is_as_left(stdout, end):
            streams.note_other_writer(stdout)
            self.place.leave_output_end(_SHARED)

    def _note_output_end(self) -> None:
        if not (self._job.outputs and streams.is_file(stdout := self._job.outputs[0])):
            return
        # A script's own lines are not counted, and would be taken for another job's.
        mark = rollback.read(self.resumable[1]) if self.resumable and not self._job.script else None
        if streams.is_shared(stdout) or (mark and rollback.may_hold_others_lines(stdout, mark)):
            self.place.leave_output_end(_SHARED)
        elif self.resumable or not self.is_output_in_doubt:
            self.place.leave_output_end(rollback.describe_end(stdout))

    def identify(self, options: LaunchOptions, context: Context) -> Match:
        """Which of the job's earlier launches a new one continues, if any."""
        job = self._job
        script = ScriptRun(job.script, job.script_pid, self._script_began)
        line = describe(options.command, context, script)
        if options.is_direct:
            line = with_variables(line, job.variables, context.environment, script)
        launches = self.place.launches
        return launches.match(line) if job.script else launches.match_command(line)

    def scratch_outputs(self, launch: str, shelf: JobShelf) -> ScratchOutputs:
        """A launch that `--retries` runs again has the same files as before."""
        new = ScratchOutputs(Path(self._job.scratch_path), shelf)
        outputs = self._scratch_outputs.setdefault(launch, new)
        outputs.ended = new.ended
        return outputs

    def keep_scratch_outputs(self) -> list[str]:
        """Call it before an unfinished job's scratch folder goes. The result is warnings."""
        return list(filter(None, (each.keep() for each in self._scratch_outputs.values())))

    def rewind_script(self) -> None:
        """The script is to run again from its top, and its launches then find their own folders."""
        self.place.launches.rewind()

    def tidy(self, state: JobState) -> list[str]:
        """The result is notes for the user."""
        if state is not JobState.COMPLETED:
            self._note_output_end()
        self.place.move_receipts(to_disk=True)
        if self._memory:
            shutil.rmtree(self._memory, ignore_errors=True)
        return self.place.close(completed=state is JobState.COMPLETED)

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
        if step is not None and path is not None:
            self.resumable = step, path
        place = None if path is None else _text(str(path))
        failure = failure and _text(failure)
        self._job.publish(
            saved=Saved(self._job.id, self._answered, time.time(), step, place, failure)
        )

    def hold_for_edit(self, edited: str, shelf: Shelf, step: int) -> None:
        """Keep the job and its checkpoint for its user, who alone knows which file is right."""
        self._hold(
            f"{edited} has changed since its checkpoint at step {step}. Put the file back and run "
            f"`marea release {self._label}`; or, to begin again, cancel the job and submit it anew"
        )

    def hold_for_launch(self, doubt: str, folder: Path) -> None:
        """Only the user knows whether the launch may go on from its checkpoint in `folder`."""
        self._hold(
            f"{doubt}. To resume from there all the same, run `marea release {self._label}`; to "
            f"begin that launch again, first remove the checkpoints in {folder}"
        )

    def _hold(self, reason: str) -> None:
        if self._job.charter.order.spec.requeue:
            self._job.hold(reason)

    @property
    def _label(self) -> str:
        order = self._job.charter.order
        return job_label(order.job, *(order.array or (None, None)))

    def advice(self, *, requeued: bool) -> str:
        """A line for the user of a job that has ended unfinished: what is saved, and how to go on.

        A job that is `requeued` goes on by itself, unless it was submitted with `--no-requeue`.
        """
        order = self._job.charter.order
        if self.resumable is None or not self.resumable[1].is_dir():
            return ""
        step, path = self.resumable
        saved = f"marea: its state before step {step} is saved in {path}"
        if order.spec.requeue and requeued:
            return f"{saved}, and it will go on from there\n"
        if order.spec.requeue:
            way = f"run `marea requeue {self._label}`"
        else:
            way = f"submit it again with --checkpoint-to {self.folder}"
        return f"{saved}; to go on from there, {way}\n"

    def spend_retry(self) -> bool:
        if self.retries_used >= self.retries:
            return False
        self.retries_used += 1
        return True

    def record_recovery(self, step: int | None, reason: str) -> None:
        job = self._job
        if step is None:
            self.resumable = None
        recovered = Recovered(job.id, time.time(), step, _text(reason))
        job.publish(recoveries=(*job.record.recoveries, recovered))

    def keep_lost_output(self, text: bytes) -> Path | None:
        path = Path(patterns.expand("marea-%j.lost", self._job.charter.order))
        with suppress(OSError):
            # A file of that name may be that of another server's job with this id.
            with open(path, "ab") as file:
                file.write(text)
            return path
        return None


def _text(words: str) -> str:
    """A path may hold bytes that are not text, which no message carries."""
    return os.fsencode(words).decode(errors="replace")
