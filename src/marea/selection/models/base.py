"""What a search and a mapper ask of a performance model."""

from typing import NamedTuple

import numpy as np

from marea.model.units import Seconds
from marea.selection.grid import Floats, Group


class Costs(NamedTuple):
    """Over the whole run, a machine is busy for `fixed + rows / rate` seconds."""

    rate: Floats
    fixed: Floats


class Prefixes(NamedTuple):
    """The groups that the first 1, 2, 3… machines of an order form. One entry for each."""

    site: np.ndarray
    """Of the machine that it adds."""
    ranks: Floats
    """No more than its ranks."""
    pace: Floats
    """No less than its work a second under the mapper, in cores of speed 1."""


class Model:
    knows_network = True
    """If not, its groups are kept within a site wherever one site will do."""
    knows_time = True
    """If not, its predictions only compare groups."""
    effort = 20_000
    """The predictions for small groups that a search may ask of it, to end within seconds."""
    row_seconds: Seconds | None = None
    """A row's time over the whole run on a core of speed 1, where it has one."""
    most_ranks: int | None = None
    """Beyond which it is not to be trusted."""

    def predict(self, group: Group, rows: Floats, costs: Costs) -> Seconds:
        """The time of a whole run with so many rows on each machine; infinite if it cannot run."""
        raise NotImplementedError

    def costs(self, group: Group) -> Costs:
        """For a mapper to balance. Where `fixed` is 0, only the ratios of the rates matter."""
        return Costs(group.ranks * group.speed, np.zeros(len(group.ranks)))

    def work(self, group: Group) -> float:
        """What predicting for the group takes from `effort`."""
        return 1.0

    def bounds(self, prefixes: Prefixes) -> Floats:
        """Times that no prediction for those groups falls below, so that a search can skip them."""
        return np.zeros(len(prefixes.site))
