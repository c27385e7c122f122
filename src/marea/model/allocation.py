"""What a job holds, node by node. A back end picks the very cores and GPUs."""

from typing import TypeAlias

from msgspec import Struct

from marea.model.units import Bytes


class Share(Struct, frozen=True, omit_defaults=True, gc=False):
    """A job's part of one node."""

    node: str
    ranks: int
    cores: int
    memory: Bytes | None = None
    """None where the job asked for none: then it is neither set aside nor limited."""
    gpus: tuple[tuple[str, int], ...] = ()
    """Counts by type; a GPU without a type has the type ""."""
    weights: tuple[int, ...] = ()
    """Each rank's part of `marea.split`, relative to all the job's ranks. Empty for even parts."""


Allocation: TypeAlias = tuple[Share, ...]
"""In rank order."""


def count_ranks(allocation: Allocation) -> int:
    return sum(share.ranks for share in allocation)


def seating(allocation: Allocation) -> list[tuple[str, int]]:
    """Equal where every rank is on the same node."""
    return [(share.node, share.ranks) for share in allocation]


def weights_of(allocation: Allocation) -> list[int]:
    """One for each rank; or none, unless every share has its own."""
    if any(len(share.weights) != share.ranks for share in allocation):
        return []
    return [weight for share in allocation for weight in share.weights]
