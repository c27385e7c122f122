"""One pass's view of the leased nodes, and of who is on each."""

import math
from collections.abc import Callable, Iterable, Mapping

from marea.model.job import JobId
from marea.model.leases import Lease
from marea.model.units import Seconds
from marea.scheduling.demand import Spot
from marea.scheduling.job import Job


class Holdings:
    def __init__(
        self,
        leases: Iterable[Lease],
        serving: Mapping[str, Seconds],
        jobs: Iterable[Job],
        anchor: Callable[[JobId], str | None],
    ) -> None:
        self.lease_of = {node: lease for lease in leases for node in lease.nodes}
        self.serving = serving
        """The nodes in service, with the ends of their leases."""
        self.jobs: dict[Job, set[str]] = {}
        """All that each holds or is promised."""
        self.owned: dict[Job, set[str]] = {}
        """What it cannot give up: its base, its anchor, and a loan that cannot be called in."""
        self.anchors: dict[Job, str] = {}
        for job in jobs:
            held = nodes_of(job.spot) | nodes_of(job.elastic.next if job.elastic else None)
            self.owned[job] = nodes_of(job.base) | (set() if job.movable else held)
            if job.spot:
                # A job that starts in this very pass is not known to the back end yet.
                self.anchors[job] = anchor(job.id) or job.spot.allocation[0].node
                self.owned[job].add(self.anchors[job])
            self.jobs[job] = held | self.owned[job]
        self.busy: set[str] = set().union(*self.jobs.values())
        self.taken: set[str] = set().union(*self.owned.values())

    def lasting(self, among: frozenset[str], until: Seconds = -math.inf) -> set[str]:
        return {node for node, end in self.serving.items() if node in among and end >= until}


def nodes_of(spot: Spot | None) -> set[str]:
    return {share.node for share in spot.allocation} if spot else set()
