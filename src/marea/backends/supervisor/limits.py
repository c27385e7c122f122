"""A job's limits on time, memory and CPU time, and its account of the last two."""

import asyncio
import math
import os
import resource
from collections.abc import Callable

from marea.backends import processes
from marea.model.job import JobState, Mechanism, Request
from marea.model.units import KIB, MIB, Bytes, Seconds, format_bytes, format_duration
from marea.protocol import clock
from marea.protocol.supervisor import Placement

FIRST_SAMPLE_SECONDS = 0.25
LIMITED_SAMPLE_SECONDS = 1.0
UNLIMITED_SAMPLE_SECONDS = 30.0
"""The interval between samples doubles from the first to one of the others."""
EARLIEST_WARNING_SECONDS = 1.0
"""A signal that is due from the start would come before the script had set its trap."""
RANK_OVERHEAD = 64 * MIB
"""For what a rank needs only in a larger world: MPI's buffers, and its part of the launcher."""
SPARE_OVERHEAD = 128 * MIB
"""For a sleeping spare: also an interpreter, and the program's libraries."""


def memory_limit(request: Request, placement: Placement, other: Placement | None) -> Bytes | None:
    """What the job may use on `placement`, while it is also on `other` if it is being resized.

    A limit is stated for the smallest size, and each further rank may need as much again as one
    of those. A transfer may hold a second copy of the state on each side.
    """
    if other is not None:
        both = [memory_limit(request, each, None) for each in (placement, other)]
        return None if None in both else 2 * sum(limit or 0 for limit in both)
    amounts = [share.memory for share in placement.allocation]
    if None in amounts:
        return None
    held = sum(amount or 0 for amount in amounts)
    swaps = request.resize_by is Mechanism.SWAP
    spares = SPARE_OVERHEAD * (request.max_ranks - placement.ranks) if swaps else 0
    if placement.ranks <= request.min_ranks:
        return held + spares
    if request.memory_per_node is not None:
        held = held * placement.ranks // request.min_ranks
    return held + RANK_OVERHEAD * placement.ranks + spares


class Limits:
    def __init__(
        self,
        request: Request,
        stop: Callable[[JobState, str], None],
        time_is_up: Callable[[str], None],
        warning: tuple[Seconds, Callable[[], None]] | None,
    ) -> None:
        """`warning` is what to call, and how long before the time limit."""
        self.memory: Bytes | None = None
        self.last_memory: Bytes = 0
        """What the job's processes used at the latest sample."""
        self._time_is_up = time_is_up
        self._cpu_time = request.cpu_time_limit
        self._stop = stop
        self._warning = warning
        self._loop = asyncio.get_running_loop()
        self._started = clock.awake()
        self.time_limit: Seconds | None = None
        self._paused_since: Seconds | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._peak: Bytes = 0
        self._loop.call_later(FIRST_SAMPLE_SECONDS, self._sample, FIRST_SAMPLE_SECONDS)

    def set_time_limit(self, seconds: Seconds | None) -> None:
        self.time_limit = seconds or None
        self._check_time()

    def seconds_used(self) -> Seconds:
        return clock.awake() - self._started

    def seconds_left(self) -> Seconds:
        return math.inf if self.time_limit is None else self.time_limit - self.seconds_used()

    def start_at(self, seconds_used: Seconds) -> None:
        """For a job that comes from another supervisor."""
        self._started = clock.awake() - seconds_used
        self._check_time()

    def pause(self, since: Seconds) -> None:
        """Stop the job's clock, as of that time of `clock.awake()`."""
        self._paused_since = since

    def resume(self, at: Seconds | None = None) -> None:
        if self._paused_since is not None:
            self._started += max(0.0, (at or clock.awake()) - self._paused_since)
            self._paused_since = None
            self._check_time()

    def cpu_seconds(self) -> Seconds:
        """Of the processes that have been reaped: at the job's end, all."""
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def peak_memory(self) -> Bytes | None:
        # Every child began as a copy of the supervisor, so only a larger peak is its own.
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * KIB
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB
        return max(self._peak, largest if largest > own + 4 * MIB else 0) or None

    def _check_time(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if self.time_limit is None or self._paused_since is not None:
            return
        left = self._started + self.time_limit - clock.awake()
        if left <= 0:
            limit = format_duration(self.time_limit)
            self._time_is_up(f"it reached its time limit of {limit}")
            return
        if self._warning and self._warning[0] < left:
            left -= self._warning[0]
        elif self._warning and clock.awake() < self._started + EARLIEST_WARNING_SECONDS:
            left = min(left, self._started + EARLIEST_WARNING_SECONDS - clock.awake())
        elif self._warning:
            self._warning[1]()
            self._warning = None
        self._alarm = self._loop.call_later(left, self._check_time)

    def _sample(self, waited: Seconds) -> None:
        pids = processes.descendants(os.getpid())
        used = sum(map(processes.resident_memory, pids))
        if self.memory is not None and used > self.memory:
            # Resident sizes count a shared page once for each process. This is exact, but slow.
            used = sum(map(processes.own_memory, pids))
            if used > self.memory:
                self._stop(
                    JobState.FAILED,
                    f"it used {format_bytes(used)} of memory, over its limit of "
                    f"{format_bytes(self.memory)}; ask for more with --mem",
                )
        self._peak, self.last_memory = max(self._peak, used), used
        if self._cpu_time:
            live = sum(map(processes.cpu_seconds, pids))
            if self.cpu_seconds() + live > self._cpu_time:
                limit = format_duration(self._cpu_time)
                self._time_is_up(f"it reached its CPU-time limit of {limit}")
        limited = self.memory is not None or self._cpu_time
        wait = min(2 * waited, LIMITED_SAMPLE_SECONDS if limited else UNLIMITED_SAMPLE_SECONDS)
        self._loop.call_later(wait, self._sample, wait)
