"""The simulated jobs: how fast each runs where it is, and so when it ends.

A resize or a suspension is answered at once: the cores change hands as its pause begins.
"""

import math
from heapq import heappush
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from marea.contracts.messages import Sensed, Skewed
from marea.model.allocation import Allocation
from marea.model.errors import InputError
from marea.model.job import Balance, JobId, JobSpec, JobState, Mechanism
from marea.model.units import DAY, Seconds, format_duration
from marea.model.workload import Arrival
from marea.scheduling.actions import Resize, Start
from marea.scheduling.engine import Engine
from marea.scheduling.events import Ended, Progressed, Resizable, Resized, Submitted, Unbalanced
from marea.scheduling.planning.history import pace_of
from marea.simulation.load import Background
from marea.simulation.malleability import Scaling, Task
from marea.simulation.power import Wattmeter
from marea.simulation.results import Change, Run

Ends: TypeAlias = list[tuple[Seconds, JobId, Run]]
"""A heap. An entry whose run no longer ends then is void; one for job 0 only stops the clock."""

NEVER = Arrival("", math.inf, JobSpec())
NO_RUN = Run(NEVER, math.nan, math.nan, 0, 0)

SWAP_SHARE = 0.1
"""A swap is assumed to cost this part of any other resize, since it starts no process."""

SKEWED_READINGS = 3
LEAST_SKEW = 1.05
PAYBACK = 2
"""As a supervisor does, a job asks to be rebalanced once that would have made it so much faster for
so many readings, and would save so many times its pause."""
SOON = 4
"""Its patience doubles when one rebalancing follows another within so many times that patience."""


class Running(Struct):
    """A job whose end can still move."""

    run: Run
    scaling: Scaling | None
    work: Seconds
    """Left at `since`, as seconds at its smallest size."""
    since: Seconds
    """When it last began, or will again begin, to compute."""
    rate: float
    limit_end: Seconds
    allocation: Allocation
    array: JobId | None
    split: dict[str, float] | None = None
    """The nodes' speeds, as they were when it was last rebalanced."""
    skewed: int = 0
    patience: int = SKEWED_READINGS
    settled: int = 0
    """Readings: for which it has been skewed, must be, and since its last rebalancing."""

    def advance(self, now: Seconds) -> None:
        if now > self.since:
            self.work, self.since = max(0.0, self.work - (now - self.since) * self.rate), now


LONGEST_TICKING = 5 * 365 * DAY


def too_long(what: str, seconds: Seconds) -> InputError:
    return InputError(
        f"{what} {format_duration(seconds)}, but a replay with load or a daily power cap follows "
        f"such a stretch for {LONGEST_TICKING // DAY:,} days at most; check the times, and the "
        "nodes' speed"
    )


