"""How long a job would take on a kind of node, and what it would draw: by its application's
profile there, and otherwise by the node's own figures."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from marea.energy.profiles import Profiles, application_of
from marea.model.cluster import Node
from marea.model.energy import Profile
from marea.model.units import Seconds
from marea.scheduling.job import Job
from marea.scheduling.pace import PRIOR_KNEE
from marea.scheduling.prediction import Prediction


class Estimate(NamedTuple):
    seconds: Seconds
    """At the job's smallest size."""
    core_watts: float | None
    """Of each core that it holds, that core's part of the idle power included."""
    profiled: bool
    timed: bool
    """Whether the seconds rest on runs of the same computation."""


def speedup(job: Job, ranks: int) -> float:
    """Against its smallest size, by Amdahl's law as the resizing policies first assume it."""
    request = job.spec.request
    serial = 1 / (PRIOR_KNEE * sqrt(request.min_ranks * request.max_ranks))
    return (1 / request.min_ranks + serial) / (1 / ranks + serial)


def estimate(
    job: Job, kinds: Sequence[Node], profiles: Profiles, prediction: Prediction
) -> list[Estimate]:
    """For one node of each kind."""
    application = application_of(job.spec)
    known = [profiles.get(application, node.kind_name, node.top_frequency) for node in kinds]
    repeats = any(known) and profiles.repeats_itself(application)
    if repeats:
        pairs = zip(known, kinds, strict=True)
        work = fmean(_seconds(job, profile) * node.speed for profile, node in pairs if profile)
    else:
        usual = job.cohort.predicted or prediction.of(job.cohort)
        work = usual * fmean(node.speed for node in kinds)
    estimates = []
    for profile, node in zip(known, kinds, strict=True):
        watts = (node.busy_watts or 0) / node.cores if node.has_watts else None
        seconds = _seconds(job, profile) if profile and repeats else work / node.speed
        if profile:
            watts = profile.joules / profile.core_seconds
        estimates.append(Estimate(seconds, watts, profile is not None, repeats))
    return estimates


def _seconds(job: Job, profile: Profile) -> Seconds:
    return fmean(trial.seconds * speedup(job, trial.ranks) for trial in profile.trials)
