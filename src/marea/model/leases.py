"""Leases: allocations of whole nodes that a server holds from a site's own batch system."""

from enum import StrEnum

from msgspec import Struct

from marea.model.units import Seconds

TAG_PREFIX = "marea-"
LOAN_SUFFIX = "-loan"
"""Ends the tag of a lease that is only for growth, so that no other marea makes way for it."""
UNCAPPED = 1e12
"""In node-hours: as good as no cap, and shown as none."""


class Bounds(Struct, frozen=True):
    """What a partition allows one lease."""

    longest: Seconds | None = None
    min_nodes: int = 1
    max_nodes: int | None = None


class Terms(Struct, frozen=True, omit_defaults=True):
    """What the user lets the server take: a cluster file's `[slurm]`."""

    partitions: tuple[str, ...] = ()
    """The first is the default. None means all that the user may use."""
    account: str | None = None
    qos: str | None = None
    options: tuple[str, ...] = ()
    max_nodes: int = 8
    max_node_hours: float = 200.0
    """For all the leases of one home together, each counted to its time limit while it lasts."""
    max_time: Seconds | None = None
    idle_time: Seconds = 60
    margin: Seconds = 120
    """How long before a lease's end its jobs leave it; at most a quarter of its length."""
    poll_interval: Seconds = 15
    give_back: bool = True
    network: str | None = None
    login_address: str | None = None
    bounds: dict[str, Bounds] = {}
    """By partition. These come from the site, not from the file."""

    @property
    def hours_cap(self) -> float | None:
        return self.max_node_hours if self.max_node_hours < UNCAPPED else None


class Ask(Struct, frozen=True, omit_defaults=True):
    """A request for a lease. The site picks its size and length within the ranges."""

    partition: str
    nodes: tuple[str, ...]
    """Any of these will do."""
    min_nodes: int
    max_nodes: int
    min_time: Seconds
    max_time: Seconds
    loan: bool = False
    """It is only to let running jobs grow, and so queues behind everybody else."""
    replaces: str | None = None
    """The tag of a lease that is about to end."""
    whole_time: Seconds = 0.0
    """The length in which its jobs would need no further lease."""


class LeaseState(StrEnum):
    ASKED = "asked"
    """It is not known whether the site has taken the request."""
    PENDING = "pending"
    RUNNING = "running"
    RETURNING = "returning"
    ENDED = "ended"


class Lease(Struct, omit_defaults=True):
    tag: str
    """Its name at the site. Unlike an id, it is known beforehand and is never used again."""
    ask: Ask
    asked: Seconds
    state: LeaseState = LeaseState.ASKED
    id: str | None = None
    least_time: Seconds = 0.0
    """The shortest length that the site was last told to grant: the `min_time`, or more."""
    nodes: tuple[str, ...] = ()
    head: str | None = None
    """The node of its batch script, which goes back last."""
    started: Seconds | None = None
    expires: Seconds | None = None
    confirmed: bool = False
    """`expires` is the site's word, and not just the least that was asked for."""
    skew: Seconds = 0.0
    """How far the server's date is known to be ahead of the site's."""
    ended: Seconds | None = None
    expected_start: Seconds | None = None
    reason: str | None = None
    """The site's: why it waits, or how it ended."""
    node_seconds: float = 0.0
    counted_until: Seconds | None = None
    used: bool = False
    """Some job has run on it."""
    failed_trims: int = 0
    """The latest attempts, in a row, to give back some of its nodes."""

    @property
    def size(self) -> int:
        """The nodes that it has, or may come to have."""
        return len(self.nodes) or self.ask.max_nodes

    def spent(self, now: Seconds) -> float:
        """In node-seconds."""
        if self.counted_until is None or self.state is LeaseState.ENDED:
            return self.node_seconds
        limit = self.expires if self.confirmed else (self.started or now) + self.ask.max_time
        until = min(now, limit or now)
        return self.node_seconds + len(self.nodes) * max(0.0, until - self.counted_until)


class Sighting(Struct, frozen=True):
    """One of our leases, as the site lists it."""

    id: str
    state: LeaseState | None
    """`PENDING`, `RUNNING` or `ENDED`; None for a state that says none of these for sure."""
    nodes: tuple[str, ...] = ()
    start: Seconds | None = None
    """While it is pending, the site's estimate."""
    end: Seconds | None = None
    reason: str | None = None
    first_in_line: bool = False
    """It waits for nodes, and behind no other job."""


class Rival(Struct, frozen=True):
    """A job that is not ours, and that waits for nothing but nodes."""

    id: str
    count: int
    nodes: frozenset[str]
    """Those that it could use."""
    time_limit: Seconds | None = None
    expected_start: Seconds | None = None


class Survey(Struct, frozen=True):
    """The outcome of one poll that succeeded."""

    began: Seconds
    leases: dict[str, Sighting]
    """By tag."""
    rivals: tuple[Rival, ...] = ()
    """In the site's order."""
    idle: frozenset[str] = frozenset()
