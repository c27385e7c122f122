"""sbatch's patterns for the names of a job's input and output files."""

import os
import re
from functools import lru_cache

from marea.backends.base import Order
from marea.model.units import Seconds

NO_ARRAY_INDEX = 4294967294
"""What Slurm puts for `%a` outside an array."""
MAX_PADDING = 10
_FIELD = re.compile(r"%(\d{0,9})([%jJAabntxuNs])")


def expand(pattern: str, order: Order) -> str:
    """The path that `pattern` names. An unknown `%` stays; a backslash turns all of them off."""
    spec = order.spec
    assert spec.launch is not None
    array, index = order.array or (order.job, NO_ARRAY_INDEX)
    name = _template(pattern).format(
        j=order.job,
        J=order.job,
        A=array,
        a=index,
        b=index % 10,
        n=0,
        t=0,
        x=spec.name.replace("/", "_"),
        u=spec.user,
        N=order.allocation[0].node if order.allocation else "",
        s="batch",
    )
    return os.path.join(spec.launch.workdir, name)


def numbered(path: str, number: int | None) -> str:
    """A default name may be taken, and `marea-1.out` is then followed by `marea-1.2.out`."""
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{number}{suffix}" if number and number > 1 else path


def is_shared_by_tasks(pattern: str, order: Order) -> bool:
    """Whether all the tasks of an array write to the one file that `pattern` names."""
    return bool(order.array) and not any(letter in "jJa" for _, letter in _FIELD.findall(pattern))


def is_unique(pattern: str) -> bool:
    """Whether `pattern` has the job's id in it, and so names a file for that job alone."""
    return any(letter in "jJ" for _, letter in _FIELD.findall(pattern))


def shared_since(pattern: str, order: Order) -> Seconds | None:
    """The time from which a sibling task or another running job may have written to the file."""
    dates = [order.submitted] if is_shared_by_tasks(pattern, order) else []
    if other := order.shared_outputs.get(os.path.normpath(expand(pattern, order))):
        dates.append(other)
    return min(dates, default=None)


@lru_cache(maxsize=256)
def _template(pattern: str) -> str:
    """For `str.format`. A listing of the queue expands a few patterns thousands of times."""

    def field(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), MAX_PADDING), match[2]
        if letter == "%":
            return "%"
        return f"{{{letter}}}" if letter in "xuNs" else f"{{{letter}:0{width}d}}"

    literal = pattern.replace("{", "{{").replace("}", "}}")
    return literal.replace("\\", "") if "\\" in pattern else _FIELD.sub(field, literal)
