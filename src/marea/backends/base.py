"""What the server needs of a back end, and what a back end tells it.

Calls return at once and are safe to repeat; answers come as reports. A report may come twice, as
after a restart, and the server drops what it already knows.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol, TypeAlias

from msgspec import Struct, msgpack

from marea.backends.boot import Boot
from marea.model.allocation import Allocation
from marea.model.job import JobId, JobSpec, Mechanism
from marea.model.units import KIB, Seconds
from marea.protocol.supervisor import (
    Abandoned,
    Clearance,
    Committed,
    Exited,
    Frozen,
    Opened,
    Progress,
    Record,
    Recovered,
    Report,
    Saved,
    Stepping,
    Unbalanced,
    Will,
    Wish,
)

__all__ = [
    "Abandoned",
    "Backend",
    "Checked",
    "Committed",
    "Exited",
    "Frozen",
    "Listener",
    "Opened",
    "Order",
    "Progress",
    "Recovered",
    "Report",
    "Saved",
    "Stepping",
    "Unbalanced",
    "Wish",
]

MAX_CLEARANCES = 16
MAX_CLEARANCE_BYTES = 256 * KIB
"""The clearances of one run are cut down to this number, and to this size in all."""


class Checked(Report, frozen=True):
    """The checks of the job's program stand otherwise than before. The fields are `Record`'s."""

    checking: str | None = None
    refusal: str | None = None
    clearances: tuple[Clearance, ...] = ()


def checks_in(job: JobId, record: Record) -> Checked:
    return Checked(job, record.checking, record.refusal, within_bounds(record.clearances))


def within_bounds(clearances: Sequence[Clearance]) -> tuple[Clearance, ...]:
    """The latest that fit. None is shortened, since it would then hold for code that was edited."""
    kept: list[Clearance] = []
    room = MAX_CLEARANCE_BYTES
    for clearance in reversed(clearances[-MAX_CLEARANCES:]):
        if (size := len(msgpack.encode(clearance))) <= room:
            kept.insert(0, clearance)
            room -= size
    return tuple(kept)


class Order(Struct, frozen=True):
    """One attempt at a job, to be started."""

    job: JobId
    attempt: int
    """From 0; one more after each requeue."""
    spec: JobSpec
    allocation: Allocation
    time_limit: Seconds | None
    partition: str
    array: tuple[JobId, int] | None = None
    """Its array's id, and its index there."""
    boot: Boot | None = None
    """That of the machine when the job was started, where it runs on the server's own."""
    will: Will | None = None
    """The job runs already, and the new supervisor takes it over from the one that wrote this."""
    clearances: tuple[Clearance, ...] = ()
    """What earlier runs of the same job have passed. The supervisor tests that they still hold."""
    output_number: int | None = None
    """That of the default output file, if an earlier attempt has made it; see `patterns`."""
    scratch: str | None = None
    """The path of its scratch folder, which the back end chooses; see `scratch`."""
    submitted: Seconds = 0.0
    """With the id, it tells the job from those of other servers. All attempts have one value."""
    shared_outputs: dict[str, Seconds] = {}
    """Its `-o` and `-e` files that another running job names too, each with the time from which
    that job may have written there."""

    @property
    def since(self) -> int:
        """With the attempt, it tells one supervisor of a job from another."""
        return self.will.generation if self.will else 0


Listener: TypeAlias = Callable[[Report], None]


class Backend(Protocol):
    async def open(self, running: Collection[Order], listener: Listener) -> None:
        """Take over the jobs that the store calls running, and report what happened meanwhile.

        One that was never launched is launched now; none is launched twice.
        """

    def start(self, order: Order) -> None: ...

    def resize(
        self, job: JobId, generation: int, allocation: Allocation, mechanism: Mechanism
    ) -> None:
        """Answered by `Committed`, `Abandoned` or `Exited`. Generation numbers only rise."""

    def checkpoint(self, job: JobId, number: int, stop: bool) -> None:
        """Answered by `Saved` or `Exited`. Numbers only rise.

        With `stop`, a job that has saved its state ends as `PENDING`. Every later attempt resumes
        from the job's newest checkpoint, at any size.
        """

    def requeue(self, job: JobId, number: int) -> None:
        """As `checkpoint` with `stop`, but a job that cannot be saved is stopped as well.

        A supervisor of marea 0.1.0 takes it for a plain `checkpoint`, and may answer with `Saved`.
        """

    def reply(self, job: JobId, number: int, outcome: str, ranks: int) -> None:
        """Tell the program what became of its `Wish` of that number."""

    def cancel(self, job: JobId) -> None: ...

    def set_time_limit(self, job: JobId, time_limit: Seconds | None) -> None: ...

    def forget(self, job: JobId) -> None:
        """The job's end is in the store, so its records here can go."""

    async def close(self) -> None:
        """Let go of the jobs, which keep running."""
