"""`State`: all that must survive a resize, and the loop at whose steps one can happen."""

import itertools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from marea.model.errors import InputError
from marea.runtime.fields import Fields
from marea.runtime.generation import Generation, check_launcher
from marea.runtime.launch import read_launch, resumed
from marea.runtime.layout import Layout
from marea.runtime.refusal import Refusal
from marea.runtime.world import World


class _Process:
    """Kept outside the state, all of whose attribute names belong to the program."""

    has_state = False
    has_loop = False
    generation: Generation | None = None


class State:
    """All that must survive a resize, as attributes. Every rank makes one, once.

    A plain value must be the same on every rank. A distributed one is wrapped here, as in
    `State(u=marea.Block(u))`, and read back bare. Attributes are read at the moment of a resize,
    so they may be rebound or swapped. In a resumed generation this returns filled, arrays in place.
    """

    __module__ = "marea"

    def __init__(self, /, **fields: Any) -> None:
        if "steps" in fields:
            raise InputError(_RESERVED)
        if _Process.has_state:
            raise InputError(
                "a program has one marea.State; put all that must survive in the first"
            )
        launch = read_launch()
        if launch:
            check_launcher(launch)
        vars(self).update(fields)
        world = World()
        try:
            held = Fields(world, vars(self))
            generation = Generation(launch, world, held) if launch else None
        except Refusal as refusal:
            raise InputError(refusal.reason) from None
        _Process.has_state = True
        _Process.generation = generation
        if generation and resumed():
            generation.take_over()

    def steps(self, n: int | None = None) -> Iterator[int]:
        """Count like `range(n)`, from where the last generation stopped; without `n`, for ever.

        A resize happens between two steps, and raises `marea.Retired` in the old generation.
        All ranks must take the same steps, and `break` together.
        """
        total = None if n is None else operator.index(n)
        if _Process.has_loop:
            raise InputError(
                "a program has one steps() loop; keep its phase in the State, and branch on that"
            )
        _Process.has_loop = True
        if _Process.generation:
            return _Process.generation.steps(total)
        return itertools.count() if total is None else iter(range(total))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "steps":
            raise InputError(_RESERVED)
        if isinstance(value, Layout):
            raise InputError(f"state.{name} can be wrapped only in State(…); assign the bare array")
        self.__dict__[name] = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


_RESERVED = "`steps` is State's own method; give the field another name"
