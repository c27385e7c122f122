"""Questions to the ledger, node by node, that change nothing."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, cast

from marea.model.job import Mechanism
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

if TYPE_CHECKING:
    from marea.model.cluster import Cluster
    from marea.scheduling.node_ledger import NodeLedger
    from marea.scheduling.node_table import Ints


def books(plan: Plan) -> "NodeLedger":
    assert plan.ledger.by_node
    return cast("NodeLedger", plan.ledger)


def nodes_of(job: Job) -> list[str]:
    assert job.spot
    return [share.node for share in job.spot.allocation]


def only(ledger: "NodeLedger", free: "Ints", names: Iterable[str]) -> "Ints":
    """`free`, with nothing on any other node."""
    columns, kept = [ledger.table.index[name] for name in names], free * 0
    kept[:, columns] = free[:, columns]
    return kept


def idle_or_own(ledger: "NodeLedger", job: Job) -> "Ints":
    """What the job could move to without taking from any other."""
    return ledger.unlent() + ledger.table.unfold(job.spot)[1]


def idle(plan: Plan) -> list[str]:
    """The nodes that have a core which no job owns or borrows."""
    ledger = books(plan)
    return [ledger.table.nodes[at].name for at in (ledger.unlent()[0] > 0).nonzero()[0].tolist()]


def can_move(plan: Plan, job: Job, names: Collection[str]) -> bool:
    """Whether the job's smallest size fits on these nodes, once loans there are called in."""
    return plan.ledger.relocate(job, list(names), plan.sizes_to_move(job)[0]) is not None


def fits_without(plan: Plan, job: Job, others: Iterable[Job]) -> bool:
    """Whether a waiting job would have room if these were gone."""
    if not plan.ledger.by_node:
        return job.cores <= plan.stock.free + sum(one.base.cores for one in others if one.base)
    ledger = books(plan)
    free = ledger.free.copy()
    for other in others:
        if claim := ledger.claims.get(other):
            free[:, claim[0].nodes] += claim[0].use
    return any(ledger.place(job, shape, job.sizes[0], free) for shape in ledger.shapes(job))


def is_tied(job: Job, cluster: "Cluster") -> bool:
    """Spare ranks sleep on the job's own machine, so a swap reaches no other."""
    return cluster.leasing is not None and job.spec.request.resize_by is Mechanism.SWAP
