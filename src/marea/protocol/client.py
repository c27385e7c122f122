"""Asking a server, and starting the user's own where none runs."""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

import msgspec

from marea.model.errors import InputError
from marea.protocol import clock
from marea.protocol.home import STOPPED, Home, socket_address
from marea.protocol.records import HistoryPage, JobRecord
from marea.protocol.requests import (
    HEADER,
    VERSION,
    ListHistory,
    Preview,
    Reply,
    Request,
    Submit,
    check_length,
)

T = TypeVar("T")

RECONNECT_SECONDS = 0.25
"""How often a waiting command looks whether a stopped server is back."""
RESUBMIT_SECONDS = 15.0
"""How long a submission that got no answer looks for a server that can give one."""
STANDBY_TRIES = 3


class ServerError(Exception):
    """The server could not answer, through no fault of the request."""


class NoServer(ServerError):
    pass


class ServerGone(ServerError):
    """It went between the request and the reply: told to stop, or else killed."""

    def __init__(self, stopped: bool) -> None:
        super().__init__(
            "the server went away before it answered; "
            "see with `marea queue` whether it did as you asked"
        )
        self.stopped = stopped


class Client:
    def __init__(
        self,
        home: Home,
        *,
        start: bool = False,
        to_run: bool = False,
        standby: bool = False,
        notify: Callable[[str], None] = lambda remark: None,
        deadline: float | None = None,
    ) -> None:
        """With `start`, a server is started where none runs, and `notify` hears of it.

        A queue that was stopped on purpose stays stopped, and a standby server answers for it.
        Only a submission that is accepted starts such a queue. A client that is `to_run` a job
        does not remark that the queue is stopped. A client with `standby` talks to a standby
        server that is already there, and to no other.

        Past `deadline`, on the monotonic clock, waiting for an answer raises `TimeoutError`.
        """
        self.home = home
        self._start = start
        self._socket = home.standby_socket if standby else home.socket
        self._told_stopped = to_run
        self._notify = notify
        self._deadline = deadline

    def ask(self, request: Request, answer: type[T]) -> T:
        if isinstance(request, Submit):
            return self._submit(request, answer)
        return self._ask(request, answer)

    def _submit(self, request: Submit, answer: type[T]) -> T:
        """If the server goes before it answers, the next one knows by the key what it did."""
        request = msgspec.structs.replace(request, key=request.key or os.urandom(16).hex())
        try:
            return self._ask(request, answer)
        except ServerGone as gone:
            stopped = gone.stopped
        timeout = clock.Timeout(RESUBMIT_SECONDS)
        sequel = "no other has come"
        while not timeout.has_passed():
            time.sleep(RECONNECT_SECONDS)
            try:
                return (self._exchange if stopped else self._ask)(request, answer)
            except (NoServer, ServerGone):
                continue
            except (InputError, ServerError) as error:
                sequel = f"asking again gave: {error}"
                break
        raise ServerError(
            f"the server went away before it answered, and {sequel}. The job may have "
            "been accepted: before you submit it again, look in `marea queue` and `marea history`"
        )

    def _ask(self, request: Request, answer: type[T]) -> T:
        try:
            return self._exchange(request, answer)
        except NoServer as error:
            if not self._start or self.home.shared:
                raise
            if _inside_job():
                raise NoServer(
                    f"{error}, and one started from inside a job would end with that job; "
                    "run `marea server start` outside it"
                ) from None
        if not self.home.stopped:
            self._start_server()
            return self._exchange(request, answer)
        if not isinstance(request, Submit):
            self._tell_stopped(STOPPED)
            return self._ask_standby(request, answer)
        # The standby server takes the job in or refuses it, and starts none of those that wait.
        receipt = self._ask_standby(request, answer)
        try:
            self._start_server()
        except (InputError, ServerError) as error:
            self._notify(f"warning: the job is accepted, but the queue cannot be started: {error}")
        return receipt

    def _start_server(self) -> None:
        from marea.protocol.startup import start_server

        was_stopped = self.home.stopped
        if status := start_server(self.home):
            if was_stopped:
                self._notify("the queue was stopped, and has been started again for this job")
            for warning in status.warnings:
                self._notify(f"warning: {warning}")

    def _ask_standby(self, request: Request, answer: type[T]) -> T:
        from marea.protocol.startup import start_standby

        standby = Client(self.home, standby=True, deadline=self._deadline)
        # One that is found may leave before it is asked, or give way to a server that schedules.
        for _ in range(STANDBY_TRIES):
            with contextlib.suppress(NoServer):
                return standby._exchange(request, answer)
            if not self.home.stopped:
                return self._ask(request, answer)
            start_standby(self.home)
        return standby._exchange(request, answer)

    def _tell_stopped(self, remark: str) -> None:
        if not self._told_stopped:
            self._told_stopped = True
            self._notify(remark)

    def ask_patiently(self, request: Request, answer: type[T]) -> T:
        """Ask again for as long as servers come and go. The request must be safe to repeat."""
        while True:
            try:
                return self.ask(request, answer)
            except ServerGone as gone:
                if not self._start:
                    raise
                if gone.stopped:
                    self._tell_stopped("the server was stopped; waiting until it is started again")
                time.sleep(RECONNECT_SECONDS)
                elsewhere = gone.stopped or self.home.shared or _inside_job()
                standby = Client(self.home, standby=True)
                while elsewhere and not (
                    self.serving() or (not _inside_job() and standby.serving())
                ):
                    time.sleep(min(RECONNECT_SECONDS, self._time_left() or RECONNECT_SECONDS))

    def history(self, request: ListHistory) -> Iterator[JobRecord]:
        """The last to end comes first. Pages are asked for only as they are needed."""
        while True:
            page = self.ask(request, HistoryPage)
            yield from page.jobs
            if page.before is None:
                return
            request = msgspec.structs.replace(request, before=page.before)

    def serving(self) -> bool:
        try:
            self._connect().close()
        except NoServer:
            return False
        return True

    def _time_left(self) -> float | None:
        if self._deadline is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _connect(self, confiding: bool = False) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self._socket) as address:
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionError | NotADirectoryError):
                raise NoServer(self.home.absence) from None
            raise InputError(
                f"cannot use the server in {self.home.folder}: {error.strerror}; "
                "set MAREA_HOME to a folder of your own"
            ) from None
        # Root may look after anyone's server, but nobody's environment is for another user's.
        if (confiding or os.getuid() != 0) and peer(connection)[1] not in (0, os.getuid()):
            connection.close()
            raise InputError(
                f"the server in {self.home.folder} is another user's; "
                "set MAREA_HOME to a folder of your own"
            )
        return connection

    def _exchange(self, request: Request, answer: type[T]) -> T:
        body = _encode(request)
        confiding = isinstance(request, Submit | Preview)
        with self._connect(confiding) as connection, connection.makefile("rb") as stream:
            connection.settimeout(self._time_left())
            # A server may refuse before it has read all, and its reason can still be read.
            with contextlib.suppress(ConnectionError):
                connection.sendall(HEADER.pack(VERSION, len(body)) + body)
            reply = _receive(connection, stream)
            value: Any = _value_of(reply, answer)
            while reply.more:
                reply = _receive(connection, stream)
                value += _value_of(reply, answer)
        return cast(T, value)


