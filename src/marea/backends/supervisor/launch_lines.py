"""What a script's `srun` line runs, and whether two such lines mean the same.

A script runs from its top at each attempt, and some words of a line come out differently each time:
the name from `mktemp`, the time of day, the number of ranks. Two lines mean the same only if every
difference can be traced to such a source in the script. Any other word may be a parameter.
"""

import calendar
import os
import re
import socket
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from marea.backends.supervisor.children import Context

_CHANGING_VARIABLES = (
    *("SLURM_TMPDIR", "SLURM_RESTART_COUNT", "SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID"),
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_CPUS_ON_NODE"),
    *("SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURMD_NODENAME", "PBS_NP", "PBS_NODEFILE", "NCPUS"),
    "CUDA_VISIBLE_DEVICES",
)
_SHELLS_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD", "SLURM_RESTART_COUNT")
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_EPOCH = r"(?<!\d)(\d{10})(\.?\d{3,9})?(?!\d)"
_DATE_AND_TIME = r"(?<!\d)(\d{4})\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(\D?\d\d(\.\d+)?)?(?!\d)"


class ScriptRun(NamedTuple):
    text: str
    pid: int | None
    began: float


class Line(Struct, frozen=True):
    words: tuple[str, ...]
    """The working folder, and then the command."""
    program: str
    """The names of the command and of the first file that it is given, as in `python heat.py`."""
    shapes: tuple[str, ...]
    """The words, with a `*` for each temporary name and each reading of the clock."""
    values: dict[str, str]
    """Of the variables that the script uses, and that differ from one attempt to the next."""


def describe(command: Sequence[str], context: Context, script: ScriptRun) -> Line:
    # A word may hold bytes that are not text, which JSON cannot carry.
    words = [os.fsencode(w).decode(errors="backslashreplace") for w in (context.folder, *command)]
    files = (w for w in command if os.path.isfile(os.path.join(context.folder, w)))
    first_file = next(files, command[0])
    names = dict.fromkeys((words[1], words[1 + list(command).index(first_file)]))
    program = " ".join(_shape(os.path.basename(name), script) for name in names)
    used = (name for name in _CHANGING_VARIABLES if name in script.text)
    values = {name: context.environment.get(name, "0") for name in used}
    if "$$" in script.text:
        values["$$"] = str(script.pid)
    if "hostname" in script.text.lower():
        values["hostname"] = socket.gethostname()
    values = {name: os.fsencode(value).decode(errors="replace") for name, value in values.items()}
    return Line(tuple(words), program, tuple(_shape(word, script) for word in words), values)


def with_variables(
    line: Line, inherited: Mapping[str, str], given: Mapping[str, str], script: ScriptRun
) -> Line:
    """The line with a word for each variable that the script has changed, as in `T=2 python p.py`.

    A value may be a secret, so the word has only a checksum of it.
    """
    scratch = inherited.get("SLURM_TMPDIR")
    words = []
    for name in sorted({*inherited, *given}.difference(_SHELLS_VARIABLES)):
        value = given.get(name)
        if value != inherited.get(name) and name.isascii() and name.isidentifier():
            if value and scratch:
                value = value.replace(scratch, "$SLURM_TMPDIR")
            checksum = zlib.crc32(ascii(value and _shape(value, script)).encode())
            words.append(f"{name}={checksum:08x}")
    return replace(
        line,
        words=(line.words[0], *words, *line.words[1:]),
        shapes=(line.shapes[0], *words, *line.shapes[1:]),
    )


def unexplained(before: Line, now: Line) -> list[int]:
    """The places of the words of `now` that differ from `before` for no known reason."""
    if len(before.words) != len(now.words):
        return [place for place, shape in enumerate(now.shapes) if shape not in before.shapes]
    changes = {
        old: new for name, old in before.values.items() if (new := now.values.get(name, old)) != old
    }
    changes.pop("", None)
    choices = "|".join(map(re.escape, sorted(changes, key=len, reverse=True)))

    def updated(shape: str) -> str:
        pattern = rf"(?<!\d)({choices})(?!\d)"
        return re.sub(pattern, lambda found: changes[found[1]], shape) if changes else shape

    return [
        place
        for place, (old, new) in enumerate(zip(before.shapes, now.shapes, strict=True))
        if before.words[place] != now.words[place] and new not in (old, updated(old))
    ]


def _shape(word: str, script: ScriptRun) -> str:
    if "mktemp" in script.text:
        templates = re.findall(r"([\w.-]*?[^\WX]|[\w.-]*?[.-])(X{3,})", script.text)
        for prefix, letters in [("tmp.", "X" * 10), *templates]:
            pattern = rf"(?<={re.escape(prefix)})[A-Za-z0-9]{{{len(letters)}}}(?![A-Za-z0-9])"
            word = re.sub(pattern, "*", word)
    if "uuid" in script.text:
        word = re.sub(_UUID, "*", word)
    if re.search(r"\bdate\b|EPOCH", script.text):
        word = re.sub(_EPOCH, lambda found: _if_now(found, int(found[1]), script, 2), word)
        word = re.sub(_DATE_AND_TIME, lambda found: _if_date_is_now(found, script), word)
    return word


def _if_date_is_now(found: re.Match[str], script: ScriptRun) -> str:
    """A date that merely lies near the present, as that of yesterday's data, stays as it is."""
    with suppress(ValueError, OverflowError):
        told = time.strptime(" ".join(found.group(1, 2, 3, 4, 5)), "%Y %m %d %H %M")
        for moment in (time.mktime(told), calendar.timegm(told)):
            if _if_now(found, moment, script, 61) == "*":
                return "*"
    return found[0]


def _if_now(found: re.Match[str], moment: float, script: ScriptRun, slack_seconds: float) -> str:
    is_now = script.began - slack_seconds <= moment <= time.time() + slack_seconds
    return "*" if is_now else found[0]
