"""A state's fields, turned into arrays for a source to offer, and filled from one."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from marea.runtime import plain
from marea.runtime.arrival import FieldArrival, check_form
from marea.runtime.boxes import Box, Piece
from marea.runtime.graph import transfer
from marea.runtime.graph.links import Key, Links
from marea.runtime.graph.packing import Packed
from marea.runtime.graph.views import Regions
from marea.runtime.layout import ArrayLayout, Form, Layout, Placement, Trade
from marea.runtime.layouts.objects import Root
from marea.runtime.layouts.pickled import PickledLayout
from marea.runtime.manifest import PLAIN, Field, Manifest, Source
from marea.runtime.memory import touch_pages
from marea.runtime.refusal import Refusal, about_field

if TYPE_CHECKING:
    from marea.runtime.world import World


class Survey(Struct, frozen=True):
    """The distributed fields at one moment."""

    outlines: dict[str, list[Any]]
    """Each rank's outline of each."""
    packed: dict[str, Any]
    """This rank's value as its layout packed it."""


class Fields:
    """Making one, `pack`, `describe` and `fill` are collective: all ranks succeed, or all raise."""

    def __init__(
        self, world: "World", values: MutableMapping[str, Any], holders: Sequence[object] = ()
    ) -> None:
        """`values` stays the state's own, so that rebinding is seen.

        `holders` are the objects that have the fields as attributes. A field may refer to them.
        """
        self._world, self._values, self._holders = world, values, holders
        self._layouts: dict[str, Layout[Any]] = {}
        self._given: dict[str, object] = {}
        self.linked: dict[str, set[str]] = {}
        """For each plain field, the distributed ones that it referred to at the last `pack`."""
        world.each(self._unwrap)
        self._look_at_setup()
        world.each(self._number_objects)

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
        other._look_at_setup()
        return other

    def adopt(self, filled: "Fields", manifest: Manifest) -> None:
        """Take the distributed values of what `remade` gave."""
        for name in self._layouts.keys() - self._roots():
            self._keep(name, filled._values[name], manifest.fields[name])

    def links(self) -> Links:
        """It tells which objects are distributed fields as they now stand, or views of them."""
        values: dict[Key, Any] = {}
        for name, layout in self._layouts.items():
            if not isinstance(layout, Root):
                values[name, None] = value = self._values.get(name)
                values |= {(name, part): each for part, each in layout.arrays(value).items()}
        return Links(values, self._holders)

    def distributed(self) -> dict[str, Placement]:
        """Where this rank's part of each field with a layout lies. It is collective.

        Nothing is pickled, so a field of Python objects has its form here, but no data.
        """
        return self._place(self._survey(set()))

    def pack(self) -> dict[str, Placement]:
        """Every field as it stands, and every part of one, with views of what this rank gives."""
        placements = {}
        for name, placed in self._place(self._survey(self._layouts.keys() - self._roots())).items():
            placements[name] = placed
            if not isinstance(self._layouts[name], Root):
                placements |= {f"{name}/{part}": each for part, each in placed.parts.items()}
        placements |= dict.fromkeys(self._plain(), Placement(Form(PLAIN, (0,), "uint8"), [], []))
        return placements | self._pack_graph()

    def why_unsendable(self) -> str | None:
        """What would stop `pack`, apart from values that differ between ranks. It is collective."""
        try:
            self._survey(self._layouts.keys() - self._roots())
            self._world.each(lambda: bool(self._pack_plain(digest=False)))
        except Refusal as refusal:
            return refusal.reason
        return None

    def _pack_plain(self, *, digest: bool) -> Packed:
        private = {name: self._values.get(name) for name in self._roots() if not self._world.rank}
        pieced = {
            name: self._values.get(name)
            for name, layout in self._layouts.items()
            if isinstance(layout, PickledLayout) and not isinstance(layout, Root)
        }
        return self._graph.pack(self._plain(), private, pieced, self.links(), digest=digest)

    def _pack_graph(self) -> dict[str, Placement]:
        world, packed = self._world, list[Packed]()

        def pack() -> tuple[dict[str, bytes], dict[str, set[str]], dict[str, Form]]:
            packed.append(graph := self._pack_plain(digest=world.size > 1))
            parts = {} if world.rank else transfer.place(graph)
            return graph.digests, graph.linked, {name: each.form for name, each in parts.items()}

        digests, linked, forms = zip(*world.each(pack), strict=True)
        self.linked = linked[0]
        unlike = [name for name in digests[0] if len({each[name] for each in digests}) > 1]
        if unlike:
            self._graph.compare(world, {name: self._values[name] for name in unlike}, self.links())
        if world.rank == 0:
            return transfer.place(packed[0])
        return {name: Placement(form, [], []) for name, form in forms[0].items()}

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
        before = self.links()
        self.fill_distributed(source)
        self._world.each(lambda: self.fill_plain(source, before))

    def fill_distributed(self, source: Source) -> None:
        world = self._world
        fields = {name: each for name, each in source.manifest.fields.items() if "/" not in name}
        in_graph = set(self._roots() if transfer.has_graph(source.manifest) else ())
        taken: dict[str, object] = {}

        def take() -> None:
            self._make_room(fields)
            for name, layout in self._layouts.items():
                if name not in in_graph:
                    arrival = FieldArrival(source, name, world.rank, world.size)
                    with about_field(name):
                        taken[name] = layout.take(self._values[name], self._outlines[name], arrival)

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

    def fill_plain(self, source: Source, before: Links) -> None:
        """`before` has the distributed fields as the set-up made them. This is not collective."""
        fields = source.manifest.fields
        for name in self._values.keys() - fields.keys():
            del self._values[name]
        if transfer.has_graph(source.manifest):
            self._values.update(self._graph.fill(source, self._world.rank, before, self.links()))
            return
        for name in (name for name, field in fields.items() if field.form.layout == PLAIN):
            with about_field(name):
                rows = range(fields[name].form.shape[0])
                value = plain.load(FieldArrival(source, name, 0, 1).rows("", rows, np.uint8).data)
                made = None if fields[name].rebound else self._values.get(name)
                self._values[name] = plain.refill(made, value, deep=False)

    def _keep(self, name: str, value: object, field: Field) -> None:
        if not field.rebound and name in self._given:
            value = self._given[name] = plain.refill(self._given[name], value, deep=False)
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

    def _look_at_setup(self) -> None:
        survey = self._survey(set())
        self._outlines = survey.outlines
        self._forms = {name: each.form for name, each in self._place(survey).items()}

    def _number_objects(self) -> None:
        roots = {name: self._values[name] for name in self._roots()}
        self._graph = transfer.Graph(self._plain() | roots, self.links())

    def _survey(self, in_full: Set[str]) -> Survey:
        """Of a field that is not wanted `in_full`, it may have only the form."""
        packed: dict[str, Any] = {}

        def outline() -> dict[str, tuple[str, object]]:
            mine: dict[str, tuple[str, object]] = {}
            for name in dict.fromkeys([*self._layouts, *self._values]):
                with about_field(name):
                    if "/" in name:
                        raise Refusal("has a slash in its name; give it another")
                    if layout := self._layouts.get(name):
                        pack = layout.pack if name in in_full else layout.sketch
                        packed[name] = pack(self._values.get(name), self._world.rank)
                        mine[name] = type(layout).__name__, layout.outline(packed[name])
                    else:
                        mine[name] = PLAIN, None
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
        return Survey({name: [other[name][1] for other in ranks] for name in packed}, packed)

    def _place(self, survey: Survey) -> dict[str, Placement]:
        placed = {}

        def place() -> None:
            for name, layout in self._layouts.items():
                with about_field(name):
                    outlines, rank = survey.outlines[name], self._world.rank
                    placed[name] = layout.place(survey.packed[name], outlines, rank)

        self._world.each(place)
        return placed

    def _plain(self) -> dict[str, Any]:
        """They are sorted, since the ranks may have added them in different orders."""
        return {
            name: self._values[name] for name in sorted(self._values.keys() - self._layouts.keys())
        }

    def _roots(self) -> list[str]:
        return [name for name, each in self._layouts.items() if isinstance(each, Root)]

    def _arrays(self) -> list[str]:
        return [name for name, each in self._layouts.items() if isinstance(each, ArrayLayout)]

    def _overlaps(self) -> Iterator[tuple[str, str]]:
        """Each array field that shares memory with an earlier one, and the first of those."""
        names = self._arrays()
        regions = Regions({index: self._values[name] for index, name in enumerate(names)})
        for index, name in enumerate(names):
            if (first := min(regions.sharing(self._values[name]), default=index)) < index:
                yield name, names[first]
