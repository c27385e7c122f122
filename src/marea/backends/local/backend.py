"""The local back end: it starts a supervisor for each job, and turns their records into reports."""

import asyncio
import errno
import os
import resource
import secrets
import shutil
import time
from collections.abc import Collection, Coroutine
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from marea.backends import processes, scratch
from marea.backends.base import Exited, Listener, Order, Report
from marea.backends.boot import this_boot
from marea.backends.cgroups import Cgroup
from marea.backends.channel import Channel
from marea.backends.folder import Charter, JobFolder, is_attempt_name
from marea.backends.local.devices import Devices
from marea.backends.local.followed import Followed
from marea.backends.local.machine import find_gpus
from marea.backends.local.nursery import Nursery
from marea.backends.local.sensors import Tenant
from marea.backends.segments import Segments
from marea.backends.standins.install import install
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobState, Mechanism
from marea.model.units import Seconds
from marea.protocol import clock
from marea.protocol import supervisor as protocol
from marea.protocol.supervisor import FromSupervisor, Placement, Record

MAX_FORKS = 3
"""A job whose supervisor dies this often before launching it has failed."""
GREETING_SECONDS = 2.0
"""How long a starting server waits for live records, before it goes by those on disk."""
ROOM_SECONDS = 1.0
"""Between two tries to make a job's folder on a full disk, or to open one that would not open."""
_DECODER: "msgspec.json.Decoder[FromSupervisor]" = msgspec.json.Decoder(FromSupervisor)


