"""The description of a paused state, and what a new generation needs of the place that holds it."""

from typing import Protocol

from msgspec import Struct

from marea.runtime.boxes import Box, Piece
from marea.runtime.layout import Array, Form

PLAIN = "a plain value"
"""The layout of a field that has no cells of its own, since it is a part of the graph."""


class Field(Struct, frozen=True):
    form: Form
    pieces: list[Piece]
    rebound: bool = False
    """A distributed value is no longer the object that was given to `State`."""
    overlaps: str | None = None
    """An earlier field whose memory this one shares."""


class Output(Struct, frozen=True, array_like=True):
    """A file that goes on in a new generation, as it was when the state was saved."""

    size: int
    is_open: bool
    grows: bool = True
    """The steps add to it, so a run that goes back to this state must cut it back."""
    prefaced: bool = False
    """The generation that first opened it wrote to it before the loop."""
    appended: bool = True
    """It was opened for appending, so other jobs may be adding to it too."""
    rewritten: bool = False
    """The steps begin it anew again and again, whether or not they close it."""
    position: int | None = None
    """Where the next write would have gone, if only one handle was open."""


class Files(Struct, frozen=True):
    """What a Python program has done with files. Paths are absolute."""

    began: float
    """When the first generation ended its set-up."""
    read: dict[str, str]
    """Its code and its set-up's input, each with a stamp as in `marea.runtime.stamps`."""
    written: list[str]
    """The job's own files, which it may change."""
    outputs: dict[str, Output]
    folder: str
    """Where it began."""
    held: list[str] = []
    """The files that were open for writing but cannot go on by themselves, such as h5py's."""
    printed: list[int] = []
    """A checksum of each line that the first generation printed between `State` and the loop, and
    of the name of each thing that it wrote to an HDF5 file there."""


class Manifest(Struct, frozen=True):
    step: int
    total_steps: int | None
    fields: dict[str, Field]
    files: Files | None = None
    loads: bytes | None = None
    """What each chunk cost, in a Python program that times them."""
    carried: bytes | None = None
    """The variables outside the state that go along with it, as `checks.carrying` packs them."""


class Extent(Struct, frozen=True, array_like=True):
    """Where an array lies, in a process's memory or in a file."""

    offset: int
    strides: tuple[int, ...]

    def corner(self, box: Box) -> int:
        return self.offset + sum(i * step for i, step in zip(box.start, self.strides, strict=True))

    def strides_of(self, box: Box) -> tuple[int, ...]:
        return tuple(
            axis.step * stride for axis, stride in zip(box.axes, self.strides, strict=True)
        )


class Source(Protocol):
    manifest: Manifest

    def read(self, piece: Piece, box: Box, target: Array) -> None:
        """Copy `box`, counted within `piece`, into `target`."""

    def close(self) -> None: ...
