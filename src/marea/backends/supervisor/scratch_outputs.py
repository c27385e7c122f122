"""Carries what a launch has written in the scratch folder over to the job's next attempt.

Scripts often have a program write in `$SLURM_TMPDIR`, and copy the results home afterwards. That
folder ends with the attempt, while the program goes on from its checkpoint. So the files that have
changed while the launch ran are put into an archive beside its checkpoints, and are unpacked when
it resumes. The rest of the folder is the script's doing, and the script runs again from its top.
"""

import math
import os
import shutil
import stat
import time
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from marea.backends.supervisor.checkpoint_folder import JobShelf
from marea.model.units import GIB, format_bytes

MAX_BYTES = 4 * GIB
"""The job holds its cores while they are copied."""


class ScratchOutputs:
    """The files of one launch. They are known by the time at which they were last written."""

    def __init__(self, scratch: Path, shelf: JobShelf) -> None:
        self._scratch = scratch
        self._shelf = shelf
        self._began = time.time()
        self.ended = math.inf
        self._unpacked: list[Path] = []

    def keep(self) -> str | None:
        """The attempt is over. The result is a warning for the user, if the files are lost."""
        try:
            if not self._shelf.steps() or not (files := dict(self._written())):
                return None
            if sum(files.values()) > MAX_BYTES:
                raise OSError(f"it is more than {format_bytes(MAX_BYTES)}")
            self._pack(files)
        except (OSError, ValueError) as error:
            return f"warning: what the program wrote in $SLURM_TMPDIR could not be kept: {error}"
        return None

    def restore(self, streams: Collection[int]) -> None:
        """The files of `streams` are left alone, since the launch's transcripts restore those."""
        if not self._shelf.is_readable:
            return
        try:
            with zipfile.ZipFile(self._shelf.scratch_archive()) as archive:
                for entry in archive.infolist():
                    if self._is_wanted(path := self._scratch / entry.filename, streams):
                        self._unpack(archive, entry, path)
        except (OSError, zipfile.BadZipFile):
            self.discard()  # The job is then held for its missing files.
            return
        with suppress(OSError):  # It must not pass for the files of a later checkpoint.
            self._shelf.scratch_archive().unlink()

    def discard(self) -> None:
        """Remove what `restore` has put back, since the launch will not go on with it."""
        for path in self._unpacked:
            with suppress(OSError):
                path.unlink()

    def _unpack(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._unpacked.append(path)
        with archive.open(entry) as source, open(path, "wb") as file:
            shutil.copyfileobj(source, file)
        path.chmod(entry.external_attr >> 16 & 0o777)

    def _is_wanted(self, path: Path, streams: Collection[int]) -> bool:
        # The script may have made a link that leads to the user's own files.
        if not path.resolve().is_relative_to(self._scratch.resolve()):
            return False
        if not path.exists():
            return True
        status = path.stat()
        is_stream = any(os.path.samestat(status, os.fstat(each)) for each in streams)
        return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not is_stream

    def _written(self) -> Iterator[tuple[Path, int]]:
        for parent, _, names in os.walk(self._scratch):
            for name in names:
                status = (path := Path(parent, name)).lstat()
                if stat.S_ISREG(status.st_mode) and self._began <= status.st_mtime <= self.ended:
                    yield path, status.st_size

    def _pack(self, files: Collection[Path]) -> None:
        path = self._shelf.new_scratch_archive()
        try:
            with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
                for file in files:
                    archive.write(file, file.relative_to(self._scratch))
        except (OSError, ValueError):
            path.unlink(missing_ok=True)
            raise
