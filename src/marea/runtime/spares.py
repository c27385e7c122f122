"""Where a spare rank sleeps. In MPI it would spin, so it reads a socket that rank 0 writes to."""

import atexit
import ctypes
import gc
import io
import os
import socket
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from mpi4py import MPI

from marea.runtime import output, sockets
from marea.runtime.world import World


class Bells:
    """Making one is collective."""

    def __init__(self, world: World) -> None:
        self._lines: dict[int, Connection] = {}
        """To each other rank, on rank 0; to rank 0, on the others."""
        listener: socket.socket

        def listen() -> str:
            nonlocal listener
            listener, address = sockets.listen(None)
            return address

        def connect() -> int:
            if world.rank:
                self._lines[0] = Connection(sockets.connect(address).detach())
            return os.getpid()

        address = world.first(listen)
        ranks = {pid: rank for rank, pid in enumerate(world.each(connect))}
        if world.rank == 0:
            with listener:
                while len(self._lines) < world.size - 1:
                    with listener.accept()[0] as peer:
                        peer.settimeout(None)
                        if rank := ranks.get(sockets.peer_pid(peer)):
                            self._lines[rank] = Connection(peer.detach())
            # MPI_Finalize waits for the spares, and would wake none. It first deletes this
            # attribute; but when mpi4py calls it at the exit, Python is gone by then.
            atexit.register(self._dismiss)
            MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=self._dismiss), None)

    def ring(self, rank: int, message: object) -> None:
        self._lines[rank].send(message)

    def sleep(self) -> Any:
        """Until it is rung, with that message. If the program ends first, so does the process."""
        flush_files()
        message = None
        with suppress(EOFError, OSError):
            message = self._lines[0].recv()
        if message is None:
            _leave()
        return message

    def _dismiss(self, *_: object) -> None:
        while self._lines:
            with suppress(OSError), self._lines.popitem()[1] as line:
                line.send(None)


def flush_files() -> None:
    """What this rank wrote comes before what the others write while it sleeps."""
    output.flush_streams()
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def _leave() -> NoReturn:
    """None of the program's code may run: a spare has neither a communicator nor any data."""
    MPI.Finalize()
    # MPICH takes leave of its launcher in a C exit handler, which `os._exit` would skip.
    ctypes.CDLL(None).exit(0)
    raise AssertionError("exit returned")
