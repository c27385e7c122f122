"""The simulated nodes' power: they sleep, boot and draw as their figures say.

Every core that a job holds is taken to be busy.
"""

from array import array
from collections.abc import Iterable

from msgspec import Struct

from marea.energy.messages import Profiled, Sleep, Wake, Woke
from marea.energy.profiles import Profiles, application_of, modelled_effect
from marea.model.allocation import Allocation
from marea.model.energy import PowerCap, Trial
from marea.model.job import JobId, JobState
from marea.model.units import Seconds
from marea.scheduling.engine import Engine
from marea.simulation.results import Run


class PowerTrace(Struct):
    """What all nodes drew together: `watts[n]` from `times[n]` on."""

    times: "array[float]"
    watts: "array[float]"
    cap: PowerCap | None
    boots: int = 0

    def joules(self, start: Seconds, end: Seconds) -> float:
        untils = [*self.times[1:], end]
        return sum(
            watts * (min(until, end) - max(since, start))
            for since, until, watts in zip(self.times, untils, self.watts, strict=True)
            if until > start and since < end
        )


class _Draw(Struct, gc=False):
    run: Run
    gigahertz: float | None
    since: Seconds
    idle: float = 0.0
    added: float = 0.0
    kind: str | None = None
    """Of all its nodes so far; empty if they differ."""
    frequency: float | None = None
    known: bool = True


class Wattmeter:
    def __init__(self, engine: Engine, start: Seconds) -> None:
        self._engine, nodes = engine, engine.cluster.nodes
        self._nodes = {node.name: node for node in nodes}
        self._cores = {
            node.name: (node.floor_watts(False) / node.cores, node.core_watts) for node in nodes
        }
        self._unknown = {node.name for node in nodes if not node.has_watts}
        self._kinds = {node.name: node.kind_name for node in nodes}
        self._alike = len({(n.kind_name, n.frequencies, self._cores[n.name]) for n in nodes}) == 1
        self._watts = sum(node.floor_watts(False) for node in nodes)
        cap = engine.cluster.energy.power_cap
        self.trace = PowerTrace(array("d", [start]), array("d", [self._watts]), cap)
        self._draws: dict[JobId, _Draw] = {}
        self._boots: dict[int, tuple[str, ...]] = {}
        self._profiles = Profiles() if engine.policy.rules else None

    def slowdown(self, job: JobId, allocation: Allocation) -> float:
        """By its frequency."""
        if (gigahertz := self._engine.jobs[job].gigahertz) is None:
            return 1.0
        return max(self._effect(share.node, gigahertz)[0] for share in allocation)

    def hold(self, job: JobId, run: Run, allocation: Allocation, now: Seconds) -> None:
        """The job starts, or is resized."""
        draw = self._draws.get(job) or _Draw(run, self._engine.jobs[job].gigahertz, now)
        self._draws[job] = draw
        self._settle(draw, now)
        first = allocation[0].node
        if self._alike:
            parts = [(first, sum([share.cores for share in allocation]))]
        else:
            parts = [(share.node, share.cores) for share in allocation]
        draw.idle = draw.added = 0.0
        for node, cores in parts:
            idle, added = self._cores[node]
            draw.idle += cores * idle
            draw.known &= node not in self._unknown
            draw.added += cores * added * self._effect(node, draw.gigahertz)[1]
            draw.kind = self._kinds[node] if draw.kind in (None, self._kinds[node]) else ""
        draw.frequency = self._nodes[first].frequency_for(draw.gigahertz)
        self._change(draw.added, now)

    def end(self, job: JobId, now: Seconds) -> None:
        draw = self._draws.pop(job)
        self._settle(draw, now)
        run, seconds = draw.run, now - draw.run.start
        if not draw.known:
            run.joules = None
        application = self._profiles is not None and application_of(run.arrival.spec)
        whole = run.state is JobState.COMPLETED and seconds > 0
        if self._profiles is not None and application and draw.kind and run.joules and whole:
            cores = max(1, round(run.core_seconds / seconds))
            ranks = max(1, round(cores * run.ranks / run.cores))
            trial = Trial(ranks, cores, seconds, run.joules, "estimated")
            profile = self._profiles.add(application, draw.kind, draw.frequency, trial)
            self._engine.handle(Profiled(profile), now)

    def switch(self, command: Sleep | Wake, now: Seconds) -> Iterable[tuple[Seconds, int]]:
        """Gives the times at which boots end, each with a negative number for `booted`."""
        nodes = [self._nodes[name] for name in command.nodes]
        if isinstance(command, Sleep):
            self._change(sum([(n.sleep_watts or 0) - (n.idle_watts or 0) for n in nodes]), now)
            return ()
        self._change(sum([(n.busy_watts or 0) - (n.sleep_watts or 0) for n in nodes]), now)
        groups: dict[Seconds, list[str]] = {}
        for node in nodes:
            groups.setdefault(now + (node.boot_seconds or 0), []).append(node.name)
        ends = []
        for time, names in groups.items():
            self.trace.boots += len(names)
            self._boots[-self.trace.boots] = tuple(names)
            ends.append((time, -self.trace.boots))
        return ends

    def booted(self, number: int, now: Seconds) -> None:
        names = self._boots.pop(number)
        nodes = map(self._nodes.__getitem__, names)
        self._change(sum([(n.idle_watts or 0) - (n.busy_watts or 0) for n in nodes]), now)
        self._engine.handle(Woke(names), now)

    def _effect(self, name: str, gigahertz: float | None) -> tuple[float, float]:
        if gigahertz is None or not (node := self._nodes[name]).frequencies:
            return 1.0, 1.0
        return modelled_effect(node.frequency_for(gigahertz) or gigahertz, node.frequencies[0])

    def _settle(self, draw: _Draw, now: Seconds) -> None:
        draw.run.joules = (draw.run.joules or 0.0) + (draw.idle + draw.added) * (now - draw.since)
        draw.since = now
        self._change(-draw.added, now)

    def _change(self, watts: float, now: Seconds) -> None:
        trace = self.trace
        self._watts += watts
        if trace.times[-1] == now:
            trace.watts[-1] = self._watts
        else:
            trace.times.append(now)
            trace.watts.append(self._watts)
