"""Measures each rank's compute time apart from its waiting, for the supervisor to judge."""

import time

from marea.protocol import runtime as protocol
from marea.runtime import chunk_loads, waiting
from marea.runtime.shares import Shares
from marea.runtime.world import World

WINDOW_SECONDS = 1.0
MEASURING_SHARE = 0.005
"""Of the job's time, at most, goes into weighing chunks: many of them make the windows longer."""


class Meter:
    def __init__(self, world: World, step: int) -> None:
        self._world = world
        self._window = WINDOW_SECONDS
        self._watching = False
        self.restart(step)

    def restart(self, step: int) -> None:
        """Begin a window. Every rank does so at the same step."""
        if not self._watching and self._world.size > 1 and _follows():
            self._watching = True
            waiting.watch()
        chunk_loads.take_timings()
        self._began = step, time.perf_counter(), waiting.seconds()

    def is_due(self) -> bool:
        late = time.perf_counter() - self._began[1] >= self._window
        return self._world.size > 1 and _follows() and (late or not self._watching)

    def measure(self, generation: int, step: int) -> protocol.Measured | None:
        """Collective. Only rank 0 gets the result, and only if all ranks timed the whole window."""
        first, began, waited = self._began
        steps, seconds = step - first, time.perf_counter() - began
        compute = max(0.0, seconds - (waiting.seconds() - waited)) / steps
        mine = (compute, chunk_loads.take_timings()) if self._watching else None
        ranks = self._world.comm.gather(mine)
        measured = None
        if ranks and None not in ranks:
            weighing = time.thread_time()
            computes, timings = map(list, zip(*ranks, strict=True))
            moved = chunk_loads.weigh(timings, computes, steps) if chunk_loads.in_use() else []
            rows = Shares.fewest_rows or 0
            measured = protocol.Measured(
                generation, seconds, seconds / steps, computes, rows, moved
            )
            self._window = max(WINDOW_SECONDS, (time.thread_time() - weighing) / MEASURING_SHARE)
        self._watching = True
        waiting.watch()
        self.restart(step)
        return measured


def _follows() -> bool:
    """Whether the program's work would move if it were rebalanced."""
    return Shares.fewest_rows is not None or chunk_loads.in_use()
