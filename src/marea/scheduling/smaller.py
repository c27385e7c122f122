"""Smaller requests with which a waiting job would start now."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from marea.model.errors import InputError
from marea.model.job import Request
from marea.model.sizes import allowed_sizes
from marea.model.units import DAY, HOUR, MIB, MINUTE
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Job
from marea.scheduling.ledger import Timeline

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

_Dial = tuple[Sequence[int], Callable[[int], dict[str, Any]], Callable[[int], str]]
"""The lower values of one option, ascending; the fields that a value sets; and its flag."""


def smaller_requests(engine: "Engine", job: Job, timeline: Timeline) -> list[str]:
    """For each option that alone would do, the flag with its largest value that does.

    The timeline must hold the reservations of the jobs ahead.
    """
    request = job.cohort.demand.request

    def starts(changes: dict[str, Any]) -> bool:
        try:
            demand = engine.catalogue.resolve(replace(request, **changes))
        except InputError:
            return False
        duration = job.cohort.duration
        if "time_limit" in changes:
            duration = demand.time_limit or UNLIMITED
        cohort = replace(job.cohort, demand=demand, duration=duration)
        trial = Job(job.id, job.spec, cohort, demand.sizes, demand.cores)
        return timeline.fit(trial, demand.sizes[0]) is not None

    if starts({}):
        return []
    flags = []
    for values, changes, flag in _dials(request, job):
        if works := bisect_left(values, True, key=lambda value: not starts(changes(value))):
            flags.append(flag(values[works - 1]))
    return flags


def _dials(request: Request, job: Job) -> Iterator[_Dial]:
    ranks, nodes = job.sizes[0], request.min_nodes or 0
    if nodes > 1:
        each = -(-ranks // nodes)
        yield (
            range(1, nodes),
            lambda n: {
                "min_nodes": n,
                "max_nodes": n,
                "min_ranks": n * each,
                "max_ranks": n * each,
            },
            lambda n: f"-N {n} -n {n * each}",
        )
    else:
        yield (
            allowed_sizes(1, ranks - 1, request.sizes),
            lambda n: {"min_ranks": n, "max_ranks": n},
            "-n {}".format,
        )
    yield range(1, request.cores_per_rank), lambda n: {"cores_per_rank": n}, "-c {}".format
    yield range(1, request.gpus_per_node), lambda n: {"gpus_per_node": n}, "--gres gpu:{}".format
    yield (
        range(1, (request.memory_per_node or 0) // MIB),
        lambda n: {"memory_per_node": n * MIB},
        "--mem {}M".format,
    )
    yield (
        range(1, (request.memory_per_core or 0) // MIB),
        lambda n: {"memory_per_core": n * MIB},
        "--mem-per-cpu {}M".format,
    )
    yield (
        range(MINUTE, int(job.time_limit or UNLIMITED / 2), MINUTE),
        lambda seconds: {"time_limit": seconds},
        _time_flag,
    )


def _time_flag(seconds: int) -> str:
    days = f"{seconds // DAY}-" if seconds >= DAY else ""
    return f"-t {days}{seconds % DAY // HOUR:02}:{seconds % HOUR // MINUTE:02}:00"
