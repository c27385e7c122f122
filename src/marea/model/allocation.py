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


Allocation: TypeAlias = tuple[Share, ...]
"""In rank order."""


def count_ranks(allocation: Allocation) -> int:
    return sum(share.ranks for share in allocation)
