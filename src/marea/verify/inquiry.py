"""The runs that `marea verify` makes, and what it concludes from them.

A program that passes takes two runs. One that fails takes a few more: to find the very step, and to
tell a fault of its state from a result that depends on the rank count, or on chance.
"""

import shutil
from collections.abc import Callable, Collection, Sequence
from itertools import count
from pathlib import Path

from msgspec import Struct

from marea.model.errors import InputError
from marea.model.job import Mechanism
from marea.model.units import plural
from marea.verify import scratch
from marea.verify.comparison import Comparison, Finding, Rules
from marea.verify.trial import Trial

PROBES_TO_NARROW = 15
"""Between two steps. Each keeps a copy of the state on disk until it is compared."""
ROUNDING = 1e-4
"""A relative difference below this may be rounding that has built up."""
PATIENCE_FACTOR = 30
PATIENCE_SECONDS = 120.0
"""A run hangs if it takes this many times the undisturbed one, plus this."""


class Step(Struct, frozen=True):
    step: int
    from_ranks: int
    to_ranks: int


class Verdict(Struct):
    ok: bool
    steps: int
    resizes: list[Step]
    fields: list[str]
    files: list[str]
    findings: list[Finding]
    notes: list[str]


class Inquiry:
    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        home: Path,
        sizes: Sequence[int],
        mechanism: Mechanism,
        rules: Rules,
        progress: Callable[[str], None],
        *,
        uneven: bool,
    ) -> None:
        """`home` is an empty folder for all the runs; `folder` is only read."""
        self._origin = home / "inputs"
        scratch.copy_inputs(folder, self._origin)
        self._command = scratch.anchored(command, folder, self._origin)
        self._home, self._sizes, self._mechanism = home, sizes, mechanism
        self._rules, self._progress = rules, progress
        self._uneven = uneven
        self._numbers = count(1)

    def run(self) -> Verdict:
        reference = self._reference = self._run_reference()
        assert reference.steps is not None
        sizes = self._sizes
        route = [sizes[-1], sizes[-2] if len(sizes) > 2 else sizes[0]]
        route += [sizes[0]] if route[-1] != sizes[0] else []
        resizes = dict(zip(_resize_steps(reference.steps), route, strict=False))
        ranks = [sizes[0], *resizes.values()]
        self._progress(f"running resized, on {' → '.join(map(str, ranks))} ranks")
        comparison = self._follow(reference, "resized", sizes[0], resizes, keep=True)
        if unexplained := [each for each in comparison.findings if each.cause is None]:
            self._locate(comparison, resizes)
            unexplained = [each for each in comparison.findings if each.cause is None]
            unexplained[-1].cause = self._explain(comparison, unexplained, resizes)
        notes = [
            f"state.{name} is a Custom value, whose parts were compared only at the first size"
            for name in sorted(comparison.uncompared)
        ]
        return Verdict(
            not comparison.findings,
            reference.steps,
            [Step(*each) for each in zip(resizes, ranks, ranks[1:], strict=False)],
            comparison.fields,
            comparison.files,
            comparison.findings,
            notes,
        )

    def _run_reference(self) -> Trial:
        self._progress(f"running undisturbed, on {plural(self._sizes[0], 'rank')}")
        trial = self._trial("undisturbed", self._sizes[0], _probe_steps).run()
        if trial.failure:
            raise InputError(f"even without a resize, {trial.failure}")
        if not trial.connected:
            raise InputError(
                "the program made no marea.State, so it cannot be resized, or verified; "
                "give the program itself, without mpiexec or srun"
            )
        if (steps := trial.steps) is None or steps < 2:
            raise InputError(
                f"the program took {plural(steps or 0, 'step')} of steps(), and a resize comes "
                "between two; give it an input that takes more"
            )
        if not _probe_steps(steps) <= trial.probes.keys():
            self._progress(f"running again, now that it is known to take {steps:,} steps")
            shutil.rmtree(trial.home)
            trial = self._trial("undisturbed", self._sizes[0], lambda _: _probe_steps(steps)).run()
            if trial.failure or trial.steps != steps:
                how = trial.failure or f"it took {steps} steps, and then {trial.steps}"
                raise InputError(f"two undisturbed runs differ: {how}; fix its seeds and its input")
        return trial

    def _trial(self, name: str, ranks: int, probe_at: Callable[..., Collection[int]]) -> Trial:
        return Trial(self._command, self._origin, self._home / name, ranks, probe_at)

    def _follow(
        self,
        reference: Trial,
        name: str,
        ranks: int,
        resizes: dict[int, int],
        *,
        keep: bool = False,
        even: bool = False,
    ) -> Comparison:
        """Run beside `reference`, as far as that went and they agree."""
        comparison = Comparison(reference, self._rules)
        end = None if reference.finished else max(reference.probes)

        def goes_on(trial: Trial, step: int) -> bool:
            agrees = comparison.agrees_before(trial, step)
            if agrees and step not in resizes:
                shutil.rmtree(trial.probes[step].checkpoint)
            return agrees and step != end

        trial = self._trial(name, ranks, lambda _: reference.probes)
        trial.resizes, trial.goes_on = resizes, goes_on
        trial.uneven = self._uneven and not even
        trial.mechanism = self._mechanism if resizes else Mechanism.RESTART
        trial.patience = PATIENCE_FACTOR * self._reference.seconds + PATIENCE_SECONDS
        comparison.conclude(trial.run())
        if not keep:
            shutil.rmtree(trial.home)
        return comparison

    def _locate(self, comparison: Comparison, resizes: dict[int, int]) -> None:
        """Narrow down the step in which the runs part, by running both again."""
        low, high = comparison.agreed_before, comparison.parted_before
        while high is not None and high - low > 1:
            self._progress(f"the runs part between steps {low:,} and {high - 1:,}; looking closer")
            stride = -(-(high - low) // (PROBES_TO_NARROW + 1))
            steps = {*range(low + stride, high, stride), high, *(s for s in resizes if s < high)}
            reference = self._trial("closer", self._sizes[0], lambda _, steps=steps: steps)
            reference.goes_on = lambda _, step, end=high: step < end  # type: ignore[misc]
            closer = self._follow(reference.run(), "closer-resized", self._sizes[0], resizes)
            shutil.rmtree(reference.home)
            if closer.parted_before is None or closer.parted_before <= low:
                return  # It does not do the same twice, which the next runs will show.
            low, high = max(low, closer.agreed_before), closer.parted_before
            comparison.findings, comparison.parted_before = closer.findings, high
        for finding in comparison.findings if high is not None else ():
            finding.step = low

    def _explain(
        self, comparison: Comparison, findings: list[Finding], resizes: dict[int, int]
    ) -> str | None:
        if any("was refused" in each.message or "was stopped" in each.message for each in findings):
            return None
        reference, first = self._reference, self._sizes[0]
        kinds = {each.about for each in findings}
        horizon = comparison.parted_before

        def differs(what: str, ranks: int, steps: dict[int, int]) -> bool:
            self._progress(f"to find the cause, running {what}")
            name = f"control-{next(self._numbers)}"
            control = self._follow(reference, name, ranks, steps, even=True)
            # A difference that comes only later has another cause.
            in_time = horizon is None or (control.agreed_before < horizon)
            # One in the state ends the run, before its output can show another.
            return in_time and any(each.about in {*kinds, "state"} for each in control.findings)

        if differs("resized to the same size", first, dict.fromkeys(resizes, first)):
            if differs("undisturbed again", first, {}):
                return _BY_CHANCE
            if comparison.draws_by_rank and "state" in kinds:
                return _BY_RNG
            return _LEFT_OUT if "state" in kinds or "steps" in kinds else _LEFT_OUT_OR_REPEATED
        before = [ranks for step, ranks in resizes.items() if horizon is None or step < horizon]
        other = next((ranks for ranks in reversed(before) if ranks != first), first)
        if other == first or not differs(f"undisturbed on {plural(other, 'rank')}", other, {}):
            weighted = self._uneven and max(before, default=1) > 1
            if weighted and not differs("resized with even splits", first, resizes):
                return _BY_THE_WEIGHTS
            return _BY_THE_SPLIT
        gap = max(1.0 if (gap := each.relative_difference) is None else gap for each in findings)
        words = f"The result depends on the rank count: runs on {first} and {other} ranks differ "
        if gap < ROUNDING:
            words += (
                f"even without a resize. A relative difference of {gap:.1g} is likely rounding, as "
                "in a sum over the ranks, and may grow with the steps; allow for it with --rtol."
            )
        else:
            words += (
                "even without a resize. If that is meant, as when each rank prints a line or draws "
                "its own random numbers, use --ignore, or verify at one size with "
                f"-n {other} --even."
            )
        return words


def _resize_steps(total: int) -> list[int]:
    """Odd ones, since a program that swaps two buffers hides a lost one after an even step."""
    return sorted({min(total * quarter // 4 | 1, total - 1) for quarter in (1, 2, 3)})


def _probe_steps(total: int | None) -> set[int]:
    if total is None or total < 2:
        return set()
    around = {step + after for step in _resize_steps(total) for after in (0, 1)}
    return {step for step in {1, *around, total - 1} if step < total}


_BY_CHANCE = (
    "Two undisturbed runs differ too, so this is chance or the clock, not a resize. Seed every "
    "generator, and leave timings out with --ignore, --ignore-file or --ignore-field."
)
_BY_RNG = (
    "The program uses marea.rng, which by design draws other numbers after a resize, so the runs "
    "can agree only statistically. For equal bits, keep a seeded generator in each chunk of work."
)
_LEFT_OUT = (
    "A resize to the same size does it too, so something is missing from the state: a variable "
    "that one step sets and a later one reads, or a random generator. Add it to State."
)
_LEFT_OUT_OR_REPEATED = (
    "A resize to the same size does it too. Either a variable is missing from the state, or "
    "something between State and steps(), or in a `finally` block, is written again by each "
    "generation; do that only `if not marea.resumed()`."
)
_BY_THE_WEIGHTS = (
    "It happens only when marea.split is uneven, as the queue makes it to balance a job. Take no "
    "offset or count from the rank count: gather the ranks' rows. If it is only rounding, allow "
    "for it with --rtol. Or submit with --balance off, and verify with --even."
)
_BY_THE_SPLIT = (
    "It happens only when the size changes. The state holds something that was derived from the "
    "old rank count, or a layout does not say how the data is really split."
)
