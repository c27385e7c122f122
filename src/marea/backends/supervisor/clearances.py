"""Turns what the checks have found into a `Clearance`, and back."""

import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from marea.checks.findings import Findings
from marea.protocol.supervisor import Clearance, file_stamp

MAX_FILES = 64
"""Of a program's code and input, the code first. Each is looked at before its next run starts."""
MAX_FINDINGS_BYTES = 4096
"""With more, a later run is trusted with a loan, but learns its variables again."""


def key_of(command: Sequence[str], folder: str, workdir: str) -> str:
    words = os.fsencode(repr([os.path.relpath(folder, workdir), *command]))
    return f"{len(words):x}-{zlib.crc32(words):08x}-{zlib.adler32(words):08x}"


def recall(clearances: Iterable[Clearance], key: str, workdir: str) -> Findings:
    """What is known of a launch's program: nothing, unless it has passed and is still the same."""
    for clearance in clearances:
        if clearance.command == key and clearance.findings and clearance.holds_in(workdir):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(clearance.findings, type=Findings)
    return Findings()


def make(
    findings: Findings,
    key: str,
    workdir: str,
    code: Iterable[str],
    named: Iterable[str],
    began: float,
) -> Clearance | None:
    """None if the `code` has been edited since the launch `began`, so that its next run is new.

    `named` are the paths in the command. One that has changed since then is the job's output.
    """

    def is_older(path: str) -> bool:
        with suppress(OSError, ValueError):
            return os.path.isfile(path) and os.stat(path).st_ctime < began
        return False

    def is_text(path: str) -> bool:
        return path.encode(errors="replace").decode() == path

    paths = sorted(code, key=lambda path: not path.endswith((".py", ".so")))
    if not all(map(is_older, paths)):
        return None
    paths = list(filter(is_text, dict.fromkeys([*filter(is_older, named), *paths])))
    inside = os.path.join(workdir, "")
    stamps = {path.removeprefix(inside): file_stamp(path) for path in paths[:MAX_FILES]}
    learnt = msgspec.json.encode(findings)
    kept = learnt.decode() if len(learnt) <= MAX_FINDINGS_BYTES else ""
    return Clearance(key, stamps, findings.resizes, kept)
