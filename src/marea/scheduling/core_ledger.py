"""The ledger of a cluster that is one node with nothing but cores, where counts say it all."""

from collections.abc import Iterable, Sequence

from marea.model.allocation import Allocation, Share, count_ranks
from marea.model.cluster import Cluster
from marea.model.job import Mechanism
from marea.model.units import Seconds
from marea.scheduling.core_timeline import Bookings, CoreTimeline
from marea.scheduling.demand import Spot, billing_rate
from marea.scheduling.job import Job
from marea.scheduling.stock import Stock


def is_only_cores(cluster: Cluster) -> bool:
    node = cluster.nodes[0]
    plain = node.memory is None and not node.gpus and not cluster.licenses
    return plain and len(cluster.nodes) == 1 and not cluster.partitions


class CoreLedger:
    counts_decide, by_node = True, False

    def __init__(self, cluster: Cluster) -> None:
        self._node = cluster.nodes[0]
        self.cores = Stock(self._node.cores)
        self._vacant = self._node.cores
        self._lent = 0
        """Cores above their jobs' bases, once the resizes under way are done."""
        self._promised = 0
        """Cores of bases that their jobs do not hold yet."""
        self._drained = False
        self.bookings: Bookings | None = None
        """Those of the latest pass that kept reservations, for as long as they follow `cores`."""

    def spot(self, job: Job, ranks: int) -> Spot:
        shape = job.cohort.demand.shapes[0]
        spot = shape.spots.get(ranks)
        if spot is None:
            cores = self._node.cores if shape.exclusive else ranks * shape.cores_per_rank
            memory = shape.memory_per_node + ranks * shape.memory_per_rank
            allocation = (Share(self._node.name, ranks, cores, memory or None),)
            rate = billing_rate(allocation, shape.billing, job.spec.request, {})
            spot = shape.spots[ranks] = Spot(shape, ranks, cores, allocation, rate)
        if job.enlarges and shape.exclusive:
            return Spot(shape, ranks, 0)  # it has the whole node already
        return spot

    def timeline(self, now: Seconds) -> CoreTimeline:
        return CoreTimeline(self, now)

    def fit(self, job: Job, ranks: int) -> Spot | None:
        spot = self.spot(job, ranks)
        return spot if spot.cores <= self.cores.free else None

    def claim(self, job: Job, base: Spot | None, due: Seconds) -> None:
        self.bookings = None
        if base is job.base and base:
            self.cores.take(-base.cores, job.due)
            self.cores.take(base.cores, due)
            job.due = due
            return
        if job.elastic:
            self._count(job, -1)
        elif not job.spot:
            self._promised += (base.cores if base else 0) - (job.base.cores if job.base else 0)
        if job.base:
            self.cores.take(-job.base.cores, job.due)
        job.base, job.due = base, due
        if base:
            self.cores.take(base.cores, due)
        if job.elastic:
            self._count(job, +1)

    def hold(self, job: Job, spot: Spot | None) -> None:
        state, held, base = job.elastic, job.spot, job.base
        if state and held and base and spot and spot is state.next and spot.cores >= base.cores:
            if held.cores > spot.cores:  # `move` has counted all else
                self._vacant += held.cores - spot.cores
            job.spot, state.next = spot, None
        elif job.elastic:
            self._count(job, -1)
            job.spot, job.elastic.next = spot, None
            self._count(job, +1)
        else:
            taken = (spot.cores if spot else 0) - (job.spot.cores if job.spot else 0)
            self._vacant -= taken
            self._promised -= taken if job.base else 0
            job.spot = spot

    def take(self, job: Job, spot: Spot, due: Seconds) -> None:
        job.base = job.spot = spot
        job.due = due
        self._vacant -= spot.cores
        self.cores.take(spot.cores, due)
        if self.bookings and not self.bookings.started(job):
            self.bookings = None

    def release(self, job: Job) -> None:
        spot = job.spot
        if spot and not job.elastic:
            self._vacant += spot.cores
            self.cores.take(-spot.cores, job.due)
            if self.bookings:
                self.bookings.ended(spot.cores, job.due)
            job.base = job.spot = None
        elif job.elastic and job.base:
            self._count(job, -1)
            self.cores.take(-job.base.cores, job.due)
            job.base = job.spot = job.elastic.next = self.bookings = None
        else:
            self.claim(job, None, 0.0)
            self.hold(job, None)

    def is_vacant(self, job: Job) -> bool:
        assert job.base
        return job.base.cores <= self._vacant + (job.spot.cores if job.spot else 0)

    def is_overclaimed(self, job: Job) -> bool:
        return self.cores.free < 0

    def room(self, job: Job) -> int:
        assert job.base
        own = job.spot if job.spot and job.spot.ranks > job.base.ranks else job.base
        if self._drained:
            return own.ranks
        if own.shape.exclusive:
            return job.sizes[-1]
        free = self._vacant - self._promised
        return own.ranks + (free // own.shape.cores_per_rank if free > 0 else 0)

    def most_in_place(self, job: Job) -> int:
        assert job.elastic
        return max(job.elastic.options[-1], job.ranks)

    def spare_cores(self) -> int:
        spare = self.cores.free - self._lent
        return 0 if self._drained and spare > 0 else spare

    def relocate(self, job: Job, onto: Sequence[str] | None, ranks: int) -> Spot | None:
        return None

    def overdraft(self, job: Job) -> int:
        assert job.base
        short = self._lent - self.cores.free
        if short <= 0 or job.base.shape.exclusive:
            return 0
        return min(job.ranks - job.base.ranks, -(-short // job.base.shape.cores_per_rank))

    def reshape(self, job: Job, ranks: int) -> Spot:
        return job.cohort.demand.shapes[0].spots.get(ranks) or self.spot(job, ranks)

    def move(self, job: Job, spot: Spot) -> Mechanism:
        state, held, base = job.elastic, job.spot, job.base
        assert state
        if held and base and not state.next and held.cores >= base.cores <= spot.cores:
            more, state.next = spot.cores - held.cores, spot
            self._lent += more
            if more > 0:
                self._vacant -= more
        else:
            self._count(job, -1)
            state.next = spot
            self._count(job, +1)
        return job.spec.request.resize_by

    def part(self, job: Job, spot: Spot, ranks: int) -> Spot:
        return self.spot(job, ranks)

    def join(self, job: Job, extra: Spot) -> Spot:
        assert job.base
        return self.spot(job, job.base.ranks + extra.ranks)

    def spot_of(self, job: Job, allocation: Allocation) -> Spot:
        spot = self.spot(job, count_ranks(allocation))
        cores = sum(share.cores for share in allocation)
        rate = billing_rate(allocation, spot.shape.billing, job.spec.request, {})
        return Spot(spot.shape, spot.ranks, cores, allocation, rate)

    def stand_ins(self, job: Job, shares: Iterable[Share]) -> dict[str, str]:
        return {share.node: self._node.name for share in shares if share.node != self._node.name}

    def even_out(self) -> None:
        return

    def drain(self, nodes: Iterable[str], drained: bool) -> None:
        if self._node.name in nodes:
            self._drained = drained

    def in_service(self, job: Job) -> bool:
        return not self._drained

    def shortage(self, job: Job) -> str | None:
        return "cores" if job.cores > self.cores.free else None

    def stands_in_way(self, holder: Job, job: Job, resource: str) -> bool:
        return True

    def _count(self, job: Job, sign: int) -> None:
        """Add a resizable job to the ground's figures, or take it out."""
        assert job.elastic
        base = job.base.cores if job.base else 0
        held = final = job.spot.cores if job.spot else 0
        if job.elastic.next:
            final = job.elastic.next.cores
            held = max(held, final)
        self._vacant -= sign * held
        if base > held:
            self._promised += sign * (base - held)
        elif final > base:
            self._lent += sign * (final - base)
