"""The server's socket. Each client has a task of its own, so a slow one holds up nobody."""

import asyncio
import contextlib
import logging
import socket

import msgspec
from msgspec import Raw, msgpack

from marea.model.errors import InputError
from marea.model.units import format_bytes
from marea.protocol.client import ServerError, peer
from marea.protocol.home import Home, socket_address
from marea.protocol.requests import HEADER, MAX_REQUEST_BYTES, VERSION, Reply, Request
from marea.server.api import Api
from marea.server.caller import Caller

log = logging.getLogger("marea")

TRANSFER_SECONDS = 60.0
"""For a client to send its request, and again to take its reply."""

FAREWELL_SECONDS = 1.0
"""For the last replies to leave when the server stops."""

_decode: msgpack.Decoder[Request] = msgpack.Decoder(Request)


class Listener:
    def __init__(self, home: Home, api: Api) -> None:
        self._home = home
        self._api = api
        self._clients: set[asyncio.Task[object]] = set()
        self._closing: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    async def open(self) -> None:
        """The caller holds the home's lock, so a socket found there is a dead server's."""
        self._home.socket.unlink(missing_ok=True)
        bound = socket.socket(socket.AF_UNIX)
        with socket_address(self._home.socket) as address:
            bound.bind(address)
        self._home.socket.chmod(0o666 if self._home.shared else 0o600)
        self._server = await asyncio.start_unix_server(self._serve, sock=bound, backlog=1024)

    async def close(self, farewell: Reply) -> None:
        """Those who still wait for an answer get `farewell`."""
        self._home.socket.unlink(missing_ok=True)
        self._server.close()
        self._closing.set_result(farewell)
        if self._clients:
            await asyncio.wait(self._clients, timeout=FAREWELL_SECONDS)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._clients.add(task)
        try:
            with contextlib.suppress(ConnectionError, EOFError, TimeoutError):
                reply = await self._reply(reader, peer(writer.get_extra_info("socket"))[1])
                body = msgpack.encode(reply)
                writer.write(HEADER.pack(VERSION, len(body)))
                writer.write(body)
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), TRANSFER_SECONDS)
        except asyncio.CancelledError:
            pass  # The server is ending, and asyncio would log this as an error.
        finally:
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()
            writer.close()
            self._clients.discard(task)

    async def _reply(self, reader: asyncio.StreamReader, uid: int) -> Reply:
        try:
            caller = self._api.admit(uid)
            request = await asyncio.wait_for(_read_request(reader), TRANSFER_SECONDS)
        except InputError as error:
            return Reply(refusal=str(error))
        if self._closing.done():
            return self._closing.result()
        answer = asyncio.create_task(self._answer(request, caller))
        hang_up = asyncio.create_task(_hang_up(reader))
        try:
            await asyncio.wait((answer, hang_up, self._closing), return_when="FIRST_COMPLETED")
            if answer.done():
                return answer.result()
            if self._closing.done():
                return self._closing.result()
            raise EOFError
        finally:
            answer.cancel()
            hang_up.cancel()

    async def _answer(self, request: Request, caller: Caller) -> Reply:
        try:
            return Reply(Raw(msgpack.encode(await self._api.answer(request, caller))))
        except InputError as error:
            return Reply(refusal=str(error))
        except ServerError as error:
            return Reply(failure=str(error))
        except Exception as error:
            log.exception("cannot answer %s", type(request).__name__)
            return Reply(failure=f"the server met an error, {error!r}; see {self._home.log}")


async def _read_request(reader: asyncio.StreamReader) -> Request:
    version, length = HEADER.unpack(await reader.readexactly(HEADER.size))
    if length > MAX_REQUEST_BYTES:
        raise InputError(f"a request may take {format_bytes(MAX_REQUEST_BYTES)} at most")
    body = await reader.readexactly(length)
    if version != VERSION:
        raise InputError(f"this server speaks version {VERSION} of the protocol, not {version}")
    try:
        return _decode.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"cannot read the request: {error}") from None


async def _hang_up(reader: asyncio.StreamReader) -> None:
    with contextlib.suppress(ConnectionError):
        await reader.read(1)
