"""Plain values: the same on every rank, and sent as pickles."""

import copyreg
import io
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from marea.runtime.layout import Layout
from marea.runtime.randomness import RankGenerator
from marea.runtime.refusal import Refusal


def dump(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    pickler.dispatch_table = copyreg.dispatch_table | {RankGenerator: RankGenerator.reduce_to_seed}
    with sending():
        pickler.dump(value)
    return buffer.getvalue()


@contextmanager
def sending() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Refusal(f"cannot be sent ({error}); make it in the set-up, outside State") from None


def load(pickled: bytes | memoryview) -> object:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise Refusal(f"cannot be rebuilt ({error}); define its class before State") from None


def hidden_layout(value: object) -> str | None:
    """The kind of a layout that sits in a container, where it would be taken for a plain value."""
    if not isinstance(value, list | tuple | dict):
        return None
    items = value.values() if isinstance(value, dict) else value
    return next((type(item).__name__ for item in items if isinstance(item, Layout)), None)


def same(one: Any, other: Any) -> bool:
    """Equality for values whose pickles differ, as those of equal sets and dictionaries may."""
    if dump(one) == dump(other):
        return True
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=np.asarray(one).dtype.kind in "fc")
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(same, one, other))
    if type(one) is type(other) and getattr(one, "__dict__", None) and not isinstance(one, set):
        return same(one.__reduce_ex__(5)[1:3], other.__reduce_ex__(5)[1:3])
    return bool(one == other)


def refill(made: Any, arrived: Any) -> object:
    """Put what arrived into the object that the set-up made, if that is of a kind that allows it.

    The program's other names for that object then stay right.
    """
    if made is arrived or type(made) is not type(arrived):
        return arrived
    if type(made) is np.ndarray:
        if (made.shape, made.dtype) != (arrived.shape, arrived.dtype) or not made.flags.writeable:
            return arrived
        made[...] = arrived
    elif type(made) is list:
        made[:] = arrived
    elif type(made) in (dict, set, Counter):
        made.clear()
        made.update(arrived)
    elif isinstance(made, np.random.Generator):
        made.bit_generator.state = arrived.bit_generator.state
    else:
        return arrived
    return made
