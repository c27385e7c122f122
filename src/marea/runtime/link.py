"""Rank 0's connection to the supervisor."""

import select
import socket
from collections import deque
from contextlib import suppress

from marea.protocol import runtime as protocol
from marea.runtime import sockets
from marea.runtime.launch import Launch


class Link:
    """Once the supervisor is gone, nothing arrives and what is sent is dropped."""

    def __init__(self, launch: Launch) -> None:
        self._generation = launch.generation
        self._socket = sockets.connect(launch.address)
        self.supervisor_pid = sockets.peer_pid(self._socket)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._open = True
        self._unfinished = b""
        self._inbox: deque[protocol.FromSupervisor] = deque()
        self.answer: protocol.Answered | None = None
        self.swap: protocol.Swap | None = None
        """These two may come at any time, so `receive` leaves the latest of each here."""
        self.has_had_enough = False
        """The supervisor has closed the window that its last Pause opened."""
        self.forewarned = 0
        """The number of the resize that is being prepared."""
        observes = launch.evidence is not None
        self.send(protocol.Hello(launch.generation, launch.token, observes=observes))

    def send(self, message: protocol.FromRuntime) -> None:
        with suppress(OSError):
            self._socket.sendall(protocol.encode(message), socket.MSG_NOSIGNAL)

    def receive(self, seconds: float | None = None) -> protocol.FromSupervisor | None:
        """The next message for this generation; None if there is none in time, or ever."""
        milliseconds = None if seconds is None else seconds * 1000
        while not self._inbox and self._open and self._poll.poll(milliseconds):
            self._read()
        return self._inbox.popleft() if self._inbox else None

    def _read(self) -> None:
        try:
            arrived = self._socket.recv(protocol.MAX_LINE_BYTES)
        except OSError:
            arrived = b""
        self._open = bool(arrived)
        *lines, self._unfinished = (self._unfinished + arrived).split(b"\n")
        for message in map(protocol.decode_from_supervisor, lines):
            if message.generation != self._generation:
                continue
            if isinstance(message, protocol.Answered):
                self.answer = message
            elif isinstance(message, protocol.Swap):
                self.swap = message
            elif isinstance(message, protocol.Forewarn):
                self.forewarned = message.resize
            elif isinstance(message, protocol.Enough):
                self.has_had_enough = True
            else:
                self.has_had_enough &= not (isinstance(message, protocol.Pause) and message.observe)
                self._inbox.append(message)
