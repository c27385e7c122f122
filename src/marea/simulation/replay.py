"""Drives the engine through a workload with a virtual clock. It decides nothing itself.

At one instant come all completions, then all arrivals, then one pass.
"""

import gc
import math
from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from marea.contracts.assembly import CONTRACTS, can_act_unbidden
from marea.energy.messages import Sleep, Wake
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobState
from marea.model.units import Seconds
from marea.model.workload import Arrival, Workload
from marea.policies.assembly import build_engine
from marea.policies.registry import build_policy
from marea.scheduling.actions import Action, Resize, Start, Suspend
from marea.scheduling.choices import Policy
from marea.scheduling.events import Ended, Submitted
from marea.scheduling.orders import ByArrival
from marea.scheduling.planning.records import Search, Searched
from marea.scheduling.resizing.fixed import Fixed
from marea.simulation.jobs import LONGEST_TICKING, NEVER, NO_RUN, Jobs, cut, too_long
from marea.simulation.load import Background
from marea.simulation.malleability import Malleability, Task, tasks_of
from marea.simulation.power import PowerTrace, Wattmeter
from marea.simulation.results import Run, Summary, summarize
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
    collecting = gc.isenabled()
    gc.disable()  # nothing here forms a cycle, and sweeping a million records takes a third longer
    try:
        simulator = _Simulator(cluster, policy, workload, malleability or Malleability())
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


def _check_gaps(arrivals: list[Arrival]) -> None:
    for before, job in pairwise([*arrivals[:1], *arrivals]):
        if (gap := max(job.submit, job.spec.begin or 0) - before.submit) > LONGEST_TICKING:
            raise too_long(f"job {job.label} may start only after a gap of", gap)


class _Simulator:
    def __init__(
        self, cluster: Cluster, policy: Policy | None, workload: Workload, assumed: Malleability
    ) -> None:
        policy = policy or build_policy(cluster)
        fixed = isinstance(policy.resizing, Fixed)
        self._arrivals, self._special = tasks_of(
            workload, cluster.within_budgets(), assumed, molds=not fixed
        )
        resizable = any(task.malleable and task.scaling for task in self._special.values())
        # Rules that could do nothing here would still slow down every pass.
        idle = () if can_act_unbidden(cluster, resizable) else CONTRACTS
        self._engine = engine = build_engine(cluster, policy, without=idle, move_cost=assumed.pause)
        cluster = engine.cluster
        by_arrival = fixed and isinstance(policy.order, ByArrival) and not engine.policy.rules
        engine.dispatch.billing = not by_arrival
        self._searches = Searches(cluster)
        self.meter: Wattmeter | None = None
        if self._arrivals and (cluster.manages_power or any(n.has_watts for n in cluster.nodes)):
            self.meter = Wattmeter(engine, self._arrivals[0].submit)
        load, settings = None, cluster.scheduler
        if self._arrivals and any(node.load for node in cluster.nodes):
            load = Background(cluster, assumed.seed, self._arrivals[0].submit)
        uneven = len({node.speed for node in cluster.nodes}) > 1
        watched = bool(load or uneven or settings.reschedule or settings.preempt)
        self._jobs = Jobs(engine, assumed.pause, self.meter, load, watched)
        if self._jobs.ticking:
            _check_gaps(self._arrivals)
        self.runs, self._ends, self._loaded = self._jobs.runs, self._jobs.ends, load is not None
        self.refused: Counter[str] = Counter()
        awaited = any(task.spec.dependencies for task in self._special.values())
        self._outcomes: dict[JobId, JobState] | None = {} if awaited else None

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        engine, ends, runs, special = self._engine, self._ends, self.runs, self._special
        submitted, ended, schedule = engine.submitted, engine.ended, engine.schedule
        arrivals, outcomes, meter = self._arrivals, self._outcomes, self.meter
        plain, loaded = self._jobs.speeds is None and meter is None, self._loaded
        upcoming, flexible = iter(arrivals), self._jobs.running
        arrival, count = next(upcoming, NEVER), 0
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
                # Else a resize has moved its end; or, at its limit, has entered that end twice.
                if run.end == now and (not meter or job in engine.jobs):
                    ended(Ended(job, run.state), now)
                    if flexible:
                        flexible.pop(job, None)
                    if outcomes is not None:
                        outcomes[job] = run.state
                    if meter:
                        meter.end(job, now)
                elif meter and job < 0:
                    meter.booted(job, now)
                elif loaded and not job:
                    self._jobs.ring(now)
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
                arrival = next(upcoming, NEVER)
                if progress and not count % PROGRESS_EVERY:
                    progress(count, len(arrivals))
            for action in schedule(now):
                if type(action) is Start and plain and (job := action.job) not in special:
                    first = arrivals[job - 1]
                    end = now + first.runtime  # type: ignore[operator]
                    run = Run(first, now, end, action.ranks, action.cores)
                    if action.time_limit and now + action.time_limit < end:
                        cut(run, now + action.time_limit)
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
            self._jobs.resize(action, now)
            heappush(self._ends, (now, 0, NO_RUN))  # so that another pass follows at once
        elif isinstance(action, Start):
            arrival = self._arrivals[action.job - 1]
            task = self._special.get(action.job) or Task(arrival.spec, arrival.runtime or 0)
            self._jobs.start(action, arrival, task, now)
        elif isinstance(action, Suspend):
            self._jobs.suspend(action.job, now)
            heappush(self._ends, (now, 0, NO_RUN))
        elif isinstance(action, Sleep | Wake) and self.meter:
            for time, boot in self.meter.switch(action, now):
                heappush(self._ends, (time, boot, NO_RUN))
        elif isinstance(action, Search):
            self._search(action, now)
            heappush(self._ends, (now, 0, NO_RUN))

    def _search(self, search: Search, now: Seconds) -> None:
        answer = self._searches.answer(search.question)
        if not answer.error:
            self._engine.handle(Searched(search, answer.best), now)
            return
        self.refused[answer.error.partition(";")[0]] += 1
        self._engine.handle(Ended(search.job, JobState.FAILED), now)
        if self._outcomes is not None:
            self._outcomes[search.job] = JobState.FAILED
