"""How `pickle` takes an object apart, and when it can be left to do so by itself."""

import copyreg
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from marea.runtime.graph.anatomy import SCALARS
from marea.runtime.randomness import RankGenerator

NEW_OBJECT: Any = copyreg.__newobj__  # type: ignore[attr-defined]
SHORTEST_BULK, DEEPEST_BULK = 100, 6
"""In items, and in levels of nesting."""
_HELD_ONCE = max(map(sys.getrefcount, [[]])) + 1


class Reduction(NamedTuple):
    """An object as `pickle` takes it apart."""

    make: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: Any = None
    pairs: Any = None
    set_state: Any = None


def reduce(value: Any) -> Reduction | None:
    """This gives None for an object that `pickle` sends by its name."""
    cls = type(value)
    reducer = RankGenerator.reduce_to_seed if cls is RankGenerator else None
    reducer = reducer or copyreg.dispatch_table.get(cls)  # type: ignore[assignment]
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return None
    found = Reduction(*parts)
    if found.items is None and found.pairs is None:
        return found
    return found._replace(items=list(found.items or ()), pairs=list(found.pairs or ()))


def is_bulk(value: Any) -> bool:
    """Whether it is a long list or dictionary of data that nothing else holds, such as a history.

    Such a value can be pickled by itself, with no look at each object in it.
    """
    if type(value) not in (list, dict) or len(value) < SHORTEST_BULK:
        return False
    level, is_shared = [value], False
    for _ in range(DEEPEST_BULK):
        inner = gc.get_referents(*level)
        kinds = set(map(type, inner)) - SCALARS
        if not kinds:
            return True
        if not kinds <= {list, dict, tuple}:
            return False
        level = [each for each in inner if type(each) in kinds]
        del inner
        is_shared = is_shared or max(map(sys.getrefcount, level)) > _HELD_ONCE
        if is_shared and kinds != {tuple}:
            return False
    return False


@contextmanager
def without_collection() -> Iterator[None]:
    """Python's collector would search the whole program again for each few objects made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