class LocalBackend:
    _expects_jobs = True

    def __init__(self, home: Path, cluster: Cluster, cgroup: Cgroup | None = None) -> None:
        """With `cgroup`, each job gets one of its own in it."""
        self._home = home.absolute()
        self.cgroup = cgroup
        self._boot = this_boot().id
        self._running: dict[JobId, Followed] = {}
        self._ended: dict[JobId, Followed] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self.reconfigure(cluster)

    def reconfigure(self, cluster: Cluster) -> None:
        """Running jobs keep what they hold."""
        gpus = find_gpus() if cluster.gpus else []
        self._devices = Devices(cluster, os.sched_getaffinity(0), gpus)

    @property
    def oversubscribed(self) -> bool:
        """The cluster has more cores than this machine, so ranks are not bound."""
        return self._devices.oversubscribed

    async def open(self, running: Collection[Order], listener: Listener) -> None:
        self._listener = listener
        (self._home / "jobs").mkdir(mode=0o700, parents=True, exist_ok=True)
        install(self._home / "bin")
        (self._home / "scratch").mkdir(exist_ok=True)
        (self._home / "scratch").chmod(0o711)
        jobs = [Followed(order, self._folder(order)) for order in running]
        self._nursery = Nursery(self._home / "supervisors.log")
        self._remove_folders_but({job.folder.path for job in jobs})
        # All that is held must be known before a job that never started is placed.
        for job in jobs:
            self._running[job.order.job] = job
            self._load(job)
        for path in (self._home / "scratch").iterdir():
            if is_attempt_name(path.name) and not (self._home / "jobs" / path.name).exists():
                with suppress(FileNotFoundError):
                    self._nursery.sweep(path, path.lstat().st_uid)
        # Each running job takes one socket. Jobs keep the usual limit, which the nursery has.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        for job in jobs:
            self._follow(job)
        if self._expects_jobs:
            await self._nursery.warm()
        if greetings := [asyncio.create_task(job.greeted.wait()) for job in jobs]:
            for late in (await asyncio.wait(greetings, timeout=GREETING_SECONDS))[1]:
                late.cancel()

    def start(self, order: Order) -> None:
        ended = self._ended.get(order.job)
        if order.job in self._running or (ended and ended.order.attempt >= order.attempt):
            return
        self.forget(order.job)
        job = self._running[order.job] = Followed(order, self._folder(order))
        try:
            self._launch(job)
        except Exception:
            self._running.pop(order.job, None)  # so that a later attempt is not passed over
            raise

    def resize(
        self, job: JobId, generation: int, allocation: Allocation, mechanism: Mechanism
    ) -> None:
        if (running := self._running.get(job)) is None:
            return
        record = running.record
        if record and generation <= record.last_requested:
            if record.outcome and record.outcome.generation == generation:
                self._report(record.outcome)
        elif running.requested is None or running.requested.generation < generation:
            placement = self._place(running, allocation)
            running.requested = protocol.Resize(generation, placement, mechanism)
            running.send(running.requested)

    def checkpoint(self, job: JobId, number: int, stop: bool, requeue: bool = False) -> None:
        if running := self._running.get(job):
            running.checkpoint = protocol.Checkpoint(number, stop, requeue)
            running.send(running.checkpoint)

    def requeue(self, job: JobId, number: int) -> None:
        self.checkpoint(job, number, stop=True, requeue=True)

    def reply(self, job: JobId, number: int, outcome: str, ranks: int) -> None:
        if running := self._running.get(job):
            running.reply = protocol.Reply(number, outcome, ranks)
            running.send(running.reply)

    def cancel(self, job: JobId) -> None:
        if running := self._running.get(job):
            running.cancelled = True
            running.send(protocol.Cancel())

    def set_time_limit(self, job: JobId, time_limit: Seconds | None) -> None:
        if running := self._running.get(job):
            running.send(protocol.SetTimeLimit(time_limit))

    def usage(self, job: JobId) -> tuple[Seconds, tuple[str, ...]] | None:
        """The CPU time of a running job so far, and its GPUs."""
        if (running := self._running.get(job)) is None:
            return None
        family = [running.record.pid] if running.record else []
        family += processes.descendants(family[0]) if family else []
        gpus = tuple(gpu for placement in running.held() for gpu in placement.gpus)
        return sum(map(processes.cpu_seconds, family)), gpus

    def prefer(self, job: JobId, cpus: tuple[int, ...]) -> None:
        """The job's next resize takes these cores, as far as they are free."""
        if running := self._running.get(job):
            running.seats = cpus

    def tenants(self) -> dict[JobId, Tenant]:
        """The launched jobs that are bound to cores, with all that they hold."""
        return {
            number: Tenant(job.record.pid, tuple(dict.fromkeys(cpus)))
            for number, job in self._running.items()
            if job.record and (cpus := [cpu for held in job.held() for cpu in held.cpus])
        }

    def cpus_of(self, job: JobId) -> tuple[int, ...]:
        held = self._running[job].held() if job in self._running else []
        return held[0].cpus if held else ()

    def forget(self, job: JobId) -> None:
        if ended := self._ended.pop(job, None):
            self._sweep_scratch(ended.charter)
            shutil.rmtree(ended.folder.path, ignore_errors=True)
            if ended.charter and ended.charter.has_warden:
                uid = ended.order.spec.uid
                for folder in (ended.charter.scratch, ended.charter.memory_folder):
                    self._nursery.sweep(folder, os.getuid() if uid is None else uid)
            elif ended.charter:
                shutil.rmtree(ended.charter.memory_folder, ignore_errors=True)

    async def close(self) -> None:
        for job in self._running.values():
            if job.channel:
                job.channel.close()
        for chore in self._chores:
            chore.cancel()
        self._nursery.close()

    def _folder(self, order: Order) -> JobFolder:
        return JobFolder(self._home / "jobs" / f"{order.job}.{order.attempt}")

    def _remove_folders_but(self, wanted: set[Path]) -> None:
        for path in set((self._home / "jobs").iterdir()) - wanted:
            try:
                peer = JobFolder(path).connect()
            except OSError:
                continue  # It cannot be told whether a supervisor still uses it.
            if peer:
                peer.close()
            elif JobFolder(path).is_mareas:
                with suppress(OSError, msgspec.DecodeError, InputError):
                    self._sweep_scratch(JobFolder(path).read_charter())
                shutil.rmtree(path, ignore_errors=True)

    def _sweep_scratch(self, charter: Charter | None) -> None:
        """A supervisor that was killed has left its job's scratch folder."""
        if charter and charter.order.scratch:
            uid = charter.order.spec.uid
            self._nursery.sweep(Path(charter.order.scratch), os.getuid() if uid is None else uid)

    def _place(self, job: Followed, allocation: Allocation) -> Placement:
        others = [p for other in self._running.values() if other is not job for p in other.held()]
        own = next(iter(job.held()), None)
        if own and job.seats:
            own = replace(own, cpus=(*job.seats, *own.cpus))
        placement = self._devices.place(allocation, others, own)
        if placement.cpus or self.oversubscribed:
            return placement
        # The engine counts a job that changes cores once, so those that it leaves must serve.
        others = [
            replace(held, cpus=other.seats or held.cpus)
            for other in self._running.values()
            if other is not job
            for held in other.held()
        ]
        return self._devices.place(allocation, others, own)

    def _launch(self, job: Followed) -> None:
        job.forks += 1
        placement = self._place(job, job.order.allocation)
        mark = processes.new_mark()
        # Several servers may share the cgroup.
        name = f"job-{job.folder.path.name}-{secrets.token_hex(4)}"
        cgroup = str(self.cgroup.path / name) if self.cgroup else None
        if job.order.scratch is None:
            parent = scratch.local_parent(for_other_users=job.order.spec.uid is not None)
            job.order = replace(job.order, scratch=scratch.choose(job.order.job, parent))
        job.charter = Charter(
            protocol.VERSION, job.order, placement, str(self._home), mark, self._boot, cgroup
        )
        try:
            job.folder.path.mkdir(mode=0o700, exist_ok=True)
            job.folder.write_charter(job.charter)
            with job.folder.listen() as control:
                self._connect(job)
                self._nursery.fork(job.folder, control)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                job.forks = 0
                self._chore(self._follow_later(job))
            else:
                self._fail(job, f"cannot start its supervisor: {error}")

    async def _follow_later(self, job: Followed) -> None:
        await asyncio.sleep(ROOM_SECONDS)
        self._follow(job)

    def _chore(self, work: Coroutine[None, None, None]) -> None:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)

    def _connect(self, job: Followed) -> bool:
        if (peer := job.folder.connect()) is None:
            return False
        job.channel = Channel(
            peer,
            _DECODER.decode,
            lambda message: self._hear(job, message),
            lambda: self._follow(job),
        )
        job.repeat_requests()
        return True

    def _load(self, job: Followed) -> bool:
        """Report what the job's folder says. False if its record is damaged."""
        with suppress(msgspec.DecodeError, OSError):
            job.charter = job.charter or job.folder.read_charter()
        try:
            record = job.folder.read_record()
        except (msgspec.DecodeError, OSError):
            return False
        if record:
            self._accept(job, record)
        return True

    def _follow(self, job: Followed) -> None:
        """Listen to the job's supervisor or, if it has none, settle what became of the job."""
        try:
            if self._running.get(job.order.job) is not job or self._connect(job):
                return
        except OSError as error:  # The job may well be running, so it keeps what it holds.
            if job.cancelled:
                self._fail(job, f"its supervisor cannot be reached, and may still run: {error}")
            else:
                self._chore(self._follow_later(job))
            return
        readable = self._load(job)
        if job.record and job.record.end:
            return
        # The order's word counts first: after a power cut, anything in the folder may be missing.
        boot = job.order.boot
        began_in = boot.id if boot else job.charter.boot if job.charter else self._boot
        if began_in != self._boot and boot and boot.host != this_boot().host:
            self._fail(job, f"it ran on {boot.host}, and the server has moved; it may still run")
        elif began_in != self._boot:
            reason = "the machine restarted while it ran"
            self._end(
                job, Exited(job.order.job, _time_of_power_cut(job), JobState.PENDING, None, reason)
            )
        elif job.record or not readable:
            self._chore(self._bury(job))
        elif job.cancelled:
            self._end(job, Exited(job.order.job, time.time(), JobState.CANCELLED, None))
        elif job.forks < MAX_FORKS:
            self._launch(job)
        else:
            self._fail(job, f"its supervisor does not start; see {self._home / 'supervisors.log'}")

    async def _bury(self, job: Followed) -> None:
        wait, charter, uid = 0.01, job.charter, job.order.spec.uid
        cgroup = Cgroup(Path(charter.cgroup)) if charter and charter.cgroup else None
        # One look can miss a process whose parent forks it, and exits, while the look goes on.
        empty_looks, segments = 0, Segments(list, uid)
        while charter and empty_looks < 2:
            left = processes.orphans(charter.mark, uid) + (cgroup.members() if cgroup else [])
            empty_looks = 0 if left else empty_looks + 1
            if left:
                segments.note(left)
                if cgroup:
                    cgroup.kill()
                processes.kill_owned(left, uid)
                await asyncio.sleep(wait)
                wait = min(2 * wait, 10)
        segments.remove_all()
        if cgroup:
            cgroup.remove()
        self._fail(job, protocol.SUPERVISOR_DIED)

    def _hear(self, job: Followed, message: FromSupervisor) -> None:
        job.greeted.set()
        if isinstance(message, Record):
            self._accept(job, message)
        else:
            self._report(message)

    def _accept(self, job: Followed, record: Record) -> None:
        step = self._date_step(job, record)
        for report in job.enter(record):
            self._report(protocol.redated(report, step))
        if record.end:
            self._end(job, protocol.redated(record.end, step))

    def _date_step(self, job: Followed, record: Record) -> Seconds:
        """By how much the date has been set forward since the record was written."""
        if record.date_offset is None or not job.charter or job.charter.boot != self._boot:
            return 0.0
        return clock.date_step(record.date_offset)

    def _fail(self, job: Followed, reason: str) -> None:
        self._end(job, Exited(job.order.job, time.time(), JobState.FAILED, None, reason))

    def _end(self, job: Followed, end: Exited) -> None:
        if job.channel:
            job.channel.close()
        job.greeted.set()
        self._ended[job.order.job] = self._running.pop(job.order.job)
        self._report(end)

    def _report(self, report: Report) -> None:
        """Never from within one of the listener's own calls."""
        asyncio.get_running_loop().call_soon(self._listener, report)


def _time_of_power_cut(job: Followed) -> Seconds:
    """The job's last sign of life, so that it is not billed while its machine was off."""
    # The supervisors of 0.1.0 keep no pulse, and their records have no `date_offset`.
    if job.record and job.record.date_offset is not None:
        with suppress(OSError):
            return min(job.folder.record_path.stat().st_mtime, psutil.boot_time())
    return psutil.boot_time()
