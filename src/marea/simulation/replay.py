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
from msgspec.structs import replace

from marea.energy.messages import Sleep, Wake
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobSpec, JobState
from marea.model.units import Seconds
from marea.model.workload import Arrival, Workload
from marea.policies.registry import build_policy, with_site_rules
from marea.scheduling.actions import Action, Resize, Start
from marea.scheduling.choices import Policy
from marea.scheduling.engine import Engine
from marea.scheduling.events import Ended, Progressed, Resizable, Resized, Submitted
from marea.scheduling.orders import ByArrival
from marea.scheduling.planning.history import pace_of
from marea.scheduling.planning.records import Search, Searched
from marea.scheduling.resizing.fixed import Fixed
from marea.simulation.malleability import Malleability, Scaling, Task, tasks_of
from marea.simulation.power import PowerTrace, Wattmeter
from marea.simulation.results import Change, Run, Summary, summarize
from marea.simulation.searches import Searches

PROGRESS_EVERY = 2000
"""Arrivals between two calls of `progress`."""


class Replay(Struct):
    runs: list[Run]
    """In order of their start."""
    summary: Summary
    refused: dict[str, int]
    """Jobs that could never run on this cluster, counted by the reason."""
    power: PowerTrace | None = None
    """Where every node has watts."""


class _Flexible(Struct):
    """A running job that can be resized."""

    run: Run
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
    if (cap := cluster.energy.power_cap) and workload.epoch:
        local = replace(cluster.energy, power_cap=replace(cap, offset=workload.epoch))
        cluster = replace(cluster, energy=local)
    engine = Engine(cluster, with_site_rules(policy, cluster) if policy else build_policy(cluster))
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
    summary, power = summarize(runs, cluster.cores, skipped), None
    if runs and simulator.meter and all(node.has_watts for node in cluster.nodes):
        first, power = min(run.arrival.submit for run in runs), simulator.meter.trace
        summary.energy_joules = power.joules(first, max(run.end for run in runs))
        summary.energy_source = "simulated"
    return Replay(runs, summary, dict(simulator.refused), power)


_NEVER = Arrival("", math.inf, JobSpec())
_NO_RUN = Run(_NEVER, math.nan, math.nan, 0, 0)


