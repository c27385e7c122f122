"""Counts the time that this rank spends in the calls of mpi4py that can wait for another rank.

A waiting rank spins, so CPU time says nothing. Python cannot use MPI's profiling interface without
a compiler, and a subclass would miss `COMM_WORLD` and every request. So the methods are wrapped in
mpi4py's own classes, and only in a job that is balanced or swaps.
"""

import ctypes
import functools
import gc
from collections.abc import Callable
from time import perf_counter
from typing import Any

from marea.model.errors import InputError

_WAITING = (
    *("send", "ssend", "recv", "probe", "mprobe", "iprobe", "improbe", "wait", "test"),
    *("barrier", "bcast", "gather", "scatter", "all", "reduce", "scan", "exscan", "neighbor_"),
    *("fence", "start", "complete", "lock", "unlock", "flush", "read", "write"),
)
"""How the names of such methods begin, in either case."""


class _Process:
    wrapped = False
    counting = False
    world_is_closed = False


_sent = [0]
_waited = [0.0]
"""Not a class's attribute, since each write to one clears the interpreter's caches."""


def seconds() -> float:
    """Since `watch` was first called."""
    return _waited[0]


def watch() -> None:
    from mpi4py import MPI

    if _Process.wrapped:
        return
    _Process.wrapped = True
    for kind in MPI.Comm, MPI.Intracomm, MPI.Topocomm, MPI.Request, MPI.Message, MPI.Win, MPI.File:
        for name, method in list(vars(kind).items()):
            if not name.lower().startswith(_WAITING) or name.endswith("_init"):
                continue
            if isinstance(method, classmethod):
                _replace(kind, name, classmethod(_timed(method.__func__)))
            elif callable(method):
                _replace(kind, name, _timed(method))


def bytes_sent() -> int | None:
    """Since `count_bytes` was first called."""
    return _sent[0] if _Process.counting else None


def count_bytes() -> None:
    """Count the buffers that this rank sends to another. Pickles and collectives are left out."""
    from mpi4py import MPI

    if not _Process.counting:
        _Process.counting = True
        for name in "Send", "Isend", "Ssend", "Issend", "Bsend", "Sendrecv", "Sendrecv_replace":
            _replace(MPI.Comm, name, _counted(vars(MPI.Comm)[name], MPI.PROC_NULL))


def close_world() -> None:
    """From now on, using `COMM_WORLD` raises: it would count spares, or wait for them for ever."""
    from mpi4py import MPI

    watch()
    _Process.world_is_closed = True
    get_size = _timed(MPI.Comm.Get_size)
    _replace(MPI.Comm, "Get_size", get_size)
    _replace(MPI.Comm, "size", property(get_size))
    for kind, name in (MPI.Comm, "Dup"), (MPI.Comm, "Split"), (MPI.Intracomm, "Create_cart"):
        _replace(kind, name, _timed(getattr(kind, name)))


def _counted(method: Callable[..., Any], nobody: int) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(self: object, /, *arguments: Any, **options: Any) -> Any:
        result = method(self, *arguments, **options)
        if (arguments[1] if len(arguments) > 1 else options.get("dest")) != nobody:
            data = arguments[0] if arguments else options.get("buf", options.get("sendbuf"))
            _sent[0] += _size(data)
        return result

    return counted


def _size(data: Any) -> int:
    """Of a buffer, or of mpi4py's list of a buffer, a count and a type."""
    if not isinstance(data, list | tuple):
        return len(data) if isinstance(data, bytes | bytearray) else getattr(data, "nbytes", 0)
    if len(data) > 1 and isinstance(data[1], int):
        typed = getattr(data[2], "size", None) if len(data) > 2 else None
        return int(data[1] * (typed or getattr(data[0], "itemsize", 1)))
    return _size(data[0])


def _timed(method: Callable[..., Any]) -> Callable[..., Any]:
    from mpi4py import MPI

    world = MPI.COMM_WORLD

    @functools.wraps(method)
    def timed(self: object, /, *arguments: Any, **options: Any) -> Any:
        if self is world and _Process.world_is_closed:
            raise InputError(
                "under --resize-by swap, MPI.COMM_WORLD includes the sleeping spares; "
                "use marea.comm() in its place"
            )
        began = perf_counter()
        try:
            return method(self, *arguments, **options)
        finally:
            _waited[0] += perf_counter() - began

    return timed


def _replace(kind: type, name: str, method: object) -> None:
    """An extension's class refuses `setattr`."""
    (namespace,) = gc.get_referents(vars(kind))
    namespace[name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
