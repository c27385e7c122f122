"""Starts and reaps the supervisor's children, and ends all that descends from them."""

import asyncio
import os
import resource
import signal
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec import Struct

from marea.backends import processes, segments
from marea.backends.supervisor.changes import Changes
from marea.model.units import Seconds

_POLL_SECONDS = 0.05
"""The death of a grandchild is not announced, so it is looked for."""


class Context(Struct, frozen=True):
    """What a process inherits."""

    folder: str
    environment: Mapping[str, str]
    umask: int | None
    stdin: int
    stdout: int
    stderr: int
    limits: Mapping[int, tuple[int, int]] = {}


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]", mark: int) -> None:
        self.process = process
        self.mark = mark

    @property
    def status(self) -> int | None:
        """As a shell gives it: 128 plus the number of a fatal signal."""
        code = self.process.returncode
        return code if code is None or code >= 0 else 128 - code

    def family(self) -> list[int]:
        """Itself, and all that it started, orphans too."""
        heads = [pid for pid in processes.descendants(os.getpid()) if self._claims(pid)]
        found = [member for pid in heads for member in (pid, *processes.descendants(pid))]
        return list(dict.fromkeys(found))

    def _claims(self, pid: int) -> bool:
        is_self = pid == self.process.pid and self.status is None
        return is_self or processes.mark_of(pid) == self.mark


class Children:
    def __init__(self, job_mark: int, changes: Changes) -> None:
        self._job_mark = job_mark
        self._changes = changes
        self._started = 0
        self._living: dict[int, Child] = {}
        self._any_left = False
        self.segments = segments.Segments(self.everyone)
        segments.call_on_new(self.segments.note)
        processes.adopt_orphans()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def spawn(
        self,
        command: Sequence[str],
        context: Context,
        cpus: Sequence[int],
        blocked: Collection[int] = (),
    ) -> Child:
        """It starts with the signals `blocked`. Raises OSError if it cannot be started."""
        mark = self._job_mark + self._started % processes.SERIALS
        self._started += 1

        limits = {k: limit for k, limit in context.limits.items() if limit != resource.getrlimit(k)}

        def set_limits() -> None:
            for kind, limit in limits.items():
                with suppress(ValueError, OSError):
                    resource.setrlimit(kind, limit)

        # Without a function to run in the child, Popen need not copy this process.
        with _passing_on(mark, cpus, blocked):
            process = subprocess.Popen(
                command,
                cwd=context.folder,
                env=context.environment,
                umask=-1 if context.umask is None else context.umask,
                stdin=context.stdin,
                stdout=context.stdout,
                stderr=context.stderr,
                start_new_session=True,
                preexec_fn=set_limits if limits else None,
            )
        self._any_left = True
        child = self._living[process.pid] = Child(process, mark)
        return child

    def everyone(self) -> list[int]:
        return processes.descendants(os.getpid()) if self._any_left else []

    async def kill(self, child: Child) -> None:
        self.segments.note(child.family())
        await self._kill(child.family, lambda: child.status is not None and not child.family())
        self.segments.remove_unused()

    async def end_all(self, grace: Seconds) -> None:
        """TERM, and KILL for those that outstay `grace`."""
        everyone = self.everyone()
        self.segments.note(everyone)
        processes.send(everyone, signal.SIGTERM)
        processes.send(everyone, signal.SIGCONT)
        await self._changes.until(lambda: not self._any_left, grace)
        await self._kill(self.everyone, lambda: not self._any_left)
        self.segments.remove_all()

    async def _kill(self, find: Callable[[], list[int]], gone: Callable[[], bool]) -> None:
        wait = _POLL_SECONDS
        while not gone():
            processes.send(find(), signal.SIGKILL)
            await self._changes.until(gone, wait)
            wait = min(2 * wait, 10)

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                segments.remove_named_for(ended[0])
                if child := self._living.pop(ended[0], None):
                    child.process.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            # Orphans come to a subreaper, so without children it has no descendants either.
            self._any_left = False
        self._changes.announce()


@contextmanager
def _passing_on(mark: int, cpus: Sequence[int], blocked: Collection[int]) -> Iterator[None]:
    """Take on what a child must inherit."""
    own = os.sched_getaffinity(0)
    processes.bear(mark)
    with suppress(OSError):
        os.sched_setaffinity(0, cpus or own)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.sched_setaffinity(0, own)
        processes.bear(resource.RLIM_INFINITY)
