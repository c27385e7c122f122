"""A state's fields, turned into arrays for a source to offer, and filled from one."""

import hashlib
import reprlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from marea.model.units import plural
from marea.runtime import plain
from marea.runtime.boxes import Box, Piece, plan
from marea.runtime.layout import Form, Layout, Patch, Placement
from marea.runtime.manifest import PLAIN, Field, Source
from marea.runtime.memory import touch_pages
from marea.runtime.refusal import Refusal, about_field
from marea.runtime.world import World


class Survey(Struct, frozen=True):
    """The fields at one moment."""

    outlines: dict[str, list[Any]]
    """Each rank's outline of a distributed value, or digest of a plain one."""
    pickles: dict[str, bytes]


class Fields:
    """Making one, `pack` and `describe` are collective: all ranks succeed, or all raise."""

    def __init__(self, world: World, values: dict[str, Any]) -> None:
        """`values` stays the state's own dictionary, so that rebinding is seen."""
        self._world = world
        self._values = values
        self._layouts: dict[str, Layout[Any]] = {}
        self._given: dict[str, object] = {}
        world.each(self._unwrap)
        self._first = self._survey()
        self._first.pickles.clear()
        for name in self._layouts:
            self._place(name, self._first)

    def pack(self) -> dict[str, Placement]:
        """Every field as it stands, with views of what this rank gives."""
        survey = self._survey()
        placements = {}
        for name in survey.outlines:
            if name in self._layouts:
                placements[name] = self._place(name, survey)
                continue
            if len(set(survey.outlines[name])) > 1:
                self._compare(name, survey.pickles[name])
            whole = _bytes_patch(np.frombuffer(survey.pickles[name], np.uint8))
            held = [whole] if self._world.rank == 0 else []
            placements[name] = Placement(Form(PLAIN, whole.box.stop, "uint8"), held, [])
        return placements

    def describe(self, placements: dict[str, Placement]) -> dict[str, Field]:
        """A rank's pieces are numbered in the order of `placements`."""

        def report() -> tuple[list[tuple[str, Box]], dict[str, str]]:
            boxes = [(name, patch.box) for name in placements for patch in placements[name].held]
            return boxes, dict(self._overlaps())

        reports = self._world.each(report)
        overlaps = {name: other for _, found in reports for name, other in found.items()}
        fields = {
            name: Field(
                placement.form,
                pieces=[],
                rebound=name not in self._given or self._given[name] is not self._values[name],
                overlaps=overlaps.get(name),
            )
            for name, placement in placements.items()
        }
        for rank, (boxes, _) in enumerate(reports):
            for number, (name, box) in enumerate(boxes):
                fields[name].pieces.append(Piece(rank, number, box))
        return fields

    def prepare(self) -> None:
        """Take the page faults of `fill` now, while the old generation still computes."""
        for name in self._layouts:
            for patch in self._place(name, self._first).wanted:
                touch_pages(patch.cells)

    def fill(self, source: Source) -> None:
        """Take this rank's part of every field."""
        fields = source.manifest.fields
        for name in dict.fromkeys([*self._layouts, *fields]):
            made = self._place(name, self._first).form if name in self._layouts else None
            with about_field(name):
                _check_form(fields[name].form if name in fields else None, made, self._world.size)
        # After `p = r` in the set-up, filling both in place would lose one.
        for name, other in self._overlaps():
            if fields[name].overlaps != other:
                self._values[name] = np.empty_like(self._values[name])
        for name in self._values.keys() - fields.keys():
            del self._values[name]
        for name, field in fields.items():
            if name in self._layouts:
                for patch in self._place(name, self._first).wanted:
                    _fetch(name, patch, source)
            else:
                patch = _bytes_patch(np.empty(field.form.shape, np.uint8))
                _fetch(name, patch, source)
                with about_field(name):
                    value = plain.load(patch.cells.data)
                if not field.rebound and name in self._given:
                    value = self._given[name] = plain.refill(self._given[name], value)
                self._values[name] = value

    def _unwrap(self) -> None:
        for name, value in self._values.items():
            with about_field(name):
                if isinstance(value, Layout):
                    self._layouts[name] = value
                    self._values[name] = bare = value.unwrap()
                    if isinstance(bare, np.ndarray) and not bare.flags.writeable:
                        raise Refusal("is read-only, so it could not be filled; pass a copy")
                elif plain.hides_layout(value):
                    raise Refusal("has a Block inside it; give each Block a field of its own")
                else:
                    self._given[name] = value

    def _survey(self) -> Survey:
        pickles = {}

        def outline() -> dict[str, object]:
            mine: dict[str, object] = {}
            for name in dict.fromkeys([*self._layouts, *self._values]):
                with about_field(name):
                    if name in self._layouts:
                        mine[name] = self._layouts[name].outline(self._values.get(name))
                    else:
                        pickles[name] = plain.dump(self._values[name])
                        mine[name] = hashlib.sha256(pickles[name]).digest()
            return mine

        ranks = self._world.each(outline)
        first = ranks[0]
        for rank, other in enumerate(ranks):
            for name in sorted(first.keys() | other.keys()):
                if type(first.get(name)) is not type(other.get(name)):
                    raise Refusal(
                        f"state.{name} is missing, or is another kind of field, on one of "
                        f"ranks 0 and {rank}; all ranks must have the same fields"
                    )
        return Survey({name: [other[name] for other in ranks] for name in first}, pickles)

    def _place(self, name: str, survey: Survey) -> Placement:
        with about_field(name):
            return self._layouts[name].place(
                self._values[name], survey.outlines[name], self._world.rank
            )

    def _compare(self, name: str, pickled: bytes) -> None:
        theirs = self._world.first(lambda: pickled)

        def check() -> None:
            first, mine = plain.load(theirs), self._values[name]
            if pickled != theirs and not plain.same(first, mine):
                raise Refusal(
                    f"is {reprlib.repr(first)} on rank 0 but {reprlib.repr(mine)} on rank "
                    f"{self._world.rank}; a plain value must be the same on every rank, "
                    "so reduce it or make it a Block"
                )

        with about_field(name):
            self._world.each(check)

    def _overlaps(self) -> Iterator[tuple[str, str]]:
        names = list(self._layouts)
        for index, name in enumerate(names):
            for other in names[:index]:
                if np.shares_memory(self._values[name], self._values[other]):
                    yield name, other
                    break


def _bytes_patch(cells: np.ndarray) -> Patch:
    return Patch(Box((0,), cells.shape), cells)


def _fetch(name: str, patch: Patch, source: Source) -> None:
    with about_field(name):
        moves = plan(patch.box, source.manifest.fields[name].pieces)
    for move in moves:
        source.read(move.piece, move.source, patch.cells[move.target.slices])


def _check_form(saved: Form | None, made: Form | None, ranks: int) -> None:
    """`made` is None unless the new generation has made the field with a layout."""
    unfit = partial(Refusal, size_unfit=True)
    there = f"on {plural(ranks, 'rank')}"
    if saved is None:
        raise unfit(f"exists {there}, but not in the running job")
    if saved.layout != (made.layout if made else PLAIN):
        raise unfit(f"is {saved.layout}, but {made.layout if made else 'is not one'} {there}")
    if made and made.dtype != saved.dtype:
        raise unfit(f"has dtype {saved.dtype}, but {made.dtype} {there}")
    if made and made.shape != saved.shape:
        raise unfit(
            f"has the global shape {saved.shape}, but {made.shape} {there}; "
            "split the rows with marea.split(n), or submit with --sizes to leave this size out"
        )
