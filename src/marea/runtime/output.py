"""What a rank has written, or is writing, when one generation gives way to the next."""

import ctypes
import fcntl
import os
import stat
import sys
from contextlib import suppress

from marea.protocol.runtime import MARK


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(AttributeError, OSError, ValueError):  # Replaced, broken or closed.
            stream.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)


def mark_end_of_setup() -> int:
    """Mark each standard stream that may lead to the supervisor, and count the marks."""
    flush_streams()
    marks = 0
    for descriptor in (1, 2):
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor):
                os.write(descriptor, MARK)
                marks += 1
    return marks


def has_files_open() -> bool:
    """Whether a file that others could read is open for writing. MPI's own are in /dev/shm."""
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            status = os.fstat(int(name))
            if (
                stat.S_ISREG(status.st_mode)
                and status.st_nlink
                and fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                and not _belongs_to_mpi(os.readlink(f"/proc/self/fd/{name}"))
            ):
                return True
    return False


def _belongs_to_mpi(path: str) -> bool:
    return os.path.dirname(path) == "/dev/shm"
