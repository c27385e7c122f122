"""The engine's record of a job. Policies read it; only the engine writes it."""

from collections.abc import Sequence
from typing import Optional

from msgspec import Struct

from marea.model.job import JobId, JobSpec, Kind, Trust
from marea.model.units import Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.demand import Demand, Spot
from marea.scheduling.fair_share import Association
from marea.scheduling.pace import Pace


class Cohort(Struct, eq=False):
    """Jobs that differ only in when they came. They start in that order, so a pass need look only
    at the first of each cohort, however deep the queue."""

    demand: Demand
    user: str
    association: Association
    nice: int
    throttled_array: JobId | None
    duration: Seconds
    """What each is planned for: the time limit, unless the policy plans on predictions."""
    last: Optional["Job"] = None
    predicted: Seconds = 0.0
    """Each one's run time at its smallest size, by its user's history. 0 until it is worked out."""


class Reservation(Struct, frozen=True):
    start: Seconds
    end: Seconds
    spot: Spot


class Elasticity(Struct, eq=False):
    """The part of a job that changes as it is resized."""

    options: Sequence[int]
    """The sizes that it was submitted with, less those at which its program cannot run."""
    floor: int
    """The ranks that the queue has granted it. Any more are a loan."""
    target: int
    """The size that it is heading for."""
    motive: Motive | None = None
    next: Spot | None = None
    """Where a resize that is under way takes it."""
    changed: Seconds = 0.0
    """When it started, or its latest resize began."""
    ready: bool = False
    """Its program is in `steps()`."""
    pinned: bool = False
    """Its loan cannot be called in for now, and so is planned as held until its limit."""
    defaulted: bool = False
    """It once kept a loan too long, and borrows no more."""
    sizes_if_trusted: Sequence[int] = ()
    """While the job is not creditworthy, these are the sizes that it could have if it were."""
    with_check: bool = False
    """The resize under way includes a check of its program, and so may take far longer."""
    failures: int = 0
    """Resizes that have failed in a row."""
    failure: str | None = None
    """Why the latest did, until it may be tried again."""
    enlargement: Optional["Job"] = None
    """Its request for a higher floor, which waits in the queue like a job."""
    former_base: Spot | None = None
    """Its base before an enlargement or a move that has not yet been carried out."""
    confined: Sequence[str] | None = None
    """During such a move, the only nodes that it may use; if empty, all that are in service."""
    wish: int | None = None
    """The size that its program has chosen. It then owns all that it has, and borrows nothing."""
    asked: int | None = None
    """Its program's request, until that is met in whole or in part."""
    pace: Pace | None = None
    """What the policy has learnt of its speed."""
    resize_seconds: Seconds = 0.0
    """How long its latest resize took, from the order to the first step after it."""
    step_seconds: Seconds = 0.0
    """How long its latest steps took. A resize waits for one to end."""


class Job(Struct, eq=False):
    id: JobId
    spec: JobSpec
    cohort: Cohort
    sizes: Sequence[int]
    """Those that it may have now, ascending."""
    cores: int
    """The fewest that it can start on."""
    since: Seconds = 0.0
    """When it took its place in the queue, free of holds and dependencies."""
    place: int = 0
    """Rises with `since`. 0 while it is not in the queue."""
    narrowed: tuple[int, int] | None = None
    """The part of its range that its user keeps it in."""
    ahead: Optional["Job"] = None
    behind: Optional["Job"] = None
    """Its neighbours in its cohort."""
    reservation: Reservation | None = None
    """One that it keeps from pass to pass, and that only moves earlier."""
    base: Spot | None = None
    """What the plan counts as its own, from its admission until `due`."""
    due: Seconds = 0.0
    spot: Spot | None = None
    """What it runs on: its base and its loan."""
    started: Seconds | None = None
    paused: Seconds = 0.0
    rate: float = 0.0
    """What each second adds to its user's usage."""
    elastic: Elasticity | None = None
    """None for a job that cannot be resized, and for any job until it is admitted."""
    landing: tuple[Spot, Spot] | None = None
    """Where it runs if its resize fails, and where if it succeeds. Only a job has this that was
    found in mid-resize on a cluster that can no longer resize it. It holds both until then."""
    suspending: bool = False
    """It has been told to checkpoint and stop."""
    routed: bool = False
    """Its placement has chosen the nodes that it waits for."""
    sized: bool = False
    """It was its placement, and not its user, that narrowed it."""
    gigahertz: float | None = None
    stretch: float = 1.0
    """Of its time limit, where it runs below its nodes' highest frequency."""
    enlarges: Optional["Job"] = None
    """If this is not a job but an enlargement, whose."""
    trust: Trust = Trust.KNOWN

    @property
    def ranks(self) -> int:
        """Its size, once any resize under way is done; 0 until it starts."""
        spot = (self.elastic and self.elastic.next) or self.spot
        return spot.ranks if spot else 0

    @property
    def movable(self) -> bool:
        """Whether its size can be chosen now: it is about to start, or ready for a resize."""
        state = self.elastic
        return bool(state and (not self.spot or (state.ready and not (state.next or state.pinned))))

    @property
    def creditworthy(self) -> bool:
        """Whether it may be lent more than it has.

        A program that has not been checked is lent cores only once it is in `steps()`, because the
        resize that takes them is then committed only if the program passes.
        """
        if self.trust is Trust.KNOWN or self.spec.request.kind is not Kind.MALLEABLE:
            return True
        return self.trust is Trust.UNCHECKED and bool(self.elastic and self.elastic.ready)

    @property
    def time_limit(self) -> Seconds | None:
        limit = self.cohort.demand.time_limit
        return limit and limit * self.stretch
