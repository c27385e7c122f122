"""Holding a waiting job to its plan, and letting a resizable one go once it runs."""

from bisect import bisect_left
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from marea.model.application import Choice
from marea.model.errors import InputError
from marea.model.units import Seconds
from marea.scheduling.demand import Shape
from marea.scheduling.job import Cohort, Job
from marea.scheduling.planning.records import Entry

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine


def pin(engine: "Engine", entry: Entry, shape: Shape, choice: Choice, now: Seconds) -> None:
    """Have the job queue for this plan's ranks on this plan's machines, and for nothing else."""
    if choice != entry.choice or entry.job.cohort.demand.partition != shape.partition.name:
        entry.choice = choice
        _queue_as(engine, entry.job, _cohort(engine, entry, shape, choice), now)


def unpin(engine: "Engine", entry: Entry, now: Seconds) -> None:
    """No plan could ever start, so the job queues like one without an application file."""
    entry.choice, entry.loose = None, True
    _queue_as(engine, entry.job, entry.general, now)


def most_allowed(engine: "Engine", entry: Entry, shape: Shape, choice: Choice) -> int:
    """How many of the plan's ranks the power cap and its user's limits would ever let start."""

    def refused(ranks: int) -> bool:
        seats = []
        for seat in choice.seats:
            if ranks > 0:
                seats.append(replace(seat, ranks=min(seat.ranks, ranks)))
            ranks -= seat.ranks
        cohort = _cohort(engine, entry, shape, replace(choice, seats=tuple(seats)))
        job, demand = entry.job, cohort.demand
        try:
            engine.quotas.check_size(Job(job.id, job.spec, cohort, demand.sizes, demand.cores))
            if engine.gated:
                engine.gated.vet(job.spec, cohort)
        except InputError:
            return True
        return False

    if not refused(choice.ranks):
        return choice.ranks
    return bisect_left(range(1, choice.ranks), True, key=refused)


def _cohort(engine: "Engine", entry: Entry, shape: Shape, choice: Choice) -> Cohort:
    index, nodes = engine.catalogue.index, engine.cluster.nodes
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
    return replace(entry.general, demand=demand, last=None)


def _queue_as(engine: "Engine", job: Job, cohort: Cohort, now: Seconds) -> None:
    gates = engine.gates
    queued = job not in gates.waiting
    if queued:
        engine.queue.remove(job)
    job.cohort, job.sizes, job.cores = cohort, cohort.demand.sizes, cohort.demand.cores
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
