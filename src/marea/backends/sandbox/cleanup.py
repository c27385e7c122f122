"""Removes trees of files, and the real files that MPI left when its ranks were killed."""

import os
from contextlib import suppress
from stat import S_ISDIR

from marea.backends.sandbox.layout import mode_of


def remove_tree(path: str) -> None:
    """Remove a file or a folder, whatever its permissions are. No link is followed."""
    with suppress(FileNotFoundError):
        if not S_ISDIR(mode_of(path)):
            return os.unlink(path)
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove_tree(f"{path}/{name}")
        os.rmdir(path)
    return None


def remove_mpi_files(files: list[tuple[str, int]]) -> None:
    """Each is a path and an inode. A folder that is not empty stays, since it may be shared."""
    for path, inode in sorted(files, reverse=True):
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ino == inode:
                (os.rmdir if S_ISDIR(status.st_mode) else os.unlink)(path)
