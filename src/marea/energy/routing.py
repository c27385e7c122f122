"""Placements that send each waiting job to one kind of node, where it then waits its turn.

Backfill and reservations work as ever, among that kind's nodes. A job that no single kind can hold
goes anywhere, to the nodes that `cost` ranks first.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count

import numpy as np
from msgspec import Struct

from marea.energy.estimates import Estimate, estimate, speedup
from marea.energy.kinds import group_by_kind
from marea.energy.profiles import Profiles, application_of
from marea.energy.states import Floats
from marea.model.cluster import Cluster, Node
from marea.model.units import MINUTE, Seconds
from marea.scheduling.actions import Action, Start
from marea.scheduling.choices import Offer, Placement, Rule
from marea.scheduling.demand import Shape
from marea.scheduling.job import Job
from marea.scheduling.placement import Pack
from marea.scheduling.plan import Plan
from marea.scheduling.prediction import Prediction
from marea.scheduling.stock import Stock

REMEMBERED = 20_000

LEASE_PATIENCE: Seconds = 10 * MINUTE
"""The least that a job waits for a lease of its kind, before any kind will do."""


class Kind(Struct, eq=False):
    name: str
    node: Node
    """One of them."""
    names: tuple[str, ...]
    cores: Stock
    """Less those of the jobs that run here or wait to, each until its expected end."""

    def wait(self, cores: int, now: Seconds) -> Seconds:
        return 0.0 if cores <= self.cores.free else max(0.0, self.cores.shadow(cores)[0] - now)


class Option(Struct, eq=False):
    """One way to run a job."""

    kind: Kind
    ranks: int
    cores: int
    wait: Seconds
    seconds: Seconds
    estimate: Estimate
    why: str = ""
    """Words that follow "because"."""
    patience: Seconds = math.inf
    """How long the job may wait here, before it is sent to where it would finish first."""

    @property
    def finish(self) -> Seconds:
        return self.wait + self.seconds


class _Booking(Struct, eq=False):
    option: Option
    cores: int
    end: Seconds


class Router(Placement, Rule):
    name = "energy placement"
    picks_size = False

    def __init__(self, cluster: Cluster, prediction: Prediction) -> None:
        self.profiles, self._prediction = Profiles(), prediction
        self.kinds = [
            Kind(name, nodes[0], tuple(n.name for n in nodes), Stock(sum(n.cores for n in nodes)))
            for name, nodes in group_by_kind(cluster.nodes).items()
        ]
        self.kind_of = {name: kind for kind in self.kinds for name in kind.names}
        places = {kind: place for place, kind in enumerate(self.kinds)}
        self._place_of = np.array([places[self.kind_of[node.name]] for node in cluster.nodes])
        self._rooms: dict[Shape, list[int]] = {}
        self._booked: dict[Job, _Booking] = {}
        self._alarms: list[tuple[Seconds, int, Job, _Booking]] = []
        self._serial = count()
        self._tried: set[tuple[str, Kind]] = set()
        self._leases = cluster.leasing is not None
        self._capped = cluster.energy.power_cap is not None
        self._pack = Pack()
        self.reconsidered: list[Job] = []
        """Jobs to route again in the next pass, if they still wait."""

    @abstractmethod
    def rank(self, job: Job, options: list[Option]) -> Iterable[Option]:
        """The best first, each with its reason. Without any, the job goes anywhere."""

    @abstractmethod
    def kind_costs(self, job: Job) -> Sequence[float]:
        """For a job that may use several kinds; the lowest is filled first."""

    def cost(self, job: Job, offer: Offer) -> Floats:
        packed = np.asarray(self._pack.cost(job, offer), float)
        if job in self._booked and not job.base:
            return packed
        order = np.argsort(np.argsort(self.kind_costs(job)))[self._place_of[offer.indices]]
        costs: Floats = packed + order * (packed.max() + 1)
        return costs

    def prepare(self, plan: Plan) -> None:
        self._ring(plan)
        if len(self.kinds) < 2 and not self.picks_size:
            return
        fresh = [job for job in dict.fromkeys(self.reconsidered) if plan.is_queued(job)]
        self.reconsidered = []
        drains = plan.restricted and not self._leases
        for head in plan.queue.heads:
            stranded = drains and head in self._booked and not plan.ledger.in_service(head)
            job = head.cohort.last
            while (
                job and not (job.enlarges or job.spec.application) and (stranded or not job.routed)
            ):
                fresh.append(job)
                job = job.ahead
        for job in plan.in_order(fresh):
            self.route(job, plan)

    def apply(self, plan: Plan) -> None:
        return

    def conclude(self, plan: Plan, actions: Sequence[Action], now: Seconds) -> None:
        for action in actions:
            if type(action) is Start:
                self.started(plan.jobs[action.job], action, now)
        alarms = self._alarms
        while alarms and self._booked.get(alarms[0][2]) is not alarms[0][3]:
            heappop(alarms)
        if alarms and plan.queue.length:
            plan.wake_at(max(alarms[0][0], now + 1e-3))

    def leave(self, job: Job) -> None:
        if booking := self._booked.pop(job, None):
            booking.option.kind.cores.take(-booking.cores, booking.end)

    def explain(self, job: Job, plan: Plan) -> Iterable[str]:
        if (booking := self._booked.get(job)) and (option := booking.option).why:
            verb = "runs on" if job.spot else "waits for"
            yield f"It {verb} nodes of the kind {option.kind.name!r}, because {option.why}."

    def estimates(self, job: Job) -> list[Estimate]:
        return estimate(job, [kind.node for kind in self.kinds], self.profiles, self._prediction)

    def unexplored(self, job: Job, options: Iterable[Option]) -> list[Option]:
        """Those on kinds where its application has neither run nor been sent to."""
        if (application := application_of(job.spec)) is None:
            return []
        untried = (option for option in options if (application, option.kind) not in self._tried)
        return [option for option in untried if not option.estimate.profiled]

    def route(self, job: Job, plan: Plan, hurry: bool = False) -> None:
        self.leave(job)
        plan.route(job, (), None)
        # A kind's cores do not tell when there will be a lease or power, so a late job takes any.
        options = [] if hurry and (self._leases or self._capped) else self._options(job, plan.now)
        ranked = soonest(options) if hurry else self.rank(job, options) if options else ()
        for option in ranked:
            if plan.route(job, option.kind.names, option.ranks if self.picks_size else None):
                if self._leases:
                    option.patience = max(option.patience, LEASE_PATIENCE)
                if application := application_of(job.spec):
                    if len(self._tried) > REMEMBERED:
                        self._tried.clear()
                    self._tried.add((application, option.kind))
                self._book(
                    job, option, option.cores, plan.now + option.finish, plan.now + option.patience
                )
                self.sent(job, option)
                return

    def sent(self, job: Job, option: Option) -> None:
        return

    def started(self, job: Job, start: Start, now: Seconds) -> None:
        if booking := self._booked.get(job):
            option = booking.option
        else:
            kind = self.kind_of[start.allocation[0].node]
            guess = self.estimates(job)[self.kinds.index(kind)]
            option = Option(kind, start.ranks, start.cores, 0.0, guess.seconds, guess)
        own = [one.cores for one in start.allocation if self.kind_of[one.node] is option.kind]
        cores = min(sum(own), job.base.cores) if job.base else sum(own)
        self._book(job, option, cores, now + option.seconds, now + option.seconds)

    def _book(self, job: Job, option: Option, cores: int, end: Seconds, alarm: Seconds) -> None:
        self.leave(job)
        booking = self._booked[job] = _Booking(option, cores, end)
        option.kind.cores.take(cores, end)
        if alarm < math.inf:
            heappush(self._alarms, (alarm, next(self._serial), job, booking))

    def _ring(self, plan: Plan) -> None:
        """Running jobs that outlast their estimate get a longer one; waiting ones lose patience."""
        now = plan.now
        while self._alarms and self._alarms[0][0] <= now:
            _, _, job, booking = heappop(self._alarms)
            if self._booked.get(job) is not booking:
                continue
            if job.started is not None:
                end = now + max(MINUTE, (now - job.started) / 2)
                self._book(job, booking.option, booking.cores, end, end)
            elif plan.is_queued(job):
                self.route(job, plan, hurry=True)

    def _options(self, job: Job, now: Seconds) -> list[Option]:
        demand, sizes = job.cohort.demand, job.sizes
        if self.picks_size and len(sizes) > 1 and not job.narrowed:
            sizes = sorted({sizes[round(len(sizes) ** (step / 7)) - 1] for step in range(8)})
        else:
            sizes = sizes[:1]
        shape, options = demand.shapes[0], []
        rooms = map(max, zip(*map(self._room, demand.shapes), strict=True))
        for kind, room, guess in zip(self.kinds, rooms, self.estimates(job), strict=True):
            for ranks in sizes:
                if ranks > room:
                    break
                cores = ranks * shape.cores_per_rank
                if shape.exclusive:
                    cores = (
                        max(-(-cores // kind.node.cores), shape.min_nodes or 1) * kind.node.cores
                    )
                seconds = guess.seconds / speedup(job, ranks)
                options.append(Option(kind, ranks, cores, kind.wait(cores, now), seconds, guess))
        options = [option for option in options if option.wait < math.inf]
        limit = demand.time_limit or math.inf
        in_time = [one for one in options if not one.estimate.timed or one.seconds <= limit]
        return in_time or options

    def _room(self, shape: Shape) -> list[int]:
        """The ranks that each kind holds when it is empty."""
        if shape not in self._rooms:
            if len(self._rooms) > REMEMBERED:
                self._rooms.clear()
            room = np.zeros(len(self.kinds), np.int64)
            for ranks, _, nodes in shape.hosts:
                room += ranks * np.bincount(self._place_of[nodes], minlength=len(room))
            self._rooms[shape] = room.tolist()
        return self._rooms[shape]


def soonest(options: Iterable[Option]) -> list[Option]:
    ranked = sorted(options, key=lambda option: option.finish)
    for option in ranked:
        option.why = "it is expected to finish first there"
    return ranked
