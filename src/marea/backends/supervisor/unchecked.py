"""The note in a checkpoint which says that a program is not known to go on rightly from it."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

_NAME = "unchecked.json"


class _Note(Struct, frozen=True):
    reason: str
    ranks: int | None = None
    """The one size at which it is known to be sound, if there is one."""


def write(checkpoint: Path, reason: str, ranks: int | None = None) -> None:
    draft = checkpoint / f"{_NAME}.partial"
    draft.write_bytes(msgspec.json.encode(_Note(reason, ranks)))
    draft.replace(checkpoint / _NAME)


def remove(checkpoint: Path) -> None:
    (checkpoint / _NAME).unlink(missing_ok=True)


def objection(checkpoint: Path, ranks: int) -> str | None:
    """Why a generation of that many ranks must not resume from the checkpoint."""
    with suppress(FileNotFoundError, NotADirectoryError):
        try:
            note = msgspec.json.decode((checkpoint / _NAME).read_bytes(), type=_Note)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return "the note on its checks is damaged"
        return None if note.ranks == ranks else note.reason
    return None
