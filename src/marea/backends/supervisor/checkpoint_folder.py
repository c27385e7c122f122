"""The folder on disk in which a job keeps its checkpoints, and whether that folder is the job's.

A folder that the user has named is taken when the job starts, and the job goes on from whatever
checkpoints an earlier run has left in it. A default folder is one that the job makes itself, when
it first needs one, under a name that is free. A later attempt finds it by the record inside it.
If the job cannot make it in its working folder, it makes it in its user's home folder.
"""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from marea.backends import patterns
from marea.backends.base import Order
from marea.backends.supervisor import launch_log, rollback
from marea.backends.supervisor.launch_log import LaunchLog
from marea.model.errors import InputError
from marea.protocol import folder_lock, receipts
from marea.protocol.folder_lock import FolderInUse, FolderLock
from marea.protocol.records import job_label
from marea.protocol.shelf import Shelf

_LAUNCH = re.compile(r"launch-[0-9a-f]{8}-[0-9]+")
_NOTE = "files-to-read"
"""Of a job that is resized by signal: the files of which its next attempt must read one."""
_OUTPUT_END = ".marea-output-end"
"""How the job's output file ended when the last attempt did; see `rollback.describe_end`."""
_SCRATCH_ARCHIVE = ".marea-scratch.zip"
_TRANSCRIPTS = {"stdout": ".marea-stdout", "stderr": ".marea-stderr"}


class CheckpointFolder:
    def __init__(self, order: Order, memory: Path | None) -> None:
        assert order.spec.launch is not None
        named = order.spec.launch.checkpoints.folder
        self.key = f"job-{order.job}/{order.submitted:.6f}"
        self.cuts = Path(patterns.expand("marea-%j.cut", order))
        self.launches = LaunchLog(self.shelves, self._log_if_held)
        self._order = order
        self._memory = memory
        self._is_named = bool(named)
        self._choices = [Path(patterns.expand(named or "marea-%j.checkpoints", order))]
        """Where a default folder may be, apart from the number that makes its name free."""
        if os.path.isabs(home := order.spec.launch.environment.get("HOME", "")):
            self._choices.append(Path(home, self._choices[0].name))
        self._lock = self._lock_of(self._choices[0])
        self._has_claimed = False
        self._is_read_only = False
        """The user has named it, and the job can resume from it but cannot write in it."""

    @property
    def path(self) -> Path:
        return self._lock.folder

    @property
    def is_readable(self) -> bool:
        """Whether the job may resume from what is in it."""
        return self._lock.is_held or self._is_read_only

    def open(self, *, needed: bool) -> None:
        """Take the folder if the job has one already, or if it is `needed`. Raises OSError."""
        is_returning = self._order.attempt > 0 or self._order.will is not None
        earlier = self._find_earlier() if is_returning and not self._is_named else None
        if earlier:
            self._lock, self._has_claimed = self._lock_of(earlier), True
        if is_returning and (earlier or self._is_named) and (successor := self._successor()):
            raise InputError(
                f"{successor} has written its own checkpoints in {self.path}, so this job cannot "
                "resume from there; to go on from those, submit a new job with --checkpoint-to"
            )
        if not (earlier or self._is_named or needed):
            return
        try:
            self.claim()
        except OSError as error:
            if isinstance(error, FolderInUse) or not (
                (earlier or self._is_named) and self.path.is_dir()
            ):
                raise
            self._is_read_only = True
        self.launches.read(self.path, [shelf.folder.name for shelf in self._on_disk()[1:]])

    def claim(self) -> None:
        """Call it before each change to the folder. Raises OSError."""
        if self._lock.is_held:
            return
        if self._has_claimed and (successor := self._successor()):
            raise FolderInUse(f"{successor} has taken {self.path} over")
        if not (self._is_named or self._has_claimed):
            self._lock = self._lock_of(self._make_default())
            self._has_claimed = True
        self._lock.hold()
        self._has_claimed, self._is_read_only = True, False
        self.launches.write_all()

    def shelves(self, launch: str) -> tuple[Shelf, "JobShelf"]:
        """The usual shelf of a launch, and the one that outlasts this attempt."""
        lasting = JobShelf(self, launch)
        if not self._memory:
            return lasting, lasting
        usual = Shelf(self._memory / launch, self.cuts)
        usual.key = self.key
        return usual, lasting

    def leave_output_end(self, end: bytes) -> None:
        with suppress(OSError):
            if self._lock.is_held:
                (self.path / _OUTPUT_END).write_bytes(end)

    def take_output_end(self) -> bytes | None:
        """None if the last attempt has left no such note, as when it was killed."""
        with suppress(OSError):
            if self._lock.is_held:
                end = (self.path / _OUTPUT_END).read_bytes()
                (self.path / _OUTPUT_END).unlink()
                return end
        return None

    def move_receipts(self, *, to_disk: bool) -> None:
        """A job that saves to memory keeps its receipts there, but its next attempt needs them."""
        if not (self._memory and self._lock.is_held):
            return
        for shelf in filter(Shelf.steps, self._on_disk()):
            in_memory = self._memory / shelf.folder.relative_to(self.path)
            source, target = (in_memory, shelf.folder) if to_disk else (shelf.folder, in_memory)
            for file in source.glob(f"{receipts.PREFIX}*"):
                with suppress(OSError):
                    target.mkdir(mode=0o700, exist_ok=True)
                    shutil.move(file, target / file.name)

    def close(self, *, completed: bool) -> list[str]:
        """Remove a default folder that is of no more use. The result is notes for the user."""
        notes = []
        if self._lock.is_held and not self._is_named:
            with suppress(OSError):
                notes = self._clear(completed)
        self._lock.release()
        return notes

    def _clear(self, completed: bool) -> list[str]:
        shelves = self._on_disk()
        if not completed and any(
            each.steps() or (each.folder / _NOTE).exists() for each in shelves
        ):
            return []
        unused = self.launches.never_resumed()
        kept = [shelf for shelf in shelves if shelf.folder.name in unused and shelf.steps()]
        for shelf in reversed(shelves):
            if shelf not in kept:
                shelf.clear()
                for name in (_NOTE, _SCRATCH_ARCHIVE, *_TRANSCRIPTS.values()):
                    (shelf.folder / name).unlink(missing_ok=True)
                with suppress(OSError):
                    shelf.folder.rmdir()
        if not kept:
            # NFS cannot remove a folder while a file that was in it is open.
            self._lock.release()
            for name in (_OUTPUT_END, launch_log.NAME, folder_lock.RECORD):
                (self.path / name).unlink(missing_ok=True)
            self.path.rmdir()
        return [f"no launch resumed from {shelf.folder}, so it is kept" for shelf in kept]

    def _lock_of(self, folder: Path) -> FolderLock:
        order = self._order
        label = job_label(order.job, *(order.array or (None, None)))
        return FolderLock(folder, self.key, f"job {label} ({order.spec.name[:60]})")

    def _make_default(self) -> Path:
        failures = []
        for choice in self._choices:
            try:
                return _make_numbered(choice)
            except OSError as error:
                failures.append(error)
        raise failures[0]

    def _find_earlier(self) -> Path | None:
        """The default folder that an earlier attempt has made."""
        for choice in self._choices:
            for path in [choice, *choice.parent.glob(f"{choice.stem}.*{choice.suffix}")]:
                if any(owner.key == self.key for owner in self._lock_of(path).owners()[:1]):
                    return path
        return self._choices[0] if self._is_from_first_release() else None

    def _is_from_first_release(self) -> bool:
        """marea 0.1.0 left no record, but its checkpoints tell whose they are, and how old."""
        order = self._order
        assert order.spec.launch is not None
        with suppress(OSError):
            if self._lock.owners():
                return False
            for shelf in self._on_disk():
                paths = [shelf.path(step) for step in shelf.steps()]
                own = f"{order.job} in {order.spec.launch.workdir}"
                paths = [
                    path for path in paths if (mark := rollback.read(path)) and mark.job == own
                ]
                paths += filter(Path.is_file, [shelf.folder / _NOTE])
                if any(path.stat().st_mtime >= order.submitted for path in paths):
                    return True
        return False

    def _successor(self) -> str | None:
        """The run that has had the folder since this job, if it has left checkpoints there."""
        last = next(reversed(self._lock.owners()), None)
        if last is None or last.key == self.key:
            return None
        writers = {shelf.writer(step) for shelf in self._on_disk() for step in shelf.steps()}
        return last.description if writers - {self.key} else None

    def _on_disk(self) -> list[Shelf]:
        """The shelf of a command, and then those of a script's launches."""
        try:
            names = sorted(filter(_LAUNCH.fullmatch, os.listdir(self.path)))
        except OSError:
            return []
        paths = (self.path / name for name in names)
        return [Shelf(self.path), *(Shelf(path) for path in paths if not path.is_symlink())]

    def _log_if_held(self) -> Path | None:
        return self.path / launch_log.NAME if self._lock.is_held else None


