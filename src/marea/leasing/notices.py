"""What the lease rule is told, and what it asks for."""

from marea.model.leases import Ask, Survey
from marea.model.units import Seconds
from marea.scheduling.actions import Command
from marea.scheduling.events import Notice


class Resumed(Notice):
    """The engine is new, as after a restart or a reload. Earlier refusals are tried again."""


class Accepted(Notice):
    tag: str
    id: str


class Unconfirmed(Notice):
    """A request failed, in these words. The site may have taken it all the same."""

    tag: str
    message: str


class Surveyed(Notice):
    survey: Survey


class KeeperCame(Notice):
    tag: str
    id: str
    node: str
    nodes: tuple[str, ...] | None
    """From a lease's head: those that it began with."""
    started: Seconds


class KeeperLeft(Notice):
    """That alone ends no lease."""

    tag: str
    node: str


class Trimmed(Notice):
    tag: str
    failure: str | None = None
    forbidden: bool = False
    """The site lets no job shrink."""


class Returned(Notice):
    tag: str


class Closing(Notice):
    """The server is about to stop, so whatever no job is using goes back."""


class Acquire(Command):
    """Answered by `Accepted` or `Unconfirmed`."""

    tag: str
    ask: Ask


class Amend(Command):
    """A request that waits is to take no shorter lease than this. Nothing answers it."""

    tag: str
    id: str
    min_time: Seconds


class Trim(Command):
    """Answered by `Trimmed`. No job has anything on the other nodes."""

    tag: str
    id: str
    keep: tuple[str, ...]


class Return(Command):
    """Answered by `Returned` if it succeeds. Otherwise it is asked for again."""

    tag: str


class Lost(Command):
    """Some or all of a lease's nodes are ours no longer, and jobs may have been on them."""

    tag: str
