"""How simulated jobs scale, and "what if some of a log's jobs had been malleable?"."""

import random

from msgspec import Struct
from msgspec.structs import replace

from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import Dependency, JobId, JobSpec, Kind
from marea.model.units import Seconds
from marea.model.workload import Arrival, Workload

STRETCH = 4
"""A job made malleable may run on this many times fewer, or more, ranks than it had."""


class Malleability(Struct, frozen=True):
    """Assumptions about resizing. Logs do not say how their jobs scale."""

    fraction: float = 0.0
    """The chance that a rigid job of more than one rank is made malleable."""
    seed: int = 0
    efficiency: float = 0.8
    """At a job's logged size; for a workload file's jobs, at the largest against the smallest."""
    pause: Seconds = 10.0
    """How long a resize stops a job."""

    def __post_init__(self) -> None:
        if not 0 <= self.fraction <= 1:
            raise InputError(f"--malleable is a fraction from 0 to 1, not {self.fraction:g}")
        if not 0 < self.efficiency <= 1:
            raise InputError(f"--efficiency is above 0 and at most 1, not {self.efficiency:g}")
        if not 0 <= self.pause < 1e9:
            raise InputError(f"--resize-pause is a number of seconds, not {self.pause:g}")


class Scaling(Struct, frozen=True, gc=False):
    """Amdahl's law."""

    smallest: int
    serial: float
    """The part of the work, on one rank, that does not speed up."""

    @classmethod
    def with_efficiency(cls, efficiency: float, at: int, against: int, smallest: int) -> "Scaling":
        """The law by which `at` ranks are so efficient against `against`, or as near as can be."""
        lost = efficiency * (at - 1) - (against - 1)
        return cls(smallest, min(1.0, (1 - efficiency) / lost) if lost > 0 else float(at > against))

    def speedup(self, ranks: int) -> float:
        """Against the smallest size."""
        serial = self.serial
        return (serial + (1 - serial) / self.smallest) / (serial + (1 - serial) / ranks)


class Task(Struct, gc=False):
    """A job as the simulator runs it. Its id is its place in the list, from 1."""

    arrival: Arrival
    spec: JobSpec
    work: Seconds
    """Its run time at its smallest size, which no policy sees."""
    scaling: Scaling | None = None
    malleable: bool = False
    array: JobId | None = None


def tasks_of(workload: Workload, cluster: Cluster, given: Malleability, molds: bool) -> list[Task]:
    """Unless the policy `molds` jobs, those drawn keep their logged size, and are only marked."""
    tasks, draw = [], random.Random(given.seed).random
    cores = cluster.cores
    stretched: dict[int, tuple[JobSpec, Scaling]] = {}
    for arrival in workload.arrivals:
        spec, work = arrival.spec, arrival.runtime
        if work is None:
            raise InputError(
                f"{workload.source}: job {arrival.label} has no `runtime`, so it cannot be "
                "simulated; give its seconds at its smallest size"
            )
        request, task = spec.request, Task(arrival, spec, work)
        if request.kind is not Kind.RIGID:
            low, efficiency = request.min_ranks, arrival.efficiency or given.efficiency
            task.scaling = Scaling.with_efficiency(efficiency, request.max_ranks, low, low)
            task.malleable = request.kind is not Kind.MOLDABLE
        elif given.fraction and draw() < given.fraction and request.min_ranks > 1:
            task.malleable = True
            if molds and request.min_ranks * request.cores_per_rank <= cores:
                if id(spec) not in stretched:
                    stretched[id(spec)] = _stretch(spec, given.efficiency)
                task.spec, task.scaling = stretched[id(spec)]
                task.work = work * task.scaling.speedup(request.min_ranks)
        tasks.append(task)
    return _expand_arrays(tasks) if any(task.spec.array for task in tasks) else tasks


def _stretch(spec: JobSpec, efficiency: float) -> tuple[JobSpec, Scaling]:
    request = spec.request
    ranks = request.min_ranks
    scaling = Scaling.with_efficiency(efficiency, ranks, 1, -(-ranks // STRETCH))
    limit = request.time_limit and request.time_limit * scaling.speedup(ranks)
    request = replace(
        request,
        kind=Kind.MALLEABLE,
        min_ranks=scaling.smallest,
        max_ranks=ranks * STRETCH,
        time_limit=limit,
        min_nodes=None,
        max_nodes=None,
        ranks_per_node=-(-ranks // request.min_nodes) if request.min_nodes else None,
    )
    return replace(spec, request=request), scaling


def _expand_arrays(tasks: list[Task]) -> list[Task]:
    """One task for each index, with dependencies renumbered to match."""
    ids: list[range] = []
    expanded = []
    for task in tasks:
        first = ids[-1].stop if ids else 1
        ids.append(range(first, first + (len(task.spec.array.indices) if task.spec.array else 1)))
    for task, own in zip(tasks, ids, strict=True):
        terms = tuple(
            Dependency(term.kind, tuple(job for place in term.jobs for job in ids[place - 1]))
            for term in task.spec.dependencies
        )
        spec = replace(task.spec, dependencies=terms)
        if not spec.array:
            expanded.append(replace(task, spec=spec))
            continue
        for index in spec.array.indices:
            arrival = replace(task.arrival, label=f"{task.arrival.label}_{index}")
            expanded.append(replace(task, arrival=arrival, spec=spec, array=own.start))
    return expanded