def _make_numbered(first: Path) -> Path:
    for number in count(1):
        path = Path(patterns.numbered(str(first), number))
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
            return path
    raise AssertionError


class JobShelf(Shelf):
    """A shelf in a job's folder. It seems empty for as long as the folder is not the job's."""

    def __init__(self, place: CheckpointFolder, launch: str) -> None:
        super().__init__(place.path / launch, place.cuts)
        self.key = place.key
        self._place = place
        self._launch = launch

    @property
    def folder(self) -> Path:
        return self._place.path / self._launch

    @property
    def is_readable(self) -> bool:
        return self._place.is_readable

    def undo_appends(self, locate: Callable[[str], str] = str) -> list[str]:
        return super().undo_appends(locate) if self.is_readable else []

    def transcript(self, stream: str) -> Path:
        """Where the copy of a redirected stream lies, which is `stdout` or `stderr`."""
        return self.folder / _TRANSCRIPTS[stream]

    def new_transcript(self, stream: str) -> Path:
        """As `transcript`, for one that is about to be written. Raises OSError."""
        self._secure()
        return self.transcript(stream)

    def scratch_archive(self) -> Path:
        """Where the files lie that the launch wrote in an earlier attempt's scratch folder."""
        return self.folder / _SCRATCH_ARCHIVE

    def new_scratch_archive(self) -> Path:
        """As `scratch_archive`, for one that is about to be written. Raises OSError."""
        self._secure()
        self.scratch_archive().unlink(missing_ok=True)
        return self.scratch_archive()

    def leave_note(self, note: bytes) -> None:
        with suppress(OSError):
            self._secure()
            (self.folder / _NOTE).write_bytes(note)

    def take_note(self) -> bytes | None:
        with suppress(OSError):
            if self.is_readable:
                note = (self.folder / _NOTE).read_bytes()
                (self.folder / _NOTE).unlink()
                return note
        return None

    def _secure(self) -> None:
        self._place.claim()
        super()._secure()

    def _names(self) -> list[str]:
        return super()._names() if self.is_readable else []
