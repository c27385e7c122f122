"""A state's fields, turned into arrays for a source to offer, and filled from one."""

import copy
import hashlib
import reprlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from marea.runtime import plain
from marea.runtime.arrival import FieldArrival, check_form
from marea.runtime.boxes import Box, Piece
from marea.runtime.layout import ArrayLayout, Form, Layout, Placement, Trade, stacked
from marea.runtime.manifest import PLAIN, Field, Manifest, Source
from marea.runtime.memory import touch_pages
from marea.runtime.refusal import Refusal, about_field

if TYPE_CHECKING:
    from marea.runtime.world import World


class Survey(Struct, frozen=True):
    """The fields at one moment."""

    outlines: dict[str, list[Any]]
    """Each rank's outline of a distributed value, or digest of a plain one."""
    packed: dict[str, Any]
    """This rank's distributed value as its layout packed it, or pickle of a plain one."""


class Fields:
    """Making one, `pack`, `describe` and `fill` are collective: all ranks succeed, or all raise."""

    def __init__(self, world: "World", values: MutableMapping[str, Any]) -> None:
        """`values` stays the state's own, so that rebinding is seen."""
        self._world = world
        self._values = values
        self._layouts: dict[str, Layout[Any]] = {}
        self._given: dict[str, object] = {}
        world.each(self._unwrap)
        first = self._survey()
        self._outlines = first.outlines
        self._forms = {name: each.form for name, each in self._place(first).items()}

    @property
    def world(self) -> "World":
        return self._world

    @property
    def layouts(self) -> Mapping[str, Layout[Any]]:
        return self._layouts

    @property
    def values(self) -> MutableMapping[str, Any]:
        return self._values

    def remade(self, world: "World", made: dict[str, Any]) -> "Fields":
        """For a swap: the same layouts around other values, to be filled while these stay whole."""
        other = copy.copy(self)
        other._world, other._values, other._given = world, made, {}
        survey = other._survey()
        other._outlines = survey.outlines
        other._forms = {name: each.form for name, each in other._place(survey).items()}
        return other

    def adopt(self, filled: "Fields", manifest: Manifest, *, plain_too: bool) -> None:
        """Take the values of what `remade` gave. A rank that has not slept has its plain ones."""
        for name in self._values.keys() - filled._values.keys():
            del self._values[name]
        for name, value in filled._values.items():
            if plain_too or name in self._layouts:
                self._keep(name, value, manifest.fields[name])

    def distributed(self) -> dict[str, Placement]:
        """Where this rank's part of each field with a layout lies. It is collective."""
        return self._place(self._survey())

    def pack(self) -> dict[str, Placement]:
        """Every field as it stands, and every part of one, with views of what this rank gives."""
        survey = self._survey()
        placed = self._place(survey)
        placements = {}
        for name, outlines in survey.outlines.items():
            if name in placed:
                placements[name] = placed[name]
                placements |= {f"{name}/{part}": each for part, each in placed[name].parts.items()}
                continue
            if len(set(outlines)) > 1:
                self._compare(name, survey.packed[name])
            whole = np.frombuffer(survey.packed[name], np.uint8)
            rank = self._world.rank
            placements[name] = stacked(whole[:0] if rank else whole, [len(whole)], rank, PLAIN)
        return placements

    def describe(self, placements: dict[str, Placement]) -> dict[str, Field]:
        """A rank's pieces are numbered in the order of `placements`."""

        def report() -> tuple[list[tuple[str, Box]], dict[str, str], set[str]]:
            boxes = [(name, patch.box) for name in placements for patch in placements[name].held]
            kept = {name for name, given in self._given.items() if self._values.get(name) is given}
            return boxes, dict(self._overlaps()), kept

        boxes, found, kept = zip(*self._world.each(report), strict=True)
        overlaps = {name: other for each in found for name, other in each.items()}
        unchanged = set.intersection(*kept)
        fields = {
            name: Field(placement.form, [], name not in unchanged, overlaps.get(name))
            for name, placement in placements.items()
        }
        for rank, held in enumerate(boxes):
            for number, (name, box) in enumerate(held):
                fields[name].pieces.append(Piece(rank, number, box))
        return fields

    def prepare(self) -> None:
        """Take the page faults of `fill` now, while the old generation still computes."""
        for name in self._arrays():
            outlines, rank = self._outlines[name], self._world.rank
            for patch in self._layouts[name].place(self._values[name], outlines, rank).wanted:
                touch_pages(patch.cells)

    def fill(self, source: Source) -> None:
        """Take this rank's part of every field."""
        world = self._world
        fields = {name: each for name, each in source.manifest.fields.items() if "/" not in name}
        taken: dict[str, object] = {}

        def take() -> None:
            self._make_room(fields)
            for name, field in fields.items():
                arrival = FieldArrival(source, name, world.rank, world.size)
                with about_field(name):
                    if layout := self._layouts.get(name):
                        taken[name] = layout.take(self._values[name], self._outlines[name], arrival)
                    else:
                        pickled = arrival.rows("", range(field.form.shape[0]), np.uint8)
                        taken[name] = plain.load(pickled.data)

        def keep() -> None:
            for name, value in taken.items():
                with about_field(name):
                    if isinstance(value, Trade):
                        value = value.finish(value.columns)
                    self._keep(name, value, fields[name])

        world.each(take)
        for trade in taken.values():
            if isinstance(trade, Trade):
                world.trade(trade.columns, trade.counts)
        world.each(keep)

    def _keep(self, name: str, value: object, field: Field) -> None:
        if not field.rebound and name in self._given:
            value = self._given[name] = plain.refill(self._given[name], value)
        self._values[name] = value

    def _make_room(self, fields: dict[str, Field]) -> None:
        for name in dict.fromkeys([*self._layouts, *fields]):
            saved: Form | None = fields[name].form if name in fields else None
            with about_field(name):
                check_form(saved, self._forms.get(name), self._world.size)
        # After `p = r` in the set-up, filling both in place would lose one.
        for name, other in self._overlaps():
            if fields[name].overlaps != other:
                self._values[name] = np.empty_like(self._values[name])
        for name in self._values.keys() - fields.keys():
            del self._values[name]

    def _unwrap(self) -> None:
        for name, value in self._values.items():
            with about_field(name):
                if isinstance(value, Layout):
                    self._layouts[name] = value
                    self._values[name] = bare = value.unwrap()
                    if value.refills:
                        self._given[name] = bare
                    in_place = isinstance(value, ArrayLayout) and isinstance(bare, np.ndarray)
                    if in_place and not np.asarray(bare).flags.writeable:
                        raise Refusal("is read-only, so it could not be filled; pass a copy")
                elif hidden := plain.hidden_layout(value):
                    raise Refusal(f"has a {hidden} inside it; give each a field of its own")
                else:
                    self._given[name] = value

    def _survey(self) -> Survey:
        packed: dict[str, Any] = {}

        def outline() -> dict[str, tuple[str, object]]:
            mine: dict[str, tuple[str, object]] = {}
            for name in dict.fromkeys([*self._layouts, *self._values]):
                with about_field(name):
                    if "/" in name:
                        raise Refusal("has a slash in its name; give it another")
                    if layout := self._layouts.get(name):
                        packed[name] = layout.pack(self._values.get(name), self._world.rank)
                        mine[name] = type(layout).__name__, layout.outline(packed[name])
                    else:
                        packed[name] = plain.dump(self._values[name])
                        mine[name] = PLAIN, hashlib.sha256(packed[name]).digest()
            return mine

        ranks = self._world.each(outline)
        first = ranks[0]
        for rank, other in enumerate(ranks):
            for name in sorted(first.keys() | other.keys()):
                if name not in first or name not in other or first[name][0] != other[name][0]:
                    raise Refusal(
                        f"state.{name} is missing, or is another kind of field, on one of "
                        f"ranks 0 and {rank}; all ranks must have the same fields"
                    )
        return Survey({name: [other[name][1] for other in ranks] for name in first}, packed)

    def _place(self, survey: Survey) -> dict[str, Placement]:
        placed = {}

        def place() -> None:
            for name, layout in self._layouts.items():
                with about_field(name):
                    outlines, rank = survey.outlines[name], self._world.rank
                    placed[name] = layout.place(survey.packed[name], outlines, rank)

        self._world.each(place)
        return placed

    def _compare(self, name: str, pickled: bytes) -> None:
        theirs = self._world.first(lambda: pickled)

        def check() -> None:
            first, mine = plain.load(theirs), self._values[name]
            if pickled != theirs and not plain.same(first, mine):
                raise Refusal(
                    f"is {reprlib.repr(first)} on rank 0 but {reprlib.repr(mine)} on rank "
                    f"{self._world.rank}; a plain value must be the same on every rank, "
                    "so reduce it, or wrap it in Sum, Root or Block"
                )

        with about_field(name):
            self._world.each(check)

    def _arrays(self) -> list[str]:
        return [name for name, each in self._layouts.items() if isinstance(each, ArrayLayout)]

    def _overlaps(self) -> Iterator[tuple[str, str]]:
        names = self._arrays()
        for index, name in enumerate(names):
            for other in names[:index]:
                if np.shares_memory(self._values[name], self._values[other]):
                    yield name, other
                    break
