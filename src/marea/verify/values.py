"""The first difference between two values, beyond a tolerance."""

import numbers
import reprlib
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from marea.runtime.layout import Array
from marea.verify.snapshot import Foreign, Grid, PerRank


class Tolerance(Struct, frozen=True):
    rtol: float = 0.0
    """Of the largest magnitude in an array, so that cells near zero do not decide."""
    atol: float = 0.0


class Difference(Struct, frozen=True):
    where: str
    expected: str
    found: str
    relative: float | None = None
    """For numbers: the `rtol` that would let it pass."""


def differ(where: str, one: Any, other: Any, tolerance: Tolerance) -> Difference | None:
    return _Walk(tolerance).differ(where, one, other)


class _Walk:
    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._seen: dict[tuple[int, int], object] = {}
        """Objects may refer to each other in a circle."""

    def differ(self, where: str, one: Any, other: Any) -> Difference | None:
        if isinstance(one, Grid) and isinstance(other, Grid):
            return self._arrays(where, one.cells, other.cells, one.origin)
        if _is_numeric(one) and _is_numeric(other):
            return self._arrays(where, np.asarray(one), np.asarray(other), None)
        unequal = Difference(where, reprlib.repr(one), reprlib.repr(other))
        if type(one) is not type(other):
            return unequal
        if one is None or isinstance(one, str | bytes | set | frozenset | type | numbers.Number):
            return None if one == other else unequal
        if (id(one), id(other)) in self._seen:
            return None
        self._seen[id(one), id(other)] = one, other
        if isinstance(one, PerRank):
            same_size = len(one.parts) == len(other.parts)
            return self.differ(f"{where} by rank", one.parts, other.parts) if same_size else None
        if isinstance(one, Foreign):
            return self.differ(where, one.arguments, other.arguments) or self._mappings(
                where, one.contents, other.contents, "{}.{}"
            )
        if isinstance(one, Mapping):
            return self._mappings(where, one, other, "{}[{!r}]")
        if isinstance(one, list | tuple | deque):
            if len(one) != len(other):
                return Difference(f"the length of {where}", str(len(one)), str(len(other)))
            pairs = enumerate(zip(one, other, strict=True))
            return _first(self.differ(f"{where}[{index}]", a, b) for index, (a, b) in pairs)
        if one is other:
            return None
        found = self.differ(where, one.__reduce_ex__(2)[1:3], other.__reduce_ex__(2)[1:3])
        return found and Difference(
            f"a part of {where}", found.expected, found.found, found.relative
        )

    def _mappings(
        self, where: str, one: Mapping[Any, Any], other: Mapping[Any, Any], form: str
    ) -> Difference | None:
        for key in [*one, *other]:
            if key not in one or key not in other:
                sides = (reprlib.repr(s[key]) if key in s else "missing" for s in (one, other))
                return Difference(form.format(where, key), next(sides), next(sides))
        return _first(self.differ(form.format(where, key), one[key], other[key]) for key in one)

    def _arrays(
        self, where: str, one: Array, other: Array, origin: tuple[int, ...] | None
    ) -> Difference | None:
        if one.shape != other.shape:
            return Difference(f"the shape of {where}", str(one.shape), str(other.shape))
        if one.dtype.names or other.dtype.names:
            if one.dtype.names != other.dtype.names:
                return Difference(f"the dtype of {where}", str(one.dtype), str(other.dtype))
            return _first(
                self._arrays(f"{where}[{name!r}]", one[name], other[name], origin)
                for name in one.dtype.names or ()
            )
        if one.dtype.hasobject and one.ndim:
            return self.differ(where, one.tolist(), other.tolist())
        # NaN and NaT are unequal to themselves.
        wrong = np.asarray((one != other) & ((one == one) | (other == other)))
        if not wrong.any():
            return None
        worst, relative = wrong.argmax(), None
        if one.dtype.kind in "fc" and other.dtype.kind in "fc":
            with np.errstate(all="ignore"):
                gaps = np.where(
                    wrong, np.nan_to_num(abs(one - other), nan=np.inf, posinf=np.inf), 0
                )
                scale = np.where(np.isfinite(one), abs(one), 0).max()
                if gaps.max() <= self._tolerance.atol + self._tolerance.rtol * scale:
                    return None
                worst, relative = gaps.argmax(), float(gaps.max() / scale)
        index = np.unravel_index(worst, one.shape)
        if one.size > 1:
            shifts = [*(origin or ()), *[0] * one.ndim]
            where += f"[{', '.join(str(i + by) for i, by in zip(index, shifts, strict=False))}]"
        return Difference(where, str(one[index]), str(other[index]), relative)


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | int | float | complex)


def _first(differences: Iterable[Difference | None]) -> Difference | None:
    return next(filter(None, differences), None)
