"""Which arrays share memory, and how to make an array that lies in another as one once did."""

import bisect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from marea.runtime import memory
from marea.runtime.layout import Array

Key = TypeVar("Key")


class Geometry(NamedTuple):
    """How an array lies in the memory of another, its host."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    offset: int
    """The bytes from the host's first cell to its own."""


def geometry(array: Array, host: Array) -> Geometry:
    offset = 0 if array is host else array.ctypes.data - host.ctypes.data
    return Geometry(array.shape, array.dtype, array.strides, offset)


def owner(array: Array) -> Array:
    """The last array in the chain of bases."""
    base: Any = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return array


def as_raw(host: Array) -> Array | None:
    """The host's own bytes, or None if its cells have gaps between them or run backwards."""
    ordered = np.asarray(host).transpose(memory.memory_order(host))
    if not ordered.flags.c_contiguous or host.dtype.hasobject:
        return None
    return ordered.reshape(-1).view(np.uint8)


def view(host: Array, where: Geometry) -> Array:
    """An array in the memory of the host's owner. NumPy checks that it lies within that."""
    whole = owner(host)
    offset = host.ctypes.data - whole.ctypes.data + where.offset
    return np.ndarray(where.shape, where.dtype, as_raw(whole), offset, where.strides)


class Regions(Generic[Key]):
    """Some arrays, sorted by address, so that those which share memory with another are found."""

    def __init__(self, arrays: Mapping[Key, Array]) -> None:
        bounded = [(*byte_bounds(array), key, array) for key, array in arrays.items() if array.size]
        self._regions = sorted(bounded, key=lambda region: region[0])
        self._lows = [region[0] for region in self._regions]
        self._reach = list(itertools.accumulate((region[1] for region in self._regions), max))

    def sharing(self, array: Array) -> Iterator[Key]:
        if not self._regions:
            return
        low, high = byte_bounds(array)
        for index in range(bisect.bisect(self._reach, low), bisect.bisect_left(self._lows, high)):
            *_, key, other = self._regions[index]
            if np.shares_memory(array, other):
                yield key
