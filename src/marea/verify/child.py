"""The processes of one generation, what they print, and the socket on which rank 0 speaks."""

import os
import secrets
import selectors
import socket
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

import psutil

from marea.backends import environment, launchers
from marea.backends.launchers import Launcher
from marea.model.errors import InputError
from marea.protocol import clock, runtime

MARKS_SECONDS = 3.0
"""A filter of the user's may swallow marks."""
KEPT_ERROR_BYTES = 1 << 16
_LOOK_SECONDS = 0.05

M = TypeVar("M")


class Stuck(Exception):
    """The deadline has passed."""


class Child:
    def __init__(self, number: int, token: str, deadline: float) -> None:
        """Every generation but number 0 is a resumed one. `deadline` is by `clock.awake()`."""
        self.number = number
        self.stdout = bytearray()
        self.stderr = bytearray()
        self.connected = self.observes = self.asked = False
        """It has made its state; its runtime writes evidence; it has asked for a size."""
        self._deadline = deadline
        self._marks = 0
        self._unread = b""
        self._inbox: deque[runtime.FromRuntime] = deque()
        self._peer: socket.socket | None = None
        self._open_pipes = 2
        self._cleanup = ExitStack()
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())
        self._token = token

    def launch(
        self,
        command: Sequence[str],
        program: str,
        folder: Path,
        ranks: int,
        variables: Mapping[str, str],
    ) -> None:
        """`command` runs the user's `program`, whose MPI library decides on the launcher."""
        self.ranks, number, token = ranks, self.number, self._token
        name = f"marea-verify-{secrets.token_hex(12)}"
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"\0{name}")
        self._listener.listen()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        told = runtime.environment(f"unix:@{name}", token, number, ranks, resumed=number > 0)
        try:
            child = subprocess.Popen(
                _launch_command(command, program, ranks, folder),
                cwd=folder,
                env={**_surroundings(), "PWD": str(folder), **told, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot run {program}: {error.strerror}") from None
        self._child = self._cleanup.enter_context(child)
        self._cleanup.callback(self._kill)
        for pipe, text in ((self._child.stdout, self.stdout), (self._child.stderr, self.stderr)):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, partial(self._copy, pipe, text))

    def send(self, kind: Callable[..., runtime.FromSupervisor], *fields: object) -> None:
        with suppress(OSError):
            if self._peer:
                self._peer.sendall(runtime.encode(kind(self.number, *fields)), socket.MSG_NOSIGNAL)

    def expect(self, *kinds: type[M]) -> M | None:
        """The next message of these kinds; None if the program ends first."""
        while True:
            self._until(lambda: self._inbox or self._child.poll() is not None)
            if not self._inbox:
                self._pump(0)
            if not self._inbox:
                return None
            message = self._inbox.popleft()
            if isinstance(message, runtime.WrongLauncher):
                raise InputError(message.reason)
            self.asked |= isinstance(message, runtime.Asked)
            if isinstance(message, kinds):
                return message

    def await_marks(self, marks: int) -> None:
        """Return when all that was printed before them has been read."""
        patience = clock.awake() + MARKS_SECONDS
        self._until(lambda: self._marks >= marks or clock.awake() > patience)
        self._marks = 0

    def finish(self) -> int:
        """Its exit status, as a shell gives it."""
        self._until(lambda: self._child.poll() is not None)
        # A process that it has left behind may hold the pipes open for ever.
        patience = clock.awake() + MARKS_SECONDS
        self._until(lambda: not self._open_pipes or clock.awake() > patience)
        code = self._child.returncode
        return code if code >= 0 else 128 - code

    def close(self) -> None:
        self._cleanup.close()

    def _kill(self) -> None:
        if self._child.poll() is None:
            # A launcher that is killed leaves its ranks running.
            with suppress(psutil.Error):
                launcher = psutil.Process(self._child.pid)
                for each in [*launcher.children(recursive=True), launcher]:
                    with suppress(psutil.Error):
                        each.kill()

    def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if clock.awake() > self._deadline:
                raise Stuck
            self._pump(_LOOK_SECONDS)

    def _pump(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            key.data()

    def _accept(self) -> None:
        peer = self._cleanup.enter_context(self._listener.accept()[0])
        self._selector.register(peer, selectors.EVENT_READ, partial(self._greet, peer, bytearray()))

    def _greet(self, peer: socket.socket, said: bytearray) -> None:
        """Any user can connect, but only the program knows the token."""
        with suppress(OSError):
            more = peer.recv(runtime.MAX_LINE_BYTES)
            said += more
            if more and b"\n" not in said and len(said) < runtime.MAX_LINE_BYTES:
                return
        self._selector.unregister(peer)
        hello, _, rest = bytes(said).partition(b"\n")
        if self._peer is None and self._token.encode() in hello:
            self._peer, self.connected = peer, True
            self.observes = getattr(runtime.decode_from_runtime(hello), "observes", False)
            self._selector.register(peer, selectors.EVENT_READ, self._hear)
            self._take(rest)

    def _hear(self) -> None:
        assert self._peer is not None
        with suppress(OSError):
            if more := self._peer.recv(runtime.MAX_LINE_BYTES):
                self._take(more)
                return
        self._selector.unregister(self._peer)

    def _take(self, more: bytes) -> None:
        *lines, self._unread = (self._unread + more).split(b"\n")
        self._inbox.extend(map(runtime.decode_from_runtime, lines))

    def _copy(self, pipe: IO[bytes], text: bytearray) -> None:
        if not (more := os.read(pipe.fileno(), 1 << 16)):
            self._selector.unregister(pipe)
            self._open_pipes -= 1
        start = max(len(text) - len(runtime.MARK), 0)
        end = bytes(text[start:]) + more
        self._marks += end.count(runtime.MARK)
        text[start:] = end.replace(runtime.MARK, b"")
        del self.stderr[:-KEPT_ERROR_BYTES]


def _launch_command(command: Sequence[str], program: str, ranks: int, folder: Path) -> list[str]:
    if ranks == 1:
        return list(command)
    path = launchers.find(str(folder / program) if "/" in program else "", _path())
    if path is None:
        raise InputError(
            "several ranks need MPI, but there is no mpiexec on PATH or beside Python; "
            "load your MPI module, or install marea[mpich]"
        )
    with open(path, "rb") as file:
        family = launchers.family_of_launcher(file.read())
    if family is None:
        said = subprocess.run([path, "--version"], capture_output=True, check=False)
        family = launchers.family_of_launcher(said.stdout + said.stderr)
    return launchers.command(Launcher(path, family), ranks, command)


def _path() -> str:
    return os.environ.get("PATH", os.defpath)


def _surroundings() -> dict[str, str]:
    """The user's variables, without those of any job or launch around this one."""
    foreign = (*environment.SCHEDULER_PREFIXES, *environment.LAUNCHER_PREFIXES, "MAREA_")
    own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    if runtime.WEIGHTS in os.environ:
        own[runtime.WEIGHTS] = os.environ[runtime.WEIGHTS]
    return {
        **launchers.STAY_ON_THIS_HOST,
        **launchers.settings(oversubscribed=True, overlapping=True),
        **environment.with_threads(own, 1),
        runtime.LOCKSTEP: "1",
    }
