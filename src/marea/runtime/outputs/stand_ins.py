"""A stand-in is a file in memory that takes the writes which must not reach a real file."""

import ctypes
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from marea.runtime.outputs.ledger import size_of

NAME = b"marea-stand-in"
_CLOSE_ON_EXEC = 1
"""This is `MFD_CLOEXEC`, which not every Python has."""
_CHUNK_BYTES = 1 << 20


class StandIn:
    def __init__(self, path: str, *, keeps: bool = False, readable: bool = False) -> None:
        """One that `keeps` is as long as the real file. If `readable`, it has its contents too."""
        self.path = path
        self.descriptor = _file_in_memory()
        self.start = size_of(path) if keeps else 0
        """The offset at which the program's own writing begins."""
        self.begun_anew = not keeps
        self.exclusive = False
        """The program meant to write only if there was no such file."""
        self.by_library = False
        if readable and self.start:
            with open(path, "rb") as real, open(self.alias, "wb") as copy:
                while chunk := real.read(_CHUNK_BYTES):
                    copy.write(chunk)
        os.ftruncate(self.descriptor, self.start)

    @property
    def alias(self) -> str:
        """A path by which this process can open the stand-in."""
        return f"/proc/self/fd/{self.descriptor}"

    def chunks(self) -> Iterator[bytes]:
        """All that the program has written."""
        offset = self.start
        while chunk := os.pread(self.descriptor, _CHUNK_BYTES, offset):
            offset += len(chunk)
            yield chunk

    def repeats_real_file(self) -> bool:
        """Whether the program has written what the real file has, or the beginning of that."""
        with suppress(OSError), open(self.path, "rb") as real:
            return all(real.read(len(chunk)) == chunk for chunk in self.chunks())
        return False

    def writers(self) -> list[int]:
        """The descriptors through which the program can still write to the stand-in."""
        return [each for each in writers_of(os.fstat(self.descriptor)) if each != self.descriptor]

    def is_behind(self, descriptor: int | str) -> bool:
        """Whether a descriptor, or a path under /proc, leads to the stand-in."""
        with suppress(OSError):
            return os.path.samestat(os.stat(descriptor), os.fstat(self.descriptor))
        return False

    def close(self) -> None:
        os.close(self.descriptor)


STAND_INS: dict[str, StandIn] = {}
"""Each is listed under the path of its real file."""


def stand_in_for(path: str, flags: int) -> StandIn:
    """The stand-in that is to be opened with `flags`, which are those of `os.open`."""
    keeps = not flags & (os.O_TRUNC | os.O_EXCL)
    if path not in STAND_INS:
        STAND_INS[path] = StandIn(path, keeps=keeps, readable=flags & os.O_ACCMODE == os.O_RDWR)
        STAND_INS[path].exclusive = bool(flags & os.O_EXCL)
    stand_in = STAND_INS[path]
    if flags & os.O_TRUNC:
        stand_in.start, stand_in.begun_anew = 0, True
    return stand_in


def note_mapping(descriptor: int) -> None:
    """A stand-in that is mapped into memory cannot be turned to the real file."""
    for stand_in in STAND_INS.values():
        stand_in.by_library |= stand_in.is_behind(descriptor)


def writers_of(*files: os.stat_result) -> list[int]:
    """The descriptors of this process that write to one of these files, with their duplicates."""
    wanted, found = {(each.st_dev, each.st_ino) for each in files}, []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) in wanted and _flags(descriptor) != os.O_RDONLY:
                found.append(descriptor)
    return found


def turn(descriptors: list[int], path: str, position: int) -> None:
    """Make the descriptors lead to `path`. Those of one mode share a position, as duplicates do."""
    for flags in set(map(_flags, descriptors)):
        target = os.open(path, flags | os.O_CREAT, 0o666)
        os.lseek(target, position, os.SEEK_SET)
        for each in descriptors:
            if _flags(each) == flags:
                os.dup2(target, each, os.get_inheritable(each))
        os.close(target)


def _flags(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)


def _file_in_memory() -> int:
    with suppress(AttributeError):
        descriptor: int = ctypes.CDLL(None).memfd_create(NAME, _CLOSE_ON_EXEC)
        if descriptor >= 0:
            return descriptor
    with tempfile.TemporaryFile() as file:  # The C library or the kernel is too old.
        return os.dup(file.fileno())
