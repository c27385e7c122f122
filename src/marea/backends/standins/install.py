"""Writes the stand-ins into the folder that comes first on every job's PATH."""

import os
import shlex
import shutil
import sys
from pathlib import Path

LAUNCHERS = ("srun", "mpiexec", "mpirun", "mpiexec.hydra")
DIRECT = "marea-direct"
"""The stand-in into which a program turns if its script has called it without a launcher."""
NAMES = (
    *LAUNCHERS,
    DIRECT,
    *("scancel", "scontrol", "sbatch", "salloc", "sattach", "sbcast", "squeue", "sinfo"),
    *("sacct", "sacctmgr", "sstat", "sprio", "sshare", "sreport", "strigger", "scrontab"),
    *("qsub", "qdel", "qstat", "qalter", "qhold", "qrls", "qsig", "qrerun", "pbsnodes", "pbsdsh"),
)
ADDRESS = "MAREA_JOB_LAUNCHES"
"""The variable that holds the abstract name of the socket on which a supervisor hears them."""
DIRECT_VARIABLE = "MAREA_JOB_DIRECT"
"""It is set in a script whose direct calls may become launches, as `marea.runtime.direct` has them
do. It holds the supervisor's process id, a colon, and the path of the stand-in `DIRECT`."""

_SIGN = ".marea-stand-ins"
_BASH = shutil.which("bash")
SHELL = (_BASH, "-p") if _BASH else ("/bin/sh",)
"""For wrappers. Unlike dash, `bash -p` passes on every variable, and it reads no BASH_ENV."""


def install(folder: Path) -> None:
    """Running jobs may be using them, so each is replaced whole."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    (folder / _SIGN).touch()
    client = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("client.py"))])
    for name in NAMES:
        text = f'#!{" ".join(SHELL)}\nexec {client} "${ADDRESS}" {name} "$@"\n'
        if (folder / name).exists() and (folder / name).read_text() == text:
            continue
        draft = folder / ".draft"
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(folder / name)


def holds_standins(folder: str) -> bool:
    """Under a server that a job started, PATH has two such folders."""
    return os.path.exists(os.path.join(folder, _SIGN))
