"""What the supervisor tells a generation through its environment."""

import functools
import os
from pathlib import Path

from msgspec import Struct

from marea.protocol import runtime as protocol
from marea.protocol.folder_lock import FolderLock
from marea.protocol.shelf import DRAFT, Shelf


class Retired(SystemExit):
    """Raised by `steps()` in the old generation, once the new one has taken over."""

    __module__ = "marea"


class LockedShelf(Shelf):
    """The shelf of a program outside the queue, whose rank 0 keeps other runs out of it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._lock: FolderLock | None = None

    def _secure(self) -> None:
        self._lock = self._lock or FolderLock.for_this_process(self.folder)
        self._lock.hold()


class Launch(Struct, frozen=True):
    address: str
    token: str
    generation: int
    ranks: int
    network: str | None = None
    evidence: Path | None = None


def read_launch() -> Launch | None:
    """None outside the queue."""
    if protocol.ADDRESS not in os.environ:
        return None
    return Launch(
        address=os.environ[protocol.ADDRESS],
        token=os.environ[protocol.TOKEN],
        generation=int(os.environ[protocol.GENERATION]),
        ranks=int(os.environ[protocol.RANKS]),
        network=os.environ.get(protocol.NETWORK),
        evidence=Path(folder) if (folder := os.environ.get(protocol.EVIDENCE)) else None,
    )


def resumed() -> bool:
    """True in every generation but the first: `State` will be filled, so skip costly input."""
    return os.environ.get(protocol.RESUMED) == "1" or _has_own_checkpoint()


@functools.cache
def own_shelf() -> Shelf | None:
    """Where a program outside the queue keeps its checkpoints, if its user has named a folder."""
    folder = os.environ.get(protocol.CHECKPOINT_DIR)
    if folder and protocol.ADDRESS not in os.environ:
        return LockedShelf(Path(folder).absolute())
    return None


def learn_shelf(destination: Path) -> None:
    """A job gets its folder only when it first needs one, so the supervisor may not have named it
    when this generation was launched. The place of the first checkpoint then tells."""
    if destination.name.startswith(DRAFT) and protocol.ADDRESS in os.environ:
        os.environ.setdefault(protocol.SHELF, str(destination.parent))


def checkpoint_shelf() -> Shelf | None:
    """In the queue, or outside it."""
    folder, cuts = os.environ.get(protocol.SHELF), os.environ.get(protocol.CUTS)
    if folder and protocol.ADDRESS in os.environ:
        return Shelf(Path(folder), Path(cuts) if cuts else None)
    return own_shelf()


@functools.cache
def _has_own_checkpoint() -> bool:
    shelf = own_shelf()
    return bool(shelf and shelf.steps())
