"""The server's side of contracts: it reads the sensors, and carries out what the rules decide."""

import asyncio
import os
import time
from functools import partial
from typing import TYPE_CHECKING

from marea.backends.local.backend import LocalBackend
from marea.backends.local.sensors import CoreSensor
from marea.contracts.evacuation import Evacuation
from marea.contracts.messages import MoveAsked, Reseat, Sensed, Stay
from marea.contracts.monitor import Monitor
from marea.model.errors import InputError
from marea.model.units import Seconds
from marea.protocol.client import ServerError
from marea.protocol.records import ContractRecord, DecisionRecord
from marea.protocol.requests import Migrate
from marea.server.containment.faults import Part
from marea.server.job import Job

if TYPE_CHECKING:
    from marea.server.queue import Queue

SENSING_SECONDS = 1.0
SENSING_SHARE = 0.01
"""Of one core, at most, goes into reading: with many ranks, the sensors are read less often."""

DECISIONS = 20
"""The latest so many are kept of each job."""


class Rescheduling:
    """The sensors are read only while a job that could move is stepping on cores of its own."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._local = queue.backend if isinstance(queue.backend, LocalBackend) else None
        self._sensor = CoreSensor()
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """A job has reported. Safe to repeat."""
        off = self._queue.site.cluster.scheduler.reschedule == "off"
        if self._local and not (self._timer or off or self._local.oversubscribed):
            self._sensor = CoreSensor()
            self._sense(self._local)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def carry_out(self, command: Reseat | Stay) -> None:
        """After the pass's resizes have been entered, and before they are ordered."""
        queue = self._queue
        job = queue.active.get(command.job)
        if not (job and job.run):
            return
        if isinstance(command, Stay):
            self.note(job, f"it stayed where it was: {command.motive}")
        elif self._local:
            job.run.reseated = job.run.generation
            self._local.prefer(job.id, command.cores)

    def note(self, job: Job, words: str) -> None:
        job.decisions = (*job.decisions[1 - DECISIONS :], DecisionRecord(self._queue.now(), words))
        self._queue.save(job)

    async def migrate(self, job: Job, request: Migrate) -> str | None:
        """Why it did not move, for a user who waits."""
        queue, run = self._queue, job.run
        if job.ended is not None:
            raise InputError(f"job {job.label} has already ended, as {job.state}")
        queue.faults.refuse_if_aside(job.id, "moved")
        self._check_moves_work()
        cores = None
        if self._local and len(queue.site.cluster.nodes) == 1:
            held = {cpu for tenant in self._local.tenants().values() for cpu in tenant.cpus}
            cores = tuple(sorted(os.sched_getaffinity(0) - held)) if held else ()
        moves, failures = job.resize_count, job.failed_resize_count
        queue.tell(MoveAsked(job.id, request.nodes, cores))
        await queue.settled()
        self._check_moves_work()
        await queue.scheduled()
        while request.wait and job.resize_count == moves:
            if job.failed_resize_count > failures:
                return job.failed_resizes[-1].reason
            if job.ended is not None or job.run is not run or run is None:
                return f"it ended first, as {job.state}" if job.ended else "it was requeued first"
            if run.resizing:
                await queue.changed(job.id)
            elif queue.engine.jobs.get(job.id) in queue.engine.plan.promised:
                await asyncio.sleep(0.1)  # Loans are being called in, which changes other jobs.
            else:
                return "the nodes were not given back in time"
        return None

    def _check_moves_work(self) -> None:
        faults = self._queue.faults
        if faults.halted or Part("rule", Evacuation.name) in faults.off:
            raise ServerError("no job can be moved after an error; see `marea server status`")

    def contract(self, job: Job) -> ContractRecord | None:
        monitor = self._monitor()
        contract = monitor.contracts.get(job.id) if monitor else None
        if not (contract and contract.promised):
            return None
        return ContractRecord(
            contract.promised,
            contract.basis,
            contract.off_since is None or not contract.slow,
            contract.renegotiations,
        )

    def time_left(self, job: Job, now: Seconds) -> Seconds | None:
        known = self._queue.engine.jobs.get(job.id) if job.run else None
        monitor = self._monitor() if known else None
        return monitor.time_left(known, now) if monitor and known else None

    def _monitor(self) -> Monitor | None:
        """None while it is switched off."""
        learners = self._queue.engine.policy.learners
        return next((one for one in learners if isinstance(one, Monitor)), None)

    def _sense(self, backend: LocalBackend) -> None:
        queue, began, self._timer = self._queue, time.thread_time(), None
        movable = {job.id for job in queue.running() if job.run and job.run.resizable}
        tenants = backend.tenants()
        if not (watched := {job: one for job, one in tenants.items() if job in movable}):
            return
        with queue.faults.contained("reading the load on the cores"):
            reading = self._sensor.read(watched)
            seconds = max(SENSING_SECONDS, (time.thread_time() - began) / SENSING_SHARE)
            if reading:
                queue.tell(
                    Sensed(
                        {**reading.available},  # type: ignore[dict-item]
                        {node.name: reading.free_memory for node in queue.site.cluster.nodes},
                        {job: tenant.cpus for job, tenant in tenants.items()},
                        reading.memory,
                    )
                )
            self._timer = asyncio.get_running_loop().call_later(
                seconds, partial(self._sense, backend)
            )
