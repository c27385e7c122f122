"""How the engine does without a part that is switched off, or a job that is set aside."""

from collections.abc import Collection, Iterable

from msgspec.structs import asdict, replace

from marea.model.allocation import Allocation, Share
from marea.model.cluster import Cluster, SchedulerSettings
from marea.model.job import JobId, JobSpec, Request
from marea.policies.registry import Preset, plugged_in
from marea.scheduling.backfill import NoBackfill
from marea.scheduling.choices import Policy
from marea.scheduling.engine import Engine
from marea.scheduling.orders import ByArrival
from marea.scheduling.placement import Pack
from marea.scheduling.resizing.fixed import Fixed
from marea.server.containment.faults import Part
from marea.server.job import Job, Run

SIMPLEST = asdict(Preset())
"""The name of the simplest order, backfill, resizing and placement."""

SLEEP = Part("rule", "sleep")

INDISPENSABLE = frozenset({"leasing", "planning"})
"""Without these rules, jobs would start on nodes that are not leased, or were not chosen."""


def own_policy(cluster: Cluster) -> Part | None:
    """All that the settings take from other packages, as one part."""
    names = plugged_in(cluster.scheduler).values()
    return Part("own policy", ", ".join(names)) if names else None


def reduced(cluster: Cluster, off: Collection[Part]) -> Cluster:
    """The cluster with no setting that needs one of these parts."""
    if not off:
        return cluster
    scheduler, energy = cluster.scheduler, cluster.energy
    if own_policy(cluster) in off:
        defaults = asdict(SchedulerSettings())
        scheduler = replace(scheduler, **{key: defaults[key] for key in plugged_in(scheduler)})
    choices = {part.name for part in off if part.kind == "choice"}
    rules = {part.name for part in off if part.kind == "rule"}
    if "energy placement" in rules:
        choices.add("placement")
    if "power cap" in rules:
        # The ledger still holds starts to the cap, but only the rule calls loans in for it.
        choices.add("resizing")
    if rules & {SLEEP.name, "node states"}:
        energy = replace(energy, sleep_idle_nodes=False)  # The server then wakes every node.
    scheduler = replace(scheduler, **{choice: SIMPLEST[choice] for choice in choices})
    return replace(cluster, scheduler=scheduler, energy=energy)


def bare_engine(cluster: Cluster) -> Engine:
    """An engine with no rules and no jobs. It never schedules, but it can describe the cluster."""
    return Engine(cluster, Policy(ByArrival(), NoBackfill(), Fixed(), Pack()))


def as_scheduled(jobs: Iterable[Job], aside: Collection[JobId]) -> list[Job]:
    """The jobs of which the engine is told.

    A waiting job that is set aside is left out. One that runs has a stand-in, which holds the same
    resources, but is of a fixed size and asks for nothing else.
    """
    return [
        _stand_in(job, job.run) if job.run and job.id in aside else job
        for job in jobs
        if job.run or job.id not in aside
    ]


def _stand_in(job: Job, run: Run) -> Job:
    request = Request(time_limit=run.time_limit or 0, licenses=job.spec.request.licenses)
    spec = JobSpec(request, user=job.spec.user, account=job.spec.account)
    held = _union(run.allocation + (run.resizing.allocation if run.resizing else ()))
    fixed = Run(run.started, run.partition, run.time_limit, held, paused=run.paused)
    return Job(job.id, job.spec_id, job.launch_id, job.submitted, spec, run=fixed)


def _union(shares: Allocation) -> Allocation:
    """The largest share on each node. A job holds both of its sizes until a resize is over."""
    largest: dict[str, Share] = {}
    for share in shares:
        if share.node not in largest or share.cores > largest[share.node].cores:
            largest[share.node] = share
    return tuple(largest.values())
