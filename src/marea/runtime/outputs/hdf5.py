"""What is done for h5py, which opens its files from C."""

import os
import sys
import weakref
from typing import Any

from marea.runtime import watch
from marea.runtime.outputs import ledger
from marea.runtime.outputs.ledger import Ledger
from marea.runtime.outputs.opening import spare_held_file
from marea.runtime.watch import Phase, Seen

LARGEST_COPY_BYTES = 1 << 28
"""An old generation that opens a file for update is given a copy in memory, up to this size."""

_CURE = 'open it with "r+" if marea.resumed(), and make its datasets only if not'
_IN_MEMORY = {"driver": "core", "backing_store": False}
_stand_ins: "list[tuple[str, weakref.ref[Any]]]" = []


def open_stand_in(file: Any, initialize: Any, name: Any, mode: str) -> bool:
    """Make `file` a file in memory, and say so, if its writes must not reach the real one."""
    if mode == "r" or not isinstance(name, str | bytes | os.PathLike):
        return False
    path = os.path.abspath(os.fsdecode(name))
    if Seen.process != os.getpid() or Seen.phase is Phase.SETUP or not watch.is_users(path):
        return False
    begins_anew = mode in ("w", "w-", "x")
    if Seen.phase is Phase.RETIRED:
        is_copy = not begins_anew and os.path.exists(path)
        if not watch.is_lasting(path) or (is_copy and ledger.size_of(path) > LARGEST_COPY_BYTES):
            return False
        if is_copy:
            initialize(file, path, "r+", locking=False, **_IN_MEMORY)
            return True
    else:
        if begins_anew:
            spare_held_file(path, f"h5py with mode {mode!r}", _CURE)
        elif Ledger.held:
            Ledger.held.discard(os.path.realpath(path))
        is_repeated = Seen.phase is Phase.PROLOGUE and ledger.is_jobs_own(path)
        if not (begins_anew and is_repeated and os.path.exists(path)):
            return False
    # HDF5 would refuse a name under which a file is open already.
    initialize(file, f"{os.devnull}/{id(file)}", "w", **_IN_MEMORY)
    _stand_ins.append((path, weakref.ref(file.id)))
    return True


def check_stand_ins_closed() -> None:
    """A file that the prologue has written and closed is done with. Any other cannot go on."""
    for path, reference in _stand_ins:
        if (identifier := reference()) and identifier.valid:
            watch.stop(f"{path} would be emptied by h5py with mode 'w'; {_CURE}.")


def flush() -> None:
    """Make every open file whole on disk. That is collective for one that ranks share."""
    if h5f := sys.modules.get("h5py.h5f"):
        for identifier in h5f.get_obj_ids(types=h5f.OBJ_FILE):
            if identifier.valid and identifier.get_intent() & h5f.ACC_RDWR:
                h5f.flush(identifier)
