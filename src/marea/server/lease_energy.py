"""Energy on Slurm: when a lease has ended, its joules are read from the accounting and shared out.

Slurm knows only what the lease's nodes drew in all, so a job is charged by the core-seconds that it
held of them. What the lease spent idle is the rest.
"""

import asyncio
from typing import TYPE_CHECKING

from marea.backends.leased.lessor import SiteError
from marea.backends.slurm import commands
from marea.formats.meters import slurm
from marea.formats.meters.reading import UnknownEnergyError
from marea.model.leases import Lease
from marea.model.units import Seconds
from marea.protocol.requests import ListHistory
from marea.server.job import Job, Tally

if TYPE_CHECKING:
    from marea.server.queue import Queue

NOT_YET = "Slurm's accounting is read once its lease has ended"
WAITS = (0.0, 3.0, 15.0, 60.0)
"""Before each query, since the accounting lags behind a job's end."""


class LeaseEnergy:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def look(self, now: Seconds) -> None:
        """Note which nodes each lease still has, and ask about those that have ended."""
        assert self._queue.leasing
        known, unread = self._queue.leasing.book.leases, self._queue.metering.books.leases
        for tag, lease in known.items():
            if lease.started and lease.ended is None:
                unread.setdefault(tag, {}).update(dict.fromkeys(lease.nodes, now))
        for tag in unread.keys() - self._tasks.keys():
            if tag not in known:
                del unread[tag]
            elif known[tag].ended is not None:
                self._tasks[tag] = asyncio.create_task(self._read(known[tag]))

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _read(self, lease: Lease) -> None:
        joules, cause = None, None
        for wait in WAITS:
            await asyncio.sleep(wait)
            try:
                listing = await commands.ask(
                    ["sacct", "-P", "-j", f"{lease.id}", "-o", slurm.COLUMNS]
                )
                joules, cause = slurm.parse(listing.split("\n")).joules, None
                break
            except UnknownEnergyError as error:
                cause = str(error)
            except SiteError as error:
                cause = f"sacct failed: {error}"
                break
        with self._queue.faults.contained("the energy accounts"):
            self._charge(lease, joules, cause)
        del self._tasks[lease.tag]

    def _charge(self, lease: Lease, joules: float | None, cause: str | None) -> None:
        queue, metering = self._queue, self._queue.metering
        assert lease.started
        assert lease.ended
        until = metering.books.leases.pop(lease.tag) | dict.fromkeys(lease.nodes, lease.ended)
        cores = {name: metering.nodes[name].cores for name in until.keys() & metering.nodes}
        whole = sum(count * (until[name] - lease.started) for name, count in cores.items())
        jobs = [*queue.store.ended(ListHistory(since=lease.started)), *queue.active.values()]
        parts = [(job, *_part(job, lease.started, until)) for job in jobs if job.allocations]
        whole = max(whole, sum(core_seconds for _, core_seconds, _ in parts))
        metering.books.measured_joules += joules or 0
        metering.books.measured_rest += joules or 0
        metering.books.unknown_seconds += 0 if joules else lease.ended - lease.started
        for job, core_seconds, seconds in parts:
            if core_seconds:
                tally = job.tally = job.tally or Tally()
                tally.meter, tally.fault = "Slurm", cause
                if joules:
                    tally.joules += joules * core_seconds / whole
                    tally.seconds += seconds
                    metering.books.measured_rest -= joules * core_seconds / whole
                if job.ended is not None:
                    metering.settle(job)
                queue.save(job)
        metering.save()
        queue.call_pass()


def _part(job: Job, started: Seconds, until: dict[str, Seconds]) -> tuple[float, Seconds]:
    """Its core-seconds on the lease, and how much of its time those stand for."""
    core_seconds = seconds = 0.0
    for held in job.holdings:
        for name in held.nodes.keys() & until.keys():
            span = max(0.0, min(held.end or until[name], until[name]) - max(held.start, started))
            core_seconds += span * held.nodes[name]
            seconds += span * held.nodes[name] / held.cores
    return core_seconds, seconds
