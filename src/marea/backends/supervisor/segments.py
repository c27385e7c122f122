"""Removes the shared memory that MPI leaves behind when its ranks are killed.

Those files hold memory until the machine restarts. And MPICH 5 names that of a lone rank by its
process id, so `MPI_Init` fails in the next rank of another user that is given the same id.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Segment = tuple[bytes, int]
"""Its path and its inode."""

_MAPPED = re.compile(
    rb" (\d+) +(/dev/shm/(?:mpich_shm_|mpich_vci_|vader_segment\.|sm_segment\.)[^/\s]+)$",
    re.MULTILINE,
)


def mapped_by(pids: Iterable[int]) -> set[Segment]:
    found = set()
    for pid in pids:
        with suppress(OSError):
            maps = Path(f"/proc/{pid}/maps").read_bytes()
            found |= {(path, int(inode)) for inode, path in _MAPPED.findall(maps)}
    return found


def remove(segments: Iterable[Segment]) -> None:
    """Once their processes have ended. A name that is another file's by now is left."""
    for path, inode in segments:
        with suppress(OSError):
            if os.lstat(path).st_ino == inode:
                os.unlink(path)


def remove_named_for(pid: int) -> None:
    """Of a process that has just been reaped, which may have died before anyone could look."""
    path = f"/dev/shm/mpich_shm_{pid:x}_0"
    with suppress(OSError):
        if os.lstat(path).st_uid == os.geteuid():
            os.unlink(path)
