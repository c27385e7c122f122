"""Boxes of a global index space, and the one planner that every layout and mechanism uses."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from marea.runtime.refusal import Refusal

LEAF_PIECES = 8
"""So few pieces are compared one by one."""


class Box(Struct, frozen=True, array_like=True):
    """From `start` up to `stop` on each axis. Outer ghost cells have indices outside the shape."""

    start: tuple[int, ...]
    stop: tuple[int, ...]
    step: tuple[int, ...] | None = None
    """Only in a cyclic layout, where a rank has every so-manyth index."""

    @classmethod
    def of(cls, axes: Iterable[range]) -> "Box":
        ranges = list(axes)
        step = tuple(axis.step for axis in ranges)
        return cls(
            tuple(axis.start for axis in ranges),
            tuple(axis.stop for axis in ranges),
            step if max(step, default=1) > 1 else None,
        )

    @property
    def axes(self) -> tuple[range, ...]:
        return tuple(map(range, self.start, self.stop, self.step or (1,) * len(self.start)))

    @property
    def cells(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(axis.start, axis.stop, axis.step) for axis in self.axes)

    def __and__(self, other: "Box") -> "Box":
        return Box.of(map(_common, self.axes, other.axes))

    def within(self, outer: "Box") -> "Box":
        """The same cells, as indices of an array that holds the cells of `outer`."""
        return Box.of(
            range(whole.index(part[0]), whole.index(part[-1]) + 1, part.step // whole.step)
            for part, whole in zip(self.axes, outer.axes, strict=True)
        )


def _common(one: range, other: range) -> range:
    """By the Chinese remainder theorem, since a search would take as long as the grid is wide."""
    shared = math.gcd(one.step, other.step)
    gap, apart = divmod(other.start - one.start, shared)
    if apart:
        return range(0)
    index = one.start + one.step * gap * pow(one.step // shared, -1, other.step // shared)
    low, step = max(one.start, other.start), math.lcm(one.step, other.step)
    return range(low + (index - low) % step, min(one.stop, other.stop), step)


class Piece(Struct, frozen=True, array_like=True):
    """A box that an old rank holds. The pieces of one field never overlap."""

    rank: int
    number: int
    """Its place among all the arrays that this rank offers."""
    box: Box


class Move(Struct, frozen=True):
    piece: Piece
    source: Box
    """Within the piece."""
    target: Box
    """Within the wanted box."""


class Planner:
    """Finds who holds a box, in a tree of bounding boxes, without a look at every piece."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        starts = np.array([piece.box.start for piece in pieces], np.int64)
        stops = np.array([piece.box.stop for piece in pieces], np.int64)
        self._root = _Branch(np.arange(len(pieces)), starts, stops)

    def meet(self, wanted: Box) -> list[Move]:
        """A move from each piece that has cells of `wanted`."""
        near = (self._pieces[number] for number in self._root.near(wanted))
        return [
            Move(piece, common.within(piece.box), common.within(wanted))
            for piece in near
            if (common := piece.box & wanted).cells
        ]

    def plan(self, wanted: Box) -> list[Move]:
        """The moves that fill each cell of `wanted` once."""
        moves = self.meet(wanted)
        if missing := wanted.cells - sum(move.target.cells for move in moves):
            raise Refusal(f"has {missing} cells that no old rank holds", size_unfit=True)
        return moves


class _Branch:
    """Is split only when a search enters it."""

    def __init__(
        self, numbers: NDArray[np.int64], starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> None:
        self._numbers, self._starts, self._stops = numbers, starts, stops

    def near(self, box: Box) -> Iterator[int]:
        if len(self._numbers) <= LEAF_PIECES:
            yield from self._numbers.tolist()
        elif (self._bounds & box).cells:
            for half in self._halves:
                yield from half.near(box)

    @cached_property
    def _bounds(self) -> Box:
        return Box(tuple(self._starts.min(0).tolist()), tuple(self._stops.max(0).tolist()))

    @cached_property
    def _halves(self) -> list["_Branch"]:
        # Measured in pieces, not cells, lest thin pieces be cut along their length.
        spread = np.ptp(self._starts, axis=0) / (1 + (self._stops - self._starts).mean(0))
        order = np.argsort(self._starts[:, spread.argmax()], kind="stable")
        return [
            _Branch(self._numbers[half], self._starts[half], self._stops[half])
            for half in np.array_split(order, 2)
        ]


def share(count: int, rank: int, ranks: int) -> range:
    """One rank's part of `count` things: as even as can be, with any empty parts last."""
    each, extra = divmod(count, ranks)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))
