"""Plain values: the same on every rank, and sent as pickles."""

import copyreg
import io
import pickle
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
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
    elif type(made) in (list, bytearray, deque):
        made.clear()
        made.extend(arrived)
    elif type(made) in (dict, set, Counter, defaultdict, OrderedDict):
        made.clear()
        made.update(arrived)
    elif isinstance(made, np.random.Generator):
        np.random.Generator.__init__(made, arrived.bit_generator)  # With what `spawn` counts.
    elif type(made) is np.random.RandomState:
        made.set_state(arrived.get_state(legacy=False))
    elif type(made) is random.Random:
        made.setstate(arrived.getstate())
    elif _is_only_attributes(arrived):
        vars(made).clear()
        vars(made).update(vars(arrived))
    else:
        return arrived
    return made


def _is_only_attributes(value: Any) -> bool:
    """An ordinary object, none of whose attributes leads back to it."""
    kind: Any = type(value)
    ordinary = kind is SimpleNamespace or (
        kind.__new__ is object.__new__
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind.__reduce__ is object.__reduce__
        and not hasattr(kind, "__setstate__")
        and kind.__getstate__ is object.__getstate__
        and isinstance(value.__getstate__(), dict)
    )
    met = []

    class Searcher(pickle.Pickler):
        def persistent_id(self, obj: Any) -> None:
            if obj is value:
                met.append(obj)

    if ordinary:
        Searcher(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(vars(value))
    return ordinary and not met
