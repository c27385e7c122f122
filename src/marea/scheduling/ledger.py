"""What the engine needs of the books in which it keeps resources.

There are two sets of figures. The *plan* counts each job's base: a job is admitted when its base
fits there. The *ground* counts what processes really hold, loans included: an admitted job starts
when its base is vacant there.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from marea.model.allocation import Allocation, Share
from marea.model.job import JobSpec, Mechanism
from marea.model.units import Seconds
from marea.scheduling.demand import Spot
from marea.scheduling.job import Cohort, Job, Reservation
from marea.scheduling.stock import Stock


class Timeline(Protocol):
    """One pass's scratch copy of the plan over time."""

    @property
    def narrows(self) -> tuple[Seconds, int]:
        """No job fits that needs more cores than this count, and would run past this time."""

    def fit(self, job: Job, ranks: int) -> Spot | None:
        """A spot that is free from now for as long as the job is planned."""

    def sift(self, jobs: Iterator[Job]) -> Iterator[Job]:
        """Leaves out, far faster than `fit` would, some of the jobs that do not fit."""

    def reserve(self, job: Job, after: Seconds) -> Reservation | None:
        """Book the job's first chance at its smallest size. None if it has none."""

    def repeat(self, job: Job, reservation: Reservation, count: int) -> int:
        """Book up to so many like jobs for the time of this one's reservation, and say how many.

        It is a shortcut to what `reserve` would do for each, so 0 is always right.
        """

    def advance(self, job: Job, reservation: Reservation) -> Reservation:
        """Move a booked reservation as early as it will go."""

    def occupy(self, job: Job, reservation: Reservation, sign: int = 1) -> None:
        """Book it; with a `sign` of −1, lift it."""

    def restore(self, jobs: Iterable[Job]) -> bool:
        """Book the reservations that these jobs keep. False if they no longer all fit."""


class Ledger(Protocol):
    cores: Stock
    """Those in no job's base."""
    counts_decide: bool
    """Whether that count alone decides what fits, so that a pass may take short cuts."""
    by_node: bool
    """Whether the books have a column for each node. If not, the cluster is one node with nothing
    but cores, and a job has nowhere to move."""

    def timeline(self, now: Seconds) -> Timeline: ...

    def fit(self, job: Job, ranks: int) -> Spot | None:
        """A spot that is in no job's base now."""

    def claim(self, job: Job, base: Spot | None, due: Seconds) -> None:
        """Make this the job's base, in place of any other."""

    def hold(self, job: Job, spot: Spot | None) -> None:
        """The job runs on this and nothing else; any resize is over."""

    def take(self, job: Job, spot: Spot, due: Seconds) -> None:
        """`claim` and `hold`, for a job that cannot be resized and has neither yet."""

    def release(self, job: Job) -> None:
        """The job neither owns nor holds anything."""

    def is_vacant(self, job: Job) -> bool:
        """Whether no other job runs on the job's base."""

    def is_overclaimed(self, job: Job) -> bool:
        """Whether some of the job's base is in another's too."""

    def room(self, job: Job) -> int:
        """The most ranks that the job could have now, taking nothing that is held or promised."""

    def most_in_place(self, job: Job) -> int:
        """The most ranks that the job could have without leaving its base, if it ran alone."""

    def spare_cores(self) -> int:
        """Those neither held nor in a base, once the resizes under way are done."""

    def relocate(self, job: Job, onto: Sequence[str] | None, ranks: int) -> Spot | None:
        """Another base of so many ranks, in no other job's, on those of the nodes in service.

        For a job that has not started: one on nobody's loan, if its own lies on one.
        """

    def overdraft(self, job: Job) -> int:
        """The ranks of its loan that lie on others' bases, beyond what resizes under way free."""

    def reshape(self, job: Job, ranks: int) -> Spot:
        """Its base and, up to `ranks`, its loan and what room there is; contested ranks last."""

    def move(self, job: Job, spot: Spot) -> Mechanism:
        """A resize begins: the job holds its old spot and this one. Returns how it must be done."""

    def part(self, job: Job, spot: Spot, ranks: int) -> Spot:
        """So many ranks of a spot."""

    def join(self, job: Job, extra: Spot) -> Spot:
        """Its base and an enlargement's spot, as one."""

    def spot_of(self, job: Job, allocation: Allocation) -> Spot:
        """What a job that was found running holds."""

    def stand_ins(self, job: Job, shares: Iterable[Share]) -> dict[str, str]:
        """For each node of these shares that a reload has removed, the node to count them on."""

    def even_out(self) -> None:
        """Once a job has been adopted: count against other nodes what its own no longer have."""

    def drain(self, nodes: Iterable[str], drained: bool) -> None: ...

    def in_service(self, job: Job) -> bool:
        """Whether enough nodes that the job can use are neither drained nor down."""

    def shortage(self, job: Job) -> str | None:
        """What keeps it from fitting now: cores, memory, GPUs, nodes, or a licence's name."""

    def stands_in_way(self, holder: Job, job: Job, resource: str) -> bool:
        """Whether `holder` has some of a resource that `shortage` named, where `job` could run."""


class GatedLedger(Ledger, Protocol):
    """One in which a job needs more than its nodes' resources: that they are up, and power."""

    def begin(self, now: Seconds) -> None:
        """The time, before anything is decided."""

    def vet(self, spec: JobSpec, cohort: Cohort) -> None:
        """Raises InputError if a job of this new cohort could never run."""

    def vet_extension(self, job: Job, limit: Seconds, now: Seconds) -> None:
        """Raises InputError if a running job cannot be given this longer time limit."""

    def is_ready(self, spot: Spot) -> bool:
        """Whether a job can start on it without first being promised it."""

    def waits_for(self, job: Job) -> str | None:
        """In a few words, for a promised job. None if only for loans."""
