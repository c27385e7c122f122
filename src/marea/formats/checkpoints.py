"""From the options about checkpoints, and about stopping a program that makes its own."""

import math
import os
import re
import signal
from pathlib import Path

from marea.formats.settings import Settings
from marea.formats.values import parse_count, parse_span, quoted
from marea.model.errors import InputError
from marea.model.job import Checkpoints, Mechanism
from marea.model.units import Seconds

MAX_RETRIES = 100
"""Each is in the job's record."""

_NEED_THE_RUNTIME = ("checkpoint-every", "checkpoint-to", "checkpoint-signal")


def build_checkpoints(settings: Settings, workdir: Path) -> Checkpoints:
    by_signal = (settings.get("resize-by", str) or "").strip().lower() == Mechanism.SIGNAL
    for option in _NEED_THE_RUNTIME if by_signal else ():
        if option in settings:
            raise settings.error(
                option, "with --resize-by signal the program makes its own; use its own options"
            )
    for option in ("stop-signal", "stop-file"):
        if option in settings and not by_signal:
            raise settings.error(option, "it serves --resize-by signal alone; add that")
    if "stop-signal" in settings and "stop-file" in settings:
        raise settings.error("stop-file", "it excludes --stop-signal; keep one of them")
    place = settings.get("checkpoint-to", str)
    in_memory = (place or "").strip().lower() == "memory"
    if place and not in_memory and "array" in settings and not re.search(r"%\d*[ajJ]", place):
        raise settings.error(
            "checkpoint-to", f"each task of an array needs a folder of its own, as in {place}-%a"
        )
    return Checkpoints(
        every=settings.get("checkpoint-every", _parse_period),
        folder=None if in_memory else place and _without_links(place, workdir),
        in_memory=in_memory,
        signal=settings.get("checkpoint-signal", _parse_signal),
        retries=settings.get("retries", _parse_retries),
        stop_signal=settings.get("stop-signal", _parse_signal) or "TERM",
        stop_file=settings.get("stop-file", str),
    )


def _without_links(pattern: str, workdir: Path) -> str:
    """The server compares the folders of jobs by name, so each folder needs a single name."""
    if "\0" in str(path := workdir / pattern):
        return pattern
    real = os.path.realpath(path)
    is_same_pattern = real.isprintable() and real.count("%") == pattern.count("%")
    return real if real != os.path.abspath(path) and is_same_pattern else pattern


def _parse_period(text: str) -> Seconds | None:
    if not (seconds := parse_span(text)) > 0:
        raise InputError(f"{quoted(text)} is no time at all; write it as in 10m or 30s")
    return seconds if math.isfinite(seconds) else None


def _parse_retries(text: str) -> int:
    if (count := parse_count(text, least=0)) > MAX_RETRIES:
        raise InputError(f"a job is resumed at most {MAX_RETRIES} times; give fewer")
    return count


def _parse_signal(text: str) -> str:
    word = text.strip().upper().removeprefix("SIG")
    for known in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}:
        if word in (known.name[3:], str(known.value)):
            return known.name[3:]
    raise InputError(f"{quoted(text)} is no signal that a program can catch; write it as in USR1")
