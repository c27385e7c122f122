"""A folder of checkpoints, as a supervisor keeps it or, outside the queue, the runtime itself.

Each checkpoint is a folder `step-N`, which holds the state before step N and gets that name only
when it is whole. What is in it is the runtime's business. A new one is written before an old one
is removed, so no failure costs the last good one.

A checkpoint knows the sizes of the files that were opened before it. Of a file that is first opened
later, to append or with "x", the program notes the size in `appended`, in the newest checkpoint or,
while there is none, beside them. An entry is a size (-1 if there was no file), a space and the
path, between their CRC-32 in eight hex digits and a NUL. One that fails its checksum cuts no file.

Other jobs may have appended to such a file too, so whatever is cut from it is first copied to a
folder of *cuts*, which marea never removes.
"""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

KEPT = 2
"""The newest, and one to fall back on."""

_CHECKPOINT = re.compile(r"step-(0|[1-9][0-9]*)")
_DRAFT = re.compile(r"draft(\.partial)?")


def is_checkpoint(source: str) -> bool:
    """Whether `source` is a checkpoint on a shelf, and not one that only serves a resize."""
    return os.path.isabs(source) and bool(_CHECKPOINT.fullmatch(os.path.basename(source)))


class Shelf:
    def __init__(self, folder: Path, cuts: Path | None = None) -> None:
        self.folder = folder
        self.cuts = cuts or folder / "cut"

    def steps(self) -> list[int]:
        """Newest first."""
        matches = map(_CHECKPOINT.fullmatch, self._names())
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def begin(self, *, again: bool) -> list[str]:
        """For a run from step 0, which may be one more try at the same. Raises OSError.

        The result is that of `undo_appends`.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        notes = self.undo_appends() if again else []
        self._journal().unlink(missing_ok=True)
        return notes

    def note_append(self, path: str) -> None:
        """Does nothing for a job that keeps no checkpoints, and so has no such folder."""
        size = os.path.getsize(path) if os.path.exists(path) else -1
        with suppress(OSError), open(self._journal(), "ab", buffering=0) as journal:
            journal.write(_with_checksum(b"%d %b" % (size, os.fsencode(path))) + b"\0")

    def undo_appends(self, locate: Callable[[str], str] = str) -> list[str]:
        """Put those files back as they were at the newest checkpoint, and give notes for the user.

        `locate` gives a file's path now, for a run that goes on in a copy of its folder.
        """
        sizes: dict[str, int] = {}
        notes = []
        with suppress(OSError, ValueError):
            for entry in self._journal().read_bytes().split(b"\0")[:-1]:
                noted, _, name = entry[8:].partition(b" ")
                path = locate(os.fsdecode(name))
                if entry == _with_checksum(entry[8:]) and os.path.isfile(path):
                    sizes[path] = min(int(noted), sizes.get(path, int(noted)))
            for path, size in sizes.items():
                notes += self.cut_back(path, max(size, 0))
                if size < 0 and not os.path.getsize(path):
                    os.remove(path)
            self._journal().unlink()
        return notes

    def cut_back(self, path: str, size: int) -> list[str]:
        """Cut a file that was opened for appending, and say where its end is kept."""
        if (excess := os.path.getsize(path) - size) <= 0:
            return []
        try:
            self.cuts.mkdir(mode=0o700, parents=True, exist_ok=True)
            prefix = f"{os.path.basename(path)[:50]}."
            descriptor, kept = tempfile.mkstemp(prefix=prefix, dir=self.cuts)
            with open(descriptor, "wb") as copy, open(path, "rb") as file:
                file.seek(size)
                shutil.copyfileobj(file, copy)
        except OSError as error:
            return [
                f"warning: {path} is not cut back, and may repeat lines from byte {size} on, "
                f"because its end cannot be kept in {self.cuts}: {error.strerror}"
            ]
        os.truncate(path, size)
        return [
            f"the last {excess} bytes of {path} were cut off, since the job will write its own "
            f"again; in case some were another job's, they are kept in {kept}"
        ]

    def new_draft(self) -> Path:
        """Where to write the next one, whose step is not known yet. Raises OSError."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.drop_drafts()
        return self.folder / "draft"

    def keep_draft(self, step: int) -> Path:
        """Raises OSError."""
        if self.path(step).exists():
            self.drop_drafts()
            return self.path(step)
        (self.folder / "draft").rename(self.path(step))
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        for old in self.steps()[KEPT:]:
            self._remove(old)
        return self.path(step)

    def drop_drafts(self) -> None:
        for name in filter(_DRAFT.fullmatch, self._names()):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def set_aside(self, step: int) -> None:
        """Keep a damaged one for its owner to look at, under a name that is never read."""
        aside = self.folder / f"step-{step}.damaged"
        shutil.rmtree(aside, ignore_errors=True)
        self.path(step).rename(aside)
        # Its appends came after the checkpoint before it too, and are undone with that one's.
        with suppress(OSError):
            entries = (aside / "appended").read_bytes()
            with open(self._journal(), "ab") as journal:
                journal.write(entries)

    def withdraw(self, step: int) -> None:
        """Remove the newest, so that the one before it is the newest again."""
        with suppress(OSError):
            self.set_aside(step)
            shutil.rmtree(self.folder / f"step-{step}.damaged")

    def _journal(self) -> Path:
        steps = self.steps()
        return (self.path(steps[0]) if steps else self.folder) / "appended"

    def _remove(self, step: int) -> None:
        # Half of one must never be left under its name.
        with suppress(OSError):
            self.path(step).rename(self.folder / "draft")
        self.drop_drafts()

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []


def _with_checksum(entry: bytes) -> bytes:
    return b"%08x%b" % (zlib.crc32(entry), entry)
