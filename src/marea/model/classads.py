"""The way to HTCondor's ClassAd library, which is an extra, and the words of its language."""

import re
from typing import Any

from marea.model.errors import InputError

TOKEN = re.compile(
    r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|//.*|/\*(?s:.*?)\*/"""
    r"|[0-9]++\.?[0-9]*+(?:[eE][-+]?[0-9]++)?|\w++|=[?!]=|>>>|[=!<>]=|&&|\|\||<<|>>|\?:|\S"
)
"""Enough to find brackets, clauses and the place of a mistake. The library does the parsing."""


def without_comments(text: str) -> str:
    """Each comment becomes spaces, so that all else keeps its place."""

    def blank(token: re.Match[str]) -> str:
        return re.sub(r".", " ", token[0]) if token[0].startswith(("//", "/*")) else token[0]

    return TOKEN.sub(blank, text)


def load_classad() -> Any:
    try:
        import classad2
    except ImportError:
        raise InputError(
            "ClassAds are read by HTCondor's library; install it: pip install 'marea[classad]'"
        ) from None
    return classad2
