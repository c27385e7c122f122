"""The ledger of any cluster: cores, memory and GPUs on each node, and licences."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from marea.model.allocation import Allocation, Share
from marea.model.cluster import Cluster
from marea.model.job import Mechanism
from marea.model.units import Seconds
from marea.scheduling.choices import Offer, Placement
from marea.scheduling.demand import Shape, Spot, billing_rate
from marea.scheduling.job import Job
from marea.scheduling.ledger import Timeline
from marea.scheduling.node_table import CORES, FIRST_GPU, MEMORY, Ints, NodeSpot, NodeTable, fill
from marea.scheduling.node_timeline import NodeTimeline
from marea.scheduling.overbooking import transfers
from marea.scheduling.stock import Stock


class NodeLedger:
    counts_decide, by_node = False, True

    def __init__(self, cluster: Cluster, placement: Placement) -> None:
        self.table, self._placement = NodeTable(cluster), placement
        self.cores = Stock(cluster.cores)
        self.licenses = {name: Stock(count) for name, count in cluster.licenses.items()}
        self.claims: dict[Job, tuple[NodeSpot, Seconds]] = {}
        self.free = self.table.capacity.copy()
        """In no job's base."""
        self._vacant = self.free.copy()
        """Held by no process."""
        self._unpromised = self.free.copy()
        """Neither held nor in a base."""
        self._spare = self.free.copy()
        """The same, once the resizes under way are done. Below 0, loans must be called in."""
        self._entries: dict[Job, tuple[Ints, Ints, Ints, Ints]] = {}
        """Each job's nodes, and what it takes there of the last three."""
        self._doubled: set[Job] = set()
        """Jobs whose two generations both have their memory."""
        self._open = np.ones(len(cluster.nodes), np.int64)
        self._all_open = True
        self._undrained, self._offered = self._open.copy(), self._open.copy()
        self._closing = np.full(len(cluster.nodes), np.inf)
        self._needed_until: Callable[[Job], Seconds] | None = None
        self._rooms: dict[tuple[Shape, ...], int] = {}
        self._nodes = {node.name: node for node in cluster.nodes}
        self._one_machine = cluster.leasing is None
        """Whether the nodes are shares of one machine, and not machines of their own."""
        self._transferred: list[Ints] | None = None
        """While a node is overbooked, what `even_out` has added to each of the figures."""

    def timeline(self, now: Seconds) -> Timeline:
        return NodeTimeline(self, now)

    def fit(self, job: Job, ranks: int) -> Spot | None:
        if any(self.licenses[name].free < count for name, count in self.licenses_of(job)):
            return None
        return self.place_now(job, ranks, self.free) if self.might_fit(job, ranks) else None

    def might_fit(self, job: Job, ranks: int) -> bool:
        """False if it surely does not fit now. Cheap, since many jobs share a shape."""
        shapes = job.cohort.demand.shapes
        if shapes not in self._rooms:
            self._rooms[shapes] = self.most_ranks(shapes, self.free)
        return ranks <= self._rooms[shapes] or job.enlarges is not None

    def most_ranks(self, shapes: Sequence[Shape], free: Ints) -> int:
        """No more than these fit within `free`, in any of the shapes."""
        most = 0
        for shape in shapes:
            room = self.room_in(shape, free)
            rooms = room[room > 0].tolist()
            if len(rooms) < (shape.min_nodes or 1):
                most = max(most, len(rooms))
            else:
                most = max(
                    most, sum(sorted(rooms)[-shape.max_nodes :] if shape.max_nodes else rooms)
                )
        return most

    def unlent(self) -> Ints:
        """What is in no job's base, and on loan to none."""
        return np.minimum(self.free, self._spare)

    def place_now(self, job: Job, ranks: int, free: Ints) -> NodeSpot | None:
        """A spot within `free`, and on nobody's loan if that can be."""
        unlent = np.minimum(free, self._spare)
        for within in (free,) if job.enlarges or np.array_equal(unlent, free) else (unlent, free):
            for shape in self.shapes(job):
                if spot := self.place(job, shape, ranks, within):
                    return spot
        return None

    def place(
        self,
        job: Job,
        shape: Shape,
        ranks: int,
        free: Ints,
        order: Ints | None = None,
        room: Ints | None = None,
    ) -> NodeSpot | None:
        """A spot within `free`, on the first nodes of `order` or else by the policy's choice.

        A caller that knows each node's `room` gives it, and `free` then only picks types of GPU.
        """
        own = self.own_ranks(job)
        spread = (None, 1) if job.enlarges else shape.spread(ranks)
        if spread is None:
            return None
        count, least = spread
        if room is None:
            room = self.room_in(shape, free, own=own)
        if self._needed_until:
            room = room * (self._closing >= self._needed_until(job))
        able = (room >= least).nonzero()[0] if order is None else order[room[order] >= least]
        if own is not None and shape.max_nodes:
            new = able[own[able] == 0]
            excess = len(new) + np.count_nonzero(own) - shape.max_nodes
            able = able[~np.isin(able, new[room[new].argsort(kind="stable")][: max(0, excess)])]
        if len(able) < (count or 1) or room[able].sum() < ranks:
            return None
        if order is None:
            able = self._prefer(job.enlarges or job, able, room, least if count else ranks, free)
        if count:
            nodes = np.sort(able[:count])
            counts = ranks // count + (np.arange(count) < ranks % count)
        else:
            nodes, counts = fill(room, able, ranks)
        return self.table.spot(shape, nodes, counts, free, own)

    def reserve_order(self) -> Ints:
        """A reservation takes the nodes that are busiest now, and leaves idle ones to backfill."""
        order: Ints = self.free[CORES].argsort(kind="stable")
        return order

    def room_in(
        self, shape: Shape, free: Ints, nodes: Ints | None = None, own: Ints | None = None
    ) -> Ints:
        room = self.table.room(shape, free, nodes, own)
        if self._all_open:
            return room
        return room * (self._open if nodes is None else self._open[nodes])

    def shapes(self, job: Job) -> Sequence[Shape]:
        if job.enlarges and job.enlarges.base:
            return (job.enlarges.base.shape,)
        return job.cohort.demand.shapes

    def own_ranks(self, job: Job) -> Ints | None:
        """For an enlargement, the ranks that its job has on each node."""
        return self.table.unfold(job.enlarges.base)[0] if job.enlarges else None

    def licenses_of(self, job: Job) -> Sequence[tuple[str, int]]:
        return () if job.enlarges else job.cohort.demand.request.licenses

    def claim(self, job: Job, base: Spot | None, due: Seconds) -> None:
        for sign, spot, time in ((-1, job.base, job.due), (+1, base, due)):
            if isinstance(spot, NodeSpot):
                self.free[:, spot.nodes] -= sign * spot.use
                if spot.cores:
                    self.cores.take(sign * spot.cores, time)
                for name, count in self.licenses_of(job):
                    self.licenses[name].take(sign * count, time)
        job.base, job.due = base, due
        self.claims.pop(job, None)
        if isinstance(base, NodeSpot):
            self.claims[job] = self._named(job, base), due
        self._rooms.clear()
        self._recount(job)

    def hold(self, job: Job, spot: Spot | None) -> None:
        job.spot = spot
        if job.elastic:
            job.elastic.next = None
        self._doubled.discard(job)
        self._recount(job)

    def take(self, job: Job, spot: Spot, due: Seconds) -> None:
        job.spot = spot
        self.claim(job, spot, due)

    def release(self, job: Job) -> None:
        job.spot = None
        if job.elastic:
            job.elastic.next = None
        self._doubled.discard(job)
        self.claim(job, None, 0.0)

    def is_vacant(self, job: Job) -> bool:
        base = job.base
        assert isinstance(base, NodeSpot)
        own = self.table.unfold(job.spot)[1][:, base.nodes] if job.spot else 0
        return bool((base.use - own <= np.maximum(self._vacant[:, base.nodes], 0)).all())

    def is_overclaimed(self, job: Job) -> bool:
        assert isinstance(job.base, NodeSpot)
        return bool((self.free[:, job.base.nodes] < 0).any())

    def room(self, job: Job) -> int:
        return self.reshape(job, job.sizes[-1]).ranks

    def most_in_place(self, job: Job) -> int:
        assert job.base
        shape, (own, use) = job.base.shape, self.table.unfold(job.base)
        room = self.table.room(shape, self.table.capacity - use, None, own).clip(0)
        others = np.sort(room[own == 0])[::-1]
        if shape.max_nodes:
            others = others[: max(0, shape.max_nodes - np.count_nonzero(own))]
        return job.base.ranks + int(room[own > 0].sum() + others.sum())

    def spare_cores(self) -> int:
        spare = self._spare[CORES]
        return int(spare.sum() if self._all_open else np.minimum(spare, spare * self._open).sum())

    def relocate(self, job: Job, onto: Sequence[str] | None, ranks: int) -> Spot | None:
        assert isinstance(job.base, NodeSpot)
        if not job.spot and self._spare[:, job.base.nodes].min() >= 0:
            return None
        allowed, own = self._allowed(onto), self.table.unfold(job.base)[1]
        free, held = self.free + own, np.maximum(self.table.unfold(job.spot)[1], own)
        unlent = np.minimum(free, self._spare + held)
        for within in (unlent, free) if job.spot else (unlent,):
            if spot := self.place(job, job.base.shape, ranks, within * allowed):
                return spot
        return None

    def overdraft(self, job: Job) -> int:
        assert job.base
        if job.ranks <= job.base.ranks or self._spare.min() >= 0:
            return 0
        return job.ranks - job.base.ranks - int(self._keepable(job)[0].sum())

    def reshape(self, job: Job, ranks: int) -> Spot:
        assert job.base
        shape = job.base.shape
        counts, use = self.table.unfold(job.base)

        confined = job.elastic.confined if job.elastic else None
        allowed = None if confined is None else self._allowed(confined or None)

        def extend(room: Ints, order: Ints, free: Ints) -> None:
            if allowed is not None:
                order = order[allowed[order] > 0]
            if shape.max_nodes:
                new = counts[order] == 0
                order = order[~new | (new.cumsum() <= shape.max_nodes - np.count_nonzero(counts))]
            nodes, more = fill(room, order, ranks - int(counts.sum()))
            use[:, nodes] += self.table.spot(shape, nodes, more, free, counts).use
            counts[nodes] += more

        if job.spot:
            room, loan = self._keepable(job)
            kept = room.nonzero()[0]
            extend(room, kept[np.lexsort((-room[kept], counts[kept] == 0))], loan)
        if counts.sum() < ranks:
            free = np.maximum(self._unpromised, 0)
            room = self.room_in(shape, free, own=counts)
            able = (room > 0).nonzero()[0]
            able = self._prefer(job, able, room, ranks - int(counts.sum()), free)
            old, new = able[counts[able] > 0], able[counts[able] == 0]
            extend(room, np.concatenate([old, new]), free)
        if job.spot and counts.sum() < ranks:  # other jobs are to give up what is needed here
            held_counts, held = self.table.unfold(job.spot)
            room = np.maximum(held_counts - counts, 0)
            extend(room, room.nonzero()[0], held - use)
        return self._named(job, self.table.fold(shape, counts, use))

    def move(self, job: Job, spot: Spot) -> Mechanism:
        assert job.elastic
        assert isinstance(spot, NodeSpot)
        job.elastic.next, mechanism = spot, job.spec.request.resize_by
        # A job that has whole nodes, or all their memory, has room there for a second generation.
        if mechanism is Mechanism.HANDOVER and not (spot.shape.exclusive or spot.shape.all_memory):
            if (spot.use[MEMORY] <= self._vacant[MEMORY, spot.nodes]).all():
                self._doubled.add(job)
            else:
                mechanism = Mechanism.RESTART
        self._recount(job)
        return mechanism

    def part(self, job: Job, spot: Spot, ranks: int) -> Spot:
        assert isinstance(spot, NodeSpot)
        if ranks >= spot.ranks:
            return spot
        room, use = self.table.unfold(spot)
        order = spot.nodes[(-spot.counts).argsort(kind="stable")]
        counts = room * 0
        counts[order[: min(spot.shape.min_nodes or 0, ranks)]] = 1
        nodes, more = fill(room - counts, order, ranks - int(counts.sum()))
        counts[nodes] += more
        nodes = counts.nonzero()[0]
        part = self.table.spot(spot.shape, nodes, counts[nodes], use)
        part.ranks = ranks  # with any on nodes that the cluster no longer has
        return part

    def join(self, job: Job, extra: Spot) -> Spot:
        (counts, use), (more, more_use) = self.table.unfold(job.base), self.table.unfold(extra)
        joined = self.table.fold(extra.shape, counts + more, use + more_use)
        joined.ranks = extra.ranks + (job.base.ranks if job.base else 0)
        return joined

    def spot_of(self, job: Job, allocation: Allocation) -> Spot:
        (shape,) = job.cohort.demand.shapes
        spot = self.table.spot_of(shape, allocation)
        spot.rate = billing_rate(allocation, shape.billing, job.spec.request, self._nodes)
        return spot

    def stand_ins(self, job: Job, shares: Iterable[Share]) -> dict[str, str]:
        table, found = self.table, {}
        suits = np.any([table.most(shape) for shape in job.cohort.demand.shapes], axis=0)
        vacant, gpus = self._vacant[CORES].copy(), table.capacity[FIRST_GPU:].any(axis=0)
        for share in shares if self._one_machine else ():
            if share.node not in table.index and share.node not in found:
                merits = [gpus * bool(share.gpus), suits, vacant >= share.cores, self._open, vacant]
                best = np.lexsort(np.array(merits[::-1]))[-1]
                vacant[best] -= share.cores
                found[share.node] = table.nodes[best].name
        return found

    def even_out(self) -> None:
        figures = self.free, self._vacant, self._unpromised, self._spare
        if self._transferred is not None:
            for figure, change in zip(figures, self._transferred, strict=True):
                figure -= change
            self._transferred = None
        if self._vacant[CORES].min() < 0 or self._vacant[FIRST_GPU:].min(initial=0) < 0:
            moved = transfers(self._vacant, self.free, self._one_machine)
            # A node is relieved only of what it lacks, so that no job is promised the relief.
            self._transferred = [np.minimum(moved, (-figure).clip(0)) for figure in figures]
            for figure, change in zip(figures, self._transferred, strict=True):
                figure += change
        self._rooms.clear()

    def drain(self, nodes: Iterable[str], drained: bool) -> None:
        index = self.table.index
        self._undrained[[index[name] for name in nodes if name in index]] = not drained
        self._reopen()

    def offer(self, nodes: Mapping[str, Seconds], needed_until: Callable[[Job], Seconds]) -> None:
        """Only these nodes are in service, each until its time, and for jobs that ask no more."""
        known = {self.table.index[name]: nodes[name] for name in nodes.keys() & self.table.index}
        self._offered[:], self._needed_until = 0, needed_until
        self._offered[list(known)], self._closing[list(known)] = 1, list(known.values())
        self._reopen()

    def _reopen(self) -> None:
        self._open = self._undrained * self._offered
        self._all_open = bool(self._open.all()) and not self._needed_until
        self._rooms.clear()

    def in_service(self, job: Job) -> bool:
        if self._all_open:
            return any(shape.partition.up for shape in self.shapes(job))
        ranks, empty = job.sizes[0], self.table.capacity
        return any(self.place(job, shape, ranks, empty) for shape in self.shapes(job))

    def shortage(self, job: Job) -> str | None:
        for name, count in self.licenses_of(job):
            if self.licenses[name].free < count:
                return f"{name} licences"
        ranks, shapes = job.sizes[0], self.shapes(job)
        free = self.table.capacity.copy()
        for resource in ("GPUs", "cores", "memory"):
            rows = self._rows(job, resource)
            free[rows] = self.free[rows]
            if not any(self.place(job, shape, ranks, free) for shape in shapes):
                usable = int(free[CORES] @ (self.table.most(shapes[0]) * self._open > 0))
                return "nodes" if resource == "cores" and usable >= job.cores else resource
        return None

    def stands_in_way(self, holder: Job, job: Job, resource: str) -> bool:
        if resource.endswith(" licences"):
            return any(f"{name} licences" == resource for name, _ in self.licenses_of(holder))
        assert isinstance(holder.base, NodeSpot)
        usable = sum(self.table.most(shape) for shape in self.shapes(job)) * self._open > 0
        if self._transferred is not None:
            usable |= (np.array(self._transferred) > 0).any(axis=(0, 1))
        return bool(holder.base.use[self._rows(job, resource)][:, usable[holder.base.nodes]].any())

    def _allowed(self, names: Sequence[str] | None) -> Ints:
        """1 for each node in service that is among these, or for all of them."""
        if names is None:
            return self._open
        named = np.zeros_like(self._open)
        named[[self.table.index[name] for name in names]] = 1
        return named * self._open

    def _rows(self, job: Job, resource: str) -> list[int]:
        if resource == "GPUs":
            return self.table.gpu_rows(job.cohort.demand.shapes[0])
        return [MEMORY if resource == "memory" else CORES]

    def _prefer(self, job: Job, able: Ints, room: Ints, wanted: int, free: Ints) -> Ints:
        if len(able) < 2:
            return able
        gpus = free[MEMORY + 1 :, able].sum(axis=0)
        offer = Offer(self.table.nodes, able, room[able], free[CORES, able], gpus, wanted)
        costs = np.asarray(self._placement.cost(job, offer))
        if job.spot:  # its loan costs nobody a resize
            costs = np.where(self.table.unfold(job.spot)[0][able] > 0, -np.inf, costs)
        order: Ints = able[costs.argsort(kind="stable")]
        return order

    def _keepable(self, job: Job) -> tuple[Ints, Ints]:
        """The ranks of its loan on each node that no base needs, and the resources for them."""
        assert job.base
        base_counts, base_use = self.table.unfold(job.base)
        counts, use = self.table.unfold(job.spot)
        loan = np.maximum(np.maximum(use - base_use, 0) + np.minimum(self._spare, 0), 0)
        room = self.table.room(job.base.shape, loan, own=base_counts)
        return np.maximum(np.minimum(room, counts - base_counts), 0), loan

    def _named(self, job: Job, spot: NodeSpot) -> NodeSpot:
        if not spot.allocation:
            spot.allocation = self.table.allocation(spot)
            spot.rate = billing_rate(
                spot.allocation, spot.shape.billing, job.spec.request, self._nodes
            )
        return spot

    def _recount(self, job: Job) -> None:
        """Bring the ground's figures in line with the job's base, spot and next spot."""
        if entry := self._entries.pop(job, None):
            self._enter(entry, -1)
        base, coming = job.base, job.elastic.next if job.elastic else None
        if isinstance(base, NodeSpot) and not coming and job.spot in (None, base):
            entry = base.nodes, base.use * (job.spot is base), base.use, base.use
        elif base or job.spot:
            based, now = self.table.unfold(base)[1], self.table.unfold(job.spot)[1]
            final = self.table.unfold(coming)[1] if coming else now
            held = np.maximum(now, final)
            if job in self._doubled:
                held[MEMORY] = now[MEMORY] + final[MEMORY]
            taken = np.maximum(held, based)
            nodes = np.flatnonzero(taken.any(axis=0))
            entry = nodes, held[:, nodes], taken[:, nodes], np.maximum(final, based)[:, nodes]
        else:
            entry = None
        if entry:
            self._entries[job] = entry
            self._enter(entry, +1)
        if self._transferred is not None:
            self.even_out()

    def _enter(self, entry: tuple[Ints, Ints, Ints, Ints], sign: int) -> None:
        nodes, *uses = entry
        for figure, use in zip((self._vacant, self._unpromised, self._spare), uses, strict=True):
            figure[:, nodes] -= sign * use
