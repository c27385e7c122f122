"""Mappers: how the rows are split among a group's machines.

Each has a closed form, which is quick enough for every candidate, and `solve`, for the finalists.
"""

from typing import NamedTuple

import numpy as np

from marea.model.units import Seconds
from marea.selection.grid import Floats, Group
from marea.selection.models.base import Costs


class Split(NamedTuple):
    rows: Floats
    fetch: Seconds = 0.0
    """The time to bring the input to the machines."""


class Equal:
    """The same for every rank."""

    balances = False

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def split(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        """None if the rows do not fit in `room`, the most that each machine's memory holds."""
        rows = group.ranks * np.float64(self.rows / group.size)
        return Split(rows) if (rows <= room).all() else None

    def solve(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        return self.split(group, costs, room)


class TimeBalancing(Equal):
    """All machines finish together, as far as their memory allows. Every rank gets a row."""

    balances = True

    def split(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        rows = level(self.rows, costs, group.ranks.astype(np.float64), room)
        return None if rows is None else Split(rows)

    def solve(self, group: Group, costs: Costs, room: Floats) -> Split | None:
        """Minimise T, with fixed + rows / rate ≤ T on each machine."""
        closed, count = self.split(group, costs, room), len(room)
        if closed is None or count == 1:
            return closed
        from scipy import sparse  # slow to load, and one machine needs no solver
        from scipy.optimize import linprog

        # In shares of the rows and of the time, since HiGHS's tolerances are absolute.
        busy = costs.fixed + closed.rows / costs.rate
        unit = busy.max()
        finish = sparse.diags_array(self.rows / costs.rate / unit)
        lower, upper = group.ranks / self.rows, np.minimum(room / self.rows, 1)
        found = linprog(
            np.append(np.zeros(count), 1),
            A_ub=sparse.hstack([finish, -np.ones((count, 1))]),
            b_ub=-costs.fixed / unit,
            A_eq=[np.append(np.ones(count), 0)],
            b_eq=[1],
            bounds=[*zip(lower, upper, strict=True), (0, None)],
            method="highs",
        )
        # Where one machine's messages alone set T, any split of the rest is optimal, and the
        # level one leaves the most slack.
        slack = np.median(busy) < unit * (1 - 1e-6) and found.success and found.fun > 1 - 1e-6
        return Split(found.x[:count] * self.rows) if found.success and not slack else closed


def level(total: float, costs: Costs, least: Floats, most: Floats) -> Floats | None:
    """The rows, between `least` and `most`, that make the machines' finishing times level."""
    rate, fixed = costs
    rows: Floats = ((total + fixed @ rate) / rate.sum() - fixed) * rate
    if ((rows >= least) & (rows <= most)).all():
        return rows
    most = np.minimum(most, total)
    if most.sum() < total or least.sum() > total or (most < least).any():
        return None
    # The rows that are done by time T rise piecewise linearly, bending where a bound is met.
    bends = np.concatenate([fixed + least / rate, fixed + most / rate])
    order = bends.argsort()
    bends, slopes = bends[order], np.concatenate([rate, -rate])[order].cumsum()
    done = np.concatenate([[0], (np.maximum(slopes[:-1], 0) * (bends[1:] - bends[:-1])).cumsum()])
    finish = np.interp(total - least.sum(), done, bends)
    bounded: Floats = np.minimum(np.maximum((finish - fixed) * rate, least), most)
    return bounded


def whole_rows(rows: Floats, total: int, costs: Costs, room: Floats) -> Floats:
    """Rounded down, with the rows left over going to those that would finish them first."""
    whole = np.floor(rows + 1e-6)
    finish = np.where(whole < room, costs.fixed + (whole + 1) / costs.rate, np.inf)
    whole[finish.argsort(kind="stable")[: max(0, total - int(whole.sum()))]] += 1
    return whole
