"""`marea.open`: output files that go on, in a new generation, from where the state was saved."""

import builtins
import os
import sys
import weakref
from contextlib import suppress
from typing import IO, Any

from marea.model.errors import InputError
from marea.runtime.launch import checkpoint_shelf
from marea.runtime.manifest import Output


class Phase:
    """How far the program has come."""

    has_state = False
    has_loop = False


class _Known:
    inherited: dict[str, Output] = {}  # noqa: RUF012
    opened: dict[str, bool] = {}  # noqa: RUF012
    """By this rank: whether a new generation would add to the file, even if it were closed."""
    asleep: dict[str, bool] = {}  # noqa: RUF012
    """Under `swap`, the files of ranks that have gone to sleep, and whether each is open."""
    handles: "weakref.WeakKeyDictionary[IO[Any], str]" = weakref.WeakKeyDictionary()  # noqa: RUF012


def open(file: "str | os.PathLike[str]", mode: str = "r", *more: Any, **options: Any) -> IO[Any]:
    """As the built-in `open`, but a resumed generation goes on from where the state was saved.

    Call it after `State(…)`. A file that one step opens with "w" and closes is simply rewritten.
    """
    if not set(mode) & set("wax"):
        return builtins.open(file, mode, *more, **options)
    path = os.path.abspath(os.fsdecode(file))
    if not Phase.has_state:
        raise InputError(f"open {path} after State(…): the set-up runs again at each resize")
    saved = _Known.inherited.get(path)
    goes_on = saved and path not in _Known.opened and (saved.is_open or not Phase.has_loop)
    if set(mode) & set("ax") and not _Known.opened.get(path) and (shelf := checkpoint_shelf()):
        shelf.note_append(path)
    if goes_on:
        options["opener"] = lambda name, flags: os.open(
            name, flags & ~(os.O_TRUNC | os.O_EXCL), 0o666
        )
    handle = builtins.open(file, mode, *more, **options)  # noqa: SIM115
    if not os.path.isfile(path):
        return handle
    if goes_on:
        handle.seek(0, os.SEEK_END)
    _Known.opened[path] = "a" in mode or not Phase.has_loop
    _Known.handles[handle] = path
    return handle


def is_continued(handle: object) -> bool:
    """Whether `handle` is a file object whose file goes on by itself in a new generation."""
    return any(handle is each for each in list(_Known.handles))


def flush() -> dict[str, bool | None]:
    """For each file that this rank has opened, whether it still is; None if it is done with."""
    paths = {path: False if lasts else None for path, lasts in _Known.opened.items()}
    for handle, path in list(_Known.handles.items()):
        if not handle.closed:
            handle.flush()
            os.fsync(handle.fileno())
            paths[path] = True
    return paths


def combine(flushed: list[dict[str, bool | None]]) -> dict[str, bool]:
    """The files to go on with, and whether each is open. One that no rank has opened is kept."""
    touched = set().union(*flushed)
    earlier = {path: each.is_open for path, each in _Known.inherited.items()} | _Known.asleep
    paths = {path: is_open for path, is_open in earlier.items() if path not in touched}
    for report in flushed:
        for path, is_open in report.items():
            if is_open is not None:
                paths[path] = is_open or paths.get(path, False)
    return paths


def remember(flushed: list[dict[str, bool | None]]) -> None:
    """Of ranks that are going to sleep, and so will miss the checkpoints."""
    for report in flushed:
        _Known.asleep |= {path: state for path, state in report.items() if state is not None}


def measure(paths: dict[str, bool]) -> dict[str, Output]:
    """Call it once every rank has flushed, since several may add to one file."""
    measured = {}
    for path, is_open in paths.items():
        with suppress(FileNotFoundError):
            measured[path] = Output(os.path.getsize(path), is_open)
    return measured


def inherit(outputs: dict[str, Output]) -> None:
    _Known.inherited = outputs


def cut_back(outputs: dict[str, Output]) -> None:
    """Drop what was written after the state was saved: it is about to be written again."""
    for path, output in outputs.items():
        size = os.path.getsize(path) if os.path.exists(path) else 0
        if size > output.size:
            os.truncate(path, output.size)
        elif size < output.size:
            print(
                f"marea: warning: {path} had {output.size} bytes when the state was saved, "
                f"but has {size}",
                file=sys.stderr,
            )
