"""The back end on leased nodes. Each job is in the care of the keeper on its first node."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from marea.backends.base import (
    Abandoned,
    Committed,
    Exited,
    Listener,
    Order,
    Recovered,
    Report,
    Saved,
)
from marea.backends.folder import JobFolder
from marea.backends.leased import wire
from marea.backends.leased.keepers import Keeper, Keepers
from marea.backends.leased.placing import place
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.job import JobId, JobState, Mechanism
from marea.model.units import Seconds
from marea.protocol.home import Home
from marea.protocol.supervisor import Host, Placement, Record

DOUBT_SECONDS = 1.0
"""A job may die of a lease's end just before that lease's keepers do."""


class Tenant(Protocol):
    """Whoever holds the leases."""

    def host(self, node: str) -> Host | None:
        """None for a node that is in no lease."""

    def knows(self, hello: wire.Hello) -> bool: ...

    def keeper_changed(self, hello: wire.Hello, present: bool) -> None: ...


@dataclass
class _Job:
    order: Order
    home: tuple[str, str]
    """The lease and the node of its supervisor."""
    placement: Placement
    coming: tuple[int, Placement] | None = None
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

    def held(self) -> list[Placement]:
        return [self.placement, self.coming[1]] if self.coming else [self.placement]

    def seats(self) -> set[tuple[str, str]]:
        """Each lease and node that it cannot live without."""
        pairs = zip(self.placement.hosts, self.placement.allocation, strict=False)
        return {self.home, *((host.lease, share.node) for host, share in pairs)}


class LeasedBackend:
    def __init__(self, home: Home, cluster: Cluster, tenant: Tenant) -> None:
        assert cluster.leasing
        self._tenant = tenant
        self._jobs: dict[JobId, _Job] = {}
        self._ended: dict[JobId, _Job] = {}
        self._unlaunched: dict[JobId, Order] = {}
        self._listener: Listener = lambda report: None
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
            reduce(or_, Report.__subclasses__())
        )
        self.keepers = Keepers(home, cluster.leasing, self)
        self.reconfigure(cluster)

    def reconfigure(self, cluster: Cluster) -> None:
        assert cluster.leasing
        self._nodes = {node.name: node for node in cluster.nodes}
        self.keepers.reconfigure(cluster.leasing)

    def anchor(self, job: JobId) -> str | None:
        """The node of the job's supervisor and script, which it cannot leave while it runs."""
        return self._jobs[job].home[1] if job in self._jobs else None

    async def open(self, running: Collection[Order], listener: Listener) -> None:
        self._listener = listener
        folders = {path.name: path for path in self.keepers.folders.root.glob("*/nodes/*/jobs/*")}
        for order in running:
            path = folders.get(f"{order.job}.{order.attempt}")
            if path is None or not self._adopt(order, JobFolder(path)):
                self._unlaunched[order.job] = order

    def launch_leftovers(self) -> None:
        """Start what the last server had no time to, now that the keepers have called."""
        while self._unlaunched:
            self.start(self._unlaunched.popitem()[1])

    def start(self, order: Order) -> None:
        ended = self._ended.get(order.job)
        if order.job in self._jobs or (ended and ended.order.attempt >= order.attempt):
            return
        self.forget(order.job)
        first = order.allocation[0].node
        if (placement := self._place(order.allocation, first, None)) is None:
            reason = "its nodes were gone before it could start"
            self._report(Exited(order.job, time.time(), JobState.PENDING, None, reason))
            return
        job = self._jobs[order.job] = _Job(order, (placement.hosts[0].lease, first), placement)
        self._say(job, "start", wire.Launch(order, placement))

    def resize(
        self, job: JobId, generation: int, allocation: Allocation, mechanism: Mechanism
    ) -> None:
        if (running := self._jobs.get(job)) is None:
            return
        if running.coming and running.coming[0] == generation:
            placement: Placement | None = running.coming[1]
        else:
            placement = self._place(allocation, running.home[1], running)
        if placement is None:
            self._report(Abandoned(job, generation, "one of the new nodes is leased no longer"))
            return
        running.coming = generation, placement
        self._say(running, "resize", wire.Move(job, generation, placement, mechanism))

    def checkpoint(self, job: JobId, number: int, stop: bool) -> None:
        self._call("checkpoint", job, number, stop)

    def reply(self, job: JobId, number: int, outcome: str, ranks: int) -> None:
        self._call("reply", job, number, outcome, ranks)

    def cancel(self, job: JobId) -> None:
        if running := self._jobs.get(job):
            running.cancelled = True
        self._call("cancel", job)

    def set_time_limit(self, job: JobId, time_limit: Seconds | None) -> None:
        self._call("set_time_limit", job, time_limit)

    def forget(self, job: JobId) -> None:
        if ended := self._ended.pop(job, None):
            self._say(ended, "forget", wire.Call("forget", job, []))

    async def close(self) -> None:
        self.keepers.close()

    def lose(self, fate: Callable[[str, str], tuple[str, bool] | None]) -> None:
        """For a tag and a node that is gone, `fate` says why, and whether its time had run out."""
        for job in list(self._jobs.values()):
            gone = {seat: found for seat in sorted(job.seats()) if (found := fate(*seat))}
            if not gone:
                continue
            reason, job.expired = min(gone.values(), key=lambda found: found[1])
            # A lease that freed itself did so only after its jobs had ended.
            if not all(self.keepers.folders.farewell(tag).exists() for tag, _ in gone):
                job.lost = reason
            if job.failure:
                self._end(job, job.failure[0])
            elif job.home in gone:
                self._end(job, self._last_words(job) or self._stopped(job, reason))
            elif job.lost:
                self._call("cancel", job.order.job)

    def knows(self, hello: wire.Hello) -> bool:
        return self._tenant.knows(hello)

    def greet(self, keeper: Keeper) -> None:
        for job in self._jobs.values():
            if job.home == (keeper.hello.tag, keeper.hello.node):
                for message in job.said.values():
                    keeper.channel.send(message)
        self._tenant.keeper_changed(keeper.hello, True)

    def miss(self, keeper: Keeper) -> None:
        self._tenant.keeper_changed(keeper.hello, False)

    def hear(self, keeper: Keeper, message: wire.Told | wire.Pong) -> None:
        if isinstance(message, wire.Pong):
            self._believe_failures()
            return
        report = self._decoder.decode(message.report)
        job = self._jobs.get(report.job)
        if job and job.order.attempt == message.attempt:
            self._accept(job, report)
        elif isinstance(report, Exited) and report.job not in self._ended:
            keeper.channel.send(wire.Call("forget", report.job, []))

    def _adopt(self, order: Order, folder: JobFolder) -> bool:
        try:
            charter, record = folder.read_charter(), folder.read_record()
        except (OSError, msgspec.DecodeError):
            return False
        if charter is None:
            return False
        home = folder.path.parents[3].name, folder.path.parents[1].name
        job = self._jobs[order.job] = _Job(order, home, (record or charter).placement)
        if record and record.also_held and record.generation < record.last_requested:
            job.coming = record.last_requested, record.also_held
        job.said["start"] = wire.Launch(charter.order, charter.placement)
        return True

    def _accept(self, job: _Job, report: Report) -> None:
        answers = report.generation if isinstance(report, Committed | Abandoned) else None
        if job.coming and job.coming[0] == answers:
            job.placement = job.coming[1] if isinstance(report, Committed) else job.placement
            job.coming = None
            job.said.pop("resize", None)
        job.saved |= isinstance(report, Saved | Recovered) and report.step is not None
        if not isinstance(report, Exited):
            self._report(report)
        elif report.state is not JobState.FAILED or job.lost:
            self._end(job, report)
        elif job.failure is None:
            job.failure = report, 1 << 62
            asyncio.get_running_loop().call_later(DOUBT_SECONDS, self._question, job, report)

    def _question(self, job: _Job, failure: Exited) -> None:
        self.keepers.ping()
        job.failure = failure, self.keepers.pings

    def _believe_failures(self) -> None:
        for job in [job for job in self._jobs.values() if job.failure]:
            assert job.failure
            witnesses = [self.keepers.present.get(seat) for seat in job.seats()]
            if all(keeper and keeper.answered >= job.failure[1] for keeper in witnesses):
                self._end(job, job.failure[0])

    def _last_words(self, job: _Job) -> Exited | None:
        """Report what a supervisor that is gone left in its folder."""
        name = f"jobs/{job.order.job}.{job.order.attempt}"
        record: Record | None = None
        with suppress(OSError, msgspec.DecodeError):
            record = JobFolder(self.keepers.folders.node(*job.home) / name).read_record()
        if record is None:
            return None
        for report in (record.outcome, record.saved, *record.recoveries):
            if report:
                self._accept(job, report)
        return record.end

    def _stopped(self, job: _Job, reason: str) -> Exited:
        job.lost = reason
        return Exited(job.order.job, time.time(), JobState.FAILED, None)

    def _end(self, job: _Job, end: Exited) -> None:
        if job.lost and end.state in (JobState.FAILED, JobState.CANCELLED):
            state = JobState.TIMEOUT if job.expired and not job.saved else JobState.PENDING
            state = JobState.CANCELLED if job.cancelled else state
            reason = None if job.cancelled else job.lost
            end = replace(end, state=state, exit_code=None, reason=reason)
        self._ended[end.job] = self._jobs.pop(end.job)
        self._report(end)

    def _place(self, allocation: Allocation, anchor: str, own: _Job | None) -> Placement | None:
        hosts = [host for share in allocation if (host := self._tenant.host(share.node))]
        if len(hosts) < len(allocation):
            return None
        others = [held for job in self._jobs.values() if job is not own for held in job.held()]
        hellos = {node: keeper.hello for (_, node), keeper in self.keepers.present.items()}
        kept = own.placement if own else None
        return place(allocation, hosts, anchor, self._nodes, hellos, others, kept)

    def _call(self, method: str, job: JobId, *arguments: object) -> None:
        if running := self._jobs.get(job):
            self._say(running, method, wire.Call(method, job, list(arguments)))

    def _say(self, job: _Job, kind: str, message: wire.ToKeeper) -> None:
        job.said[kind] = message
        if keeper := self.keepers.present.get(job.home):
            keeper.channel.send(message)

    def _report(self, report: Report) -> None:
        """Never from within one of the listener's own calls."""
        asyncio.get_running_loop().call_soon(self._listener, report)
