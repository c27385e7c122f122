"""Each job's contract, and whether the job keeps it.

A contract promises a time for each step. It comes from the plan that the job was started with, or
else from the job's own first steps, and is drawn up anew after every resize or move.
"""

from collections.abc import Callable
from statistics import median
from typing import Any, Literal

from msgspec import Struct

from marea.contracts.messages import Place
from marea.model.job import JobId, Mechanism
from marea.model.units import Seconds
from marea.scheduling.choices import Learner
from marea.scheduling.events import Ended, Event, Progressed, Resized
from marea.scheduling.job import Job

TOLERANCE = 1.25
"""Steps may take this many times what was promised, or this many times less."""

REPORTS = 3
LASTING: Seconds = 5.0
"""A departure from the promise counts once it has lasted for so many reports, and this long."""

FIRST_COST: Seconds = 1.0
"""Of a move, until something is known."""

STALE: Seconds = 30.0
STALE_STEPS = 5
"""A report is out of date after so long, plus so many of the job's steps."""


class Contract(Struct, eq=False):
    heard: Seconds
    """When its latest report came."""
    promised: Seconds | None = None
    basis: Literal["plan", "steps", "renegotiation"] = "steps"
    steps: list[Seconds] = []
    """Its latest reports where it now runs."""
    steps_left: float | None = None
    exact: bool = False
    """A simulator reports only when something changes, so its word does not grow old."""
    slow: bool = False
    off_since: Seconds | None = None
    off_reports: int = 0
    """These three: how the reports have departed from the promise, without a break."""
    violated: bool = False
    renegotiations: int = 0
    cost: Seconds | None = None
    """What its latest resize or move lost."""
    split: dict[Place, float] | None = None
    """The speeds for which its work was last divided."""

    @property
    def step(self) -> Seconds | None:
        return median(self.steps) if self.steps else None


class Monitor(Learner):
    name = "contracts"

    def __init__(self, planned: Callable[[Job], Seconds | None], cost: Seconds | None) -> None:
        """`planned` gives a job's predicted run time, and `cost` that of a move, where known."""
        self.contracts: dict[JobId, Contract] = {}
        self.news: dict[Job, None] = {}
        """The jobs that have reported since the rescheduler last looked."""
        self.stops: dict[JobId, int] = {}
        """How often each has been pre-empted."""
        self._planned, self._cost = planned, cost
        self._costs: dict[tuple[int | None, Mechanism], Seconds] = {}
        """By owner, so that on a shared server no user's jobs speak for another's."""

    def observe(self, event: Event, job: Job, now: Seconds) -> None:
        if type(event) is Progressed:
            if event.ranks == job.ranks and event.step_seconds > 0:
                self._report(event, job, now)
        elif type(event) is Resized:
            contract = self.contracts.setdefault(job.id, Contract(now))
            contract.cost = event.pause + event.preparation
            self._costs[job.spec.uid, job.spec.request.resize_by] = contract.cost
            contract.steps, contract.heard = [], now
            self._promise(contract, None, "steps")
        elif type(event) is Ended:
            self.contracts.pop(job.id, None)
            self.news.pop(job, None)
            if event.state:
                self.stops.pop(job.id, None)

    def renegotiate(self, contract: Contract) -> None:
        contract.renegotiations += 1
        self._promise(contract, contract.step, "renegotiation")

    def time_left(self, job: Job, now: Seconds) -> Seconds | None:
        """At its present pace. None for a program that does not say how many steps it takes."""
        contract = self.contracts.get(job.id)
        if not (contract and contract.step and contract.steps_left is not None):
            return None
        return max(0.0, contract.steps_left * contract.step - (now - contract.heard))

    def is_stale(self, job: Job, now: Seconds) -> bool:
        contract = self.contracts.get(job.id)
        if not (contract and contract.step):
            return True
        return not contract.exact and now - contract.heard > STALE + STALE_STEPS * contract.step

    def cost(self, job: Job) -> Seconds:
        """Of a move: as its last; else as its own set-up, or as those of other jobs."""
        contract, mechanism = self.contracts.get(job.id), job.spec.request.resize_by
        if contract and contract.cost is not None:
            return contract.cost
        known = self._costs.get((job.spec.uid, mechanism), self._cost)
        if job.elastic and job.elastic.resize_seconds and mechanism is not Mechanism.SWAP:
            return job.elastic.resize_seconds
        return FIRST_COST if known is None else known

    def save(self) -> object:
        return list(self.stops.items())

    def load(self, saved: Any) -> None:
        self.stops = dict(saved)

    def _report(self, event: Progressed, job: Job, now: Seconds) -> None:
        if job.elastic and job.elastic.next:
            return  # a new generation is setting up on the same cores
        contract, step = self.contracts.get(job.id), event.step_seconds
        if contract is None:
            contract = self.contracts[job.id] = Contract(now)
            if (planned := self._planned(job)) and event.steps_left and job.id not in self.stops:
                done = (now - (job.started or now)) / step
                self._promise(contract, planned / (done + event.steps_left), "plan")
        before, contract.heard, contract.exact = contract.heard, now, event.exact
        contract.steps = [*contract.steps[1 - REPORTS :], step]
        contract.steps_left = event.steps_left
        if job.elastic:
            self.news[job] = None
        if contract.promised is None:
            if event.exact or len(contract.steps) == REPORTS:
                contract.promised = contract.step
            return
        slow = step > contract.promised * TOLERANCE
        if not (slow or step < contract.promised / TOLERANCE):
            contract.off_since, contract.violated = None, False
            return
        if contract.off_since is None or slow != contract.slow:
            contract.off_since, contract.off_reports, contract.slow = before, 0, slow
            contract.violated = False
        contract.off_reports += 1
        if contract.off_reports >= REPORTS and now - contract.off_since >= LASTING:
            if slow and job.elastic:
                contract.violated = True
            else:
                self.renegotiate(contract)

    @staticmethod
    def _promise(
        contract: Contract, step: Seconds | None, basis: Literal["plan", "steps", "renegotiation"]
    ) -> None:
        contract.promised, contract.basis = step, basis
        contract.off_since, contract.violated = None, False
