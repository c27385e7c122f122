"""Where one run parts from another."""

import re
from fnmatch import fnmatch
from typing import Literal

from msgspec import Struct

from marea.verify import scratch, snapshot, texts, values
from marea.verify.trial import Trial
from marea.verify.values import Difference, Tolerance


class Rules(Struct, frozen=True):
    """What need not agree."""

    tolerance: Tolerance = Tolerance()
    lines: tuple[re.Pattern[str], ...] = ()
    files: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()


class Finding(Struct):
    about: Literal["state", "output", "file", "steps", "failure"]
    message: str
    step: int | None = None
    """In which the runs part. They are counted from 0, as `steps()` does."""
    relative_difference: float | None = None
    cause: str | None = None


class Comparison:
    """Follows a run as it goes, beside a `reference` that has ended."""

    def __init__(self, reference: Trial, rules: Rules) -> None:
        self.findings: list[Finding] = []
        self.agreed_before = 0
        self.parted_before: int | None = None
        """The runs part in a step from the one up to the other."""
        self.draws_by_rank = False
        self.uncompared: set[str] = set()
        self.fields: list[str] = []
        self.files: list[str] = []
        self._reference = reference
        self._rules = rules

    def agrees_before(self, trial: Trial, step: int) -> bool:
        ours, theirs = self._reference.probes[step], trial.probes[step]
        expected, found = snapshot.read(ours.checkpoint), snapshot.read(theirs.checkpoint)
        self.draws_by_rank |= expected.draws_by_rank
        names = dict.fromkeys([*expected.values, *found.values])
        self.fields = [name for name in names if name not in self._rules.fields]
        for name in self.fields:
            one, other = expected.values.get(name), found.values.get(name)
            if isinstance(one, snapshot.PerRank):
                self.uncompared.add(name)
            self._note("state", values.differ(f"state.{name}", one, other, self._rules.tolerance))
        self._compare_output(self._reference.stdout[: ours.printed], trial.stdout)
        if self.findings:
            self.parted_before = step
        else:
            self.agreed_before = step
        return not self.findings

    def conclude(self, trial: Trial) -> list[Finding]:
        reference = self._reference
        if trial.failure:
            self.findings.append(Finding("failure", trial.failure))
        elif trial.finished and trial.steps != reference.steps:
            words = f"it takes {trial.steps} steps, but {reference.steps} undisturbed"
            self.findings.append(Finding("steps", words))
        elif trial.finished:
            self._compare_output(reference.stdout, trial.stdout)
            self._compare_files(trial)
        return self.findings

    def _compare_output(self, expected: bytearray, found: bytearray) -> None:
        rules = self._rules
        self._note(
            "output",
            texts.differ_in_text(
                "the output", bytes(expected), bytes(found), rules.tolerance, rules.lines
            ),
        )

    def _compare_files(self, trial: Trial) -> None:
        rules, reference = self._rules, self._reference
        given = scratch.sizes(reference.origin)
        for name in sorted({*scratch.sizes(reference.files), *scratch.sizes(trial.files)}):
            if any(fnmatch(name, pattern) for pattern in rules.files):
                continue
            one, other = reference.files / name, trial.files / name
            difference = texts.differ_in_file(name, one, other, rules.tolerance, rules.lines)
            if name not in given or (
                one.exists() and one.stat().st_mtime != (reference.origin / name).stat().st_mtime
            ):
                self.files.append(name)
            if difference and (step := self._begun_again(trial, name)) is not None:
                self.findings.append(
                    Finding(
                        "file",
                        f"{name} is begun again at the resize before step {step}",
                        step,
                        cause="What was written before is lost. Open the file with marea.open, "
                        "or append to it when marea.resumed().",
                    )
                )
            else:
                self._note("file", difference)

    def _begun_again(self, trial: Trial, name: str) -> int | None:
        """A file that each step rewrites may shrink too, but then it does not end up short."""
        one, other = self._reference.files / name, trial.files / name
        if not (one.exists() and other.exists()) or other.stat().st_size >= one.stat().st_size:
            return trial.shrunk.get(name) if name.endswith((".h5", ".hdf5")) else None
        if name in trial.shrunk or not trial.resizes:
            return trial.shrunk.get(name)
        # Buffers hid it at the time. Below any heading, it is the end of the undisturbed one.
        rest = other.read_bytes()
        return min(trial.resizes) if one.read_bytes().endswith(rest[len(rest) // 2 :]) else None

    def _note(self, about: Literal["state", "output", "file"], found: Difference | None) -> None:
        if found:
            words = f"{found.where} is {found.found}, but {found.expected} undisturbed"
            self.findings.append(Finding(about, words, relative_difference=found.relative))
