"""Writes one rank's evidence, at the moments that `marea.protocol.evidence` lists."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from marea.protocol import evidence
from marea.protocol import runtime as protocol
from marea.protocol.evidence import Fingerprint, Observation
from marea.runtime import randomness
from marea.runtime.checks import draws, field_marks, habits, objects, ownership
from marea.runtime.checks.changes import Baseline
from marea.runtime.checks.large_arrays import EarlyLook
from marea.runtime.checks.variables import Search
from marea.runtime.fields import Fields
from marea.runtime.layout import ArrayLayout


def note_arrival(folder: Path, rank: int) -> None:
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        evidence.arrival(folder, rank).touch()


def listed(folder: Path, name: str) -> set[str]:
    try:
        return set((folder / name).read_text(encoding="utf-8").splitlines())
    except FileNotFoundError:
        return set()


class Observer:
    """`end_setup`, `inspect` and `observe` are collective, and raise `Refusal` on every rank."""

    def __init__(self, folder: Path, fields: Fields) -> None:
        self._folder, self._fields, self._world = folder, fields, fields.world
        self._rank = fields.world.rank
        self._rehearses = os.environ.get(protocol.REHEARSAL) == "1"
        self._baseline = Baseline(self._rank)
        self._failure: Exception | None = None
        """Why there is no baseline. The program goes on, and is never found safe."""
        self._beside: list[object] = []
        self._followed: set[str] = set()
        """The variables that had changed at the last inspection; in a twin, at the real one's."""
        self._early: dict[int, EarlyLook] = {}
        """By the number of the resize that it serves."""
        self._unseeded: dict[str, int] = {}
        """The digest of each generator without a seed, as a twin has borrowed it."""
        self._as_made: dict[str, Fingerprint] = {}
        """The plain fields, after the set-up."""

    def end_setup(self, code: list[str]) -> None:
        placements = self._fields.distributed()
        code = [*code, *ownership.installed_files()]

        def write() -> None:
            arrays = field_marks.of_distributed(self._fields, placements, arrays_only=True)
            self._as_made = {mark.name: mark for mark in field_marks.of_plain(self._fields)}
            self._write(evidence.SETUP, [*self._as_made.values(), *arrays], code=code)
            self._baseline.take(self.search(), listed(self._folder, evidence.HARMLESS))

        self._world.each(write)

    def search(self) -> Search:
        return Search(self._fields, self._beside)

    def enter_loop(self, beside: list[object]) -> None:
        self._beside = beside
        try:
            search = self.search()
            self._baseline.take(search, listed(self._folder, evidence.HARMLESS))
            if lender := os.environ.get(protocol.DRAWS):
                self._unseeded, self._followed = draws.borrow(
                    Path(lender), self._rank, search, self._baseline
                )
        except Exception as error:
            self._failure = error

    def look_early(self, resize: int) -> None:
        with suppress(Exception):  # The inspection will meet the same fault, and report it.
            harmless = listed(self._folder, evidence.HARMLESS)
            self._early = {resize: self._baseline.look_early(self.search(), harmless)}

    def inspect(self, step: int, pause: protocol.Pause) -> None:
        def write() -> None:
            search, early = self.search(), self._early.pop(pause.resize, None)
            checksums = early.checksums() if early else {}
            changed = list(self._outside(search, lambda *_: False, checksums))
            self._followed = {mark.name for mark in changed}
            plain = [self._with_habit(mark, search) for mark in field_marks.of_plain(self._fields)]
            self._write(step, [*plain, *changed])
            if pause.observe:
                draws.lend(self._folder, self._rank, search, self._baseline, self._followed)

        self._world.each(write)

    def observe(self, step: int) -> None:
        placements = self._fields.pack()

        def write() -> None:
            outside = [
                replace(mark, can_carry=False) if mark.name in self._unseeded else mark
                for mark in self._outside(self.search(), self._is_followed, {})
                if self._rehearses or mark.name in self._followed
            ]
            spread = field_marks.of_distributed(self._fields, placements)
            marks = [*field_marks.of_plain(self._fields), *spread, *outside]
            drawn = (self._unseeded.get(mark.name, mark.digest) != mark.digest for mark in outside)
            self._write(step, marks, drew=randomness.is_used() or any(drawn))

        self._world.each(write)

    def leave_loop(self) -> None:
        with suppress(Exception):
            self._write(evidence.END, field_marks.of_plain(self._fields))

    def _with_habit(self, mark: Fingerprint, search: Search) -> Fingerprint:
        """An array or a list may be added to under any name, so its source is not asked."""
        if mark == self._as_made.get(mark.name) or not mark.cells:
            return mark
        return replace(mark, gathers=not mark.shown or habits.adds_to(mark.name, search.sources))

    def _is_followed(self, name: str, value: object) -> bool:
        """Two twins also compare their arrays, to see whether each set-up has made the same."""
        is_twin = protocol.DRAWS in os.environ
        return name in self._followed or (is_twin and not isinstance(value, objects.ATOMS))

    def _outside(
        self,
        search: Search,
        even_untouched: Callable[[str, object], bool],
        checksums: dict[str, int],
    ) -> Iterable[Fingerprint]:
        if self._failure:
            raise self._failure
        layouts = self._fields.layouts.items()
        in_place = [f"state.{name}" for name, each in layouts if isinstance(each, ArrayLayout)]
        harmless = listed(self._folder, evidence.HARMLESS)
        return self._baseline.compare(
            search, harmless, in_place, even_untouched=even_untouched, checksums=checksums
        )

    def _write(
        self,
        moment: int | str,
        marks: list[Fingerprint],
        *,
        drew: bool = False,
        code: Iterable[str] = (),
    ) -> None:
        text = msgspec.json.encode(Observation(marks, drew, list(code)))
        evidence.path(self._folder, moment, self._rank).write_bytes(text)
