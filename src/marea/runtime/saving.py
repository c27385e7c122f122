"""When a program wants a checkpoint, and how its ranks write and check one together."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.model.errors import InputError
from marea.protocol import runtime as protocol
from marea.runtime import checkpoint as stored
from marea.runtime import chunk_loads
from marea.runtime.inputs import Edited
from marea.runtime.launch import learn_shelf
from marea.runtime.layout import Array
from marea.runtime.manifest import Manifest
from marea.runtime.outputs import appending
from marea.runtime.refusal import Refusal

if TYPE_CHECKING:
    from marea.runtime.fields import Fields
    from marea.runtime.files import JobFiles
    from marea.runtime.world import World


PATIENCE_SECONDS = 60.0
"""For the other ranks to call `checkpoint` too, before a warning."""


class Wanted:
    by_program = False
    """True on all ranks or on none, so each can act on it without being told."""
    by_signal = False


def checkpoint() -> None:
    """Save the state before the next step. Every rank must call it, in the same step.

    Outside the queue it does nothing, unless `MAREA_CHECKPOINT_DIR` names a folder.
    """
    Wanted.by_program = True


def catch_signal() -> None:
    if not (name := os.environ.get(protocol.CHECKPOINT_SIGNAL)):
        return

    def note(*_: object) -> None:
        Wanted.by_signal = True

    try:
        number = signal.Signals["SIG" + name.strip().upper().removeprefix("SIG")]
        signal.signal(number, note)
    except (KeyError, OSError):
        raise InputError(
            f"{protocol.CHECKPOINT_SIGNAL} is {name!r}, which is no signal that can be caught; "
            "write it as in USR1"
        ) from None
    signal.siginterrupt(number, False)


def take_wish() -> bool:
    """For rank 0, at a check."""
    signalled = Wanted.by_signal
    if signalled:
        Wanted.by_signal = False
    return signalled or Wanted.by_program


def check_all_want_it(world: "World", step: int) -> None:
    """A rank that alone stops for a checkpoint hangs, or saves another step than the others."""
    if not Wanted.by_program:
        return
    neighbour, rule = (world.rank - 1) % world.size, "all ranks must call it in the same step"

    def warn() -> None:
        print(
            f"marea: warning: rank {world.rank} has called marea.checkpoint() before step {step}, "
            f"and still waits for rank {neighbour}; {rule}",
            file=sys.stderr,
            flush=True,
        )

    if (theirs := world.pass_round(step, PATIENCE_SECONDS, warn)) != step:
        raise InputError(
            f"rank {world.rank} calls marea.checkpoint() before step {step}, but rank {neighbour} "
            f"before step {theirs}; {rule}"
        )


def capture(
    fields: "Fields", files: "JobFiles", step: int, total: int | None
) -> tuple[Manifest, list[Array]]:
    """The state as it stands, and views of this rank's pieces of it."""
    placements = fields.pack()
    kept = files.describe()
    loads = fields.world.first(chunk_loads.saved)
    manifest = Manifest(step, total, fields.describe(placements), kept, loads)
    return manifest, [patch.cells for each in placements.values() for patch in each.held]


def save(world: "World", manifest: Manifest, arrays: list[Array], folder: Path) -> None:
    learn_shelf(folder)
    if manifest.files and any(each.appended for each in manifest.files.outputs.values()):
        appending.keep()
    try:
        files = world.each(lambda: stored.write_rank(folder, world.rank, arrays))
        world.first(lambda: stored.publish(folder, stored.Index(manifest, files)))
    except Refusal as refusal:
        world.first(lambda: shutil.rmtree(stored.draft_of(folder), ignore_errors=True))
        raise Refusal(f"cannot write a checkpoint in {folder.parent}: {refusal}") from None


def inherit(files: "JobFiles", manifest: Manifest, *, new_run: bool) -> str | None:
    """A warning, if any. Who starts a new run from a checkpoint may have mended the program."""
    saved = manifest.files and files.follow_scratch(manifest.files)
    saved = files.relocate(saved) if new_run and saved else saved
    try:
        files.inherit(saved)
    except Refusal as edit:
        if not new_run or saved is None:
            raise
        files.inherit(replace(saved, began=time.time()), accept_edits=True)
        changed = edit.path if isinstance(edit, Edited) else edit.reason
        return f"{changed} has changed since the checkpoint"
    return None


def check(world: "World", folder: Path, index: stored.Index) -> None:
    """Raises `Damaged` before anything is filled, so that another checkpoint can still be read."""

    def check_share() -> None:
        for rank in range(world.rank, len(index.files), world.size):
            stored.check_rank(folder, rank, index.files[rank])

    world.each(check_share)
