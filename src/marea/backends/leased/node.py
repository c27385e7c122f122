"""The local back end as a keeper runs it: for the jobs whose first node is this one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from marea.backends.base import Order
from marea.backends.folder import JobFolder
from marea.backends.leased import wire
from marea.backends.local.backend import LocalBackend
from marea.backends.local.followed import Followed
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.protocol.supervisor import Placement


class NodeBackend(LocalBackend):
    """Only the server sees all the jobs on a node, so it names their cores and GPUs."""

    _expects_jobs = False
    """Most nodes of a lease are no job's first, and the lease waits for the slowest keeper."""

    def __init__(self, home: Path) -> None:
        super().__init__(home, Cluster(nodes=()))
        self._given: dict[JobId, Placement] = {}
        self._unclaimed: set[Path] = set()
        """The folders of launched jobs with no sound charter. The server repeats their orders."""

    def found(self) -> Iterator[Order]:
        """The jobs that an earlier keeper on this node left."""
        for path in self._home.glob("jobs/*"):
            with suppress(OSError, msgspec.DecodeError):
                if charter := JobFolder(path).read_charter():
                    self._given[charter.order.job] = charter.placement
                    yield charter.order
                    continue
            if JobFolder(path).launched:
                self._unclaimed.add(path.absolute())

    def obey(self, message: wire.Launch | wire.Move | wire.Call) -> None:
        match message:
            case wire.Launch(order, placement):
                ended = self._ended.get(order.job)
                if ended and ended.order.since < order.since:
                    self.forget(order.job)  # it has been here before, and comes back
                self._given[order.job] = placement
                self.start(order)
            case wire.Move(job, generation, placement, mechanism):
                self._given[job] = placement
                self.resize(job, generation, placement.allocation, mechanism)
            case wire.Call(method, job, arguments, options):
                getattr(self, method)(job, *arguments, **options)
                if job not in self._running:
                    self._given.pop(job, None)

    def supervisor(self, job: JobId) -> tuple[int, int] | None:
        known = self._running.get(job) or self._ended.get(job)
        return (known.order.attempt, known.order.since) if known else None

    def leases_in_use(self) -> set[str]:
        return {tag for job in self._running.values() for tag in _leases(job)}

    def save_expiring(self, deadlines: dict[str, Seconds], now: Seconds) -> None:
        """With no server to move them, jobs keep their work by a checkpoint."""
        for id, job in self._running.items():
            record = job.record
            due = any(deadlines.get(tag, now + 1) <= now for tag in _leases(job))
            if (
                due
                and record
                and record.has_stepped
                and not (record.saved and record.saved.failure)
            ):
                self.checkpoint(id, 1 + (record.saved.number if record.saved else 0), True)

    def _remove_folders_but(self, wanted: set[Path]) -> None:
        super()._remove_folders_but(wanted | self._unclaimed)

    def _launch(self, job: Followed) -> None:
        if job.folder.path in self._unclaimed:
            self._unclaimed.remove(job.folder.path)
            self._follow(job)
        else:
            super()._launch(job)

    def _place(self, job: Followed, allocation: Allocation) -> Placement:
        return self._given[job.order.job]


def _leases(job: Followed) -> set[str]:
    return {host.lease for placement in job.held() for host in placement.hosts}
