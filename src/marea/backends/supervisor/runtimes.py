"""The socket on which the programs of a job reach its supervisor."""

import asyncio
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from marea.backends.channel import Channel
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.steering import Steering
from marea.model.errors import InputError
from marea.model.ranges import check_values
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Progress

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

MAX_STRANGERS = 64
"""Connections that have not said `Hello`. Past that, the oldest is dropped."""


class Door:
    """A socket for the job's own user. Its name is abstract, so no path limits or outlives it."""

    def __init__(self, welcome: Callable[[socket.socket, int], None]) -> None:
        """`welcome` gets each connection, and its caller's process id."""
        self.name = f"marea-{os.urandom(12).hex()}"
        self._welcome = welcome
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen(socket.SOMAXCONN)
        asyncio.get_running_loop().add_reader(self._listener.fileno(), self.admit)

    def admit(self) -> None:
        while True:
            try:
                peer, _ = self._listener.accept()
            except BlockingIOError:
                return
            pid, uid, _ = struct.unpack(
                "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            if uid == os.getuid():
                self._welcome(peer, pid)
            else:
                peer.close()


class Runtimes:
    def __init__(self, job: "Job") -> None:
        self._job = job
        self._callers: list[_Caller] = []
        self._door = Door(self._welcome)
        self.address = f"unix:@{self._door.name}"
        self.network_address: str | None = None
        self._outer_door: socket.socket | None = None

    def open_to_network(self) -> str:
        """The address for ranks on other hosts. There, only the token tells ours from strangers."""
        if self.network_address is None:
            host = self._job.charter.placement.hosts[0].address
            door = self._outer_door = socket.create_server((host, 0), backlog=socket.SOMAXCONN)
            door.setblocking(False)
            asyncio.get_running_loop().add_reader(door, self._admit_from_network)
            self.network_address = f"tcp:{host}:{door.getsockname()[1]}"
        return self.network_address

    def drain(self) -> None:
        """Hear all that has been said, before an exit is judged."""
        self._door.admit()
        self._admit_from_network()
        for caller in list(self._callers):
            caller.channel.drain()

    def _admit_from_network(self) -> None:
        with suppress(OSError):
            while self._outer_door:
                peer, _ = self._outer_door.accept()
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._welcome(peer, 0)
                for caller in [one for one in self._callers if one.is_stranger][:-MAX_STRANGERS]:
                    caller.channel.close()

    def _welcome(self, peer: socket.socket, _pid: int) -> None:
        self._callers = [caller for caller in self._callers if not caller.channel.closed]
        self._callers.append(_Caller(self._job, peer))


class _Caller:
    def __init__(self, job: "Job", peer: socket.socket) -> None:
        self._job = job
        self._generation: Generation | None = None
        self._steering: Steering | None = None
        self._frozen = dict.fromkeys((runtime.Advanced, runtime.Measured), clock.frozen())
        self.channel = Channel(peer, runtime.decode_from_runtime, self._hear, self._part)

    @property
    def is_stranger(self) -> bool:
        return self._generation is None

    def _hear(self, message: runtime.FromRuntime) -> None:
        try:
            check_values(message)
        except InputError:
            return  # The program goes on, and the server hears nothing that it could not store.
        if self._covers_freeze(message):
            return
        generation = self._generation
        if generation is None:
            self._greet(message)
        elif message.generation != generation.number:
            return
        elif generation.channel is self.channel or isinstance(message, runtime.WrongLauncher):
            generation.hear(message)
            if generation.rehearses:
                self._job.changes.announce()
                return
            if self._steering:
                self._steering.hear(generation, message)
            if isinstance(message, runtime.Advanced):
                pace = message.step, message.total_steps, message.step_seconds
                figures = message.values, message.sent_bytes
                self._job.report(Progress(self._job.id, generation.size, *pace, *figures))
        elif isinstance(message, runtime.Ready):
            # A second program in the same launch, which would wait for ever for a state.
            self.channel.close()
        self._job.note_change()

    def _covers_freeze(self, message: runtime.FromRuntime) -> bool:
        """Whether it times steps that were frozen, and so says nothing of the program's speed."""
        if not isinstance(message, runtime.Advanced | runtime.Measured):
            return False
        before, self._frozen[type(message)] = self._frozen[type(message)], clock.frozen()
        return self._frozen[type(message)] != before

    def _greet(self, hello: runtime.FromRuntime) -> None:
        if isinstance(hello, runtime.Hello) and hello.version == runtime.VERSION:
            for launch in self._job.launches:
                for generation in (launch.incoming, launch.current, launch.rehearsal):
                    if generation and (launch.token, generation.number) == (
                        hello.token,
                        hello.generation,
                    ):
                        self._generation, self._steering = generation, launch.steering
                        generation.observes |= hello.observes and generation.channel is None
                        generation.channel = generation.channel or self.channel
                        return
        self.channel.close()

    def _part(self) -> None:
        if self._generation and self._generation.channel is self.channel:
            self._generation.left = True
            self._job.note_change()
