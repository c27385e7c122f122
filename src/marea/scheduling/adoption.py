"""Taking over a job that already runs, after a restart or a change of cluster."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.model.allocation import Allocation, Share, count_ranks
from marea.model.errors import InputError
from marea.model.job import JobState, Kind
from marea.model.units import Seconds
from marea.scheduling import events
from marea.scheduling.demand import Demand, Shape
from marea.scheduling.job import Cohort, Job

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine


def adopt(engine: "Engine", event: events.Adopted, now: Seconds) -> None:
    spec, ledger = event.spec, engine.ledger
    try:
        cohort = engine.cohorts.of(spec, spec.request, event.array)
    except InputError:
        cohort = _tolerated_cohort(engine, event) or engine.cohorts.stray(spec, event.array)
    demand = replace(cohort.demand, shapes=(_running_shape(engine, cohort.demand, event),))
    if event.time_limit is not None and not event.gigahertz:  # else it is stretched already
        demand.time_limit = event.time_limit or None
    job = Job(
        event.job, spec, replace(cohort, demand=demand), demand.sizes, demand.cores, event.submitted
    )
    engine.jobs[job.id], engine.changed = job, True
    job.started, job.paused = event.started, event.paused
    job.gigahertz, job.trust = event.gigahertz, event.trust
    if spec.application:
        engine.planning.adopt(job)
    engine.quotas.count_queued(job, +1)
    stand_ins = ledger.stand_ins(job, (*event.allocation, *(event.resizing_to or ())))
    resizing_to = event.resizing_to and _renamed(event.resizing_to, stand_ins)
    base = spot = ledger.spot_of(job, _renamed(event.allocation, stand_ins))
    if resizing_to and not demand.resizable:
        job.landing = spot, ledger.spot_of(job, resizing_to)
        both = ledger.spot_of(job, _renamed((*event.allocation, *resizing_to), stand_ins))
        base = spot = replace(both, ranks=spot.ranks, rate=spot.rate)
    floor = _granted(engine, job, event)
    if demand.resizable:
        engine.loans.enrol(job, min(floor, spot.ranks), now)
        base = ledger.part(job, spot, min(floor, spot.ranks))
    engine.dispatch.admit(job, base, engine.dispatch.limit_end(job, now))
    ledger.hold(job, spot)
    engine.dispatch.bill(job, now, jobs=1)
    if job.id in engine.gates.watchers:
        engine.gates.note(job.id, JobState.RUNNING, now)
    if job.elastic:
        job.elastic.resize_seconds = event.set_up
        engine.loans.adopt(job, floor, resizing_to, event.unfit, now)
    ledger.even_out()
    engine.next_wakeup = now


def land(engine: "Engine", job: Job, succeeded: bool, now: Seconds) -> None:
    """The resize during which a job with a `landing` was adopted has ended."""
    assert job.landing
    spot, due, job.landing = job.landing[succeeded], job.due, None
    frequency = job.gigahertz
    engine.ledger.release(job)
    job.gigahertz = frequency
    engine.ledger.take(job, spot, due)
    engine.dispatch.bill(job, now)
    engine.changed = True


def _running_shape(engine: "Engine", demand: Demand, event: events.Adopted) -> Shape:
    """The job's shape in the partition where it runs.

    A reload may have made that partition exclusive, or changed a node. A job that does not hold
    whole nodes must then pay a core for each further rank, as any other job does.
    """
    first, index = event.allocation[0].node, engine.catalogue.index
    shape = max(
        demand.shapes,
        key=lambda one: (first in one.partition.nodes, one.partition.name == event.partition),
    )
    known = [share for share in event.allocation if share.node in index]
    whole = all(share.cores == engine.cluster.nodes[index[share.node]].cores for share in known)
    if shape.exclusive and not (whole and len(known) == len(event.allocation)):
        return replace(shape, exclusive=False, spots={})
    return shape


def _renamed(allocation: Allocation, names: Mapping[str, str]) -> Allocation:
    """The allocation under other names of nodes. Shares that come to lie together are joined."""
    shares: dict[str, Share] = {}
    for share in allocation:
        name = names.get(share.node, share.node)
        if other := shares.get(name):
            memory = (share.memory or 0) + (other.memory or 0) or None
            gpus = tuple((Counter(dict(share.gpus)) + Counter(dict(other.gpus))).items())
            share = Share(name, share.ranks + other.ranks, share.cores + other.cores, memory, gpus)
        shares[name] = replace(share, node=name)
    return tuple(shares.values())


def _tolerated_cohort(engine: "Engine", event: events.Adopted) -> Cohort | None:
    """For a running job that can be resized, but that this cluster would refuse.

    It is let off its partition, limits, account and named nodes, and keeps what a rank needs.
    """
    spec, asked = event.spec, event.spec.request
    if asked.kind not in (Kind.MALLEABLE, Kind.EVOLVING):
        return None
    known = engine.catalogue.index
    nodes = {share.node for share in event.allocation if share.node in known}
    homes = [one.name for one in engine.cluster.all_partitions() if nodes <= set(one.nodes)]
    for partition in sorted(homes, key=lambda name: name not in asked.partitions):
        request = replace(
            asked,
            time_limit=None,
            cpu_time_limit=None,
            licenses=(),
            partitions=(partition,),
            only_nodes=tuple(node for node in asked.only_nodes if node in known),
            excluded_nodes=tuple(node for node in asked.excluded_nodes if node in known),
        )
        for features in (asked.features, ()):
            with suppress(InputError):
                demand = engine.catalogue.resolve(replace(request, features=features))
                stray = engine.cohorts.stray(spec, event.array)
                held = replace(demand.request, licenses=stray.demand.request.licenses)
                stray.demand = replace(demand, request=held, time_limit=stray.demand.time_limit)
                return stray
    return None


def _granted(engine: "Engine", job: Job, event: events.Adopted) -> int:
    """The ranks that an adopted job owns, as far as its size and its user's word show."""
    ranks = count_ranks(event.resizing_to or event.allocation)
    if not engine.policy.resizing.lends or job.spec.request.kind is Kind.EVOLVING:
        return ranks
    kept = next((size for size in job.sizes if size >= event.kept_at), ranks + 1)
    return kept if kept <= ranks and not engine.quotas.obstacle(job, kept) else job.sizes[0]
