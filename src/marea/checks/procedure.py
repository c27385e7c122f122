"""The rehearsals by which a port is checked, and what follows from each.

1. A rehearsal at another size takes two steps beside the real generation. If its state comes out
   the same, and so does every variable that has changed outside the state, the program passes.
2. Otherwise a *twin*, of the same size, shows why. A variable that comes out the same there is
   scratch. A field that does depends on the size.
3. What differs in the twin too has been forgotten, unless it also differs in a second twin: then it
   is a timer, or other noise.
4. Forgotten variables that every rank has alike are carried along, and all is tried again.
"""

from collections.abc import Sequence
from itertools import count
from math import isclose

from msgspec import Struct

from marea.checks import reasons
from marea.checks.comparison import (
    Snapshot,
    agree,
    differing_fields,
    gap,
    is_a_share,
    variable_agrees,
)
from marea.checks.findings import Findings, Unsafe, detached_from
from marea.checks.stage import Crash, Inconclusive, Run, Stage, Trial, Window
from marea.protocol.evidence import GENERATOR, MADE_AFTER_STATE, REMOVED, Fingerprint, Role

COMPARED_STEPS = 2
"""Two, since a program that swaps two buffers reads each only in every second step."""
ROUNDS = 3
"""Carrying one variable along may bring another to light."""
SMALL_CELLS = 1000
"""A variable up to this size costs nothing to carry, and so is carried even if it seems harmless: a
largest value so far looks like scratch for as long as it rises."""
RANDOM_COUNTS = 20
"""Below this, one random count is often half of another by chance."""


class Goal(Struct, frozen=True):
    resizes: bool
    """False if the program only has to resume at its own size."""
    evolving: bool = False
    """The program chooses its sizes, so its plain fields may well keep count of them."""
    waits: bool = True
    """False if there is no time to wait for a plain field that the steps seldom add to."""
    carries: bool = True
    """False where no set-up runs again, so that no variable could be put back."""


class _Outcome(Struct):
    """Where one rehearsal has parted from the real generation."""

    fields: dict[str, int] = {}
    variables: dict[str, int] = {}
    """Both give the number of steps after which the name differed."""
    dormant: list[str] = []
    """The variables that no step of the window has touched."""
    uncounted: list[str] = []
    """The plain fields that earlier steps have added to, and no step of the window."""
    seen: dict[int, tuple[Snapshot, Snapshot]] = {}
    """The real generation and the rehearsal, by the number of steps."""
    crash: Crash | None = None

    @property
    def is_clean(self) -> bool:
        return not (self.fields or self.variables or self.dormant or self.crash)


async def check(stage: Stage, findings: Findings, goal: Goal) -> None:
    """Note in `findings` that the program passes, or raise `Unsafe`, `Crash` or `Inconclusive`."""
    await _Check(stage, findings, goal).run()
    findings.resumes = True
    findings.resizes |= goal.resizes


