"""One look at the whole queue, of a size that does not grow with the queue's length."""

from msgspec import Struct

from marea.model.job import JobId, JobState, Kind, Trust
from marea.model.units import Seconds
from marea.protocol.records import Holding, NodeRecord, ShareRecord, Status


class JobLine(Struct, kw_only=True, gc=False):
    """The fields of a `JobRecord` that any user may see, and that a table shows."""

    id: JobId
    label: str
    name: str
    user: str
    partition: str | None
    reason: str | None
    ranks: int | None
    min_ranks: int
    max_ranks: int
    resizing_to: int | None
    submitted: Seconds
    started: Seconds | None
    expected_start: Seconds | None
    time_limit: Seconds | None
    step: int | None
    total_steps: int | None
    step_seconds: Seconds | None
    seconds_left: Seconds | None
    trust: Trust | None = None
    refusal: str | None = None
    kind: Kind = Kind.RIGID
    place: int | None = None
    """In the queue, from 1."""
    followers: int = 0
    """Tasks of its array that come straight after it, and wait for the same reason."""


class Trace(Struct, array_like=True, gc=False):
    """What a job has held lately."""

    id: JobId
    label: str
    name: str
    user: str
    state: JobState
    holdings: list[Holding]


class MeterReading(Struct):
    meters: list[str]
    processors: bool
    """Else it covers GPUs alone."""
    joules: float
    """In all, until `time`."""
    time: Seconds


class Power(Struct):
    estimated_watts: float | None
    """From the nodes' watts, taking every core that is held to be busy."""
    cap_watts: float | None
    reading: MeterReading | None


class Overview(Struct, kw_only=True):
    time: Seconds
    status: Status
    nodes: list[NodeRecord]
    running: list[JobLine]
    """The largest, and the caller's own."""
    waiting: list[JobLine]
    """The first, and the caller's own."""
    reasons: dict[str, int]
    """Of all waiting jobs."""
    oldest_submitted: Seconds | None
    shares: list[ShareRecord]
    power: Power
    traces: list[Trace]
    traced_since: Seconds
    """Later than was asked, if more jobs have ended since than one reply carries."""
    endings: dict[JobState, int]
    resizes: dict[str, int]
    """`grow`, `shrink` and `move`. These two count from the server's start."""