class Jobs:
    def __init__(
        self,
        engine: Engine,
        pause: Seconds,
        meter: Wattmeter | None,
        load: Background | None,
        watched: bool,
    ) -> None:
        """Jobs that are `watched` by a monitor say how much work they have left."""
        self._engine, self._pause, self._meter, self._load = engine, pause, meter, load
        self._watched = watched
        cap = engine.cluster.energy.power_cap
        self.ticking = bool(load or (cap and len(cap.steps) > 1))
        """The clock stops often, even while no job comes or goes."""
        self._makes = {node.name: node.speed for node in engine.cluster.nodes}
        self.speeds = dict(self._makes) if load or set(self._makes.values()) != {1.0} else None
        """With the load of the moment. None where all are 1."""
        self.runs: list[Run] = []
        self.ends: Ends = [(math.inf, 0, NO_RUN)]
        self.running: dict[JobId, Running] = {}
        self._suspended: dict[JobId, Running] = {}
        self._alarm = self._reading = -math.inf
        self._follow_load(set(load.available) if load else set())

    def start(self, action: Start, arrival: Arrival, task: Task, now: Seconds) -> None:
        job, engine = action.job, self._engine
        if self._load:
            self._change_load(now)
        limit_end = now + action.time_limit if action.time_limit else math.inf
        if self._suspended and (state := self._suspended.pop(job, None)):
            # It pays now for writing its checkpoint, and for reading it.
            state.since, state.limit_end = now + 2 * self._pause, limit_end + 2 * self._pause
            state.allocation, state.split = action.allocation, None
            state.run.resizes += (Change(now, action.ranks, action.cores),)
            state.rate = self._rate(job, state, action.ranks)
        else:
            run = Run(arrival, now, now, action.ranks, action.cores, malleable=task.malleable)
            state = Running(
                run, task.scaling, task.work, now, 1.0, limit_end, action.allocation, task.array
            )
            state.rate = self._rate(job, state, action.ranks)
            if arrival.runtime is None:  # it takes as long as its model says
                choice = engine.planning.choice(engine.jobs[job])
                unloaded = self._rate(job, state, action.ranks, self._makes)
                state.work = unloaded * ((choice and choice.seconds) or 0.0)
            self.runs.append(run)
        self._foresee_end(job, state)
        if self._meter:
            self._meter.hold(job, state.run, action.allocation, now)
        if state.scaling and engine.jobs[job].elastic:
            self.running[job] = state
            engine.handle(Resizable(job), now)
            left = state.work if self._watched else None
            engine.handle(Progressed(job, action.ranks, 1 / state.rate, left, True), now)
        elif self._load:
            self.running[job] = state
        if self._load:
            self._set_alarm(now)

    def resize(self, action: Resize, now: Seconds) -> None:
        job, allocation = action.job, action.allocation
        state, engine = self.running[job], self._engine
        pause = self._pause * SWAP_SHARE if action.mechanism is Mechanism.SWAP else self._pause
        state.advance(now)
        state.since += pause
        state.limit_end += pause
        if self._load:
            state.split = self._speeds_of(state) if allocation == state.allocation else None
            if state.split:
                soon = state.settled < SOON * state.patience
                state.patience = state.patience * 2 if soon else state.patience // 2
                state.patience, state.settled = max(state.patience, SKEWED_READINGS), 0
            state.skewed = 0
        state.allocation = allocation
        state.rate = self._rate(job, state, action.ranks)
        state.run.resizes += (Change(now, action.ranks, _cores(allocation)),)
        self._foresee_end(job, state)
        if self._meter:
            self._meter.hold(job, state.run, allocation, now)
        engine.handle(Resized(job, pause), now)
        left = state.work if self._watched else None
        engine.handle(Progressed(job, action.ranks, 1 / state.rate, left, True), now)

    def suspend(self, job: JobId, now: Seconds) -> None:
        state = self._suspended[job] = self.running.pop(job)
        state.advance(now)
        state.run.resizes += (Change(now, 0, 0),)
        state.run.end, state.run.state = math.inf, JobState.PENDING
        if self._meter:
            self._meter.end(job, now)
        spec = replace(self._engine.jobs[job].spec, dependencies=())
        self._engine.handle(Ended(job, None), now)
        self._engine.handle(Submitted(job, spec, None, state.array, known=True), now)

    def ring(self, now: Seconds) -> None:
        """The clock has stopped, perhaps for a change of load or a reading of the sensors."""
        if self._load and now == self._alarm:
            self._change_load(now)
            if now >= self._reading:
                self._reading = now + self._load.interval
                self._sense(self._load, now)
            if self.running:
                self._set_alarm(now)

    def _set_alarm(self, now: Seconds) -> None:
        assert self._load
        alarm = self._load.next_change
        if self._engine.plan.borrowers:
            alarm = min(alarm, max(now, self._reading))
        if alarm < math.inf and not now < self._alarm <= alarm:
            self._alarm = alarm
            heappush(self.ends, (alarm, 0, NO_RUN))

    def _change_load(self, now: Seconds) -> None:
        assert self._load
        if not (changed := self._load.advance(now)):
            return
        self._follow_load(changed)
        for job, state in self.running.items():
            if state.run.end > now and any(share.node in changed for share in state.allocation):
                state.advance(now)
                state.rate = self._rate(job, state, sum(one.ranks for one in state.allocation))
                self._foresee_end(job, state)

    def _follow_load(self, nodes: set[str]) -> None:
        for name in nodes:
            assert self.speeds
            assert self._load
            self.speeds[name] = self._makes[name] * self._load.available[name]

    def _sense(self, load: Background, now: Seconds) -> None:
        engine = self._engine
        engine.handle(Sensed(dict(load.available)), now)  # type: ignore[arg-type]
        for job, state in self.running.items():
            known = engine.jobs[job]
            if known.elastic and now > state.since:
                left = max(0.0, state.work - (now - state.since) * state.rate)
                engine.handle(Progressed(job, known.ranks, 1 / state.rate, left), now)
                if known.spec.request.balance is not Balance.OFF and len(state.allocation) > 1:
                    self._judge_balance(job, state, left / state.rate, now)

    def _judge_balance(self, job: JobId, state: Running, left: Seconds, now: Seconds) -> None:
        speeds, split, shares = self._speeds_of(state), state.split, state.allocation
        gain = _mean(speeds, shares) / self._pace(state, self.speeds)
        state.settled += 1
        state.skewed = state.skewed + 1 if gain >= LEAST_SKEW else 0
        if state.skewed >= state.patience and left * (1 - 1 / gain) >= PAYBACK * self._pause:
            paces = [speeds[one.node] / (split[one.node] if split else 1) for one in shares]
            rank = sum(share.ranks for share in shares[: paces.index(min(paces))])
            self._engine.handle(Skewed(Unbalanced(job, rank, gain - 1)), now)

    def _speeds_of(self, state: Running) -> dict[str, float]:
        assert self.speeds
        return {share.node: self.speeds[share.node] for share in state.allocation}

    def _foresee_end(self, job: JobId, state: Running) -> None:
        run = state.run
        run.end, run.state = state.since + state.work / state.rate, JobState.COMPLETED
        if run.end > state.limit_end:
            cut(run, state.limit_end)
        if self.ticking and run.end - state.since > LONGEST_TICKING:
            raise too_long(f"job {run.arrival.label} would run for", run.end - state.since)
        heappush(self.ends, (run.end, job, run))

    def _rate(
        self, job: JobId, state: Running, ranks: int, speeds: dict[str, float] | None = None
    ) -> float:
        """Against its smallest size on idle nodes of speed 1."""
        slowest = self._pace(state, speeds or self.speeds) if self.speeds else 1.0
        if self._meter:
            slowest /= self._meter.slowdown(job, state.allocation)
        return slowest * (state.scaling.speedup(ranks) if state.scaling else 1.0)

    @staticmethod
    def _pace(state: Running, speeds: dict[str, float] | None) -> float:
        """The rank that finishes last sets it."""
        assert speeds
        if not (split := state.split):
            return pace_of(state.allocation, speeds)
        return _mean(split, state.allocation) * min(speeds[node] / split[node] for node in split)


def cut(run: Run, limit_end: Seconds) -> None:
    """End the run at its limit. To pass it by a rounding error is no time-out."""
    if not math.isclose(run.end, limit_end, rel_tol=1e-12):
        run.state = JobState.TIMEOUT
    run.end = limit_end


def _mean(speeds: dict[str, float], allocation: Allocation) -> float:
    total = sum(speeds[share.node] * share.ranks for share in allocation)
    return total / sum(share.ranks for share in allocation)


def _cores(allocation: Allocation) -> int:
    return allocation[0].cores if len(allocation) == 1 else sum([one.cores for one in allocation])