class _Check:
    def __init__(self, stage: Stage, findings: Findings, goal: Goal) -> None:
        self._stage, self._findings, self._goal = stage, findings, goal
        self._tried: dict[str, Fingerprint] = {}
        """The forgotten variables that are carried on trial."""

    async def run(self) -> None:
        for _ in range(ROUNDS):
            resized = await self._rehearse_resized()
            if resized and resized.is_clean and not _has_private_fields(resized):
                break
            if not await self._rehearse_twins(resized, kept=self._stage.keeps_cheaply):
                break
        else:
            raise self._lost(list(self._tried))
        self._findings.carried.update(self._tried)

    @property
    def _carried(self) -> set[str]:
        return self._findings.carried | self._tried.keys()

    async def _rehearse_resized(self) -> _Outcome | None:
        if not self._goal.resizes:
            return None
        async with (
            self._stage.window(self._carried, kept=False) as window,
            window.rehearse(Trial(resized=True)) as rehearsal,
        ):
            outcome = await self._follow(window, rehearsal, list(self._tried), counts=True)
        if self._goal.waits and not outcome.crash:
            self._findings.counted.update(outcome.uncounted)
        if self._tried and outcome.crash:
            raise self._lost(list(self._tried))
        if failed := [name for name in self._tried if name in outcome.variables]:
            raise self._lost(failed)
        if unproven := [name for name in self._tried if name in outcome.dormant]:
            raise Unsafe(reasons.seldom_changed(unproven, max(outcome.seen)), lasting=False)
        return outcome

    async def _rehearse_twins(self, resized: _Outcome | None, *, kept: bool) -> bool:
        """Whether there are more variables to carry, so that all must be tried again."""
        twin = Trial(same_draws=True)
        async with self._stage.window(self._carried, kept=kept) as window:
            async with window.rehearse(twin) as rehearsal:
                waits_for = [
                    name
                    for name in self._suspects(window)
                    if name not in self._tried and not _is_flag(window.inspection.shared(name))
                ]
                outcome = await self._follow(window, rehearsal, waits_for)
            by_size = [
                name
                for name in (resized.fields if resized else ())
                if name not in outcome.fields and not self._keeps_count_of_sizes(name, resized)
            ]
            drew = any(theirs.drew for _, theirs in outcome.seen.values())
            if kept or not (outcome.fields or outcome.variables or (drew and by_size)):
                if outcome.fields or outcome.variables:
                    await self._excuse_noise(window, twin, outcome)
                if not outcome.is_clean:
                    self._try_carrying(window.inspection, outcome)
                    return True
                if drew and by_size:
                    by_size = await self._not_random(window, by_size)
                if by_size and self._tried:
                    raise self._lost(list(self._tried))
                if by_size and resized:
                    raise _size_matters(by_size[0], resized, lasting=not drew)
                if resized and resized.crash:
                    raise resized.crash
                return False
        return await self._rehearse_twins(resized, kept=True)

    def _suspects(self, window: Window) -> list[str]:
        inspection = window.inspection
        for name in inspection.variables():
            if field := detached_from(inspection, name):
                raise Unsafe(reasons.detached(name, field))
        return self._findings.unexplained(inspection)

    async def _follow(
        self, window: Window, rehearsal: Run, waits_for: Sequence[str], *, counts: bool = False
    ) -> _Outcome:
        """Compare two steps, and more for as long as a variable in `waits_for` lies dormant.

        If it `counts`, it also waits until a step adds to each plain field that earlier ones have.
        """
        outcome = _Outcome(dormant=self._suspects(window))
        outcome.uncounted = self._findings.uncounted(window.inspection) if counts else []
        for steps in (2**power for power in count()):
            if (ours := await window.observed(steps)) is None:
                break
            try:
                theirs = await rehearsal.observed(steps)
                if theirs is None:
                    raise Crash("a rehearsal left its loop, where the real generation went on")
            except Crash as crash:
                outcome.crash = crash
                break
            outcome.seen[steps] = ours, theirs
            if steps <= COMPARED_STEPS:
                for name in differing_fields(ours, theirs):
                    if name not in self._findings.noisy:
                        outcome.fields.setdefault(name, steps)
            self._count(window.inspection, outcome, steps)
            if steps >= COMPARED_STEPS:
                self._settle(window.inspection, outcome, steps)
                waiting = not set(waits_for).isdisjoint(outcome.dormant)
                waiting |= self._goal.waits and bool(outcome.uncounted) and not outcome.fields
                if not (waiting and window.is_patient):
                    return outcome
        if outcome.seen:
            self._settle(window.inspection, outcome, max(outcome.seen))
        elif not outcome.crash:
            raise Inconclusive
        return outcome

    def _count(self, inspection: Snapshot, outcome: _Outcome, steps: int) -> None:
        """Raises `Unsafe` if what the steps have added to a plain field is each rank's share."""
        ours, theirs = outcome.seen[steps]
        for name in list(outcome.uncounted):
            before, mine, yours = (each.whole(name) for each in (inspection, ours, theirs))
            if before and mine and yours:
                if agree(before, mine):
                    continue
                gains = mine.sketch - before.sketch, yours.sketch - before.sketch
                is_random = ours.drew or theirs.drew or name in self._findings.noisy
                if is_a_share(gains[0], ours.ranks, gains[1], theirs.ranks) and (
                    not is_random or min(map(abs, gains)) > RANDOM_COUNTS
                ):
                    raise Unsafe(reasons.adds_a_share(name, ours.ranks, theirs.ranks))
            outcome.uncounted.remove(name)
            self._findings.counted.add(name)

    def _settle(self, inspection: Snapshot, outcome: _Outcome, steps: int) -> None:
        """Decide what can be decided of the variables that have lain dormant so far."""
        ours, theirs = outcome.seen[steps]
        for name in list(outcome.dormant):
            if name in self._tried:
                # It agrees anyway until a step changes it, and that step may differ by rank.
                is_untried = ours.ranks != theirs.ranks and variable_agrees(name, inspection, ours)
                if is_untried and not _is_flag(self._tried[name]):
                    continue
                mine, yours = ours.shared(name), theirs.shared(name)
                if not (mine and yours and variable_agrees(name, ours, theirs)):
                    outcome.variables[name] = steps
            elif (first := ours.variable(name).get(0)) and first.timer:
                self._note_harmless(name, first)
            elif variable_agrees(name, ours, theirs):
                # Only another size shows that a value does not stand for the size, or for a rank.
                is_resized = ours.ranks != theirs.ranks
                value = ours.shared(name) and theirs.shared(name) if is_resized else None
                is_extreme = any(part.extreme for part in ours.variable(name).values())
                if is_extreme and not self._can_carry(value):
                    outcome.variables[name] = steps
                else:
                    self._note_harmless(name, value)
            elif theirs.has_touched(name) or any(
                p.shown == REMOVED for p in ours.variable(name).values()
            ):
                outcome.variables[name] = steps
            else:
                continue
            outcome.dormant.remove(name)

    def _can_carry(self, value: Fingerprint | None) -> bool:
        return bool(value and value.can_carry and value.cells <= SMALL_CELLS and self._goal.carries)

    def _note_harmless(self, name: str, value: Fingerprint | None) -> None:
        self._findings.harmless.add(name)
        if self._can_carry(value):
            self._findings.carried.add(name)
        else:
            self._findings.carried.discard(name)

    async def _excuse_noise(self, window: Window, twin: Trial, outcome: _Outcome) -> None:
        """What two twins make differently of the same state is no part of a repeatable result."""
        async with window.rehearse(twin) as rehearsal:
            for steps in sorted({*outcome.fields.values(), *outcome.variables.values()}):
                if (second := await rehearsal.observed(steps)) is None:
                    return
                first = outcome.seen[steps][1]
                for name in set(differing_fields(first, second)) & outcome.fields.keys():
                    if redrawn := _redrawn(first, second):
                        raise Unsafe(reasons.redrawn(redrawn))
                    self._findings.noisy.add(name)
                    del outcome.fields[name]
                for name in [name for name, at in outcome.variables.items() if at == steps]:
                    if not variable_agrees(name, first, second):
                        # A log that mixes times with results is better carried than lost.
                        value = first.variable(name).get(0)
                        self._note_harmless(
                            name, value if value and value.shown != GENERATOR else None
                        )
                        del outcome.variables[name]

    async def _not_random(self, window: Window, fields: list[str]) -> list[str]:
        """Of fields that differ at another size, those that other random numbers leave alone."""
        async with window.rehearse(Trial()) as rehearsal:
            for steps in (1, COMPARED_STEPS):
                ours = await window.observed(steps)
                if ours and (theirs := await rehearsal.observed(steps)):
                    random = differing_fields(ours, theirs)
                    fields = [name for name in fields if name not in random]
        return fields

    def _try_carrying(self, inspection: Snapshot, outcome: _Outcome) -> None:
        """Raises `Unsafe` or `Crash` unless carrying more variables along might cure the twin."""
        suspects = [*outcome.variables, *outcome.dormant]
        values = {name: inspection.shared(name) for name in suspects}
        able = {
            name: value
            for name, value in values.items()
            if value and value.can_carry and self._goal.carries and name not in self._tried
        }
        if able and len(able) == len(values):
            self._tried |= able
            return
        if lost := [name for name in outcome.variables if name not in able]:
            raise self._lost(lost, inspection)
        if outcome.crash and not suspects:
            raise outcome.crash
        if not suspects:
            raise Unsafe(reasons.hidden_state(next(iter(outcome.fields))))
        unproven = [name for name in suspects if name not in able]
        if outcome.crash or outcome.fields:
            raise self._lost(unproven, inspection)
        raise Unsafe(reasons.seldom_changed(unproven, max(outcome.seen)), lasting=False)

    def _keeps_count_of_sizes(self, name: str, resized: _Outcome | None) -> bool:
        assert resized is not None
        ours, theirs = resized.seen[resized.fields[name]]
        plain = name in ours.fields(Role.PLAIN) or name in theirs.fields(Role.PLAIN)
        return self._goal.evolving and plain and not _is_a_share(name, resized)

    def _lost(self, names: list[str], inspection: Snapshot | None = None) -> Unsafe:
        if all(name.endswith(MADE_AFTER_STATE) for name in names):
            return Unsafe(reasons.made_after_state(names[0]))
        names = [name for name in names if not name.endswith(MADE_AFTER_STATE)]
        values = [self._tried[name] for name in names if name in self._tried]
        if inspection:
            values += [part for name in names for part in inspection.variable(name).values()]
        return Unsafe(reasons.forgotten(names, draws=any(v.shown == GENERATOR for v in values)))


