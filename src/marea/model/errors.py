"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do; a command exits 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The cure for a misspelt name: the nearest known one, else the list of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {close[0]}?"
    if not names:
        return "there are none"
    more = ", …" if len(names) > 12 else ""
    return f"choose from {', '.join(names[:12])}{more}"
