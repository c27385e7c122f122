"""Whether a launch's work is worth dividing anew, and by what weights. It reads no clock."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from marea.model.allocation import Allocation, seating, weights_of
from marea.model.units import Seconds
from marea.protocol.runtime import Measured

WINDOWS = 3
"""The new split must have paid in each of this many measurements, so a hiccup moves nothing."""
LEAST_GAIN = 0.05
"""Of the step time."""
PAYBACK = 2
"""A rebalancing must save this many times its cost, since both are estimates."""
FIRST_PATIENCE: Seconds = 3
LAST_PATIENCE: Seconds = 3600
"""How long an imbalance must last. It doubles with each rebalancing that soon follows another."""
SOON = 4
"""In units of the patience."""
LEAST_SHARE = 0.1
"""Of an even one. A rank with next to nothing to do could not be timed."""
LEAST_ROWS = 4
"""For each rank, so that a halo which marea is not told of is still filled from the next rank."""
WEIGHT_SCALE = 10_000
"""An even share's weight."""


class Imbalance(Struct, frozen=True):
    slowest_rank: int
    excess: float


class Balancer:
    def __init__(self) -> None:
        self._windows: deque[Measured] = deque(maxlen=WINDOWS)
        self._proposal: list[int] | None = None
        self._patience = FIRST_PATIENCE
        self._lasted: Seconds = 0.0
        self._since_rebalancing: Seconds = 0.0

    def judge(
        self, measured: Measured, weights: Sequence[int], cost: Seconds, steps_left: int | None
    ) -> Imbalance | None:
        """What is wrong, if a rebalancing that takes `cost` from the job would pay."""
        windows, ranks = self._windows, len(measured.compute_seconds)
        if windows and len(windows[-1].compute_seconds) != ranks:
            windows.clear()
        windows.append(measured)
        self._since_rebalancing += measured.seconds
        if len(windows) < WINDOWS or min(window.step_seconds for window in windows) <= 0:
            return None
        compute = [fmean(each) for each in zip(*(w.compute_seconds for w in windows), strict=True)]
        old = list(weights) or [1] * ranks
        new = (
            old if measured.moved_seconds else by_speed(old, compute, measured.rows, measured.halo)
        )
        gain = min(_gain(window, old, new) for window in windows)
        if gain < LEAST_GAIN:
            self._lasted = 0.0
            return None
        self._lasted += measured.seconds if self._lasted else sum(w.seconds for w in windows)
        # With no end in sight, it is expected to go on for as long again.
        ahead = self._lasted if steps_left is None else steps_left * measured.step_seconds
        if self._lasted < self._patience or gain * ahead < PAYBACK * cost:
            return None
        self._proposal = list(weights) if measured.moved_seconds else new
        return Imbalance(compute.index(max(compute)), max(compute) / fmean(compute) - 1)

    def weights_after(self, old: Allocation, new: Allocation, weights: Sequence[int]) -> list[int]:
        """A resize begins. What was measured holds only if the ranks stay where they are."""
        proposal, self._proposal, self._lasted = self._proposal, None, 0.0
        self._windows.clear()
        if seating(old) != seating(new) or weights_of(new) not in ([], weights_of(old)):
            return weights_of(new)
        if proposal is None:
            return list(weights)
        factor = 2 if self._since_rebalancing < SOON * self._patience else 0.5
        self._patience = min(max(factor * self._patience, FIRST_PATIENCE), LAST_PATIENCE)
        self._since_rebalancing = 0.0
        return proposal


def by_speed(
    weights: Sequence[int], compute_seconds: Sequence[Seconds], rows: int, halo: int = 0
) -> list[int]:
    """Shares in proportion to speed, as in FLEX-MPI (Martín and others), but none too small."""
    ranks = len(weights)
    speeds = [w / max(seconds, 1e-9) for w, seconds in zip(weights, compute_seconds, strict=True)]
    # A share is rounded to a weight, and then to whole rows, which may cost it one.
    least_rows = max(LEAST_ROWS, halo + 1)
    least = min(max(LEAST_SHARE / ranks, least_rows / rows if rows else 0), 1 / ranks)
    left, speed_left, shares = 1.0, sum(speeds), [0.0] * ranks
    for rank in sorted(range(ranks), key=speeds.__getitem__):
        shares[rank] = max(least, left * speeds[rank] / speed_left)
        left, speed_left = left - shares[rank], speed_left - speeds[rank]
    return [round(share * ranks * WEIGHT_SCALE) for share in shares]


def _gain(window: Measured, old: Sequence[int], new: Sequence[int]) -> float:
    """The part of a step that the new split would have saved. The slowest rank sets the pace."""
    after = window.moved_seconds or [
        seconds * will / was
        for seconds, was, will in zip(
            window.compute_seconds, _parts(old, window.rows), _parts(new, window.rows), strict=True
        )
    ]
    return (max(window.compute_seconds) - max(after)) / window.step_seconds


def _parts(weights: Sequence[int], rows: int) -> list[float]:
    """In whole rows where their number is known, since less than a row cannot move."""
    total = sum(weights)
    return [max(1, round(rows * weight / total)) if rows else weight / total for weight in weights]
