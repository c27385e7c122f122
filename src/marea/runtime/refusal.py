"""Why a state cannot be moved."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_REASON_CHARACTERS = 2000
"""Keeps a refusal within the protocol's longest line."""


class Refusal(Exception):
    def __init__(self, reason: str, size_unfit: bool = False) -> None:
        super().__init__(reason, size_unfit)
        self.reason = reason
        self.size_unfit = size_unfit

    def __str__(self) -> str:
        return self.reason


@contextmanager
def about_field(name: str) -> Iterator[None]:
    """Make `state.NAME` the subject of any refusal raised inside."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"state.{name} {refusal}", refusal.size_unfit) from None
    except Exception as error:  # The program's own functions run here too.
        raise Refusal(f"state.{name} could not be moved: {type(error).__name__}: {error}") from None
