"""Other work on simulated nodes. It comes and goes at random, whatever the queue does."""

import random
from heapq import heapify, heapreplace

from marea.model.cluster import Cluster, Load
from marea.model.units import Seconds

SENSING: Seconds = 10.0
READINGS_PER_SPELL = 100
"""Sensors read this often, or only so many times in a spell of load where that is less often."""


class Background:
    def __init__(self, cluster: Cluster, seed: int, start: Seconds) -> None:
        self._loads = {node.name: node.load for node in cluster.nodes if node.load}
        self._draws = {name: random.Random(f"{seed} {name}") for name in self._loads}
        self.available = {
            name: 1 / (1 + load.level) if self._draws[name].random() < load.share else 1.0
            for name, load in self._loads.items()
        }
        """The part of a core's time that a rank gets, on each node that is ever loaded."""
        shortest = min(load.spell for load in self._loads.values())
        self.interval = max(SENSING, shortest / READINGS_PER_SPELL)
        self._changes = [(start + self._lasts(name), name) for name in self._loads]
        heapify(self._changes)

    @property
    def next_change(self) -> Seconds:
        return self._changes[0][0]

    def advance(self, now: Seconds) -> set[str]:
        """Gives the nodes whose load has changed."""
        changed = set()
        while self.next_change <= now:
            time, name = self._changes[0]
            idle = self.available[name] == 1
            self.available[name] = 1 / (1 + self._loads[name].level) if idle else 1.0
            heapreplace(self._changes, (time + self._lasts(name), name))
            changed.add(name)
        return changed

    def _lasts(self, name: str) -> Seconds:
        load: Load = self._loads[name]
        if load.share == 1:
            return float("inf")
        idle = self.available[name] == 1
        mean = load.spell * (1 - load.share) / load.share if idle else load.spell
        return self._draws[name].expovariate(1 / mean)
