"""Reads from the user's source how it updates a variable, where two steps cannot show that."""

import functools
import linecache
import re
from collections.abc import Iterable

_TARGET = r"(\w+)['\"\]]*(?:\[[^\n=]*\])?"
_MENTION = r"[^\n]*?\b\1\b"
_ADDS = re.compile(rf"\b{_TARGET}\s*(?:[-+]=|=(?!=){_MENTION}['\"\]]*\s*[-+])")
_EXTREME = re.compile(
    rf"\b{_TARGET}\s*=\s*[\w.]*(?:max|min)\w*\({_MENTION}"
    r"|(?:maximum|minimum|fmax|fmin)\([^\n]*?\b(\w+)\b[^\n]*?\bout=[\w.]*\b\2\b"
)
MAX_LINE_CHARACTERS = 300
"""A longer line is data, on which the patterns would take time."""


def adds_to(name: str, sources: Iterable[str]) -> bool:
    """Whether the source adds to a variable, attribute or key of this name, as in `n += 1`."""
    return any(_last_word(name) in _matches(_ADDS, path) for path in sources)


def keeps_extreme(name: str, sources: Iterable[str]) -> bool:
    """Whether it keeps a largest or smallest value there, as in `peak = max(peak, x)`."""
    return any(_last_word(name) in _matches(_EXTREME, path) for path in sources)


def _last_word(name: str) -> str:
    return str(re.findall(r"\w+", name)[-1])


@functools.cache
def _matches(pattern: re.Pattern[str], path: str) -> set[str]:
    lines = (line for line in linecache.getlines(path) if len(line) <= MAX_LINE_CHARACTERS)
    return {word for line in lines for found in pattern.finditer(line) for word in found.groups()}
