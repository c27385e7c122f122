"""Single plain values as pickles. The plain fields themselves are sent by `marea.runtime.graph`."""

import copyreg
import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marea.runtime.graph import comparison
from marea.runtime.graph.refill import refill as refill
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
    return not comparison.difference(comparison.describe(one), comparison.describe(other))
