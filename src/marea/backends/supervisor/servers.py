"""A job's end of its control socket."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

import msgspec

from marea.backends.channel import Channel
from marea.protocol.supervisor import FromSupervisor, Record, ToSupervisor

_DECODER: "msgspec.json.Decoder[ToSupervisor]" = msgspec.json.Decoder(ToSupervisor)


class Servers:
    """Those that are connected. Each is greeted with the latest record."""

    def __init__(
        self,
        control: socket.socket,
        obey: Callable[[ToSupervisor], None],
        record: Callable[[], Record],
    ) -> None:
        self._control, self._obey, self._record = control, obey, record
        self._channels: list[Channel[ToSupervisor]] = []

    @property
    def any(self) -> bool:
        return bool(self._channels)

    def open(self) -> None:
        self._control.setblocking(False)
        asyncio.get_running_loop().add_reader(self._control.fileno(), self._accept)

    def send(self, message: FromSupervisor) -> None:
        for channel in list(self._channels):
            channel.send(message)

    def _accept(self) -> None:
        # What an earlier server asked for belongs in the record that the next one gets.
        for earlier in list(self._channels):
            earlier.drain()
        with suppress(BlockingIOError):
            peer, _ = self._control.accept()
            channel = Channel(
                peer, _DECODER.decode, self._obey, lambda: self._channels.remove(channel)
            )
            self._channels.append(channel)
            channel.send(self._record())
