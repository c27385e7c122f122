"""sbatch's patterns for the names of a job's input and output files."""

import re
from pathlib import Path

from marea.backends.base import Order

NO_ARRAY_INDEX = 4294967294
"""What Slurm puts for `%a` outside an array."""
MAX_PADDING = 10
_FIELD = re.compile(r"%(\d{0,9})(.)")


def expand(pattern: str, order: Order) -> Path:
    """The file that `pattern` names. An unknown `%` stays; a backslash turns all of them off."""
    assert order.spec.launch is not None
    array, index = order.array or (order.job, NO_ARRAY_INDEX)
    values: dict[str, int | str] = {
        "%": "%",
        "j": order.job,
        "J": order.job,
        "A": array,
        "a": index,
        "b": index % 10,
        "x": order.spec.name.replace("/", "_"),
        "u": order.spec.user,
        "N": order.allocation[0].node if order.allocation else "",
        "n": 0,
        "t": 0,
        "s": "batch",
    }

    def replace(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0])
        width = min(int(match[1] or 0), MAX_PADDING)
        return f"{value:0{width}d}" if isinstance(value, int) else value

    plain = "\\" in pattern
    name = pattern.replace("\\", "") if plain else _FIELD.sub(replace, pattern)
    return Path(order.spec.launch.workdir, name)
