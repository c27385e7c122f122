"""Where a running job could go, and how fast it would be there. Its slowest rank sets its pace."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Literal, TypeAlias

from msgspec import Struct

from marea.contracts import room
from marea.contracts.messages import Place
from marea.contracts.weather import Weather
from marea.model.allocation import Allocation
from marea.scheduling.actions import Motive
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

Figure: TypeAlias = Literal["latest", "least", "most"]

ALIKE = 0.95
"""Nodes whose speeds are this near count as one tier, so that noise does not choose among them."""


class Move(Struct, frozen=True):
    speed: float
    """As `speed_here` gives it, with any change of size counted in."""
    ranks: int
    nodes: tuple[str, ...] = ()
    """All that it may be put on."""
    cores: tuple[int, ...] = ()


def speed_here(
    job: Job, weather: Weather, split: Mapping[Place, float] | None, figure: Figure
) -> float:
    """That of like cores which would do as well. `split` has the speeds that its shares follow."""
    assert job.spot
    seats, allocation = weather.seats(job), job.spot.allocation
    if split is None or split.keys() != seats.keys():
        weights = {share.node: max(share.weights, default=1) for share in allocation}
        split = {place: weights.get(str(place), 1) for place in seats}
    mean = sum(split[place] * ranks for place, ranks in seats.items()) / sum(seats.values())
    speed = attrgetter(figure)
    return mean * min(float(speed(weather.speed(place))) / split[place] for place in seats)


def speedup(job: Job, ranks: int) -> float:
    """Against its present size; in proportion, under a policy that learns nothing of sizes."""
    pace = job.elastic.pace if job.elastic else None
    return pace.speed_at(ranks) / pace.speed_at(job.ranks) if pace else ranks / job.ranks


def best_move(job: Job, weather: Weather, plan: Plan, figure: Figure, here: float) -> Move | None:
    """The fastest place that is idle or the job's own, if it beats `here`."""
    moves = [*_among_cores(job, weather, figure)]
    if weather.uneven and job.id not in weather.cores and plan.ledger.by_node:
        moves += _among_nodes(job, weather, plan, figure, here)
    return max((one for one in moves if one.speed > here), key=attrgetter("speed"), default=None)


def slowest(allocation: Allocation, weather: Weather) -> float:
    return min(weather.speed(share.node).latest for share in allocation)


def trim_loan(job: Job, weather: Weather, plan: Plan) -> None:
    """Keep a job that is about to grow off slower nodes, unless it gains even with those."""
    state = job.elastic
    if not (state and job.spot and job.movable and state.target > job.ranks in job.sizes):
        return
    if job in plan.promised or job.id in weather.cores:
        return
    here, most = slowest(job.spot.allocation, weather), min(state.target, plan.ledger.room(job))
    sizes = job.sizes[job.sizes.index(job.ranks) : bisect_right(job.sizes, most)]

    def speed(ranks: int) -> float:
        return slowest(plan.ledger.reshape(job, ranks).allocation, weather)

    if len(sizes) > 1 and (there := speed(sizes[-1])) < here:
        safe = sizes[bisect_left(sizes, True, 1, key=lambda ranks: speed(ranks) < here) - 1]
        if there * speedup(job, sizes[-1]) <= here * speedup(job, safe):
            plan.resize(job, safe, Motive("it was lent the idle cores that are as fast as its own"))


def _among_cores(job: Job, weather: Weather, figure: Figure) -> Iterator[Move]:
    own = weather.cores.get(job.id, ())
    if not (job.spot and len(own) == job.spot.cores):  # else it was read in mid-resize
        return
    speeds = {core: getattr(weather.speed(core), figure) for core in (*own, *weather.free_cores())}
    slowest = sorted(speeds.values(), reverse=True)[len(own) - 1]
    spare = sorted(speeds.keys() - {*own}, key=speeds.__getitem__)
    # Ranks on good cores keep them, and with them their caches and nearby memory.
    cores = tuple(
        core if speeds[core] >= slowest * ALIKE or not spare else spare.pop() for core in own
    )
    if cores != own:
        yield Move(min(speeds[core] for core in cores), job.ranks, cores=cores)


def _among_nodes(
    job: Job, weather: Weather, plan: Plan, figure: Figure, here: float
) -> Iterator[Move]:
    assert job.base
    ledger, shape = room.books(plan), job.base.shape
    free = room.idle_or_own(ledger, job)
    rooms, own = ledger.room_in(shape, free), set(room.nodes_of(job))
    own_sites = {weather.nodes[name].site for name in own if name in weather.nodes}
    needed = _memory_on_a_node(job)
    # Speeds say nothing of the network, so a job stays in its sites or goes whole to another.
    groups: dict[object, list[tuple[float, str, int]]] = {}
    for at in (rooms > 0).nonzero()[0].tolist():
        node = ledger.table.nodes[at]
        speed, memory = getattr(weather.speed(node.name), figure), node.memory
        memory = weather.free_memory.get(node.name, memory)
        if speed > here and (node.name in own or memory is None or memory >= needed):
            group = groups.setdefault(node.site in own_sites or node.site, [])
            group.append((speed, node.name, int(rooms[at])))
    for group in groups.values():
        group.sort(reverse=True)
        total = 0
        for count, (speed, _, ranks) in enumerate(group, 1):
            total += ranks
            if total < job.base.ranks or (count < len(group) and group[count][0] >= speed * ALIKE):
                continue
            size, names = at_most(job.sizes, min(total, job.ranks)), [g[1] for g in group[:count]]
            if size == job.ranks and own.issubset(names):
                break  # it would stay where it is, and only its split is out of date
            if ledger.place(job, shape, size, room.only(ledger, free, names)):
                yield Move(speed * speedup(job, size), size, tuple(names))
                if size == job.ranks:
                    break


def _memory_on_a_node(job: Job) -> int:
    assert job.spot
    shares, application = job.spot.allocation, job.spec.application
    needed = max(share.memory or 0 for share in shares)
    if application is None:
        return needed
    rank = application.memory_per_rank
    rank += (application.rows or 0) * application.memory_per_row // job.spot.ranks
    return max(needed, rank * max(share.ranks for share in shares))
