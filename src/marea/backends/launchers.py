"""Which MPI launcher starts a job's ranks, and with what command. Nothing here runs one."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from marea.backends.standins.install import holds_standins


class Family(StrEnum):
    """A launcher can start only programs whose library is of its own family."""

    MPICH = "MPICH"
    OPEN_MPI = "Open MPI"


class Launcher(Struct, frozen=True):
    path: str
    family: Family | None


class Reach(Struct, frozen=True):
    """Where a launch's ranks go, if not all to this host."""

    ssh: str
    """What the launcher is to call in place of ssh."""
    ranks: Sequence[tuple[str, int]]
    """Hosts in rank order, each with its count."""


RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID")

STAY_ON_THIS_HOST = {
    "HYDRA_RMK": "user",
    "HYDRA_LAUNCHER": "fork",
    "OMPI_MCA_ras": "^slurm,tm,pbs",
    "OMPI_MCA_plm": "^slurm,tm",
    "PRTE_MCA_ras": "^slurm,tm,pbs",
    "PRTE_MCA_plm": "^slurm,tm",
}
"""For a launcher that a script calls by its path, and that so sees our SLURM_ and PBS_ names."""

ELF_HEAD_BYTES = 1 << 20
"""An executable names its libraries near its start."""

_LIBRARIES = (
    (Family.OPEN_MPI, re.compile(rb"libmpi(_mpifh|_usempi\w*)?(-\w+)?\.so\.[24]0\b")),
    (Family.MPICH, re.compile(rb"libmpi(ch)?(fort)?(-\w+)?\.so\.12\b")),
)


def find(program: str, path: str) -> str | None:
    """The launcher on the job's PATH, else beside the job's Python, else beside marea's.

    If that cannot start a compiled program, it is the first that is known to be of its family.
    """
    folders = [folder for folder in path.split(os.pathsep) if not holds_standins(folder)]
    is_python = os.path.basename(program).startswith("python")
    pythons = [program] if is_python else []
    pythons += [shutil.which(name, path=path) or "" for name in ("python", "python3")]
    pythons.append(sys.executable)
    folders += [os.path.dirname(python) for python in pythons if python]

    def each(*names: str) -> Iterator[str]:
        return filter(None, (shutil.which(name, path=at) for at in folders for name in names))

    first = next(each("mpiexec", "mpirun"), None)
    library = family_of_library(executable_head(program))
    if first and library and family_of_launcher(executable_head(first)) not in (library, None):
        # Debian gives these names to the launchers of MPIs that are installed side by side.
        for other in each("mpiexec", "mpirun", "mpiexec.openmpi", "mpiexec.mpich"):
            if family_of_launcher(executable_head(other)) is library:
                return other
    return first


def executable_head(path: str) -> bytes:
    """Nothing for a script, which may name an MPI that it does not use."""
    try:
        with open(path, "rb") as file:
            head = file.read(ELF_HEAD_BYTES)
    except OSError:
        return b""
    return head if head.startswith(b"\x7fELF") else b""


def family_of_launcher(text: bytes) -> Family | None:
    """From what `mpiexec --version` prints, or the executable that holds those words."""
    # Intel MPI and MVAPICH derive from MPICH.
    if b"HYDRA" in text or b"Intel(R) MPI" in text:
        return Family.MPICH
    if any(word in text for word in (b"Open MPI", b"OpenRTE", b"libopen-pal", b"libprrte")):
        return Family.OPEN_MPI
    return None


def family_of_library(names: bytes) -> Family | None:
    """From any text that names shared libraries: a memory map, or the head of an executable."""
    return next((family for family, pattern in _LIBRARIES if pattern.search(names)), None)


def mismatch(launcher: Launcher, library: Family) -> str:
    owner = f"belongs to {launcher.family}" if launcher.family else "tells no process its rank"
    return (
        f"the launcher does not match the MPI library: {launcher.path} {owner}, but the program "
        f"uses {library}, so each rank would run alone; put {library}'s mpiexec first on PATH"
    )


def command(
    launcher: Launcher, ranks: int, program: Sequence[str], options: Sequence[str] = ()
) -> list[str]:
    """The launcher binds nothing, since each rank binds itself."""
    own = {
        Family.MPICH: ["-launcher", "fork", "-hosts", "localhost"],
        Family.OPEN_MPI: ["--oversubscribe", "--bind-to", "none"],
        None: [],
    }[launcher.family]
    return [launcher.path, *own, *options, "-n", str(ranks), *program]


def command_across(
    launcher: Launcher, reach: Reach, program: Sequence[str], options: Sequence[str] = ()
) -> list[str]:
    """For a launcher of a known family."""
    if launcher.family is Family.MPICH:
        hosts = ",".join(f"{host}:{count}" for host, count in reach.ranks)
        own = ["-rmk", "user", "-launcher", "ssh", "-launcher-exec", reach.ssh, "-hosts", hosts]
        total = sum(count for _, count in reach.ranks)
        return [launcher.path, *own, *options, "-n", str(total), *program]
    # Given one list of hosts, Open MPI would put rank 0 on its own, wherever that is listed.
    parts = [[":", "--host", f"{host}:{n}", "-n", str(n), *program] for host, n in reach.ranks]
    words = [word for part in parts for word in part]
    # It looks for its daemon beside the path that it was called by.
    path = os.path.realpath(launcher.path)
    return [path, "--oversubscribe", "--bind-to", "none", *options, *words[1:]]


def settings_across(reach: Reach) -> Mapping[str, str]:
    """For Open MPI 4 and 5. A daemon that detached itself would end the step that it runs in."""
    return {
        **STAY_ON_THIS_HOST,
        **dict.fromkeys(("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"), reach.ssh),
        **dict.fromkeys(("OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"), "1"),
        "OMPI_MCA_orte_leave_session_attached": "1",
        "PRTE_MCA_prte_leave_session_attached": "1",
    }


def settings(*, oversubscribed: bool, overlapping: bool) -> Mapping[str, str]:
    """Defaults for both families, which ignore each other's."""
    chosen = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    if oversubscribed or overlapping:
        chosen["OMPI_MCA_mpi_yield_when_idle"] = "1"
    # MPICH always yields a little. Doing more slows large messages, so it is the last resort.
    if oversubscribed:
        chosen["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
    return chosen