class _Simulator:
    def __init__(self, engine: Engine, workload: Workload, malleability: Malleability) -> None:
        self._engine, self._pause = engine, malleability.pause
        cluster, policy = engine.cluster, engine.policy
        fixed = isinstance(policy.resizing, Fixed)
        by_arrival = fixed and isinstance(policy.order, ByArrival) and not policy.rules
        engine.dispatch.billing = not by_arrival
        self._arrivals, self._special = tasks_of(workload, cluster, malleability, molds=not fixed)
        speeds = {node.name: node.speed for node in cluster.nodes}
        self._speeds = speeds if set(speeds.values()) != {1.0} else None
        self._searches = Searches(cluster)
        self.meter: Wattmeter | None = None
        if self._arrivals and (cluster.manages_power or any(n.has_watts for n in cluster.nodes)):
            self.meter = Wattmeter(engine, self._arrivals[0].submit)
        self.runs: list[Run] = []
        self.refused: Counter[str] = Counter()
        self._flexible: dict[JobId, _Flexible] = {}
        self._ends: list[tuple[Seconds, JobId, Run]] = [(math.inf, 0, _NO_RUN)]
        awaited = any(task.spec.dependencies for task in self._special.values())
        self._outcomes: dict[JobId, JobState] | None = {} if awaited else None

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        engine, ends, runs, special = self._engine, self._ends, self.runs, self._special
        submitted, ended, schedule = engine.submitted, engine.ended, engine.schedule
        arrivals, outcomes, meter = self._arrivals, self._outcomes, self.meter
        plain = self._speeds is None and meter is None
        upcoming, flexible = iter(arrivals), self._flexible
        arrival, count = next(upcoming, _NEVER), 0
        while True:
            now = arrival.submit
            if ends[0][0] < now:
                now = ends[0][0]
            if engine.next_wakeup < now:
                now = engine.next_wakeup
            if now == math.inf:
                break
            while ends[0][0] == now:
                _, job, run = heappop(ends)
                if run.end == now:  # else a resize has moved its end
                    ended(Ended(job, run.state), now)
                    if flexible:
                        flexible.pop(job, None)
                    if outcomes is not None:
                        outcomes[job] = run.state
                    if meter:
                        meter.end(job, now)
                elif meter and job < 0:
                    meter.booted(job, now)
            while arrival.submit == now:
                count += 1
                try:
                    if task := special.get(count):
                        spec = self._searches.vet(task.spec) if task.spec.application else task.spec
                        submitted(Submitted(count, spec, None, task.array, outcomes), now)
                    else:
                        submitted(Submitted(count, arrival.spec), now)
                except InputError as refusal:
                    self.refused[str(refusal).partition(";")[0]] += 1
                arrival = next(upcoming, _NEVER)
                if progress and not count % PROGRESS_EVERY:
                    progress(count, len(arrivals))
            for action in schedule(now):
                if type(action) is Start and plain and (job := action.job) not in special:
                    first = arrivals[job - 1]
                    end = now + first.runtime  # type: ignore[operator]
                    run = Run(first, now, end, action.ranks, action.cores)
                    if action.time_limit and now + action.time_limit < end:
                        _cut(run, now + action.time_limit)
                    runs.append(run)
                    heappush(ends, (run.end, job, run))
                else:
                    self._carry_out(action, now)
            while flexible and ends[0][2].end != ends[0][0] and ends[0][1] > 0:
                heappop(ends)  # a resize has moved this end, and it calls for no pass
        for outlook in engine.forecast(engine.plan.now, limit=0).values():
            self.refused[f"the job never left the queue ({outlook.reason})"] += 1

    def _carry_out(self, action: Action, now: Seconds) -> None:
        if isinstance(action, Resize):
            self._resize(action, now)
            heappush(self._ends, (now, 0, _NO_RUN))  # so that another pass follows at once
        elif isinstance(action, Start):
            self._start(action, now)
        elif isinstance(action, Sleep | Wake) and self.meter:
            for time, boot in self.meter.switch(action, now):
                heappush(self._ends, (time, boot, _NO_RUN))
        elif isinstance(action, Search):
            self._search(action, now)
            heappush(self._ends, (now, 0, _NO_RUN))

    def _search(self, search: Search, now: Seconds) -> None:
        answer = self._searches.answer(search.question)
        if not answer.error:
            self._engine.handle(Searched(search, answer.best), now)
            return
        self.refused[answer.error.partition(";")[0]] += 1
        self._engine.handle(Ended(search.job, JobState.FAILED), now)
        if self._outcomes is not None:
            self._outcomes[search.job] = JobState.FAILED

    def _start(self, action: Start, now: Seconds) -> None:
        job, arrival = action.job, self._arrivals[action.job - 1]
        task = self._special.pop(job, None) or Task(arrival.spec, arrival.runtime or 0)
        rate = self._rate(job, task.scaling, action.ranks, action.allocation)
        if arrival.runtime is None:  # it takes as long as its model says
            choice = self._engine.planning.choice(self._engine.jobs[job])
            task.work = rate * ((choice and choice.seconds) or 0.0)
        end = now + (task.work if rate == 1 else task.work / rate)
        run = Run(arrival, now, end, action.ranks, action.cores, malleable=task.malleable)
        limit_end = now + action.time_limit if action.time_limit else math.inf
        if end > limit_end:
            _cut(run, limit_end)
        self.runs.append(run)
        if self.meter:
            self.meter.hold(job, run, action.allocation, now)
        heappush(self._ends, (run.end, job, run))
        if task.scaling and self._engine.jobs[job].elastic:
            self._flexible[job] = _Flexible(run, task.scaling, task.work, now, rate, limit_end)
            self._engine.handle(Resizable(job), now)
            self._engine.handle(Progressed(job, action.ranks, 1 / rate, None, True), now)

    def _resize(self, action: Resize, now: Seconds) -> None:
        job = action.job
        state = self._flexible[job]
        run = state.run
        if now > state.since:
            state.work, state.since = max(0.0, state.work - (now - state.since) * state.rate), now
        state.since += self._pause
        state.rate = self._rate(job, state.scaling, action.ranks, action.allocation)
        state.limit_end += self._pause
        run.resizes += (Change(now, action.ranks, _cores(action.allocation)),)
        run.end, run.state = state.since + state.work / state.rate, JobState.COMPLETED
        if run.end > state.limit_end:
            _cut(run, state.limit_end)
        heappush(self._ends, (run.end, job, run))
        if self.meter:
            self.meter.hold(job, run, action.allocation, now)
        self._engine.handle(Resized(job, self._pause), now)
        self._engine.handle(Progressed(job, action.ranks, 1 / state.rate, None, True), now)

    def _rate(
        self, job: JobId, scaling: Scaling | None, ranks: int, allocation: Allocation
    ) -> float:
        """Against its smallest size on nodes of speed 1. The slowest node sets the pace."""
        speeds = self._speeds
        slowest = pace_of(allocation, speeds) if speeds else 1.0
        if self.meter:
            slowest /= self.meter.slowdown(job, allocation)
        return slowest * (scaling.speedup(ranks) if scaling else 1.0)


def _cores(allocation: Allocation) -> int:
    return allocation[0].cores if len(allocation) == 1 else sum([one.cores for one in allocation])


def _cut(run: Run, limit_end: Seconds) -> None:
    """End the run at its limit. To pass it by a rounding error is no time-out."""
    if not math.isclose(run.end, limit_end, rel_tol=1e-12):
        run.state = JobState.TIMEOUT
    run.end = limit_end
