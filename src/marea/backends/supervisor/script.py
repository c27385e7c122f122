"""How a batch script is started."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from marea.backends.standins.install import SHELL

_SOURCING_SHELLS = {"sh", "dash", "ash", "ksh", "zsh"}


def command(
    text: str, path: Path, arguments: Sequence[str], functions: Mapping[str, str]
) -> list[str]:
    """The first line is read here, so that the script need not lie where programs may run.

    Bash finds `functions` in its environment. Other shells define them, and then source the script.
    """
    first = text.partition("\n")[0]
    interpreter = first[2:].split() if first.startswith("#!") else []
    if interpreter[1:2] == ["-S"]:
        del interpreter[1]
    interpreter = interpreter or [SHELL[0]]
    names = [os.path.basename(word) for word in interpreter]
    shell = names[1] if names[0] == "env" and names[1:] else names[0]
    if shell not in _SOURCING_SHELLS or "-" in interpreter:
        return [*interpreter, str(path), *arguments]
    definitions = "".join(f"{name}{body}; " for name, body in functions.items())
    return [*interpreter, "-c", f"{definitions}. {shlex.quote(str(path))}", str(path), *arguments]
