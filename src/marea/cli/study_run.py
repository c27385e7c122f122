"""Runs the replays of `simulate` and `compare`, and writes the files that were asked for.

Start-up counts towards a replay's time, so each writer is imported only if it is used.
"""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from marea.cli.output import warn
from marea.cli.progress import ProgressLine
from marea.cli.study_options import StudyOptions
from marea.model.errors import InputError
from marea.simulation.experiment import CHOICES, Outcome, prepare
from marea.simulation.malleability import Malleability


def run_study(
    policies: Sequence[str | None], options: StudyOptions
) -> tuple[list[Outcome], list[str]]:
    """Each policy's outcome, and the files written."""
    malleability = Malleability(
        options.malleable, options.seed, options.efficiency, options.resize_pause
    )
    placements: list[str | None] = [*dict.fromkeys(options.placements)] or [None]
    pairs = [(policy, placement) for policy in policies for placement in placements]
    names = [f"{one}+{where}" if len(placements) > 1 else one for one, where in pairs]
    swf_files = _swf_files(options.swf, names)
    outputs = [path for path in (options.report, options.jobs_csv, *swf_files) if path]
    log = "/dev/stdin" if options.log == "-" else options.log
    _check_outputs(outputs, [path for path in (log, options.cluster) if path])
    choices = {choice: getattr(options, choice) for choice in CHOICES if choice != "placement"}
    with ProgressLine() as progress:
        with _never_freed() as outcomes:
            experiment = prepare(log, options.cluster, options.cores, malleability)
            candidates = []
            for (policy, placement), name in zip(pairs, names, strict=True):
                candidate = experiment.candidate(policy, choices | {"placement": placement})
                candidates.append(candidate if name == policy else replace(candidate, name=name))
            outcomes += [experiment.run(candidate, progress) for candidate in candidates]
        if outputs:
            _write(outcomes, options, swf_files, progress)
    if not all(outcome.replay.runs for outcome in outcomes):
        warn("no job could run; check --cores or --cluster against the reasons for skipping")
    return outcomes, outputs


@contextmanager
def _never_freed() -> Iterator[list[Outcome]]:
    """The collector never sweeps what is made here, nor does the exit free it piece by piece."""
    outcomes: list[Outcome] = []
    gc.disable()
    try:
        yield outcomes
        cycle: list[object] = [outcomes]
        cycle.append(cycle)
        gc.freeze()
    finally:
        gc.enable()


def _swf_files(path: str | None, policies: Sequence[str | None]) -> list[str]:
    """An SWF log holds one replay, so each of several policies gets its own."""
    if not path or len(policies) == 1:
        return [path] if path else []
    stem, suffix = os.path.splitext(path)
    return [f"{stem}.{str(policy).replace('/', '_')}{suffix}" for policy in policies]


def _check_outputs(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Before the replay, which may take minutes."""
    taken = dict.fromkeys(map(_identity, inputs), "is an input of this command")
    for path in outputs:
        folder, identity = Path(path).parent, _identity(path)
        if path == "-":
            raise InputError("standard output is for the summary; name a file in place of -")
        if identity in taken:
            raise InputError(f"{path} {taken[identity]}; choose another name")
        taken[identity] = "is named for two outputs"
        if os.path.isdir(path):
            raise InputError(f"{path} is a folder; name a file in it")
        if not os.path.isdir(folder):
            raise InputError(f"cannot write {path}: there is no folder {folder}; make it first")
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise InputError(f"cannot write {path}: permission denied; choose another place")


def _identity(path: str) -> object:
    return os.stat(path)[1:3] if os.path.exists(path) else os.path.realpath(path)


def _write(
    outcomes: Sequence[Outcome],
    options: StudyOptions,
    swf_files: Sequence[str],
    progress: ProgressLine,
) -> None:
    from marea.reporting.exports import write_jobs_csv, write_replayed_swf

    if options.jobs_csv:
        progress.say(f"writing {options.jobs_csv}")
        with _opened(options.jobs_csv) as out:
            write_jobs_csv(outcomes, out)
    for outcome, path in zip(outcomes, swf_files, strict=False):
        progress.say(f"writing {path}")
        with _opened(path) as out:
            write_replayed_swf(outcome, out)
    if options.report:
        progress.say(f"writing {options.report}")
        from marea.reporting.page import render_report

        page = render_report(outcomes, progress)
        with _opened(options.report) as out:
            out.write(page)


@contextmanager
def _opened(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "w", encoding="utf-8", errors="replace", newline="") as out:
            yield out
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from None