def _is_flag(value: Fingerprint | None) -> bool:
    """A truth value or a text is no rank's part of anything, so it needs no step to prove it."""
    is_word = (
        value and value.shown != GENERATOR and (value.shown in ("True", "False") or not value.cells)
    )
    return bool(value and value.can_carry and value.shown and is_word)


def _redrawn(first: Snapshot, second: Snapshot) -> str | None:
    """An array that no step changes, and that the set-ups of two twins have made differently."""
    for name in first.variables():
        for rank, one in first.variable(name).items():
            other = second.variable(name).get(rank)
            if not (other and one.untouched and other.untouched and one.cells > 1):
                continue
            # Two draws are of a like magnitude, where what lies in unwritten memory seldom is.
            if gap(one, other) > first.rounding and isclose(one.square, other.square, rel_tol=0.9):
                return name
    return None


def _has_private_fields(outcome: _Outcome) -> bool:
    return any(ours.fields(Role.PRIVATE) for ours, _ in outcome.seen.values())


def _is_a_share(name: str, resized: _Outcome) -> bool:
    """Whether a plain number, or what a step adds to it, is each rank's part of a total."""
    pairs = [(ours.whole(name), theirs.whole(name)) for ours, theirs in resized.seen.values()]
    numbers = [(a.sketch, b.sketch) for a, b in pairs if a and b and a.role is Role.PLAIN]
    if len(numbers) > 1:
        numbers.append((numbers[1][0] - numbers[0][0], numbers[1][1] - numbers[0][1]))
    ours, theirs = resized.seen[1]
    return any(is_a_share(a, ours.ranks, b, theirs.ranks) for a, b in numbers)


def _size_matters(name: str, resized: _Outcome, *, lasting: bool) -> Unsafe:
    ours, theirs = resized.seen[resized.fields[name]]
    missing = Fingerprint(name, Role.PLAIN, shown="missing")
    sides = ours.whole(name) or missing, ours.ranks, theirs.whole(name) or missing, theirs.ranks
    if _is_a_share(name, resized):
        return Unsafe(reasons.adds_a_share(name, ours.ranks, theirs.ranks))
    return Unsafe(reasons.depends_on_size(*sides), lasting=lasting)
