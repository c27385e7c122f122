"""Where: on as few nodes as will do, or on the emptiest."""

from typing import TYPE_CHECKING

from marea.scheduling.choices import Offer, Placement
from marea.scheduling.job import Job

if TYPE_CHECKING:
    from marea.scheduling.node_table import Ints

_TIER = 1 << 20
"""More than any node's cores, so that one consideration outweighs the next."""


class Pack(Placement):
    """The fullest node that holds it all; failing that, the roomiest. Idle GPUs come last."""

    def cost(self, job: Job, offer: Offer) -> "Ints":
        whole = offer.room >= offer.wanted
        cost: Ints = whole * offer.free_cores + ~whole * (2 * _TIER - offer.room)
        return cost + 4 * _TIER * _wastes_gpus(job, offer)


class Spread(Placement):
    """The nodes with the most free cores, so that jobs share as few as can be."""

    def cost(self, job: Job, offer: Offer) -> "Ints":
        return _TIER * _wastes_gpus(job, offer) - offer.free_cores


def _wastes_gpus(job: Job, offer: Offer) -> "Ints":
    request = job.spec.request
    return offer.free_gpus.clip(0, 0 if request.gpus_per_node or request.gpus_per_rank else 1)
