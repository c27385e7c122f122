"""The back end on leased nodes. Each job is in the care of the keeper on its first node."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from marea.backends import scratch
from marea.backends.base import (
    Abandoned,
    Committed,
    Exited,
    Listener,
    Opened,
    Order,
    Recovered,
    Report,
    Saved,
    checks_in,
)
from marea.backends.leased import wire
from marea.backends.leased.keepers import Keeper, Keepers
from marea.backends.leased.placing import place
from marea.backends.leased.wards import Heir, Ward, find_wards
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.job import JobId, JobState, Mechanism
from marea.model.units import Seconds
from marea.protocol.home import Home
from marea.protocol.supervisor import LEASE_ENDS, Host, Placement, Will

DOUBT_SECONDS = 1.0
"""A job may die of a lease's end just before that lease's keepers do."""


class Tenant(Protocol):
    """Whoever holds the leases."""

    def host(self, node: str) -> Host | None:
        """None for a node that is in no lease."""

    def knows(self, hello: wire.Hello) -> bool: ...

    def keeper_changed(self, hello: wire.Hello, present: bool) -> None: ...


class LeasedBackend:
    def __init__(self, home: Home, cluster: Cluster, tenant: Tenant) -> None:
        assert cluster.leasing
        self._tenant = tenant
        self._jobs: dict[JobId, Ward] = {}
        self._ended: dict[JobId, Ward] = {}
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

    def anchor(self, job: JobId) -> tuple[str, bool] | None:
        """The node of the job's supervisor, and whether a resize could take that elsewhere."""
        ward = self._jobs.get(job)
        return (ward.home[1], ward.may_leave_home) if ward else None

    async def open(self, running: Collection[Order], listener: Listener) -> None:
        self._listener = listener
        self._jobs = find_wards(self.keepers.folders, running)
        self._unlaunched = {order.job: order for order in running if order.job not in self._jobs}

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
        order = replace(order, scratch=scratch.choose(order.job, scratch.EVERYWHERE))
        job = self._jobs[order.job] = Ward(order, (placement.hosts[0].lease, first), placement)
        self._share_scratch(job.seats())
        self._say(job, "start", wire.Launch(order, placement))

    def resize(
        self, job: JobId, generation: int, allocation: Allocation, mechanism: Mechanism
    ) -> None:
        if (running := self._jobs.get(job)) is None:
            return
        if running.coming and running.coming[0] == generation:
            placement: Placement | None = running.coming[1]
        else:
            stays = any(share.node == running.home[1] for share in allocation)
            leaves = running.may_leave_home and mechanism is Mechanism.HANDOVER and not stays
            anchor = allocation[0].node if leaves else running.home[1]
            if placement := self._place(allocation, anchor, running):
                placement = replace(placement, by_heir=leaves)
        if placement is None:
            self._report(Abandoned(job, generation, "one of the new nodes is leased no longer"))
            return
        running.coming = generation, placement
        self._share_scratch(running.all_seats())
        self._say(running, "resize", wire.Move(job, generation, placement, mechanism))

    def checkpoint(self, job: JobId, number: int, stop: bool) -> None:
        self._call("checkpoint", job, number, stop)

    def requeue(self, job: JobId, number: int) -> None:
        if running := self._jobs.get(job):
            call = wire.Call("checkpoint", job, [number, True], {"requeue": True})
            self._say(running, call.method, call)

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
                end = self._last_words(job)
                if end and end.state is JobState.RUNNING and job.heir and job.heir.home not in gone:
                    job.lost = None
                    self._crown(job)
                else:
                    self._end(job, end or self._stopped(job, reason))
            elif job.lost:
                self._call("cancel", job.order.job)

    def knows(self, hello: wire.Hello) -> bool:
        return self._tenant.knows(hello)

    def greet(self, keeper: Keeper) -> None:
        home = keeper.hello.tag, keeper.hello.node
        self._share_scratch({home})
        for job in self._jobs.values():
            for message in job.said.values() if job.home == home else ():
                keeper.channel.send(message)
            if job.heir and job.heir.home == home:
                keeper.channel.send(job.heir.launch)
        self._tenant.keeper_changed(keeper.hello, True)

    def miss(self, keeper: Keeper) -> None:
        self._tenant.keeper_changed(keeper.hello, False)

    def hear(self, keeper: Keeper, message: wire.Told | wire.Pong) -> None:
        if isinstance(message, wire.Pong):
            self._believe_failures()
            return
        report = self._decoder.decode(message.report)
        job, sender = self._jobs.get(report.job), (keeper.hello.tag, keeper.hello.node)
        heir = job.heir if job else None
        if job and job.is_from(message, sender, job.home, job.order):
            self._accept(job, report)
        elif job and heir and job.is_from(message, sender, heir.home, heir.launch.order):
            heir.reports.append(report)
            if isinstance(report, Committed):
                self._crown(job)
        elif isinstance(report, Exited) and report.job not in self._ended:
            keeper.channel.send(wire.Call("forget", report.job, []))

    def _appoint(self, job: Ward, will: Will) -> None:
        if job.heir or not job.coming or job.coming[0] != will.generation:
            return
        placement = replace(job.coming[1], by_heir=False)
        launch = wire.Launch(replace(job.order, will=will), placement)
        job.heir = Heir((placement.hosts[0].lease, placement.allocation[0].node), launch)
        job.uncharted.discard(job.heir.home)
        if keeper := self.keepers.present.get(job.heir.home):
            keeper.channel.send(launch)

    def _crown(self, job: Ward) -> None:
        """The job is its heir's, who is told all that the old supervisor may not have done."""
        heir, job.heir = job.heir, None
        assert heir is not None
        seats = job.all_seats()
        job.home, job.order, job.placement = heir.home, heir.launch.order, heir.launch.placement
        self._share_scratch(seats)
        job.said["start"] = heir.launch
        job.said.pop("resize", None)
        for kind, message in list(job.said.items()):
            self._say(job, kind, message)
        for report in heir.reports:
            if job.order.job in self._jobs:
                self._accept(job, report)

    def _accept(self, job: Ward, report: Report) -> None:
        answers = report.generation if isinstance(report, Committed | Abandoned) else None
        if job.coming and job.coming[0] == answers:
            seats = job.all_seats()
            job.placement = job.coming[1] if isinstance(report, Committed) else job.placement
            job.coming = job.heir = None
            self._share_scratch(seats)
            job.said.pop("resize", None)
        job.saved |= isinstance(report, Saved | Recovered) and report.step is not None
        asked = job.said.get("checkpoint")
        answered = report.number if isinstance(report, Saved) else -1
        if isinstance(asked, wire.Call) and answered >= asked.arguments[0]:
            del job.said["checkpoint"]
        if isinstance(report, Will):
            self._appoint(job, report)
        elif not isinstance(report, Exited):
            self._report(report)
        elif report.state is JobState.RUNNING and job.heir:
            self._crown(job)
        elif report.state is not JobState.FAILED or job.lost:
            self._end(job, report)
        elif job.failure is None:
            job.failure = report, 1 << 62
            asyncio.get_running_loop().call_later(DOUBT_SECONDS, self._question, job, report)

    def _question(self, job: Ward, failure: Exited) -> None:
        self.keepers.ping()
        job.failure = failure, self.keepers.pings

    def _believe_failures(self) -> None:
        for job in [job for job in self._jobs.values() if job.failure]:
            assert job.failure
            witnesses = [self.keepers.present.get(seat) for seat in job.seats()]
            if all(keeper and keeper.answered >= job.failure[1] for keeper in witnesses):
                self._end(job, job.failure[0])

    def _last_words(self, job: Ward) -> Exited | None:
        """Report what a supervisor that is gone left in its folder."""
        try:
            record = job.folder(self.keepers.folders).read_record()
        except (OSError, msgspec.DecodeError):
            reason = "its record is damaged, so the exit code is unknown"
            return Exited(job.order.job, time.time(), JobState.FAILED, None, reason)
        if record is None:
            return None
        checks = checks_in(job.order.job, record)
        opened = Opened(job.order.job, record.output_number) if record.output_number else None
        reports = opened, record.frozen, checks, record.outcome, record.saved, *record.recoveries
        for report in reports:
            if report:
                self._accept(job, report)
        return record.end

    def _stopped(self, job: Ward, reason: str) -> Exited:
        job.lost = reason
        return Exited(job.order.job, time.time(), JobState.FAILED, None)

    def _end(self, job: Ward, end: Exited) -> None:
        if end.state is JobState.RUNNING:
            end = self._stopped(job, job.lost or "it was lost between two supervisors")
        if end.reason == LEASE_ENDS:
            job.lost = job.lost or f"its keeper on {job.home[1]} ended"
        elif job.lost and end.exit_code and job.was_outlived(self.keepers.folders):
            job.lost = None
        if job.lost and end.state in (JobState.FAILED, JobState.CANCELLED):
            state = JobState.TIMEOUT if job.expired and not job.saved else JobState.PENDING
            state = JobState.CANCELLED if job.cancelled else state
            reason = None if job.cancelled else job.lost
            end = replace(end, state=state, exit_code=None, reason=reason)
        self._ended[end.job] = self._jobs.pop(end.job)
        self._share_scratch(job.all_seats())
        self._report(end)

    def _place(self, allocation: Allocation, anchor: str, own: Ward | None) -> Placement | None:
        hosts = [host for share in allocation if (host := self._tenant.host(share.node))]
        if len(hosts) < len(allocation):
            return None
        others = [held for job in self._jobs.values() if job is not own for held in job.held()]
        hellos = {node: keeper.hello for (_, node), keeper in self.keepers.present.items()}
        kept = own.placement if own else None
        return place(allocation, hosts, anchor, self._nodes, hellos, others, kept)

    def _share_scratch(self, seats: set[tuple[str, str]]) -> None:
        """Tell the keepers of these nodes which scratch folders their jobs now need."""
        needed: dict[tuple[str, str], list[str]] = {seat: [] for seat in seats}
        for job in self._jobs.values():
            if job.order.scratch:
                for seat in job.all_seats() & seats:
                    needed[seat].append(job.order.scratch)
        for seat, paths in needed.items():
            if keeper := self.keepers.present.get(seat):
                keeper.channel.send(wire.Scratch(paths))

    def _call(self, method: str, job: JobId, *arguments: object) -> None:
        if running := self._jobs.get(job):
            self._say(running, method, wire.Call(method, job, list(arguments)))

    def _say(self, job: Ward, kind: str, message: wire.ToKeeper) -> None:
        job.said[kind] = message
        if keeper := self.keepers.present.get(job.home):
            keeper.channel.send(message)

    def _report(self, report: Report) -> None:
        """Never from within one of the listener's own calls."""
        asyncio.get_running_loop().call_soon(self._listener, report)
