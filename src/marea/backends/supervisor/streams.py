"""A job's files for input and output, and the relay that keeps its generations' output in order."""

import asyncio
import fcntl
import os
import re
import select
import stat
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count

from marea.backends.patterns import numbered
from marea.backends.supervisor.changes import Changes
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.transcript import Transcript
from marea.model.errors import InputError
from marea.model.units import Seconds
from marea.protocol import clock
from marea.protocol.runtime import MARK

KEPT_SETUP_BYTES = 1 << 16
"""The end of a set-up's output, which holds the traceback if there is one."""
HELD_BYTES = 1 << 20
"""What a new generation can print without waiting, while the old one exits."""
TURN_SECONDS = 2.0
"""A job waits this long for the lock on a shared output file, and then leaves the file as it is."""
FILE_TIME_SECONDS = 0.02
"""How coarse the times of files are, except on a file system that keeps only whole seconds."""

_LABELLED_MARK = re.compile(rb"(?:[0-9]+: |\[[0-9,]+\]<std(?:out|err)>: ?)?" + re.escape(MARK))

_shared: dict[tuple[int, int], bool] = {}
"""For each output file that this supervisor has opened: whether other jobs may write to it too."""
_written: Counter[tuple[int, int]] = Counter()
"""How many bytes this supervisor has written to each file. Both go by device and inode."""
_written_directly: set[tuple[int, int]] = set()
"""The files to which a launch has written without a relay, so that the count is too low."""


def open_input(path: str) -> int:
    return _open(path, os.O_RDONLY, "read the input file")


def open_output(
    path: str, *, append: bool, shared: bool = False, shared_since: Seconds | None = None
) -> int:
    """Without `append` the file is emptied, unless it has been written to after `shared_since`."""
    if shared_since is None:
        return _open_output(path, 0 if append else os.O_TRUNC, shared)
    descriptor = _open_output(path, 0, shared=True)
    if not append and is_file(descriptor):
        # If the file's age cannot be found out, its lines are kept.
        with suppress(OSError):
            _empty_if_older(descriptor, shared_since)
    return descriptor


def _empty_if_older(descriptor: int, date: Seconds) -> None:
    """Jobs that start together take turns, so that none writes between another's look and cut."""
    timeout = clock.Timeout(TURN_SECONDS)
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            if timeout.has_passed():
                return
            time.sleep(0.005)
            continue
        except OSError:
            pass  # This file system has no locks.
        break
    try:
        # A file server's clock may differ from this one, so the age is measured by its own.
        written = os.fstat(descriptor).st_mtime
        os.utime(descriptor)
        age = os.fstat(descriptor).st_mtime - written
        error = 1.0 if written.is_integer() else FILE_TIME_SECONDS
        if 0 <= time.time() - date < age - error:
            os.ftruncate(descriptor, 0)
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


def create_output(path: str) -> tuple[int, int]:
    """Make a new file under the first of its `numbered` names that is free.

    The result is its descriptor and that number.
    """
    for number in count(1):
        with suppress(FileExistsError):
            return _open_output(numbered(path, number), os.O_EXCL, False), number
    raise AssertionError


def _open_output(path: str, flags: int, shared: bool) -> int:
    descriptor = _open(
        path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags, "write the output file"
    )
    _shared[_identity(descriptor)] = shared
    return descriptor


def _open(path: str, flags: int, purpose: str) -> int:
    try:
        # A FIFO without a partner would block the supervisor.
        descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    except FileExistsError:
        raise
    except OSError as error:
        folder = os.path.dirname(path)
        cause = error.strerror if os.path.exists(folder) else f"there is no folder {folder}"
        raise InputError(f"cannot {purpose} {path}: {cause}") from None
    os.set_blocking(descriptor, True)
    return descriptor


def is_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def is_shared(descriptor: int) -> bool:
    """Whether others may be appending to the file, as with `--open-mode append` or `>> log`."""
    appends = bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
    return _shared.get(_identity(descriptor), appends)


def note_other_writer(descriptor: int) -> None:
    _shared[_identity(descriptor)] = True


def note_direct_writer(descriptor: int) -> None:
    _written_directly.add(_identity(descriptor))


def is_counted(descriptor: int) -> bool:
    """Whether all that this supervisor's launches have printed there is in `bytes_written`."""
    return _identity(descriptor) not in _written_directly


def write(descriptor: int, data: bytes | memoryview) -> int:
    """As `os.write`, but the bytes are counted."""
    done = os.write(descriptor, data)
    _written[_identity(descriptor)] += done
    return done


def bytes_written(descriptor: int) -> int:
    """How many of the file's bytes this supervisor has written."""
    return _written[_identity(descriptor)]


def take_back(descriptor: int, size: int) -> None:
    """Cut the file to `size`."""
    excess = os.fstat(descriptor).st_size - size
    os.ftruncate(descriptor, size)
    os.lseek(descriptor, size, os.SEEK_SET)
    _written[_identity(descriptor)] -= excess


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def flush(*descriptors: int) -> None:
    """Have another host see all that was written."""
    for descriptor in descriptors:
        with suppress(OSError):
            os.fsync(descriptor)


