"""What the engine is told. An event about a job that it does not know is ignored."""

from typing import TypeAlias

from msgspec import Struct

from marea.model.allocation import Allocation
from marea.model.job import JobId, JobSpec, JobState, Trust
from marea.model.units import Seconds


class Submitted(Struct, gc=False):
    """A job joins the queue: a new one, a requeued one, or one read back from the store.

    Raises InputError, and changes nothing, if the cluster could never run it.
    """

    job: JobId
    spec: JobSpec
    since: Seconds | None = None
    """When it was submitted, if not now."""
    array: JobId | None = None
    """Its array, whose throttle it shares."""
    ended: dict[JobId, JobState] | None = None
    """How those jobs that it depends on ended, which have already."""
    known: bool = False
    """It was accepted before. If the cluster has changed and cannot run it, it waits."""
    trust: Trust = Trust.KNOWN


class Adopted(Struct):
    """A job was found running. If a resize was under way, `resizing_to` is its allocation."""

    job: JobId
    spec: JobSpec
    submitted: Seconds
    started: Seconds
    allocation: Allocation
    paused: Seconds = 0.0
    array: JobId | None = None
    resizing_to: Allocation | None = None
    unfit: tuple[int, ...] = ()
    """The sizes at which its program has proved unable to run."""
    gigahertz: float | None = None
    time_limit: Seconds | None = None
    """The one that it was started with, or 0 for none, where that was its partition's default."""
    set_up: Seconds = 0.0
    """How long a new generation of it should take to get going."""
    kept_at: int = 0
    """The fewest ranks that its user has asked for, by narrowing it."""
    trust: Trust = Trust.KNOWN
    partition: str | None = None
    """The one in which it was started."""


class Ended(Struct, gc=False):
    """A running job's processes are all gone, or a waiting job was cancelled."""

    job: JobId
    state: JobState | None = JobState.COMPLETED
    """None if it is about to be submitted again: those who depend on it keep waiting."""
    time: Seconds | None = None
    """When, if that was before now, as while no server ran."""


class Held(Struct):
    job: JobId


class Released(Struct):
    job: JobId


class Updated(Struct):
    """A job's time limit, nice value or, while it waits, any other part of its spec changed.

    Raises InputError, and changes nothing, if the cluster could never run it so.
    """

    job: JobId
    spec: JobSpec


class Narrowed(Struct):
    """The user keeps a job within this part of its submitted range, until told otherwise.

    Raises InputError if no size of the job lies there.
    """

    job: JobId
    min_ranks: int
    max_ranks: int


class Resizable(Struct, gc=False):
    """The job's program has reached `steps()`, or, with `ready` false, cannot be resized now."""

    job: JobId
    ready: bool = True


class TrustChanged(Struct, gc=False):
    """There is news of the checks of the job's program. The job may be waiting or running."""

    job: JobId
    trust: Trust


class Progressed(Struct, gc=False):
    """The runtime's measure of the job's speed."""

    job: JobId
    ranks: int
    step_seconds: Seconds
    steps_left: float | None = None
    exact: bool = False
    """A simulator's figure, which needs no repeating to be believed."""


class Requested(Struct):
    """The program asks for this size. Answered by `Answer`."""

    job: JobId
    ranks: int


class Unbalanced(Struct):
    """The job's work would be better split anew among the ranks that it has."""

    job: JobId
    slowest_rank: int
    excess: float
    """Its compute time over the mean of all ranks', less 1."""


class Resized(Struct, gc=False):
    """The resize is committed: the job holds the allocation of that action, and no other."""

    job: JobId
    pause: Seconds = 0.0
    preparation: Seconds = 0.0
    """How long the new generation took to get ready."""
    hindrance: Seconds | None = None
    """How much of that the old one lost, where it was measured; else all is taken to be lost."""


class ResizeFailed(Struct):
    """The job goes on at its old size."""

    job: JobId
    reason: str
    size_unfit: bool = False
    """The program cannot run at that size, so it is not tried again."""


class Thawed(Struct):
    """The job has stood still for so many seconds, as on a suspended machine, and now goes on."""

    job: JobId
    seconds: Seconds
    billed_from: Seconds
    billed_until: Seconds
    """The part of that time for which its user has been billed, and is to be refunded."""


class Drained(Struct):
    """No job starts or grows on these nodes; with `drained` false, they are back in service."""

    nodes: tuple[str, ...]
    drained: bool = True


class Notice(Struct):
    """The base of events that only a rule understands."""


class Unsaved(Notice):
    """A job that was to be suspended could write no checkpoint, and goes on."""

    job: JobId


Event: TypeAlias = (
    Submitted
    | Adopted
    | Ended
    | Held
    | Released
    | Updated
    | Narrowed
    | Resizable
    | TrustChanged
    | Progressed
    | Requested
    | Unbalanced
    | Resized
    | ResizeFailed
    | Thawed
    | Drained
    | Notice
)
