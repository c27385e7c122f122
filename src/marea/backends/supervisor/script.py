"""How a batch script is started, so that the stand-ins stay in front whatever it does to PATH."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from marea.backends.standins.install import SHELL

_SHELLS = {"bash", "sh", "dash", "ash", "ksh", "zsh"}
_KEPT_IN_FRONT = ("srun", "mpiexec", "mpirun", "scancel", "scontrol", "sbatch", "qsub", "qdel")


def command(text: str, path: Path, arguments: Sequence[str], standins: Path) -> list[str]:
    """The first line is read here, so that the script need not lie where programs may run."""
    interpreter, shell = _interpreter(text)
    if shell not in _SHELLS:
        return [*interpreter, str(path), *arguments]
    source = f"{_prelude(shell, standins)}; . {shlex.quote(str(path))}"
    return [*interpreter, "-c", source, str(path), *arguments]


def is_for_a_shell(text: str) -> bool:
    return _interpreter(text)[1] in _SHELLS


def _interpreter(text: str) -> tuple[list[str], str]:
    """The command in the script's first line, and the name of the program that it starts."""
    first = text.partition("\n")[0]
    words = first[2:].split() if first.startswith("#!") else []
    interpreter = [word for word in words if word not in ("-", "--")] or [SHELL[0]]
    names = [os.path.basename(word) for word in interpreter if not word.startswith("-")]
    shell = names[1] if names[:1] == ["env"] and names[1:] else os.path.basename(interpreter[0])
    return interpreter, shell


def _prelude(shell: str, standins: Path) -> str:
    """Functions catch `$MPIRUN` and, in bash, child scripts. Aliases come before them, because
    after `srun … &` with a function, `$!` would be a subshell that passes on no signal.
    """
    paths = {name: shlex.quote(str(standins / name)) for name in _KEPT_IN_FRONT}
    lines = [f'{name}() {{ {path} "$@"; }}' for name, path in paths.items()]
    if shell == "bash":
        lines += [f"export -f {' '.join(paths)}", "shopt -s expand_aliases"]
    lines.append(shlex.join(["alias", *(f"{name}={path}" for name, path in paths.items())]))
    return "; ".join(lines)
