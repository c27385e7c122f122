"""What a server that leases its nodes says of its leases."""

from msgspec import Struct

from marea.model.leases import LeaseState
from marea.model.units import Seconds


class LeaseRecord(Struct, kw_only=True):
    id: str | None
    """Of its job at the site."""
    name: str
    state: LeaseState
    partition: str
    for_growth: bool
    min_nodes: int
    max_nodes: int
    min_time: Seconds
    max_time: Seconds
    """These four as they were asked for."""
    nodes: tuple[str, ...]
    asked: Seconds
    expected_start: Seconds | None
    started: Seconds | None
    expires: Seconds | None
    ended: Seconds | None
    reason: str | None
    node_hours: float


class LeasingStatus(Struct, kw_only=True):
    max_nodes: int
    max_node_hours: float | None
    """None inside an allocation."""
    node_hours: float
    may_shrink: bool
    polls: int
    """Since this server started."""
    leases: list[LeaseRecord]
    """With the last few that have ended."""
    troubles: list[str]
