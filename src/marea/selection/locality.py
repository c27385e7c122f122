"""The mapper that keeps work near its data: the time to fetch the rows counts with the run's."""

from collections.abc import Mapping

import numpy as np

from marea.model.units import Bytes, Seconds
from marea.selection.grid import Floats, Grid, Group
from marea.selection.mappers import Split, TimeBalancing, level
from marea.selection.models.base import Costs

BLENDS = (0.0, 0.5, 1.0)
"""The splits tried for a candidate, from the balanced one to the one that moves least."""


class DataLocality(TimeBalancing):
    """Machines fetch at the same time, each over its own link; rows on its own disk are free."""

    def __init__(
        self,
        rows: int,
        row_bytes: Bytes,
        grid: Grid,
        by_node: Mapping[str, float],
        by_site: Mapping[str, float],
    ) -> None:
        """The parts of the input add up to 1 in `by_site`, which includes those in `by_node`."""
        super().__init__(rows)
        self._held: Floats = rows * np.array([by_node.get(node.name, 0.0) for node in grid.nodes])
        self._stored: Floats = rows * np.array([by_site.get(site, 0.0) for site in grid.sites])
        self._row_seconds: Floats = row_bytes / grid.bandwidth

    def split(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        least = group.ranks.astype(np.float64)
        balanced = level(self.rows, costs, least, room)
        near = level(self.rows, Costs(self._near(group, costs), 0 * least), least, room)
        if balanced is None or near is None:
            return None
        blends = (balanced + part * (near - balanced) for part in BLENDS)
        return min(
            (Split(rows, self._fetch(group, rows)) for rows in blends),
            key=lambda split: split.fetch + (costs.fixed + split.rows / costs.rate).max(),
        )

    def solve(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        """Minimise the run T plus the fetch F, over each machine's own rows and each site's."""
        closed = self.split(group, costs, room)
        if closed is None:
            return None
        from scipy import sparse  # slow to load
        from scipy.optimize import linprog

        count, sources = len(room), self._stored.nonzero()[0]
        unit = closed.fetch + (costs.fixed + closed.rows / costs.rate).max()
        # A variable for each machine's own rows, then for each machine and source, then T and F.
        taker = np.concatenate([np.arange(count), np.repeat(np.arange(count), len(sources))])
        giver = np.concatenate([group.site, np.tile(sources, count)])
        flows = np.arange(len(taker))
        price = self._row_seconds[group.site[taker], giver] * (flows >= count)

        def sums(values: Floats, by: np.ndarray, lines: int) -> sparse.csr_array:
            return sparse.csr_array((values, (by, flows)), shape=(lines, len(flows) + 2))

        ones = np.ones(len(flows))
        taken = sums(ones, taker, count)
        run, fetch = (
            sparse.csr_array(
                (np.ones(count), (np.arange(count), np.full(count, column))), shape=taken.shape
            )
            for column in (len(flows), len(flows) + 1)
        )
        computing = sums(self.rows / costs.rate[taker] / unit, taker, count)
        fetching = sums(self.rows * price / unit, taker, count)
        own = self._held[group.members] / self.rows
        found = linprog(
            np.append(0 * ones, [1, 1]),
            A_ub=sparse.vstack([computing - run, fetching - fetch, taken, -taken]),
            b_ub=np.concatenate(
                [
                    -costs.fixed / unit,
                    np.zeros(count),
                    np.minimum(room / self.rows, 1),
                    -group.ranks / self.rows,
                ]
            ),
            A_eq=sums(ones, giver, len(self._stored)),
            b_eq=self._stored / self.rows,
            bounds=[*((0, most) for most in own), *[(0, None)] * (len(flows) - count + 2)],
            method="highs",
        )
        return Split(taken @ found.x * self.rows, found.x[-1] * unit) if found.success else closed

    def _near(self, group: Group, costs: Costs) -> Floats:
        """Each keeps its own rows; a site's other rows stay in it, and the rest go by speed."""
        held, site, sites = self._held[group.members], group.site, len(self._stored)
        rest = self._stored - np.bincount(site, held, sites)
        power = np.bincount(site, costs.rate, sites)
        stranded = rest[power == 0].sum()
        rows: Floats = held + costs.rate * (rest[site] / power[site] + stranded / power.sum())
        return np.maximum(rows, 1e-9 * self.rows)

    def _fetch(self, group: Group, rows: Floats) -> Seconds:
        """If each takes its own rows first, then its site's, then from all that have any left."""
        site, sites = group.site, len(self._stored)
        own = np.minimum(rows, self._held[group.members])
        wanted = np.bincount(site, rows - own, sites)
        left = np.maximum(self._stored - np.bincount(site, own, sites), 0)
        local = np.minimum(1, left / np.maximum(wanted, 1e-9))
        surplus = np.maximum(left - wanted, 0)
        remote = self._row_seconds @ surplus / max(surplus.sum(), 1e-9)
        price = local * self._row_seconds.diagonal() + (1 - local) * remote
        return float(((rows - own) * price[site]).max())
