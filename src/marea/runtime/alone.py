"""A program outside the queue that keeps its own checkpoints, and resumes from the newest."""

import itertools
import math
import os
import sys
import time
from array import array
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from marea.model.errors import InputError
from marea.protocol import runtime as protocol
from marea.protocol.folder_lock import FolderInUse
from marea.protocol.shelf import Shelf
from marea.runtime import checkpoint, output, randomness, saving
from marea.runtime.checks.carrying import Carrier
from marea.runtime.fields import Fields
from marea.runtime.files import JobFiles
from marea.runtime.inputs import CHECKPOINT_WAIT_SECONDS
from marea.runtime.launch import resumed
from marea.runtime.pace import Pace
from marea.runtime.refusal import Refusal
from marea.runtime.world import World


class Alone:
    """Stands where a `Generation` would. Every method is collective."""

    def __init__(self, shelf: Shelf, world: World, fields: Fields) -> None:
        self._shelf = shelf
        self._world = world
        self._fields = fields
        self._files = JobFiles(world)
        self._every = _period()
        self._first_step = 0
        self._carrier = Carrier(fields)
        self._carried: bytes | None = None
        """What the queue has put into a checkpoint beside the state."""
        saving.catch_signal()
        # Better now than at the first checkpoint, hours from now.
        world.first(self._check_folder)

    def take_over(self) -> None:
        world, shelf = self._world, self._shelf
        for step in world.first(shelf.steps):
            try:
                self._fill(step)
            except checkpoint.Damaged as damage:
                self._say(f"warning: {damage}")
                if world.first(shelf.steps) != [step]:
                    world.first(partial(shelf.set_aside, step))
            except Refusal as refusal:
                raise InputError(f"cannot resume from {shelf.path(step)}: {refusal}") from None
            else:
                self._say(f"resuming at step {step}, from {shelf.path(step)}")
                return
        raise InputError(f"no checkpoint in {shelf.folder} is whole; remove it to begin again")

    def steps(self, total: int | None) -> Iterator[int]:
        """Unlike a resize, a new run may ask for more steps than the one that it continues."""
        first = self._first_step
        self._files.enter_loop()
        self._carrier.unpack(self._carried)
        pace, due = Pace(first), time.monotonic() + self._every
        word = array("q", [first + 1, False])
        for step in itertools.count(first) if total is None else range(first, total):
            if step == word[0] or saving.Wanted.by_program:
                saving.check_all_want_it(self._world, step)
                if self._world.rank == 0:
                    word[0] = step + pace.steps_to_next_check(step)
                    word[1] = saving.take_wish() or time.monotonic() >= due
                self._world.comm.Bcast(word)
                saving.Wanted.by_program = False
                if word[1]:
                    self._save(step, total)
                    pace, due = Pace(step), time.monotonic() + self._every
            yield step

    def _check_folder(self) -> None:
        try:
            was_empty = not (resumed() or self._shelf.steps())
            self._shelf.new_draft()
            if was_empty and self._shelf.steps():
                raise FolderInUse("another run has just saved itself there")
        except OSError as error:
            raise Refusal(
                f"cannot keep checkpoints in {self._shelf.folder}: {error.strerror}; "
                f"set {protocol.CHECKPOINT_DIR} to another folder"
            ) from None
        self._shelf.drop_drafts()
        if not resumed():
            self._shelf.begin(again=False)

    def _fill(self, step: int) -> None:
        folder = self._shelf.path(step)
        index = self._world.first(lambda: checkpoint.read_index(folder))
        saving.check(self._world, folder, index)
        with closing(checkpoint.Checkpoint(folder, index)) as source:
            if warning := saving.inherit(self._files, index.manifest, new_run=True):
                self._say(f"warning: {warning}")
            randomness.resume_at(index.manifest.step)
            self._fields.fill(source)
        self._files.resume(str(folder))
        self._first_step, self._carried = index.manifest.step, index.manifest.carried

    def _save(self, step: int, total: int | None) -> None:
        world, shelf = self._world, self._shelf
        output.flush_streams()
        try:
            self._files.inputs.share_checksums(CHECKPOINT_WAIT_SECONDS)
            manifest, arrays = saving.capture(self._fields, self._files, step, total)
            manifest = replace(manifest, carried=world.first(self._carrier.pack))
            saving.save(world, manifest, arrays, world.first(shelf.new_draft))
            world.first(lambda: shelf.keep_draft(step))
        except Refusal as refusal:
            self._say(f"warning: no checkpoint was written at step {step}: {refusal}")

    def _say(self, text: str) -> None:
        if self._world.rank == 0:
            print(f"marea: {text}", file=sys.stderr, flush=True)


def _period() -> float:
    text = os.environ.get(protocol.CHECKPOINT_EVERY) or "inf"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise InputError(f"{protocol.CHECKPOINT_EVERY} is {text!r}; give seconds, as in 600")
    return seconds
