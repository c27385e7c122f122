"""The job that this process would submit, and what would fail at its start."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from marea.formats.submission import build_spec
from marea.model.errors import InputError
from marea.model.job import JobSpec, Launch

Flags = Mapping[str, str | bool | None]
"""By long name, with underscores for dashes."""


def spec_of(
    flags: Flags, command: Sequence[str], script: Path | None, warn: Callable[[str], None]
) -> JobSpec:
    """The job that these flags describe, here and now. The server knows who the user is."""
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise InputError("the current folder no longer exists; change to one that does") from None
    spec, warnings = build_spec(
        {name.replace("_", "-"): value for name, value in flags.items()},
        command=command,
        script=script,
        folder=folder,
        environment=os.environ,
        user="",
        now=time.time(),
        umask=_umask(),
    )
    for warning in warnings:
        warn(warning)
    return spec


def _umask() -> int | None:
    """`os.umask` reads it only by changing it, which the caller's other threads would meet."""
    found = re.search(rb"^Umask:\s*([0-7]+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return int(found[1], 8) if found else None


def check_launch(spec: JobSpec, warn: Callable[[str], None]) -> None:
    """Refuse now what would fail at the start, unless a job that it waits for may yet mend it."""
    assert spec.launch
    if problem := _first_problem(spec.launch):
        if not spec.dependencies:
            raise InputError(problem)
        warn(problem)


def _first_problem(launch: Launch) -> str | None:
    folder = launch.workdir
    if not os.path.isdir(folder):
        return f"--chdir: there is no folder {folder}; make it first"
    if launch.script is None and (problem := program_problem(launch.command[0], launch)):
        return problem
    if launch.input and "%" not in launch.input:
        path = os.path.join(folder, launch.input)
        if not os.access(path, os.R_OK):
            return f"--input: cannot read {path}; name a file that exists"
    for pattern in filter(None, (launch.output, launch.error)):
        path = os.path.join(folder, pattern)
        parent = os.path.dirname(path)
        if "%" in os.path.dirname(pattern):
            continue
        cause = None
        if os.path.isdir(path):
            cause = "it is a folder; name a file"
        elif not os.path.isdir(parent):
            cause = f"there is no folder {parent}; make it first"
        elif not os.access(path if os.path.exists(path) else parent, os.W_OK):
            cause = "you have no permission; choose another place with -o"
        if cause:
            return f"cannot write the output file {path}: {cause}"
    return None


def program_problem(program: str, launch: Launch) -> str | None:
    here = os.path.join(launch.workdir, program)
    search = launch.environment.get("PATH", os.defpath).split(os.pathsep)
    path = os.pathsep.join(os.path.join(launch.workdir, folder) for folder in search)
    if program and shutil.which(here if "/" in program else program, path=path):
        return None
    if os.path.isfile(here):
        if os.access(here, os.X_OK):
            return f"the command {program} is not on PATH; write ./{program}"
        return (
            f"{program} is not executable; name its interpreter first, as in "
            f"`python {program}`, or run `chmod +x {program}`"
        )
    if " " in program:
        return f"the command {program!r} is not found; for a whole shell line, use --wrap"
    where = f"there is no file {here}" if "/" in program else "it is not on PATH"
    return f"the command {program!r} is not found: {where}"
