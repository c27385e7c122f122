"""`--constraint`: an expression over node features, as groups of which each must be met."""

import re
from collections import deque

from marea.formats.values import quoted
from marea.model.errors import InputError

MAX_TERMS = 200

_Groups = list[tuple[str, ...]]


def parse_features(text: str) -> tuple[tuple[str, ...], ...]:
    """As in Slurm, `&` (or a comma) and `|` bind alike, from left to right."""
    if re.search(r"[\[\]*]", text):
        raise InputError(
            "counts and brackets are not supported; use &, | and parentheses, "
            "which hold for each node"
        )
    tokens = deque(re.findall(r"[\w.:=+-]+|\S", text))
    if len(tokens) > 2 * MAX_TERMS:
        raise _too_long()
    groups = _expression(tokens, text)
    if tokens:
        raise _unreadable(text)
    return tuple(dict.fromkeys(groups))


def _expression(tokens: deque[str], text: str) -> _Groups:
    groups = _term(tokens, text)
    while tokens and tokens[0] in ("&", ",", "|"):
        either = tokens.popleft() == "|"
        other = _term(tokens, text)
        if not either:
            groups += other
        elif len(groups) * len(other) > MAX_TERMS:
            raise _too_long()
        else:
            groups = [tuple(dict.fromkeys(a + b)) for a in groups for b in other]
    return groups


def _term(tokens: deque[str], text: str) -> _Groups:
    token = tokens.popleft() if tokens else ""
    if token == "(":
        groups = _expression(tokens, text)
        if tokens and tokens.popleft() == ")":
            return groups
    elif re.match(r"\w", token):
        return [(token,)]
    raise _unreadable(text)


def _unreadable(text: str) -> InputError:
    return InputError(f"cannot read {quoted(text)}; write it as in ib, or 'ib&(intel|amd)'")


def _too_long() -> InputError:
    return InputError(f"the expression has over {MAX_TERMS} terms; simplify it")
