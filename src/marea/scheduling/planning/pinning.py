"""Holding a waiting job to its plan, and letting a resizable one go once it runs."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from marea.model.application import Choice
from marea.model.units import Seconds
from marea.scheduling.demand import Shape
from marea.scheduling.planning.records import Entry

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine


def pin(engine: "Engine", entry: Entry, shape: Shape, choice: Choice, now: Seconds) -> None:
    job = entry.job
    gates, index, nodes = engine.gates, engine.catalogue.index, engine.cluster.nodes
    if choice == entry.choice and job.cohort.demand.partition == shape.partition.name:
        return
    hosts: list[Any] = [
        (seat.ranks, nodes[index[seat.node]].cores, [index[seat.node]]) for seat in choice.seats
    ]
    hosts.sort(key=lambda host: -host[0])
    pinned = replace(shape, min_nodes=None, max_nodes=None, hosts=hosts, spots={})
    pinned.plan, pinned.unplanned = choice, shape
    demand = replace(
        entry.general.demand,
        shapes=(pinned,),
        partition=shape.partition.name,
        sizes=(choice.ranks,),
        cores=pinned.fewest_cores(choice.ranks),
    )
    queued = job not in gates.waiting
    if queued:
        engine.queue.remove(job)
    entry.choice, job.sizes, job.cores = choice, demand.sizes, demand.cores
    job.cohort = replace(entry.general, demand=demand, last=None)
    gates.unplanned.discard(job)
    if queued:
        engine.queue.put_back(job)
    else:
        gates.retry(job, now)


def loosen(engine: "Engine", entry: Entry, now: Seconds) -> bool:
    """Once a resizable job runs, it is like any other: what exceeds its floor is a loan."""
    job, state = entry.job, entry.job.elastic
    if entry.loose or not (state and job.spot and job.base) or state.next:
        return False
    general = entry.general.demand
    shape = next(one for one in general.shapes if one.partition is job.spot.shape.partition)
    job.cohort = replace(job.cohort, demand=replace(general, time_limit=job.time_limit))
    spot = replace(job.spot, shape=shape)
    engine.ledger.claim(job, spot, job.due)
    engine.ledger.hold(job, spot)
    state.options, state.pace = engine.catalogue.resolve(job.spec.request).sizes, None
    if not (job.narrowed or state.wish) and entry.most < state.options[-1]:
        job.narrowed = job.spec.request.min_ranks, entry.most
    engine.loans.narrow(job, now)
    entry.loose = True
    return True
