"""Drives the engine through a workload with a virtual clock. It decides nothing itself.

At one instant come all completions, then all arrivals, then one pass. A resize is answered at once:
the cores change hands as its pause begins.
"""

import gc
import math
from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush

from msgspec import Struct

from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobState
from marea.model.units import Seconds
from marea.model.workload import Workload
from marea.policies.registry import build_policy
from marea.scheduling.actions import Resize, Start
from marea.scheduling.choices import Policy
from marea.scheduling.engine import Engine
from marea.scheduling.events import Ended, Progressed, Resizable, Resized, Submitted
from marea.scheduling.orders import Arrival
from marea.scheduling.resizing.fixed import Fixed
from marea.simulation.malleability import Malleability, Scaling, Task, tasks_of
from marea.simulation.results import Change, Run, Summary, summarize

PROGRESS_EVERY = 2000
"""Arrivals between two calls of `progress`."""


class Replay(Struct):
    runs: list[Run]
    """In order of their start."""
    summary: Summary
    refused: dict[str, int]
    """Jobs that could never run on this cluster, counted by the reason."""


class _Flexible(Struct):
    """A running job that can be resized."""

    scaling: Scaling
    work: Seconds
    """Left at `since`, as seconds at its smallest size."""
    since: Seconds
    """When it last began, or will again begin, to compute."""
    rate: float
    limit_end: Seconds


def replay(
    workload: Workload,
    cluster: Cluster,
    malleability: Malleability | None = None,
    *,
    policy: Policy | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Replay:
    """Run the workload under `policy`, or else the one that the cluster's settings name.

    `progress` is told how many jobs have arrived, and of how many.
    """
    engine = Engine(cluster, policy or build_policy(cluster))
    collecting = gc.isenabled()
    gc.disable()  # nothing here forms a cycle, and sweeping a million records takes a third longer
    try:
        simulator = _Simulator(engine, workload, malleability or Malleability())
        simulator.run(progress)
    finally:
        if collecting:
            gc.enable()
    skipped = sum(workload.skipped.values()) + simulator.refused.total()
    runs = simulator.runs
    return Replay(runs, summarize(runs, cluster.cores, skipped), dict(simulator.refused))


class _Simulator:
    def __init__(self, engine: Engine, workload: Workload, malleability: Malleability) -> None:
        self._engine, self._pause = engine, malleability.pause
        cluster, policy = engine.cluster, engine.policy
        fixed = isinstance(policy.resizing, Fixed)
        engine.dispatch.billing = not (fixed and isinstance(policy.order, Arrival)) or bool(
            policy.rules
        )
        self._tasks = tasks_of(workload, cluster, malleability, molds=not fixed)
        speeds = {node.name: node.speed for node in cluster.nodes}
        self._speeds = speeds if set(speeds.values()) != {1.0} else None
        self.runs: list[Run] = []
        self.refused: Counter[str] = Counter()
        self._running: dict[JobId, Run] = {}
        self._flexible: dict[JobId, _Flexible] = {}
        self._ends: list[tuple[Seconds, JobId]] = []
        self._outcomes: dict[JobId, JobState] = {}

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        engine, ends, running, tasks = self._engine, self._ends, self._running, self._tasks
        handle, schedule, start = engine.handle, engine.schedule, self._start
        remembers = any(task.spec.dependencies for task in tasks)
        outcomes = self._outcomes if remembers else None
        arrivals = [task.arrival.submit for task in tasks] + [math.inf]
        arrived = 0
        while True:
            now = arrivals[arrived]
            if ends and ends[0][0] < now:
                now = ends[0][0]
            if engine.next_wakeup < now:
                now = engine.next_wakeup
            if now == math.inf:
                break
            while ends and ends[0][0] == now:
                job = heappop(ends)[1]
                run = running.get(job)
                if run and run.end == now:  # else a resize has moved its end
                    del running[job]
                    self._flexible.pop(job, None)
                    handle(Ended(job, run.state), now)
                    if outcomes is not None:
                        outcomes[job] = run.state
            while arrivals[arrived] == now:
                task = tasks[arrived]
                arrived += 1
                try:
                    handle(Submitted(arrived, task.spec, None, task.array, outcomes), now)
                except InputError as refusal:
                    self.refused[str(refusal).partition(";")[0]] += 1
                if progress and not arrived % PROGRESS_EVERY:
                    progress(arrived, len(tasks))
            resized = True
            while resized:
                resized = False
                for action in schedule(now):
                    if type(action) is Start:
                        start(action, tasks[action.job - 1], now)
                    else:
                        self._resize(action, now)
                        resized = True
        for outlook in engine.forecast(max(arrivals[:-1], default=0), limit=0).values():
            self.refused[f"the job never left the queue ({outlook.reason})"] += 1

    def _start(self, action: Start, task: Task, now: Seconds) -> None:
        job, allocation, scaling = action.job, action.allocation, task.scaling
        cores = allocation[0].cores if len(allocation) == 1 else _cores(allocation)
        run = Run(task.arrival, now, now + task.work, action.ranks, cores)
        run.malleable = task.malleable
        limit_end = now + action.time_limit if action.time_limit else math.inf
        if scaling or self._speeds:
            rate = self._rate(scaling, action.ranks, allocation)
            run.end = now + task.work / rate
            if scaling and self._engine.jobs[job].elastic:
                self._flexible[job] = _Flexible(scaling, task.work, now, rate, limit_end)
                self._engine.handle(Resizable(job), now)
                self._engine.handle(Progressed(job, action.ranks, 1 / rate), now)
        if run.end > limit_end:
            _cut(run, limit_end)
        self.runs.append(run)
        self._running[job] = run
        heappush(self._ends, (run.end, job))

    def _resize(self, action: Resize, now: Seconds) -> None:
        job = action.job
        run, state = self._running[job], self._flexible[job]
        if now > state.since:
            state.work = max(0.0, state.work - (now - state.since) * state.rate)
        state.since = max(now, state.since) + self._pause
        state.rate = self._rate(state.scaling, action.ranks, action.allocation)
        state.limit_end += self._pause
        run.resizes += (Change(now, action.ranks, _cores(action.allocation)),)
        run.end, run.state = state.since + state.work / state.rate, JobState.COMPLETED
        if run.end > state.limit_end:
            _cut(run, state.limit_end)
        heappush(self._ends, (run.end, job))
        self._engine.handle(Resized(job, self._pause), now)
        self._engine.handle(Progressed(job, action.ranks, 1 / state.rate), now)

    def _rate(self, scaling: Scaling | None, ranks: int, allocation: Allocation) -> float:
        """Against its smallest size on nodes of speed 1. The slowest node sets the pace."""
        speeds = self._speeds
        slowest = min(speeds[share.node] for share in allocation) if speeds else 1.0
        return slowest * (scaling.speedup(ranks) if scaling else 1.0)


def _cores(allocation: Allocation) -> int:
    return sum([share.cores for share in allocation])


def _cut(run: Run, limit_end: Seconds) -> None:
    """End the run at its limit. To pass it by a rounding error is no time-out."""
    if not math.isclose(run.end, limit_end, rel_tol=1e-12):
        run.state = JobState.TIMEOUT
    run.end = limit_end
