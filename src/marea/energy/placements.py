"""Where: for the fewest joules, by shares of energy, or as the two baselines for those."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from marea.energy.messages import Profiled
from marea.energy.profiles import application_of
from marea.energy.routing import REMEMBERED, Kind, Option, Router, soonest
from marea.energy.states import Floats
from marea.model.cluster import Cluster
from marea.model.units import Seconds
from marea.scheduling.actions import Start
from marea.scheduling.choices import Offer
from marea.scheduling.events import Notice
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.prediction import Prediction

_EXPLORING = "its application has no profile there yet"

LEAST_ADDED = 0.05
"""Of a profile's power. A meter of processors alone may read less than a node's idle watts."""


class Frugal(Router):
    """The kind and size that add the fewest joules to what the nodes would draw anyway.

    A job may finish later than it could by `max_slowdown` − 1 times its shortest run. Counting from
    its run, and not from its turnaround, keeps one job's wait from licensing a longer one.
    """

    picks_size = True

    def __init__(self, cluster: Cluster, prediction: Prediction) -> None:
        super().__init__(cluster, prediction)
        self._slowdown = cluster.energy.max_slowdown
        sleeping = cluster.energy.sleep_idle_nodes
        self._anyway = {k: k.node.floor_watts(sleeping) / k.node.cores for k in self.kinds}

    def rank(self, job: Job, options: list[Option]) -> Iterable[Option]:
        by_finish = soonest(options)
        slack = (self._slowdown - 1) * min(option.seconds for option in options)
        latest = by_finish[0].finish + slack
        allowed = sorted((one for one in by_finish if one.finish <= latest), key=self._joules)
        exploring = self.unexplored(job, allowed)
        for option in allowed:
            option.patience = latest - option.seconds
            if option in exploring:
                option.why = _EXPLORING
            elif option.estimate.core_watts is not None:
                option.why = f"it needs the least energy there, within {self._slowdown:g}× the time"
        return dict.fromkeys([*exploring, *allowed, *by_finish])

    def kind_costs(self, job: Job) -> Sequence[float]:
        pairs = zip(self.kinds, self.estimates(job), strict=True)
        return [self._joules(Option(kind, 1, 1, 0.0, one.seconds, one)) for kind, one in pairs]

    def _joules(self, option: Option) -> float:
        if (watts := option.estimate.core_watts) is None:
            return math.inf
        added = max(watts - self._anyway[option.kind], LEAST_ADDED * watts)
        return added * option.cores * option.seconds


class EnergyShare(Router):
    """Puntel, Charão and Petry: a node gets a share of an application's jobs in proportion to 1/E.

    Each job goes to the kind that is furthest behind its share. Until an application has run on
    every kind its jobs go anywhere, and the shares make up for them afterwards.
    """

    def __init__(self, cluster: Cluster, prediction: Prediction) -> None:
        super().__init__(cluster, prediction)
        self._credits: dict[str | None, dict[Kind, float]] = {}
        self._unshared: dict[str | None, Counter[Kind]] = {}
        self._undecided: dict[str | None, dict[Job, None]] = {}
        self._shares: dict[Kind, float] = {}
        self._index = {node.name: number for number, node in enumerate(cluster.nodes)}
        self._given: Floats = np.zeros(len(cluster.nodes))

    def rank(self, job: Job, options: list[Option]) -> Iterable[Option]:
        application, self._shares = application_of(job.spec), {}
        known = all(one.estimate.profiled or not application for one in options)
        if not (known and all(one.estimate.core_watts for one in options)):
            self._undecided.setdefault(application, {})[job] = None
            exploring = self.unexplored(job, options)
            for option in exploring:
                option.why = _EXPLORING
            return exploring
        weights = {
            one.kind: len(one.kind.names)
            / (one.seconds * one.cores * (one.estimate.core_watts or 1))
            for one in options
        }
        shares = self._shares = {k: w / sum(weights.values()) for k, w in weights.items()}
        if len(self._credits) > REMEMBERED:
            self._credits.clear()
        credits = self._credits.setdefault(application, dict.fromkeys(self.kinds, 0.0))
        if earlier := self._unshared.pop(application, None):
            for kind, share in shares.items():
                credits[kind] += share * earlier.total() - earlier[kind]
        for option in options:
            option.why = f"those get {shares[option.kind]:.0%} of its application's jobs"
        return sorted(options, key=lambda one: -credits[one.kind] - shares[one.kind])

    def sent(self, job: Job, option: Option) -> None:
        application = application_of(job.spec)
        if not self._shares:
            self._count_unshared(application, option.kind)
            return
        credits = self._credits[application]
        for kind, share in self._shares.items():
            credits[kind] += share - (kind is option.kind)

    def started(self, job: Job, start: Start, now: Seconds) -> None:
        application = application_of(job.spec)
        if job in self._undecided.get(application, ()):
            self._count_unshared(application, self.kind_of[start.allocation[0].node])
        self._given[[self._index[share.node] for share in start.allocation]] += 1
        super().started(job, start, now)

    def leave(self, job: Job) -> None:
        super().leave(job)
        application = application_of(job.spec)
        if (undecided := self._undecided.get(application)) is not None:
            undecided.pop(job, None)
            if not undecided:
                del self._undecided[application]

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if isinstance(notice, Profiled) and len(notice.profile.trials) == 1:
            self.reconsidered += self._undecided.get(notice.profile.application, ())

    def kind_costs(self, job: Job) -> Sequence[float]:
        return [one.seconds * (one.core_watts or math.inf) for one in self.estimates(job)]

    def cost(self, job: Job, offer: Offer) -> Floats:
        """Within a kind, nodes take turns."""
        if np.ptp(self._place_of[offer.indices]):
            return super().cost(job, offer)
        costs: Floats = self._given[offer.indices] + 1e12 * (offer.room < offer.wanted)
        return costs

    def _count_unshared(self, application: str | None, kind: Kind) -> None:
        if len(self._unshared) > REMEMBERED:
            self._unshared.clear()
        self._unshared.setdefault(application, Counter())[kind] += 1


class EarliestFinish(Router):
    """The kind on which the job is expected to end first, its wait included."""

    def rank(self, job: Job, options: list[Option]) -> Iterable[Option]:
        for option in options:
            option.patience = option.wait + option.seconds
        return soonest(options)

    def kind_costs(self, job: Job) -> Sequence[float]:
        return [one.seconds for one in self.estimates(job)]


class AtRandom(Router):
    """A kind with room now, each free core as likely as another; else the first to have room."""

    def __init__(self, cluster: Cluster, prediction: Prediction) -> None:
        super().__init__(cluster, prediction)
        self._random = random.Random(0)

    def rank(self, job: Job, options: list[Option]) -> Iterable[Option]:
        draw = self._random.expovariate
        for option in options:
            option.why, option.patience = "it drew them at random", option.wait + option.seconds
        return sorted(options, key=lambda one: (one.wait, draw(max(one.kind.cores.free, 1))))

    def kind_costs(self, job: Job) -> Sequence[float]:
        return [self._random.random() for _ in self.kinds]
