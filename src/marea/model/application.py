"""An application as its file describes it, and the machines that are chosen for it."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from marea.model.allocation import Allocation, Share
from marea.model.cluster import Attributes, Cluster
from marea.model.units import Bytes, Seconds

Pattern: TypeAlias = Literal["chain", "ring", "star", "all-to-all"]
MapperName: TypeAlias = Literal["time-balancing", "equal", "data-locality", "order", "none"]
SearchName: TypeAlias = Literal["resource-aware", "annealing", "exhaustive"]


class Expression(Struct, frozen=True):
    """In the ClassAd language."""

    text: str
    place: str = ""
    """As in `heat.toml, line 3`."""


class Analytic(Struct, frozen=True, omit_defaults=True, tag="analytic", tag_field="kind"):
    """Times are those of one step on a core of speed 1."""

    seconds_per_row: Seconds
    steps: int = 1
    serial_seconds: Seconds = 0.0
    pattern: Pattern = "chain"
    message_size: Bytes = 0
    messages: int = 1
    """To each partner, in a step."""
    reductions: int = 0


class Fitted(Struct, frozen=True, tag="fitted", tag_field="kind"):
    runs: tuple[tuple[int, Seconds], ...]
    """Ranks, and the time of a whole run on cores of speed 1."""


class BlockLu(Struct, frozen=True, omit_defaults=True, tag="lu", tag_field="kind"):
    """The matrix's order is the application's `rows`."""

    gflops: float
    """Of a core of speed 1."""
    block: int = 128
    process_rows: int | None = None
    """Of the process grid; None makes it as square as can be."""


class Own(Struct, frozen=True, omit_defaults=True, tag="own", tag_field="kind"):
    """The user's code, in a Python file or a shared library."""

    path: str
    function: str
    parameters: Attributes = ()


class Application(Struct, frozen=True, omit_defaults=True):
    name: str = ""
    requirements: Expression | None = None
    rank: Expression | None = None
    rank_tolerance: float = 0.05
    """How much longer a run may take for the sake of the highest rank against the lowest."""
    attributes: Attributes = ()
    """Its own, which the expressions can name."""
    rows: int | None = None
    """The units of work that are split."""
    memory_per_row: Bytes = 0
    memory_per_rank: Bytes = 0
    model: Analytic | Fitted | BlockLu | Own | None = None
    """None has one fitted to the program's earlier steps."""
    mapper: MapperName = "time-balancing"
    order: tuple[str, ...] = ()
    """The machines, for the mapper `order`."""
    data: tuple[tuple[str, float], ...] = ()
    """Machines or sites, with the part of the input that each holds, for `data-locality`."""
    search: SearchName = "resource-aware"
    seed: int = 0
    timeout: Seconds = 60.0
    """For one search."""

    def memory_of(self, seat: "Seat") -> Bytes:
        return seat.rows * self.memory_per_row + seat.ranks * self.memory_per_rank


class Seat(Struct, frozen=True):
    """A plan's part of one machine."""

    node: str
    ranks: int
    rows: int

    @property
    def rows_by_rank(self) -> tuple[int, ...]:
        each, spare = divmod(self.rows, self.ranks)
        return tuple(max(1, each + (rank < spare)) for rank in range(self.ranks))


class Choice(Struct, frozen=True, omit_defaults=True):
    """Machines, a split of the work among them, and what that is predicted to take."""

    seats: tuple[Seat, ...]
    """In rank order."""
    seconds: Seconds | None
    """None where there is no model to predict with."""
    weighted: bool = False
    """Whether the program is to be told the split."""

    @property
    def ranks(self) -> int:
        return sum(seat.ranks for seat in self.seats)

    def arrange(self, shares: Sequence[Share]) -> Allocation:
        """In the plan's order and with its split, if they are the plan's shares."""
        by_node = {share.node: share for share in shares}
        if {s.node: s.ranks for s in shares} != {s.node: s.ranks for s in self.seats}:
            return tuple(shares)
        return tuple(
            replace(by_node[seat.node], weights=seat.rows_by_rank if self.weighted else ())
            for seat in self.seats
        )


class Vacancy(Struct, frozen=True, array_like=True):
    """What a job could have of one machine."""

    node: str
    ranks: int
    memory: Bytes | None


class Question(Struct, frozen=True):
    """Which machines to take, of each of several offers."""

    application: Application
    cluster: Cluster
    sizes: tuple[int, int, str | None]
    """The arguments of `allowed_sizes`."""
    machines: tuple[int, int]
    """The fewest and the most."""
    offers: tuple[tuple[Vacancy, ...], ...]
    """The largest last. If none will do, the answer is why that one will not."""
