"""One pass's view of the leased nodes, and of who is on each."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from marea.model.allocation import Share
from marea.model.job import JobId
from marea.model.leases import Lease
from marea.model.units import Seconds
from marea.scheduling.demand import Spot
from marea.scheduling.job import Job

Anchor: TypeAlias = Callable[[JobId], tuple[str, bool] | None]
"""The node of a job's supervisor, and whether a resize could take that elsewhere."""


class Holdings:
    def __init__(
        self,
        leases: Iterable[Lease],
        serving: Mapping[str, Seconds],
        jobs: Iterable[Job],
        anchor: Anchor,
    ) -> None:
        self.lease_of = {node: lease for lease in leases for node in lease.nodes}
        self.serving = serving
        """The nodes in service, with the ends of their leases."""
        self.jobs: dict[Job, set[str]] = {}
        """All that each holds or is promised."""
        self.owned: dict[Job, set[str]] = {}
        """What it cannot give up: its anchor and its floor; or all, if it cannot move."""
        self.anchors: dict[Job, str] = {}
        self.moored: set[Job] = set()
        """The jobs that can leave their anchors only by a checkpoint."""
        for job in jobs:
            held = nodes_of(job.spot) | nodes_of(job.elastic.next if job.elastic else None)
            self.jobs[job] = self.owned[job] = held | nodes_of(job.base)
            if job.spot:
                # A job that starts in this very pass is not known to the back end yet.
                first, loose = anchor(job.id) or (job.spot.allocation[0].node, False)
                self.anchors[job] = first
                if not (loose and first in held):
                    self.moored.add(job)
                self.jobs[job].add(first)
                if job.movable and job.base and job.base.ranks <= job.spot.ranks:
                    self.owned[job] = self._floor(job.spot, job.base, first)
        self.busy: set[str] = set().union(*self.jobs.values())
        self.taken: set[str] = set().union(*self.owned.values())

    def _floor(self, spot: Spot, base: Spot, anchor: str) -> set[str]:
        """Wherever its base lies now, a job can move it to these, which keep the fewest leases."""

        def distance(share: Share) -> tuple[bool, bool, bool, bool]:
            lease = self.lease_of.get(share.node)
            elsewhere = lease is not self.lease_of.get(anchor)
            lent = bool(lease and lease.ask.loan)
            return share.node != anchor, share.node not in self.serving, elsewhere, lent

        nodes, ranks, count = {anchor}, 0, 0
        for share in sorted(spot.allocation, key=distance):
            if ranks < base.ranks or count < len(base.allocation):
                nodes.add(share.node)
                ranks, count = ranks + share.ranks, count + 1
        return nodes

    def lasting(self, among: frozenset[str], until: Seconds = -math.inf) -> set[str]:
        return {node for node, end in self.serving.items() if node in among and end >= until}


def nodes_of(spot: Spot | None) -> set[str]:
    return {share.node for share in spot.allocation} if spot else set()
