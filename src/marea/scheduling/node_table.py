"""A cluster's nodes as arrays, with a row for each resource, and the arithmetic of ranks."""

from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from marea.model.allocation import Allocation, Share
from marea.model.cluster import Cluster
from marea.scheduling.demand import Shape, Spot

Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

CORES, MEMORY, FIRST_GPU = 0, 1, 2

UNKNOWN_MEMORY = 1 << 52
"""Stands for a node's memory where that is not known, so that any request fits."""

REMEMBERED = 2_000
"""Shapes whose arrays are kept."""

_NONE: Ints = np.zeros(0, np.int64)


class NodeSpot(Spot, kw_only=True):
    nodes: Ints
    """Ascending."""
    counts: Ints
    """Of ranks, on each of those nodes."""
    use: Ints
    """Of each resource on each of those nodes."""


class NodeTable:
    def __init__(self, cluster: Cluster) -> None:
        self.nodes = cluster.nodes
        self._names = [node.name for node in cluster.nodes]
        self.index = {node.name: number for number, node in enumerate(cluster.nodes)}
        self._gpu_types = sorted({kind for node in cluster.nodes for kind, _ in node.gpus})
        self.capacity: Ints = np.array(
            [
                [node.cores for node in self.nodes],
                [UNKNOWN_MEMORY if node.memory is None else node.memory for node in self.nodes],
                *(
                    [dict(node.gpus).get(kind, 0) for node in self.nodes]
                    for kind in self._gpu_types
                ),
            ],
            np.int64,
        )
        self._most: dict[Shape, Ints] = {}
        self._spans: dict[Shape, tuple[int, int]] = {}

    def most(self, shape: Shape) -> Ints:
        """The ranks that each node holds when it is empty; 0 where the shape may not run."""
        most = self._most.get(shape)
        if most is None:
            if len(self._most) >= REMEMBERED:
                self._most.clear()
            most = self._most[shape] = np.zeros(len(self.nodes), np.int64)
            for ranks, _, nodes in shape.hosts if shape.partition.up else ():
                most[nodes] = ranks
        return most

    def span(self, shape: Shape) -> tuple[int, int]:
        """A range of node numbers that holds all on which the shape may run."""
        span = self._spans.get(shape)
        if span is None:
            if len(self._spans) >= REMEMBERED:
                self._spans.clear()
            hosts = [nodes for _, _, nodes in shape.hosts]
            span = self._spans[shape] = min(map(min, hosts)), max(map(max, hosts)) + 1
        return span

    def gpu_rows(self, shape: Shape) -> list[int]:
        kinds = enumerate(self._gpu_types, FIRST_GPU)
        return [row for row, kind in kinds if shape.gpu_type in (None, kind)]

    def room(
        self, shape: Shape, free: Ints, nodes: Ints | None = None, own: Ints | None = None
    ) -> Ints:
        """The ranks that fit in each column of `free`; 0 or less where none does.

        The columns belong to `nodes`, or to every node in turn. `own` gives, for every node, the
        ranks that the job has there already, which have paid what it takes per node.
        """
        columns = slice(None) if nodes is None else nodes
        most = self.most(shape)[columns]
        new: Flags | bool = True
        if own is not None:
            new = own[columns] == 0
            most = most - own[columns]
            if shape.max_nodes and np.count_nonzero(own) >= shape.max_nodes:
                most = most * (own[columns] != 0)

        def all_of(row: int) -> Flags:
            whole: Flags = free[row] == self.capacity[row][columns]
            return whole if own is None else whole | (own[columns] != 0)

        if shape.exclusive:
            rows = (CORES, *range(FIRST_GPU, len(free)))
            return most * reduce(np.logical_and, map(all_of, rows))
        room = _within(most, free[CORES], 0, shape.cores_per_rank)
        if shape.all_memory:
            room *= all_of(MEMORY)
        elif shape.memory_per_node or shape.memory_per_rank:
            per_node = shape.memory_per_node and shape.memory_per_node * new
            room = _within(room, free[MEMORY], per_node, shape.memory_per_rank)
        if shape.gpus_per_node or shape.gpus_per_rank:
            gpus = reduce(np.add, (free[row] for row in self.gpu_rows(shape)))
            per_node = shape.gpus_per_node and shape.gpus_per_node * new
            room = _within(room, gpus, per_node, shape.gpus_per_rank)
        return room

    def spot(
        self, shape: Shape, nodes: Ints, counts: Ints, free: Ints, own: Ints | None = None
    ) -> NodeSpot:
        """So many ranks on these nodes, with GPUs of whichever types are in `free`."""
        new = 1 if own is None else own[nodes] == 0
        if shape.exclusive:
            use = self.capacity[:, nodes] * new
        else:
            use = np.zeros((len(self.capacity), len(nodes)), np.int64)
            use[CORES] = counts * shape.cores_per_rank
            if shape.all_memory:
                use[MEMORY] = self.capacity[MEMORY, nodes] * new
            elif shape.memory_per_node or shape.memory_per_rank:
                use[MEMORY] = counts * shape.memory_per_rank + shape.memory_per_node * new
            if shape.gpus_per_node or shape.gpus_per_rank:
                wanted = counts * shape.gpus_per_rank + shape.gpus_per_node * new
                for row in self.gpu_rows(shape):
                    use[row] = np.minimum(wanted, np.maximum(free[row, nodes], 0))
                    wanted = wanted - use[row]
        ranks, cores = int(counts.sum()), int(use[CORES].sum())
        return NodeSpot(shape, ranks, cores, nodes=nodes, counts=counts, use=use)

    def unfold(self, spot: Spot | None) -> tuple[Ints, Ints]:
        """A spot's ranks and use over every node."""
        counts, use = np.zeros(len(self.nodes), np.int64), np.zeros_like(self.capacity)
        if isinstance(spot, NodeSpot):
            counts[spot.nodes], use[:, spot.nodes] = spot.counts, spot.use
        return counts, use

    def fold(self, shape: Shape, counts: Ints, use: Ints) -> NodeSpot:
        nodes = counts.nonzero()[0]
        ranks, cores = int(counts.sum()), int(use[CORES].sum())
        return NodeSpot(shape, ranks, cores, nodes=nodes, counts=counts[nodes], use=use[:, nodes])

    def allocation(self, spot: NodeSpot) -> Allocation:
        shape, shares = spot.shape, []
        if not (self._gpu_types or shape.plan or shape.all_memory or spot.use[MEMORY].any()):
            names = map(self._names.__getitem__, spot.nodes.tolist())
            return tuple(map(Share, names, spot.counts.tolist(), spot.use[CORES].tolist()))
        columns = zip(spot.nodes.tolist(), spot.counts.tolist(), spot.use.T.tolist(), strict=True)
        for number, ranks, (cores, _, *gpus) in columns:
            node = self.nodes[number]
            memory = shape.memory_per_node + ranks * shape.memory_per_rank or None
            typed = tuple(pair for pair in zip(self._gpu_types, gpus, strict=True) if pair[1])
            shares.append(
                Share(node.name, ranks, cores, node.memory if shape.all_memory else memory, typed)
            )
        return shape.plan.arrange(shares) if shape.plan else tuple(shares)

    def spot_of(self, shape: Shape, allocation: Allocation) -> NodeSpot:
        """Shares of nodes that the cluster no longer has count in its ranks, but take nothing."""
        counts, use = self.unfold(None)
        for share in allocation:
            if (number := self.index.get(share.node)) is not None:
                counts[number] = share.ranks
                use[[CORES, MEMORY], number] = share.cores, share.memory or 0
                for kind, count in share.gpus if self._gpu_types else ():
                    use[self._row_for(kind, number), number] += count
        spot = self.fold(shape, counts, use)
        spot.ranks, spot.allocation = sum(share.ranks for share in allocation), allocation
        return spot

    def _row_for(self, kind: str, node: int) -> int:
        """The row of a running job's GPUs, whose type a reload may have renamed."""
        if kind in dict(self.nodes[node].gpus):
            return FIRST_GPU + self._gpu_types.index(kind)
        return FIRST_GPU + int(self.capacity[FIRST_GPU:, node].argmax())


def _within(room: Ints, free: Ints, per_node: Ints | int, per_rank: int) -> Ints:
    """The part of `room` for which one resource suffices."""
    if not per_rank:
        return room * (free >= per_node)
    left = free - per_node if isinstance(per_node, np.ndarray) or per_node else free
    least: Ints = np.minimum(room, left // per_rank if per_rank > 1 else left)
    return least


def fill(room: Ints, order: Ints, ranks: int) -> tuple[Ints, Ints]:
    """Put up to `ranks` on nodes in this order, as many as fit on each. Gives nodes and counts."""
    if not ranks or not len(order):
        return _NONE, _NONE
    total = room[order].cumsum()
    last = min(int(total.searchsorted(ranks)), len(order) - 1)
    nodes = order[: last + 1]
    counts = room[nodes]
    counts[last] -= max(0, total[last] - ranks)
    ascending = nodes.argsort()
    return nodes[ascending], counts[ascending]
