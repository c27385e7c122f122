"""The machines on offer and the network between them, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from marea.model.cluster import Link, Node
from marea.model.network import Network

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]


class Grid:
    """Each node's `cores`, `memory` and `speed` are what a job could have of it: a rank a core."""

    def __init__(
        self, nodes: Sequence[Node], links: Sequence[Link] = (), other_sites: Sequence[str] = ()
    ) -> None:
        """Ranks follow the order of `nodes`. `other_sites` have data, but perhaps no machine."""
        self.nodes = nodes
        self.sites = list(dict.fromkeys([*(node.site or "" for node in nodes), *other_sites]))
        numbers = {name: number for number, name in enumerate(self.sites)}
        self.site: Ints = np.array([numbers[node.site or ""] for node in nodes], np.int64)
        self.cores: Ints = np.array([node.cores for node in nodes], np.int64)
        self.speed: Floats = np.array([node.speed for node in nodes], np.float64)
        self.memory: Floats = np.array(
            [np.inf if node.memory is None else node.memory for node in nodes], np.float64
        )
        network = Network(links)
        table = np.array(
            [[network.between(here, there) for there in self.sites] for here in self.sites]
        )
        self.latency: Floats = table[..., 0]
        self.bandwidth: Floats = table[..., 1]
        """Both from site to site; the diagonal is between two machines of one site."""

    def group(self, members: Ints, ranks: Ints | None = None) -> "Group":
        ranks = self.cores[members] if ranks is None else ranks
        return Group(members, ranks, self.speed[members], self.site[members], int(ranks.sum()))

    def worst_link(self, group: "Group") -> tuple[float, float]:
        """The highest latency and the lowest bandwidth between two of its machines."""
        if len(group.members) == 1:
            return 0.0, np.inf
        counts = np.bincount(group.site)
        sites = counts.nonzero()[0]
        pairs = sites[:, None], sites
        latency, bandwidth = self.latency[pairs], self.bandwidth[pairs]
        alone = (counts[sites] == 1).nonzero()[0]
        latency[alone, alone], bandwidth[alone, alone] = 0.0, np.inf
        return float(latency.max()), float(bandwidth.min())


class Group(NamedTuple):
    """Some of a grid's machines, in rank order. Each array has an entry for each of them."""

    members: Ints
    ranks: Ints
    speed: Floats
    site: Ints
    size: int
    """The ranks in all."""


def sites_together(nodes: Sequence[Node]) -> list[Node]:
    """Site by site, in the order in which each first appears, so that few neighbours are far."""
    sites: dict[str | None, list[Node]] = {}
    for node in nodes:
        sites.setdefault(node.site, []).append(node)
    return [node for members in sites.values() for node in members]
