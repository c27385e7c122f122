"""Planned power as steps in time, under a cap that may change with the time of day."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

from marea.model.energy import PowerCap
from marea.model.units import DAY, Seconds

SLACK = 1e-6
"""Watts, for rounding."""


class PowerProfile:
    def __init__(
        self, cap: PowerCap, now: Seconds, floor: float, loads: Iterable[tuple[Seconds, float]]
    ) -> None:
        """Each of `loads` is drawn from now until its time, on top of `floor`."""
        self._cap = cap
        ending: dict[Seconds, float] = {}
        for end, watts in loads:
            if end > now:
                ending[end] = ending.get(end, 0.0) + watts
        ends = sorted(ending)
        self.times = [now, *ends]
        self.watts = list(accumulate(map(ending.__getitem__, reversed(ends)), initial=floor))[::-1]

    def book(self, watts: float, start: Seconds, end: Seconds) -> None:
        """Negative watts lift a booking."""
        if end > start:
            first, last = self._split(start), self._split(end)
            self.watts[first:last] = [planned + watts for planned in self.watts[first:last]]

    def clash(self, watts: float, start: Seconds, end: Seconds) -> Seconds | None:
        """None if so many more fit throughout; else the next start that might do better."""
        times, cap = self.times, self._cap
        lowest, highest = cap.lowest + SLACK, cap.highest + SLACK
        for step in range(bisect_right(times, start) - 1, bisect_left(times, end)):
            if (total := self.watts[step] + watts) <= lowest:
                continue
            step_end = times[step + 1] if step + 1 < len(times) else math.inf
            if total > highest:
                return step_end
            time = cap.first_below(total - SLACK, max(start, times[step]), min(end, step_end))
            if time < math.inf:
                return min(step_end, cap.next_change(time))
        return None

    def earliest(self, watts: float, duration: Seconds, after: Seconds) -> Seconds:
        """The first time from `after` at which so many more fit for so long; else infinity."""
        start = after
        while start < math.inf:
            if (later := self.clash(watts, start, start + duration)) is None:
                break
            # Within one step every day is like the last, so after two in vain only its end helps.
            step = bisect_right(self.times, later)
            if later - max(after, self.times[step - 1]) > 2 * DAY:
                step_end = self.times[step] if step < len(self.times) else math.inf
                later = max(later, step_end - DAY)
            start = later
        return start

    def _split(self, time: Seconds) -> int:
        at = bisect_left(self.times, time)
        if at == len(self.times) or self.times[at] != time:
            self.times.insert(at, time)
            self.watts.insert(at, self.watts[at - 1])
        return at
