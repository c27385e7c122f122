"""What a way of distributing a value must say, for the planner to move it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import Struct
from numpy.typing import NDArray

from marea.runtime.boxes import Box

Array: TypeAlias = NDArray[Any]
Outline = TypeVar("Outline")


class Patch(Struct, frozen=True):
    """A box of the global space, and the view of this rank's memory that stands for it."""

    box: Box
    cells: Array


class Form(Struct, frozen=True):
    """What must be the same at every size."""

    layout: str
    shape: tuple[int, ...]
    dtype: str


class Placement(Struct, frozen=True):
    form: Form
    held: list[Patch]
    """What this rank gives. Over all ranks, these cover the space once."""
    wanted: list[Patch]
    """What this rank takes. These may overlap other ranks', as halos do."""


class Layout(ABC, Generic[Outline]):
    """Wraps a distributed value on its way into `State`. Neither method communicates."""

    @abstractmethod
    def unwrap(self) -> object:
        """Give up the bare value. The layout keeps no hold on it, so rebinding frees it."""

    @abstractmethod
    def outline(self, value: object) -> Outline:
        """The little that other ranks need to know of this rank's part. May raise `Refusal`."""

    @abstractmethod
    def place(self, value: Any, outlines: Sequence[Outline], rank: int) -> Placement:
        """Where this rank's part lies. A `Refusal` must be raised on all ranks alike."""
