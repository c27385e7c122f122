"""What a job could have of each machine, less what other jobs' plans count on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, cast

from msgspec import Struct

from marea.model.application import Vacancy
from marea.model.cluster import Node
from marea.scheduling.demand import Shape
from marea.scheduling.ledger import Ledger

if TYPE_CHECKING:
    from marea.scheduling.node_ledger import NodeLedger

When: TypeAlias = Literal["idle", "lent", "later", "drained"]
"""Each takes in more: idle cores, those on loan, all that are in service, and all."""


_ByNode: TypeAlias = Mapping[int, int] | Sequence[int]


class Spoken(Struct):
    """By node, what plans count on that the ledger does not know of."""

    cores: Counter[str]
    memory: Counter[str]


def offers(
    ledger: Ledger, nodes: tuple[Node, ...], shape: Shape, spoken: Spoken
) -> dict[When, tuple[Vacancy, ...]]:
    most = {at: ranks for ranks, _, members in shape.hosts for at in members}

    def vacancies(ranks: _ByNode, memory: _ByNode | None) -> tuple[Vacancy, ...]:
        found = []
        for at in sorted(most):
            node = nodes[at]
            if (room := min(ranks[at], most[at])) > 0:
                asked = shape.memory_per_node + room * shape.memory_per_rank
                have = node.memory if memory is None or node.memory is None else memory[at]
                limits = [limit for limit in (have, asked or None) if limit is not None]
                found.append(Vacancy(node.name, room, max(0, min(limits)) if limits else None))
        return tuple(found)

    whole = vacancies(most, None)
    if not ledger.by_node:
        taken, each = spoken.cores[nodes[0].name], shape.cores_per_rank
        return {
            "idle": vacancies({0: (ledger.spare_cores() - taken) // each}, None),
            "lent": vacancies({0: (ledger.cores.free - taken) // each}, None),
            "later": whole,
        }
    from marea.scheduling.node_table import CORES, MEMORY  # NumPy is slow to load

    books, found = cast("NodeLedger", ledger), dict[When, tuple[Vacancy, ...]]()
    for when, figures in (("idle", books.unlent()), ("lent", books.free)):
        free = figures.copy()
        for row, counted in ((CORES, spoken.cores), (MEMORY, spoken.memory)):
            for name, amount in counted.items():
                free[row, books.table.index[name]] -= amount
        room = books.room_in(shape, free).tolist()
        found[cast(When, when)] = vacancies(room, free[MEMORY].tolist())
    in_service = vacancies(books.room_in(shape, books.table.capacity).tolist(), None)
    return found | {"later": in_service, "drained": whole}


def within(part: tuple[Vacancy, ...], whole: tuple[Vacancy, ...]) -> bool:
    have = {one.node: one for one in whole}
    return all(
        (other := have.get(one.node))
        and one.ranks <= other.ranks
        and (one.memory or 0) <= (other.memory or 0)
        for one in part
    )
