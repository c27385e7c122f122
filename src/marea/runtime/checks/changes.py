"""Tells which variables outside the state have changed since the loop began."""

import os
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from marea.protocol import runtime as protocol
from marea.protocol.evidence import Fingerprint, Role
from marea.runtime.checks import carrying, habits, liveness, objects
from marea.runtime.checks.tally import Tally
from marea.runtime.checks.variables import Search, Variable, last_word
from marea.runtime.layout import Array

SMALL_CELLS = 8192
"""An array up to this size is copied when the loop begins, to tell which of its cells change. A
larger value is fingerprinted before then, while the old generation still computes."""
COPIED_CELLS = 1 << 20
"""Of all small arrays together."""


class _Origin(Struct):
    """A variable as it was when the loop began."""

    identity: int
    mark: Fingerprint | None
    """None if it belonged to the state."""
    field: str = ""
    copy: Array | None = None


class Baseline:
    def __init__(self) -> None:
        self._origins: dict[str, _Origin] = {}

    def take(self, search: Search, ignored: Collection[str]) -> None:
        """Note every variable. A large one that has been noted before is not read again."""
        earlier, self._origins, room = self._origins, {}, COPIED_CELLS
        for name, variable in search.variables.items():
            value, known = variable.value, earlier.get(name)
            if variable.field:
                self._origins[name] = _Origin(id(value), None, variable.field)
            elif (
                known
                and known.mark
                and known.mark.cells > SMALL_CELLS
                and known.identity == id(value)
            ):
                self._origins[name] = known
            elif name not in ignored:
                origin = self._origins[name] = _Origin(id(value), _mark(search, name))
                if _is_numeric(value) and value.size <= min(SMALL_CELLS, room):
                    origin.copy, room = value.copy(), room - value.size

    def digest_of(self, name: str) -> int | None:
        origin = self._origins.get(name)
        return origin.mark.digest if origin and origin.mark else None

    def compare(
        self, search: Search, ignored: Collection[str], filled_in_place: Collection[str]
    ) -> Iterator[Fingerprint]:
        """The fingerprint of every variable, marked `untouched` if it is as it was."""
        for name, variable in search.variables.items():
            origin = self._origins.get(name)
            if variable.field:
                continue
            if origin and origin.field:
                # In a new generation this name would begin by meaning the field's data again.
                if origin.identity != id(variable.value) or origin.field in filled_in_place:
                    yield Fingerprint(name, Role.OUTSIDE, detached_from=origin.field)
            elif name not in ignored:
                mark = _mark(search, name)
                if mark.shown == objects.PLACE_UNKNOWN:
                    # It must never pass for the same in a rehearsal, nor differ between two.
                    yield replace(mark, digest=int(protocol.REHEARSAL in os.environ))
                elif origin and mark == origin.mark:
                    yield replace(mark, untouched=True)
                elif not _is_cache(search, name, variable):
                    changes = _changes(origin.copy, variable.value) if origin else None
                    yield replace(
                        mark,
                        changes=changes,
                        can_carry=carrying.can_carry(search, name),
                        extreme=habits.keeps_extreme(name, search.sources),
                        timer=habits.is_timer(name, search.sources),
                    )


def _mark(search: Search, name: str) -> Fingerprint:
    value = search.variables[name].value
    plain = isinstance(value, objects.ATOMS) or _is_numeric(value)
    return objects.fingerprint(name, Role.OUTSIDE, value, () if plain else search.owners)


def _is_cache(search: Search, name: str, variable: Variable) -> bool:
    return isinstance(variable.value, dict) and liveness.is_cache(last_word(name), search.sources)


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _changes(before: Array | None, now: Any) -> float | None:
    if before is None or not _is_numeric(now) or before.shape != now.shape:
        return None
    tally = Tally()
    tally.add_array(np.where((now != before) & (now == now), now, 0))
    return tally.sketch
