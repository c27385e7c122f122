"""What the back end knows of each running job, and how a new server finds that out again."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from marea.backends.base import Exited, Order, Report
from marea.backends.folder import Charter, JobFolder
from marea.backends.leased import wire
from marea.backends.standins.install import LAUNCHERS
from marea.model.job import JobId, JobState, Kind, Mechanism
from marea.protocol.supervisor import Placement, Record

Home = tuple[str, str]
"""The lease and the node of a supervisor."""


@dataclass
class Heir:
    """A supervisor that is to take the job over. Its reports count once it has."""

    home: Home
    launch: wire.Launch
    reports: list[Report] = field(default_factory=list)

    @property
    def since(self) -> int:
        return self.launch.order.since


@dataclass
class Ward:
    order: Order
    home: Home
    placement: Placement
    coming: tuple[int, Placement] | None = None
    heir: Heir | None = None
    said: dict[str, wire.ToKeeper] = field(default_factory=dict)
    """The latest of each kind, for a keeper that may have missed it."""
    lost: str | None = None
    """Why it is being stopped to run again."""
    expired: bool = False
    saved: bool = False
    """It has a checkpoint, without which it would only run out of time again."""
    cancelled: bool = False
    failure: tuple[Exited, int] | None = None
    """Believed once each of its keepers has answered this ping."""

    @property
    def may_leave_home(self) -> bool:
        """A script's shell cannot move, and nor can the count of an evolving job's requests."""
        launch, request = self.order.spec.launch, self.order.spec.request
        assert launch is not None
        plain = launch.script is None and os.path.basename(launch.command[0]) not in LAUNCHERS
        return plain and request.kind is Kind.MALLEABLE and request.resize_by is Mechanism.HANDOVER

    def held(self) -> list[Placement]:
        return [self.placement, self.coming[1]] if self.coming else [self.placement]

    def seats(self) -> set[Home]:
        """Each lease and node that it cannot live without."""
        pairs = zip(self.placement.hosts, self.placement.allocation, strict=False)
        return {self.home, *((host.lease, share.node) for host, share in pairs)}


def find_wards(folders: wire.Folders, running: Collection[Order]) -> dict[JobId, Ward]:
    """Those of the jobs that some keeper has launched, from their supervisors' folders."""
    wanted = {f"{order.job}.{order.attempt}" for order in running}
    found: dict[JobId, list[tuple[Home, Charter, Record | None]]] = defaultdict(list)
    for path in folders.root.glob("*/nodes/*/jobs/*"):
        with suppress(OSError, msgspec.DecodeError):
            if path.name in wanted and (charter := JobFolder(path).read_charter()):
                home, record = (path.parents[3].name, path.parents[1].name), None
                # Whatever became of its record, the job must not be launched again.
                with suppress(OSError, msgspec.DecodeError):
                    record = JobFolder(path).read_record()
                found[charter.order.job].append((home, charter, record))
    return {job: _ward(supervisors) for job, supervisors in found.items()}


def _ward(supervisors: list[tuple[Home, Charter, Record | None]]) -> Ward:
    """Of those that have not stood aside, the last to take over has the job; a later is an heir."""
    supervisors.sort(key=lambda each: each[1].order.since)
    standing = [
        (home, charter, record)
        for home, charter, record in supervisors
        if not (record and record.end and record.end.state is JobState.RUNNING)
    ] or supervisors[-1:]
    owners = [one for one in standing if one[2] and one[2].last_requested >= one[1].order.since]
    home, charter, record = owners[-1] if owners else standing[0]
    ward = Ward(charter.order, home, (record or charter).placement)
    ward.said["start"] = wire.Launch(charter.order, charter.placement)
    if record and record.also_held and record.generation < record.last_requested:
        ward.coming = record.last_requested, record.also_held
        later, its_charter, _ = standing[-1]
        if its_charter.order.since == record.last_requested:
            ward.heir = Heir(later, wire.Launch(its_charter.order, its_charter.placement))
    return ward
