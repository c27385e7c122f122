"""Boxes of a global index space, and the one planner that every layout and mechanism uses."""

import math
from collections.abc import Iterable

from msgspec import Struct

from marea.runtime.refusal import Refusal


class Box(Struct, frozen=True, array_like=True):
    """From `start` up to `stop` on each axis. Outer ghost cells have indices outside the shape."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @property
    def cells(self) -> int:
        return math.prod(
            max(0, high - low) for low, high in zip(self.start, self.stop, strict=True)
        )

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def __and__(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.start, other.start)), tuple(map(min, self.stop, other.stop)))

    def within(self, outer: "Box") -> "Box":
        """The same cells, counted from the corner of `outer`."""
        return Box(
            tuple(index - corner for index, corner in zip(self.start, outer.start, strict=True)),
            tuple(index - corner for index, corner in zip(self.stop, outer.start, strict=True)),
        )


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


def plan(wanted: Box, pieces: Iterable[Piece]) -> list[Move]:
    """The moves that fill each cell of `wanted` once."""
    moves = [
        Move(piece, common.within(piece.box), common.within(wanted))
        for piece in pieces
        if (common := piece.box & wanted).cells
    ]
    if missing := wanted.cells - sum(move.target.cells for move in moves):
        raise Refusal(f"has {missing} cells that no old rank holds", size_unfit=True)
    return moves
