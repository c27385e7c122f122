"""What became of each job, and the measures over them. Live runs are measured by the same code."""

from collections.abc import Sequence

from msgspec import Struct

from marea.model.job import JobState
from marea.model.units import Seconds
from marea.model.workload import Arrival

SLOWDOWN_FLOOR = 10
"""Seconds. A shorter job counts as this long, so that trivial jobs don't swamp the mean."""


class Change(Struct, frozen=True, gc=False):
    """A resize: from `time` on, the job has this size."""

    time: Seconds
    ranks: int
    cores: int


class Run(Struct, gc=False):
    """One job from start to end, on the workload's clock."""

    arrival: Arrival
    start: Seconds
    end: Seconds
    ranks: int
    cores: int
    """Both at the start."""
    resizes: tuple[Change, ...] = ()
    state: JobState = JobState.COMPLETED
    malleable: bool = False
    """True also under a policy that never resizes, so that the same jobs can be compared."""

    @property
    def wait(self) -> Seconds:
        return self.start - self.arrival.submit

    @property
    def turnaround(self) -> Seconds:
        return self.end - self.arrival.submit

    @property
    def bounded_slowdown(self) -> float:
        alone = self.arrival.runtime or self.end - self.start
        return max(1.0, self.turnaround / max(alone, SLOWDOWN_FLOOR))

    @property
    def core_seconds(self) -> float:
        total, since, cores = 0.0, self.start, self.cores
        for change in self.resizes:
            total += cores * (change.time - since)
            since, cores = change.time, change.cores
        return total + cores * (self.end - since)


class Summary(Struct):
    """Durations are seconds. A measure over no jobs is None."""

    jobs: int
    skipped: int
    resizes: int
    mean_wait: Seconds | None = None
    max_wait: Seconds | None = None
    mean_turnaround: Seconds | None = None
    mean_bounded_slowdown: float | None = None
    makespan: Seconds | None = None
    utilization: float | None = None
    """The part of all cores' time that jobs held, from the first submission to the last end."""
    energy_joules: float | None = None


def summarize(runs: Sequence[Run], cores: int, skipped: int = 0) -> Summary:
    """The measures over `runs` on a cluster of `cores`."""
    if not runs:
        return Summary(jobs=0, skipped=skipped, resizes=0)
    waits = [run.wait for run in runs]
    makespan = max([run.end for run in runs]) - min([run.arrival.submit for run in runs])
    held = sum([run.core_seconds for run in runs])
    return Summary(
        jobs=len(runs),
        skipped=skipped,
        resizes=sum([len(run.resizes) for run in runs]),
        mean_wait=sum(waits) / len(runs),
        max_wait=max(waits),
        mean_turnaround=sum([run.turnaround for run in runs]) / len(runs),
        mean_bounded_slowdown=sum([run.bounded_slowdown for run in runs]) / len(runs),
        makespan=makespan,
        utilization=held / (cores * makespan) if makespan else None,
    )
