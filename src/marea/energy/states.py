"""Which nodes are up, asleep or booting, and what each draws in that state."""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from marea.model.cluster import Cluster
from marea.model.units import Seconds
from marea.scheduling.node_table import Ints

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

UP, BOOTING, ASLEEP = 0, 1, 2


class NodeStates:
    """Each array has an entry for each node."""

    def __init__(self, cluster: Cluster) -> None:
        nodes, settings = cluster.nodes, cluster.energy
        awake = set(settings.keep_awake)
        self.names = np.array([node.name for node in nodes], object)
        self.may_sleep: Mask = np.array(
            [settings.sleep_idle_nodes and n.can_sleep and n.name not in awake for n in nodes]
        )
        self.cores = _floats(node.cores for node in nodes)
        self.idle = _floats(node.floor_watts(False) for node in nodes)
        self.busy = _floats(node.busy_watts or 0 for node in nodes)
        self.asleep = _floats(node.floor_watts(True) for node in nodes)
        self.boot = _floats(node.boot_seconds or 0 for node in nodes)
        self.core_watts = _floats(node.core_watts for node in nodes)
        self.state: Ints = np.zeros(len(nodes), np.int64)
        self.down = 0
        """How many are asleep or booting."""
        self.ready_at = np.zeros(len(nodes))
        """For those that are booting."""
        saved = self.idle - self.asleep
        self.break_even: Floats = np.divide(
            self.boot * (self.busy - self.asleep),
            saved,
            out=np.full(len(nodes), math.inf),
            where=saved > 0,
        )
        """How long it must be down, its boot included, to save anything."""

    def change(self, nodes: Ints, state: int, now: Seconds) -> None:
        self.state[nodes] = state
        self.down = int(np.count_nonzero(self.state))
        if state == BOOTING:
            self.ready_at[nodes] = now + self.boot[nodes]

    def named(self, nodes: Ints) -> tuple[str, ...]:
        return tuple(self.names[nodes].tolist())

    def watts(self) -> float:
        """What all nodes draw before any job's computing."""
        return float(self.state.choose((self.idle, self.busy, self.asleep)).sum())


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, float)
