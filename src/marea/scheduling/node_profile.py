"""Every node's free resources as steps in time, in one table that is searched without a loop.

The table has a column for each step, sorted by node and then by time. A node's last column is a
sentinel that begins at infinity and has nothing free, so that no stretch of columns with room runs
from one node into the next.
"""

import numpy as np
from numpy.typing import NDArray

from marea.model.units import Seconds
from marea.scheduling.node_table import Ints, NodeSpot

Times = NDArray[np.float64]

TIDY_EVERY = 16
"""Bookings between two sweeps for steps that no longer differ from the one before."""


class NodeProfile:
    def __init__(self, free: Ints, held: list[tuple[NodeSpot, Seconds]], now: Seconds) -> None:
        """`free` is what each node has now; each spot of `held` comes back at its time."""
        count = free.shape[1]
        every = np.arange(count)
        nodes = np.concatenate([every, every, *(spot.nodes for spot, _ in held)])
        dues = np.repeat([due for _, due in held], [len(spot.nodes) for spot, _ in held] or 0)
        starts = np.concatenate([np.full(count, now, float), np.full(count, np.inf), dues])
        gains = np.concatenate([free, free * 0, *(spot.use for spot, _ in held)], axis=1)
        order = np.lexsort((starts, nodes))
        nodes, starts = nodes[order], starts[order]
        # Sums may wrap around, but the differences taken from them are exact.
        totals = gains.take(order, axis=1).cumsum(axis=1)
        sentinels = np.isinf(starts).nonzero()[0]
        before = np.concatenate([free[:, :1] * 0, totals[:, sentinels[:-1]]], axis=1)
        totals -= before.take(nodes, axis=1)
        totals[:, sentinels] = -1
        final = np.append(starts[1:] != starts[:-1], True).nonzero()[0]
        self.nodes: Ints = nodes[final]
        self._starts: Times = starts[final]
        self.free: Ints = totals.take(final, axis=1)
        self._bookings = 0

    def least(self, start: Seconds, end: Seconds) -> Ints:
        """What each node has free throughout this time."""
        starts = self._starts
        steps = ((starts[:-1] < end) & (starts[1:] > start)).nonzero()[0]
        firsts = (starts[steps] <= start).nonzero()[0]
        free = self.free.take(steps, axis=1)
        return free if len(firsts) == len(steps) else np.minimum.reduceat(free, firsts, axis=1)

    def chances(self, room: Ints, wanted: int, duration: Seconds, after: Seconds) -> Times:
        """The times from `after`, ascending, at which the nodes' room adds up to `wanted` for so long.

        `room` has an entry for each column, from 0 up. Each round peels the lowest layer off every
        stretch with room that is long enough: that layer can be had from any start that leaves
        time to finish within the stretch.
        """
        starts = self._starts
        opens, closes, layers = [], [], []
        while True:
            has_room = room > 0
            edges = (has_room[1:] != has_room[:-1]).nonzero()[0] + 1
            if has_room[0]:
                edges = np.concatenate(([0], edges))
            first, last = np.maximum(starts[edges[0::2]], after), starts[edges[1::2]]
            long = (first + duration <= last).nonzero()[0]
            if not len(long):
                break
            opens.append(first[long])
            closes.append(last[long])
            if room.max() == 1:
                layers.append(np.ones(len(long), np.int64))
                break
            layers.append(np.minimum.reduceat(room, edges)[0::2][long])
            # Keep those stretches, each with the column that ends it.
            lengths = edges[1::2][long] - edges[0::2][long] + 1
            offsets = edges[0::2][long] - (lengths.cumsum() - lengths)
            kept = np.arange(lengths.sum()) + offsets.repeat(lengths)
            room, starts = room[kept] - layers[-1].repeat(lengths), starts[kept]
        if not opens:
            return np.zeros(0)
        first, last, layer = map(np.concatenate, (opens, closes, layers))
        by_first, by_last = first.argsort(), last.argsort()
        times = first[by_first]
        gone = np.concatenate(([0], layer[by_last].cumsum()))
        room_then = layer[by_first].cumsum() - gone[last[by_last].searchsorted(times + duration)]
        chances: Times = times[room_then >= wanted]
        return chances

    def book(self, spot: NodeSpot, start: Seconds, end: Seconds, sign: int = 1) -> None:
        """With a `sign` of −1, lift the booking."""
        if not len(spot.nodes):
            return
        firsts = self.nodes.searchsorted(spot.nodes)
        lengths = self.nodes.searchsorted(spot.nodes + 1) - firsts - 1
        which = np.arange(len(firsts)).repeat(lengths)
        steps = np.arange(len(which)) + (firsts - (lengths.cumsum() - lengths))[which]
        begins, ends = self._starts[steps], self._starts[steps + 1]
        touched = ((begins < end) & (ends > start)).nonzero()[0]
        steps, which = steps[touched], which[touched]
        cut_head, cut_tail = begins[touched] < start, ends[touched] > end
        cuts = cut_head.astype(np.int64) + cut_tail
        copies = np.ones(len(self.nodes), np.int64)
        copies[steps] += cuts
        self.nodes, self._starts = self.nodes.repeat(copies), self._starts.repeat(copies)
        self.free = self.free.repeat(copies, axis=1)
        inside = steps + cuts.cumsum() - cuts + cut_head
        self._starts[inside[cut_head]] = start
        self._starts[inside[cut_tail] + 1] = end
        self.free[:, inside] -= sign * spot.use[:, which]
        self._bookings += 1
        if self._bookings % TIDY_EVERY == 0:
            self._tidy()

    def overbooked(self) -> bool:
        return bool((self.free[:, np.isfinite(self._starts)] < 0).any())

    def _tidy(self) -> None:
        differs = (self.free[:, 1:] != self.free[:, :-1]).any(axis=0)
        bounds = np.isinf(self._starts)
        kept = np.concatenate(([True], differs | bounds[1:] | bounds[:-1])).nonzero()[0]
        self.nodes, self._starts = self.nodes[kept], self._starts[kept]
        self.free = self.free.take(kept, axis=1)