def refresh(*descriptors: int) -> None:
    """See all that another host has written. NFS looks again when a file is opened."""
    for descriptor in filter(is_file, descriptors):
        with suppress(OSError):
            os.close(os.open(os.readlink(f"/proc/self/fd/{descriptor}"), os.O_WRONLY))


def tell(descriptor: int, text: str) -> None:
    """A note from marea among the job's output. It is cut short rather than waited for."""
    data = os.fsencode(text)
    with suppress(OSError):
        while data and _is_writable(descriptor):
            data = data[write(descriptor, data[: select.PIPE_BUF]) :]


async def ready(descriptor: int, *, writing: bool) -> None:
    loop = asyncio.get_running_loop()
    event = asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(descriptor)


async def write_all(descriptor: int, data: bytes) -> None:
    # A pipe that is ready takes PIPE_BUF bytes without blocking; a file takes any number.
    size = len(data) if is_file(descriptor) else select.PIPE_BUF
    rest = memoryview(data)
    while rest:
        if not _is_writable(descriptor):
            await ready(descriptor, writing=True)
        rest = rest[write(descriptor, rest[:size]) :]


def _is_writable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLOUT)
    return bool(poll.poll(0))


class Relay:
    """A generation's output: first swallowed, then held, then passed on without its marks."""

    def __init__(
        self,
        destination: Context,
        changes: Changes,
        on_failure: Callable[[int, OSError], None],
        transcripts: Mapping[int, Transcript],
        *,
        labelled: bool,
    ) -> None:
        """`on_failure` is given the descriptor that could not be written to, and the cause.

        If the output is `labelled`, the launcher begins each line with its rank, and marks too.
        """
        self._transcripts = transcripts
        self._labelled = labelled
        self._changes = changes
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        # One pipe serves both streams where they meet again, which keeps their order.
        joined = os.path.sameopenfile(destination.stdout, destination.stderr)
        targets = [destination.stdout] if joined else [destination.stdout, destination.stderr]
        pipes = [os.pipe() for _ in targets]
        self.stdout, self.stderr = pipes[0][1], pipes[-1][1]
        self._targets = {pipe[0]: target for pipe, target in zip(pipes, targets, strict=True)}
        self._setup = dict.fromkeys(self._targets, b"")
        self._copies: list[asyncio.Task[None]] = []
        self.marks = 0
        for source in self._targets:
            os.set_blocking(source, False)
            with suppress(OSError):
                fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, HELD_BYTES)
            self._loop.add_reader(source, self._swallow, source)

    def close_inlets(self) -> None:
        """Once the generation has its own copies."""
        for inlet in {self.stdout, self.stderr}:
            os.close(inlet)

    def hold(self) -> str:
        """End the set-up, and give what it printed."""
        for source in self._targets:
            for _ in range(HELD_BYTES // KEPT_SETUP_BYTES):
                self._swallow(source)
            self._loop.remove_reader(source)
        # Open MPI ends its messages with a NUL, which would make grep call the output binary.
        return os.fsdecode(b"".join(self._setup.values()).replace(b"\0", b""))

    def release(self) -> None:
        self._copies = [asyncio.create_task(self._copy(*pair)) for pair in self._targets.items()]
        self._targets = {}

    def pass_through(self) -> None:
        """For a generation that has no set-up to swallow. Call it before anything can be read."""
        for source in self._targets:
            self._loop.remove_reader(source)
        self.release()

    async def finish(self) -> None:
        """After the generation's last process has gone."""
        await asyncio.gather(*self._copies)
        for source in self._targets:
            self._loop.remove_reader(source)
            os.close(source)
        self._targets = {}

    def _swallow(self, source: int) -> None:
        try:
            data = os.read(source, KEPT_SETUP_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(source)
        text = self._setup[source] + data
        self.marks += text.count(MARK)
        self._setup[source] = text.replace(MARK, b"")[-KEPT_SETUP_BYTES:]
        self._changes.announce()

    async def _copy(self, source: int, target: int) -> None:
        transcript, begun = self._transcripts.get(target), b""
        record = transcript.record if transcript else bytes
        split = _without_begun_line if self._labelled else _without_begun_mark
        try:
            while True:
                await ready(source, writing=False)
                if not (data := os.read(source, HELD_BYTES)):
                    await write_all(target, record(begun))
                    await write_all(target, transcript.unfinished_line() if transcript else b"")
                    break
                data, begun = split(begun + data)
                text = _LABELLED_MARK.sub(b"", data) if self._labelled else data.replace(MARK, b"")
                await write_all(target, record(text))
                if marks := data.count(MARK):
                    self.marks += marks
                    self._changes.announce()
        except OSError as error:
            self._on_failure(target, error)
        # After a failed write this tells the program, as a reader that has gone away would.
        os.close(source)


def _without_begun_line(data: bytes) -> tuple[bytes, bytes]:
    """A label may turn out to be that of a mark, so it waits for the rest of its line."""
    end = data.rfind(b"\n") + 1
    if len(data) - end > select.PIPE_BUF:
        return _without_begun_mark(data)
    return data[:end], data[end:]


def _without_begun_mark(data: bytes) -> tuple[bytes, bytes]:
    """A launcher passes output on in pieces of its own, which may end inside a mark."""
    if not data.endswith(MARK):
        for length in range(len(MARK) - 1, 0, -1):
            if data.endswith(MARK[:length]):
                return data[:-length], data[-length:]
    return data, b""
