"""Each policy's jobs as arrays, and the load on the cluster over time."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from marea.model.units import DAY, HOUR, MINUTE, Seconds
from marea.simulation.experiment import Outcome
from marea.simulation.results import SLOWDOWN_FLOOR, Run

Array: TypeAlias = NDArray[Any]

MAX_STEPS = 400
_STEPS = (
    *(1, 2, 5, 10, 30),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 3, 7)),
)


class Columns(Struct):
    """Every array has an entry for each of `runs`."""

    name: str
    runs: Sequence[Run]
    job: Array
    """The same number for the same job under every policy."""
    user: Array
    """A place in the list of users."""
    asked: Array
    """The cores that the log gives it, whatever the policy did."""
    runtime: Array
    submit: Array
    start: Array
    end: Array
    logged_start: Array
    """NaN where unknown."""
    malleable: Array

    @property
    def wait(self) -> Array:
        return np.asarray(self.start - self.submit)

    @property
    def logged_wait(self) -> Array:
        return np.asarray(self.logged_start - self.submit)

    @property
    def turnaround(self) -> Array:
        return np.asarray(self.end - self.submit)

    @property
    def bounded_slowdown(self) -> Array:
        return np.asarray(np.maximum(1, self.turnaround / np.maximum(self.runtime, SLOWDOWN_FLOOR)))


class Load(Struct):
    """Means over the steps of a clock."""

    busy_cores: Array
    waiting_jobs: Array


def columns_of(outcomes: Sequence[Outcome]) -> tuple[list[Columns], list[str]]:
    """With the users' names."""
    places = {id(job): place for place, job in enumerate(outcomes[0].experiment.workload.arrivals)}
    tasks: dict[int | str, int] = {}  # an array's tasks are made anew for each replay
    users: dict[str, int] = {}
    every = []
    for outcome in outcomes:
        runs = outcome.replay.runs
        jobs = [run.arrival for run in runs]
        numbers = (
            places[id(job)] if id(job) in places else tasks.setdefault(job.label, ~len(tasks))
            for job in jobs
        )
        requests = (job.spec.request for job in jobs)
        every.append(
            Columns(
                outcome.name,
                runs,
                job=np.fromiter(numbers, int),
                user=np.fromiter((users.setdefault(j.spec.user, len(users)) for j in jobs), int),
                asked=np.fromiter((one.min_ranks * one.cores_per_rank for one in requests), int),
                runtime=_floats(job.runtime for job in jobs),
                submit=_floats(job.submit for job in jobs),
                start=_floats(run.start for run in runs),
                end=_floats(run.end for run in runs),
                logged_start=_floats(job.logged_start for job in jobs),
                malleable=np.fromiter((run.malleable for run in runs), bool),
            )
        )
    return every, list(users)


def step_edges(every: Sequence[Columns]) -> Array:
    """Even steps of a round length, from the first submission to the last end."""
    first = min(float(jobs.submit.min()) for jobs in every)
    span = max(float(jobs.end.max()) for jobs in every) - first
    step: Seconds = next((s for s in _STEPS if span <= s * MAX_STEPS), span / MAX_STEPS)
    return np.asarray(first + step * np.arange(max(1, np.ceil(span / step)) + 1))


def simulated_load(jobs: Columns, edges: Array) -> Load:
    held = [(run.start, run.end, run.cores) for run in jobs.runs]
    for run in jobs.runs:
        cores = run.cores
        for change in run.resizes:
            held.append((change.time, run.end, change.cores - cores))
            cores = change.cores
    begins, ends, amounts = np.array(held, float).T
    return Load(
        _mean_levels(begins, ends, amounts, edges),
        _mean_levels(jobs.submit, jobs.start, np.ones_like(jobs.start), edges),
    )


def logged_load(jobs: Columns, edges: Array) -> Load:
    known = ~np.isnan(jobs.logged_start)
    start = jobs.logged_start[known]
    return Load(
        _mean_levels(start, start + jobs.runtime[known], jobs.asked[known], edges),
        _mean_levels(jobs.submit[known], start, np.ones_like(start), edges),
    )


def _mean_levels(begins: Array, ends: Array, amounts: Array, edges: Array) -> Array:
    """The exact mean, over each step, of amounts that each count from their begin to their end."""
    steps = len(edges) - 1
    places = (np.concatenate([begins, ends]) - edges[0]) / (edges[1] - edges[0])
    changes = np.concatenate([amounts, -amounts])
    places = places.clip(0, steps)
    step = places.astype(int)
    at_end = np.bincount(step, changes, steps + 1).cumsum()
    not_yet = np.bincount(step, changes * (places - step), steps + 1)
    return np.asarray((at_end - not_yet)[:steps].clip(0))


def _floats(values: Iterable[float | None]) -> Array:
    return np.array(list(values), float)
