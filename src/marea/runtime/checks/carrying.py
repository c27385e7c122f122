"""Sends variables that were left out of the state along with it, where the checks have found that
to be right."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from marea.runtime import plain
from marea.runtime.checks import objects
from marea.runtime.checks.variables import Search
from marea.runtime.refusal import Refusal

MAX_BYTES = 1 << 24
"""Of one variable. A larger one belongs in the state."""


def can_carry(search: Search, name: str) -> bool:
    value = search.variables[name].value
    if objects.generator_state(value) is not None:
        return True
    array = objects.as_array(value) if not isinstance(value, objects.ATOMS) else None
    if not search.can_assign(name) or (array is not None and array.nbytes > MAX_BYTES):
        return False
    # A copy of an iterator would not be the one that the loop is going through.
    with suppress(Refusal):
        return not hasattr(value, "__next__") and len(plain.dump(value)) <= MAX_BYTES
    return False


def pack(search: Search, names: Collection[str], optional: Collection[str]) -> bytes | None:
    """Rank 0's values. An `optional` one is harmless to lose, and is left out if it cannot go."""
    parcels = {}
    for name in names:
        if name in search.variables and can_carry(search, name):
            value = search.variables[name].value
            state = objects.generator_state(value)
            parcels[name] = name in optional, plain.dump(value if state is None else state)
    return plain.dump(parcels) if parcels else None


def unpack(search: Search, packed: bytes) -> list[str]:
    """Put the values into the new generation's variables, and give the names of those needed."""
    parcels = plain.load(packed)
    assert isinstance(parcels, dict)
    for name, (optional, pickled) in parcels.items():
        made = search.variables[name].value if name in search.variables else None
        if not optional:
            _put(search, name, made, plain.load(pickled))
            continue
        with suppress(Exception):
            arrived = plain.load(pickled)
            if not isinstance(made, np.ndarray) or made.shape == np.shape(arrived):  # type: ignore[arg-type]
                _put(search, name, made, arrived)
    return list(parcels)


def _put(search: Search, name: str, made: object, arrived: object) -> None:
    if objects.generator_state(made) is not None:
        objects.set_generator_state(made, arrived)
    elif (value := plain.refill(made, arrived)) is not made or name not in search.variables:
        search.assign(name, value)
