"""What happens to a rank's files when its set-up ends, and when its loop begins."""

import gc
import io
import os
import sys
from contextlib import suppress

from marea.runtime import watch
from marea.runtime.outputs import appending, hdf5, ledger, printed, stand_ins
from marea.runtime.outputs.ledger import Ledger, Opening
from marea.runtime.outputs.opening import position_in
from marea.runtime.outputs.stand_ins import STAND_INS, StandIn
from marea.runtime.watch import Phase, Seen

GUARDED = "_marea_guards_setup"
"""Our `sitecustomize` gives `sys` this attribute if it would import marea in a resumed set-up."""


class SetupWrites:
    """What a resumed set-up has written to stand-ins. One is made when the set-up ends."""

    def __init__(self) -> None:
        self._faults: list[str] = []
        self._unproven: list[str] = []
        """These files can go on only if an earlier generation has written them."""
        if STAND_INS:
            ledger.examine_wrappers()
            ledger.flush_buffers()
        for path, stand_in in list(STAND_INS.items()):
            if stand_in.writers():
                self._judge_open(stand_in)
                continue
            if not stand_in.begun_anew:
                self._unproven.append(path)
            elif not (stand_in.exclusive or stand_in.repeats_real_file()):
                self._faults.append(_would_write(path, "with other contents than it has"))
            STAND_INS.pop(path).close()
        with suppress(OSError):
            if stand_ins.NAME in os.readlink(b"/proc/self/fd/1") and not STAND_INS:
                self._faults.append(
                    "the script that starts the program would write its output file again; "
                    "let the job's standard output take that output"
                )

    def fault(self, began: float) -> str | None:
        """Why this generation must not go on, if it must not. `began` is as in `Files`."""
        for path in self._unproven:
            with suppress(OSError):
                if not ledger.is_jobs_own(path) and os.path.getmtime(path) > began:
                    return _would_write(path, "which the first generation's did not")
        return next(iter(self._faults), None)

    def _judge_open(self, stand_in: StandIn) -> None:
        if stand_in.exclusive:
            self._unproven.append(stand_in.path)
        if stand_in.by_library:
            self._faults.append(_would_write(stand_in.path, "which a library keeps open"))
        elif _is_held_by_a_child(stand_in):
            self._faults.append(
                f"the set-up opens {stand_in.path} and then starts a process that can write to it; "
                "start the process before the file is opened"
            )


def _would_write(path: str, detail: str) -> str:
    return (
        f"a new generation's set-up was about to write to {path}, {detail}; "
        "write it after State(…), or only `if not marea.resumed()`"
    )


def _is_held_by_a_child(stand_in: StandIn) -> bool:
    """A child's copy of the descriptor cannot be turned to the real file."""
    import psutil

    return any(
        stand_in.is_behind(f"/proc/{child.pid}/fd/{descriptor}")
        for child in psutil.Process().children(recursive=True)
        for descriptor in stand_in.writers()
    )


def adopt(paths: list[str]) -> list[str]:
    """Take charge of those open files that Python opened before marea was imported.

    The result lists the others, which cannot go on.
    """
    known = {os.path.realpath(each.path): each for _, each in ledger.open_handles()}
    unknown = {path for path in paths if path not in known and path not in Seen.written}
    if unknown and getattr(sys, GUARDED, False):
        kinds = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO
        found = [each for each in gc.get_objects() if type(each) in kinds]
        # The outermost layer of each file comes first.
        for handle in sorted(found, key=lambda each: kinds.index(type(each))):
            with suppress(OSError, TypeError, ValueError, AttributeError):
                real = os.readlink(f"/proc/self/fd/{handle.fileno()}")
                if real in unknown and real not in known and "r" not in handle.mode[:1]:
                    named = os.path.abspath(os.fsdecode(handle.name))
                    path = named if os.path.realpath(named) == real else real
                    known[real] = Ledger.handles[handle] = Opening(path)
                    ledger.use_of(path).appended = "a" in handle.mode
                    if "a" in handle.mode:
                        appending.follow(handle, path)
                    Ledger.sizes_before[path] = 0
                    Seen.written.add(path)
    return [path for path in paths if path not in known or known[path].by_library]


def enter_loop() -> None:
    """From now on the program writes to its real files."""
    ledger.examine_wrappers()
    ledger.flush_buffers()
    printed.stop_listening()
    hdf5.check_stand_ins_closed()
    Seen.phase = Phase.STEPS
    for path, size in Ledger.sizes_before.items():
        if ledger.size_of(path) != size:
            ledger.use_of(path).prefaced = True
    Ledger.journaled.clear()
    while STAND_INS:
        _settle(STAND_INS.popitem()[1])
    for handle, opening in ledger.open_handles():
        Ledger.claimed.add(opening.path)
        if "a" in handle.mode:
            ledger.note_append(opening.path)


def _settle(stand_in: StandIn) -> None:
    """Keep what is new of a stand-in's contents, and turn its descriptors to the real file."""
    path, writers = stand_in.path, stand_in.writers()
    if stand_in.by_library and writers:
        watch.stop(f"{path} is kept open by a library or mapped into memory, so it cannot go on.")
    is_own, saved = ledger.is_jobs_own(path), Ledger.inherited.get(path)
    has_written = os.fstat(stand_in.descriptor).st_size > stand_in.start
    position = position_in(path)
    if not is_own:
        ledger.use_of(path).prefaced = has_written
    if not is_own or (has_written and saved and not saved.prefaced and _is_news(stand_in)):
        empties = stand_in.begun_anew and not is_own
        if not empties:
            ledger.note_append(path)
        with open(path, "wb" if empties else "ab") as real:
            if not empties:
                appending.follow(real, path)
            real.writelines(stand_in.chunks())
            position = real.tell()
    if len(Seen.written) < watch.MAX_FILES:
        Seen.written.add(path)
    stand_ins.turn(writers, path, position)
    for handle, opening in ledger.open_handles():
        if opening.path == path:
            handle.seek(0, os.SEEK_END)  # This makes it forget where it was in the stand-in.
            if "a" not in handle.mode:
                handle.seek(position)
    stand_in.close()


def _is_news(stand_in: StandIn) -> bool:
    """A prologue may write the whole file again, from a history that is in the state."""
    return not (stand_in.begun_anew and stand_in.repeats_real_file())


def finish() -> None:
    """For the exit of a process that may never have reached its loop."""
    if Seen.process != os.getpid():
        return
    if Seen.phase is Phase.PROLOGUE:
        enter_loop()
    elif Seen.phase is Phase.SETUP and STAND_INS:
        ledger.flush_buffers()
        for path, stand_in in STAND_INS.items():
            if not (stand_in.begun_anew and stand_in.repeats_real_file()):
                watch.stop_setup("write to", path)
