"""The server's end of its keepers' connections."""

import asyncio
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import msgspec
from msgspec.structs import replace

from marea.backends.channel import Channel
from marea.backends.leased import wire
from marea.model.leases import Terms
from marea.model.units import Seconds
from marea.protocol import clock
from marea.protocol.home import Home, socket_address

MAX_STRANGERS = 256
"""Connections that have yet to prove themselves. Past that, the oldest is dropped."""
_DECODER: "msgspec.json.Decoder[wire.FromKeeper]" = msgspec.json.Decoder(wire.FromKeeper)


@dataclass
class Keeper:
    hello: wire.Hello
    channel: Channel[wire.FromKeeper]
    heard: Seconds
    answered: int = 0
    """The last ping."""
    load: float | None = None


class Audience(Protocol):
    def knows(self, hello: wire.Hello) -> bool: ...

    def greet(self, keeper: Keeper) -> None: ...

    def hear(self, keeper: Keeper, message: wire.Told | wire.Pong) -> None: ...

    def miss(self, keeper: Keeper) -> None: ...


class Keepers:
    def __init__(self, home: Home, terms: Terms, audience: Audience) -> None:
        self.folders = wire.Folders(home.folder)
        self.present: dict[tuple[str, str], Keeper] = {}
        """By tag and node."""
        self.pings = 0
        self.deadlines: dict[str, Seconds] = {}
        self._home, self._audience = home, audience
        self._tasks: set[asyncio.Task[None]] = set()
        self._strangers: dict[socket.socket, asyncio.Task[None]] = {}
        self._door = socket.create_server(("", 0), backlog=socket.SOMAXCONN)
        self._door.setblocking(False)
        port = self._door.getsockname()[1]
        self._address = wire.Address(wire.VERSION, "", port, secrets.token_hex(32), 0)
        self.folders.root.mkdir(mode=0o700, exist_ok=True)
        self.reconfigure(terms)

    def reconfigure(self, terms: Terms) -> None:
        host = terms.login_address or socket.gethostname()
        self._address = replace(self._address, host=host, idle_time=terms.idle_time)
        self.folders.publish(self._address)

    def open(self) -> None:
        asyncio.get_running_loop().add_reader(self._door, self._accept)
        self._tasks.add(asyncio.create_task(self._watch()))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._door)
        self._door.close()
        for task in self._tasks:
            task.cancel()
        for keeper in self.present.values():
            keeper.channel.close()

    def ping(self) -> None:
        self.pings += 1
        for keeper in list(self.present.values()):
            keeper.channel.send(wire.Ping(self.pings, self.deadlines))

    async def _watch(self) -> None:
        while True:
            for keeper in list(self.present.values()):
                keeper.channel.drain()
                if clock.awake() > keeper.heard + wire.SILENCE_SECONDS:
                    keeper.channel.close()
                    self._part(keeper)
            self.ping()
            await asyncio.sleep(wire.PING_SECONDS)

    def _accept(self) -> None:
        with suppress(OSError):
            peer, _ = self._door.accept()
            if len(self._strangers) >= MAX_STRANGERS:
                self._strangers.pop(next(iter(self._strangers))).cancel()
            task = self._strangers[peer] = asyncio.create_task(self._serve(peer))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, peer: socket.socket) -> None:
        with peer, suppress(OSError):
            try:
                role = await wire.admit(self._address, peer)
            finally:
                self._strangers.pop(peer, None)
            if role == wire.KEEPER:
                self._listen(peer.dup())
                return
            with socket.socket(socket.AF_UNIX) as inner, socket_address(self._home.socket) as path:
                inner.setblocking(False)
                await asyncio.get_running_loop().sock_connect(inner, path)
                await wire.splice(peer, inner)

    def _listen(self, peer: socket.socket) -> None:
        keeper: Keeper | None = None

        def hear(message: wire.FromKeeper) -> None:
            nonlocal keeper
            if isinstance(message, wire.Hello):
                keeper = self._welcome(message, channel)
            elif keeper:
                keeper.heard = clock.awake()
                if isinstance(message, wire.Pong):
                    keeper.answered, keeper.load = message.number, message.load
                self._audience.hear(keeper, message)

        channel = Channel(peer, _DECODER.decode, hear, lambda: self._part(keeper))

    def _welcome(self, hello: wire.Hello, channel: Channel[wire.FromKeeper]) -> Keeper | None:
        if not self._audience.knows(hello):
            channel.send(wire.Dismiss())
            return None
        if earlier := self.present.get((hello.tag, hello.node)):
            earlier.channel.close()
        keeper = self.present[hello.tag, hello.node] = Keeper(hello, channel, clock.awake())
        channel.send(wire.Ping(self.pings, self.deadlines))
        self._audience.greet(keeper)
        return keeper

    def _part(self, keeper: Keeper | None) -> None:
        if keeper and self.present.get(key := (keeper.hello.tag, keeper.hello.node)) is keeper:
            del self.present[key]
            self._audience.miss(keeper)
