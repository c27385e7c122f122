"""What the back end knows of each running job, and how a new server finds that out again."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from marea.backends.base import Exited, Order, Report
from marea.backends.folder import JobFolder
from marea.backends.leased import wire
from marea.backends.standins.install import LAUNCHERS
from marea.model.job import JobId, JobState, Kind, Mechanism
from marea.protocol.supervisor import Placement, Record

Home = tuple[str, str]
"""The lease and the node of a supervisor."""

OUTLIVING_SECONDS = 3.0
"""Keepers that lived this much longer than a job did not take it with them."""


@dataclass
class Heir:
    """A supervisor that is to take the job over. Its reports count once it has."""

    home: Home
    launch: wire.Launch
    reports: list[Report] = field(default_factory=list)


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
    uncharted: set[Home] = field(default_factory=set)
    """Where a supervisor's charter is damaged, so that its home must tell it from the others."""

    @property
    def may_leave_home(self) -> bool:
        """A script's shell cannot move, and nor can the count of an evolving job's requests."""
        launch, request = self.order.spec.launch, self.order.spec.request
        assert launch is not None
        plain = launch.script is None and os.path.basename(launch.command[0]) not in LAUNCHERS
        return plain and request.kind is Kind.MALLEABLE and request.resize_by is Mechanism.HANDOVER

    def is_from(self, told: wire.Told, sender: Home, home: Home, order: Order) -> bool:
        """Whether the supervisor with that home and order said it."""
        attempt, since = told.supervisor
        same = sender == home if home in self.uncharted else since == order.since
        return same and attempt == order.attempt

    def held(self) -> list[Placement]:
        return [self.placement, self.coming[1]] if self.coming else [self.placement]

    def seats(self) -> set[Home]:
        """Each lease and node that it cannot live without."""
        return {self.home, *_seats(self.placement)}

    def all_seats(self) -> set[Home]:
        """Those, and the ones that a resize is taking it to."""
        return {self.home}.union(*map(_seats, self.held()))

    def folder(self, folders: wire.Folders) -> JobFolder:
        return JobFolder(folders.node(*self.home) / f"jobs/{self.order.job}.{self.order.attempt}")

    def was_outlived(self, folders: wire.Folders) -> bool:
        """By each of its keepers, with no server to see it. The file server's clock decides."""
        try:
            ended = self.folder(folders).record_path.stat().st_mtime
            lived = min(folders.pulse(*seat).stat().st_mtime for seat in self.seats())
        except OSError:
            return False
        return lived > ended + OUTLIVING_SECONDS


def _seats(placement: Placement) -> set[Home]:
    pairs = zip(placement.hosts, placement.allocation, strict=False)
    return {(host.lease, share.node) for host, share in pairs}


@dataclass
class _Supervisor:
    """As its folder shows it. Without a charter, the order is the store's."""

    home: Home
    launch: wire.Launch
    since: int
    record: Record | None
    charted: bool = True


def find_wards(folders: wire.Folders, running: Collection[Order]) -> dict[JobId, Ward]:
    """Those of the jobs that some keeper has launched, from their supervisors' folders."""
    wanted = {f"{order.job}.{order.attempt}": order for order in running}
    found: dict[JobId, list[_Supervisor]] = defaultdict(list)
    for path in folders.root.glob("*/nodes/*/jobs/*"):
        home, order = (path.parents[3].name, path.parents[1].name), wanted.get(path.name)
        if order and (supervisor := _read(JobFolder(path), home, order)):
            found[order.job].append(supervisor)
    return {job: _ward(supervisors) for job, supervisors in found.items()}


def _read(folder: JobFolder, home: Home, order: Order) -> _Supervisor | None:
    record = None
    with suppress(OSError, msgspec.DecodeError):
        record = folder.read_record()
    with suppress(OSError, msgspec.DecodeError):
        if charter := folder.read_charter():
            launch = wire.Launch(charter.order, charter.placement)
            return _Supervisor(home, launch, charter.order.since, record)
    if not folder.launched:
        return None
    placement = record.placement if record else Placement(order.allocation, ())
    # Its present generation puts it in the same order among the others as its first would.
    since = record.generation if record else 0
    return _Supervisor(home, wire.Launch(order, placement), since, record, charted=False)


def _ward(supervisors: list[_Supervisor]) -> Ward:
    """Of those that have not stood aside, the last to take over has the job; a later is an heir."""
    supervisors.sort(key=lambda one: one.since)
    standing = [
        one
        for one in supervisors
        if not (one.record and one.record.end and one.record.end.state is JobState.RUNNING)
    ] or supervisors[-1:]
    owners = [one for one in standing if one.record and one.record.last_requested >= one.since]
    owner, last = owners[-1] if owners else standing[0], standing[-1]
    record = owner.record
    ward = Ward(owner.launch.order, owner.home, (record or owner.launch).placement)
    ward.said["start"] = owner.launch
    ward.uncharted = {one.home for one in standing if not one.charted}
    if record and record.also_held and record.generation < record.last_requested:
        ward.coming = record.last_requested, record.also_held
        if last.since == record.last_requested:
            ward.heir = Heir(last.home, last.launch)
    return ward