def _receive(connection: socket.socket, stream: BinaryIO) -> Reply:
    try:
        version, length = HEADER.unpack(stream.read(HEADER.size))
        data = stream.read(length)
    except (ConnectionError, struct.error):
        raise ServerGone(stopped=False) from None
    if version != VERSION:
        raise ServerError(
            f"the server is of another version of marea; end it with "
            f"`kill {peer(connection)[0]}`, which leaves its jobs running, and try again"
        )
    if len(data) < length:
        raise ServerGone(stopped=False)
    return msgspec.msgpack.decode(data, type=Reply)


def open_reply(data: bytes, answer: type[T]) -> T:
    return _value_of(msgspec.msgpack.decode(data, type=Reply), answer)


def _value_of(reply: Reply, answer: type[T]) -> T:
    if reply.refusal is not None:
        raise InputError(reply.refusal)
    if reply.failure is not None:
        raise ServerError(reply.failure)
    if reply.stopping:
        raise ServerGone(stopped=True)
    return msgspec.msgpack.decode(reply.value, type=answer)


def peer(connection: socket.socket) -> tuple[int, int]:
    """The process and user at the other end, as the kernel knows them."""
    layout = struct.Struct("iII")
    pid, uid, _ = layout.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
    )
    return pid, uid


def _inside_job() -> bool:
    return "MAREA_JOB_ID" in os.environ


def _encode(request: Request) -> bytes:
    try:
        body = msgspec.msgpack.encode(request)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:80]!r} is not UTF-8 text; rename it") from None
    except OverflowError:
        raise InputError("a number in this request is too large") from None
    check_length(len(body))
    return body
