"""Starts generations: finds the program and its launcher, and gives the ranks their variables."""

import errno
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from marea.backends import environment, launchers
from marea.backends.launchers import Family, Launcher
from marea.backends.standins.install import SHELL
from marea.backends.supervisor import hosts, ranks
from marea.backends.supervisor.changes import Changes
from marea.backends.supervisor.children import Child, Children, Context
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.seats import Seat
from marea.backends.supervisor.streams import Relay
from marea.model.errors import InputError
from marea.protocol import runtime
from marea.protocol.supervisor import Placement

VERSION_SECONDS = 20.0
"""A launcher on a cold network file system is slow even to say what it is."""
_PYTHON = re.compile(r"(^|/)python[\d.]*$|\.py$")
_TASKSET = shutil.which("taskset") or shutil.which("taskset", path=os.defpath)
_LABEL = {Family.MPICH: ["-prepend-pattern", "%r: "], Family.OPEN_MPI: ["--tag-output"], None: []}


SHUTDOWN_SIGNALS = signal.SIGTERM, signal.SIGHUP
"""At a shutdown every process gets these. A launcher would answer by killing its ranks before they
are saved, so it runs with them blocked, and ends when its ranks do."""


_UNBLOCK_IN_PYTHON = (
    "import os, signal, sys; signal.pthread_sigmask(signal.SIG_SETMASK, ()); "
    "[signal.signal(each, signal.SIG_DFL) for each in (signal.SIGPIPE, signal.SIGXFSZ)]; "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
_ENV = shutil.which("env", path=os.defpath)
_ENV_UNBLOCKS = bool(_ENV and b"default-signal" in launchers.executable_head(_ENV))


def unblocked(command: Sequence[str]) -> list[str]:
    """A command that runs this one with those signals unblocked again.

    `env` is quicker than Python, but can do it only since coreutils 8.31.
    """
    if _ENV and _ENV_UNBLOCKS and "=" not in command[0]:
        return [_ENV, "--default-signal=TERM,HUP", *command]
    return [sys.executable, "-IS", "-c", _UNBLOCK_IN_PYTHON, *command]


class CannotRun(InputError):
    """With the exit status that a shell gives for the same cause."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Rehearsing(Struct, frozen=True):
    """What makes a generation a rehearsal."""

    ranks: int
    shadow: Path
    """The folder that gets all that it writes."""
    draws: Path | None
    """The evidence of the generation whose random numbers it is to draw."""


class Plan(Struct, frozen=True):
    number: int
    command: Sequence[str]
    placement: Placement
    seats: Sequence[Seat]
    resizable: bool
    label: bool
    door: str | None = None
    """Where ranks on other hosts reach the supervisor."""
    scratch: str | None = None
    """The job's scratch folder, which those ranks may have to make."""


def locate(program: str, context: Context) -> str:
    """The file that a shell would run."""
    if not os.path.isdir(context.folder):
        raise CannotRun(f"the working folder {context.folder} does not exist", 1)
    folders = [""] if os.sep in program else os.get_exec_path(context.environment)
    paths = [os.path.join(context.folder, folder, program) for folder in folders]
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if os.sep in program and os.path.exists(paths[0]):
        raise CannotRun(f"cannot run {program}: it is not executable; try chmod +x", 126)
    here = os.path.isfile(os.path.join(context.folder, program))
    where = f"in {context.folder}" if os.sep in program else "on the job's PATH"
    cure = f"; write ./{program} for the file in the job's folder" if here else ""
    raise CannotRun(f"command not found: {program} is not {where}{cure}", 127)


class Starter:
    def __init__(self, folder: Path, children: Children, changes: Changes) -> None:
        self._folder = folder
        self._children = children
        self._changes = changes
        self._families: dict[str, Family | None] = {}
        self._started = 0

    def find_launcher(self, program: str, context: Context) -> str:
        path = context.environment.get("PATH", os.defpath)
        if found := launchers.find(program, path):
            return found
        raise CannotRun(
            "several ranks need MPI, but there is no mpiexec on the job's PATH or beside Python; "
            "load your MPI module, or install marea[mpich]",
            127,
        )

    async def launcher_for(self, command: Sequence[str], context: Context) -> Launcher:
        program = locate(command[0], context)
        path = self.find_launcher(program, context)
        if path not in self._families:
            self._families[path] = launchers.family_of_launcher(
                launchers.executable_head(path)
            ) or await self._ask_family(path, context)
        launcher = Launcher(path, self._families[path])
        library = launchers.family_of_library(launchers.executable_head(program))
        if library and launcher.family not in (library, None):
            raise CannotRun(launchers.mismatch(launcher, library), 1)
        return launcher

    def start(
        self, plan: Plan, launcher: Launcher | None, context: Context, relay: Relay | None
    ) -> Generation:
        locate(plan.command[0], context)
        self._started += 1
        roll = self._folder / f"ranks.{self._started}"
        shared = not plan.placement.cpus or len(set(plan.seats)) < len(plan.seats)
        variables = {
            **launchers.settings(oversubscribed=shared, overlapping=plan.resizable),
            **context.environment,
        }
        blocked: Collection[int] = ()
        if launcher is None:
            command = list(plan.command)
            variables |= ranks.rank_variables(plan.placement, plan.seats)[0]
            variables |= _python_path(plan, variables)
        else:
            hidden = {**_take_scheduler_variables(variables), **_python_path(plan, variables)}
            script = roll.with_suffix(f"{roll.suffix}.sh")
            # A program that saves itself is to know of no supervisor, on any node.
            unknown = {runtime.ADDRESS} - variables.keys()
            own = plan.command
            # Ranks on other hosts are ended through their launcher, so that must hear SIGTERM.
            if launcher.family and not plan.door:
                blocked, own = SHUTDOWN_SIGNALS, unblocked(own)
            text = ranks.script(
                own,
                hidden,
                plan.placement,
                plan.seats,
                roll,
                _TASKSET,
                plan.door,
                unknown,
                plan.scratch,
            )
            script.write_bytes(text)
            options = _LABEL[launcher.family] if plan.label else []
            program = [*SHELL, str(script)]
            command = launchers.command(launcher, len(plan.seats), program, options)
            if reach := hosts.reach(plan.placement, plan.seats, script.with_suffix(".ssh")):
                if launcher.family is None:
                    raise CannotRun(
                        f"{launcher.path} is of neither MPICH's nor Open MPI's family, so marea "
                        "cannot have it start ranks on other nodes; put another first on PATH",
                        1,
                    )
                command = launchers.command_across(launcher, reach, program, options)
                variables |= launchers.settings_across(reach)
        if relay:
            context = replace(context, stdout=relay.stdout, stderr=relay.stderr)
        cpus = [] if plan.door else ranks.cpus_of(plan.placement, plan.seats)
        child = self.spawn(command, replace(context, environment=variables), cpus, blocked)
        generation = Generation(plan.number, len(plan.seats), child, launcher, roll, relay)
        if far := hosts.elsewhere(plan.placement, plan.seats):
            generation.far_ranks = sum(seat.node in far for seat in plan.seats)
            generation.signal_far_ranks = partial(self._signal_far, plan, roll, context, variables)
        return generation

    def _signal_far(
        self,
        plan: Plan,
        roll: Path,
        context: Context,
        variables: Mapping[str, str],
        number: int,
        to_stop: bool = False,
    ) -> None:
        quiet = replace(context, environment=variables, stdin=0, stdout=1, stderr=2)
        for command in hosts.signalling(plan.placement, plan.seats, roll, number, to_stop):
            self.spawn(command, quiet, ())

    def spawn(
        self,
        command: Sequence[str],
        context: Context,
        cpus: Sequence[int],
        blocked: Collection[int] = (),
    ) -> Child:
        try:
            return self._children.spawn(command, context, cpus, blocked)
        except FileNotFoundError:
            locate(command[0], context)
            raise CannotRun(
                f"cannot run {command[0]}: the interpreter in its first line does not exist", 127
            ) from None
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                return self.spawn(
                    ["/bin/sh", locate(command[0], context), *command[1:]], context, cpus, blocked
                )
            raise CannotRun(f"cannot run {command[0]}: {error.strerror}", 126) from None

    async def _ask_family(self, path: str, context: Context) -> Family | None:
        variables = dict(context.environment)
        _take_scheduler_variables(variables)
        with tempfile.TemporaryFile(dir=self._folder) as answer:
            out = answer.fileno()
            asking = replace(context, environment=variables, stdin=0, stdout=out, stderr=out)
            child = self.spawn([path, "--version"], asking, ())
            await self._changes.until(lambda: child.status is not None, VERSION_SECONDS)
            await self._children.kill(child)
            answer.seek(0)
            return launchers.family_of_launcher(answer.read(1 << 16))


def _take_scheduler_variables(variables: dict[str, str]) -> Mapping[str, str]:
    names = [name for name in variables if name.startswith(environment.SCHEDULER_PREFIXES)]
    return {name: variables.pop(name) for name in names}


def _python_path(plan: Plan, variables: Mapping[str, str]) -> Mapping[str, str]:
    """Has a Python program load our `sitecustomize`."""
    if not any(_PYTHON.search(word) for word in plan.command):
        return {}
    folders = str(Path(__file__).with_name("pythonpath")), variables.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
