"""A warden's life. It keeps the server's rights, and is the parent of one job's supervisor.

To the server it is the supervisor: it has the control socket, and writes the record. The real one
runs as the job's owner, who can stop it, kill it or mislead it. So the warden passes on only what
`Account` believes, ends the job itself when that is overdue, and reports the end only when no
process is left. It is a subreaper, so none can leave it, and like a supervisor outlives the server.
"""

import asyncio
import math
import os
import pwd
import resource
import signal
import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeAlias

import msgspec
from msgspec.structs import replace

from marea.backends import event_loop, processes
from marea.backends.cgroups import OWN_LEAF, Cgroup
from marea.backends.channel import Channel
from marea.backends.folder import Charter, JobFolder
from marea.backends.segments import Segments
from marea.backends.supervisor.changes import Changes
from marea.backends.supervisor.job import STOP_GRACE_SECONDS
from marea.backends.supervisor.last_save import OVERTIME_SECONDS
from marea.backends.supervisor.limits import memory_limit
from marea.backends.supervisor.servers import Servers
from marea.backends.supervisor.starter import SHUTDOWN_SIGNALS
from marea.backends.warden import owner
from marea.backends.warden.account import Account
from marea.model.job import JobState
from marea.model.units import MIB, Bytes, Seconds, format_bytes, format_duration
from marea.protocol import clock
from marea.protocol import supervisor as protocol
from marea.protocol.shelf import KEPT
from marea.protocol.supervisor import Exited, FromSupervisor, Record, ToSupervisor

Supervise: TypeAlias = Callable[[Charter, JobFolder, socket.socket], NoReturn]

OVERDUE_SECONDS = STOP_GRACE_SECONDS + 3
"""After a cancellation or a time limit, what a supervisor has in which to end the job itself. At a
limit, one that says it is saving the job has `OVERTIME_SECONDS` more."""
QUIET_SECONDS = 0.05
"""Between two of the reports that a job can make at will."""
KILL_SECONDS = 0.05
UNDEAD_SECONDS = 30.0
"""A debugger or a stuck file system can keep a killed process from going. It computes no more, so
after this long its cores are given back all the same."""

MEMORY_MARGIN = 128 * MIB
"""Above a job's limit, for its supervisor, which can say more of the cause than the kernel."""
TASKS_PER_CORE = 4096

_CLAIMS: "msgspec.json.Decoder[FromSupervisor]" = msgspec.json.Decoder(FromSupervisor)


def watch(
    charter: Charter, folder: JobFolder, control: socket.socket, supervise: Supervise
) -> NoReturn:
    warden = Warden(charter, folder, control)
    # Once this is written, no server launches the job again.
    folder.write_record(charter.stamp(warden.account.record), first=True)
    warden.launch(supervise)
    event_loop.new_event_loop().run_until_complete(warden.run())
    os._exit(0)


class Warden:
    def __init__(self, charter: Charter, folder: JobFolder, control: socket.socket) -> None:
        self.account = Account(charter, os.getpid())
        self._charter, self._folder, self._control = charter, folder, control
        self._cgroup = Cgroup(Path(charter.cgroup)) if charter.cgroup else None
        self._changes = Changes()
        self._servers = Servers(control, self._obey, lambda: self._published)
        self._supervisor: Channel[FromSupervisor] | None = None
        self._peer: socket.socket | None = None
        self._pid: int | None = None
        """The supervisor's, until it is reaped."""
        self._any_left = False
        self._published = self.account.record
        self._quiet_until = defaultdict[type, float](float)
        self._cancel_due = math.inf
        self._verdict: tuple[JobState, str | None] | None = None

    def launch(self, supervise: Supervise) -> None:
        uid = self._charter.order.spec.uid
        try:
            account = None if uid is None else pwd.getpwuid(uid)
        except KeyError:
            self._verdict = JobState.FAILED, f"its owner, user {uid}, has no account any more"
            return
        try:
            self._fork(supervise, account)
        except OSError as error:
            self._verdict = JobState.FAILED, f"cannot start its supervisor: {error}"

    def _fork(self, supervise: Supervise, account: pwd.struct_passwd | None) -> None:
        processes.adopt_orphans()
        if self._cgroup:
            Cgroup(self._cgroup.path.with_name(OWN_LEAF)).join()
            self._cgroup.path.mkdir(exist_ok=True)
            self._cgroup.path.chmod(0o755)  # hwloc and Java read their limits there
            self._limit(self._cgroup)
        scratch, warden = JobFolder(self._charter.scratch), os.getpid()
        scratch.path.mkdir(mode=0o700)
        with scratch.listen() as inner:
            self._peer = scratch.connect()
            (scratch.path / "control").unlink()
            if account:
                os.chown(scratch.path, account.pw_uid, account.pw_gid)
            if pid := os.fork():
                self._pid, self._any_left = pid, True
                return
            try:
                assert self._peer
                self._peer.close()
                self._control.close()
                os.setsid()
                if self._cgroup:
                    self._cgroup.join()
                if account:
                    owner.become(account)
                processes.die_with(warden)
                supervise(self._charter, scratch, inner)
            except BaseException:
                traceback.print_exc()
            os._exit(1)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        if self._peer:
            self._supervisor = Channel(self._peer, _CLAIMS.decode, self._hear, lambda: None)
        self._servers.open()
        loop.add_signal_handler(signal.SIGCHLD, self._reap)
        for number in SHUTDOWN_SIGNALS:
            loop.add_signal_handler(number, self._signal_supervisor, number)
        event_loop.call_on_jump(self._publish)
        self._folder.keep_pulse()
        self._reap()
        while self._pid and not (self.account.end or self._is_overdue()):
            await self._wait()
        await self._kill_all()
        if self._supervisor:
            self._supervisor.drain()
        self.account.record = replace(self.account.record, end=self._ending())
        if self._cgroup:
            self._cgroup.remove()
        self._publish()

    async def _wait(self) -> None:
        """Until something happens, or is due."""
        now, limit, cancel_due = clock.awake(), self.account.time_limit, self._cancel_due
        due = [cancel_due - now, self._seconds_until_overdue()]
        if unsaid := self.account.record != self._published:
            due.append(self._quiet_until[Record] - now)
        await self._changes.until(
            lambda: (
                not self._pid
                or self.account.end
                or (self.account.time_limit, self._cancel_due) != (limit, cancel_due)
                or (not unsaid and self.account.record != self._published)
            ),
            None if min(due) == math.inf else max(min(due), QUIET_SECONDS),
        )
        if self.account.record != self._published and self._may_send(Record):
            self._publish()

    def _seconds_until_overdue(self) -> Seconds:
        overtime = OVERTIME_SECONDS if self.account.is_saving else 0
        return self.account.seconds_left() + overtime + OVERDUE_SECONDS

    def _is_overdue(self) -> bool:
        if clock.awake() >= self._cancel_due:
            self._verdict = JobState.CANCELLED, None
        elif self._seconds_until_overdue() <= 0:
            limit = format_duration(self.account.time_limit or 0)
            self._verdict = JobState.TIMEOUT, f"it reached its time limit of {limit}"
        return self._verdict is not None

    async def _kill_all(self) -> None:
        uid, left, since = self._charter.order.spec.uid, set[int](), clock.awake()
        segments = Segments(lambda: processes.descendants(os.getpid()), uid)
        segments.note()
        while self._any_left and (waited := clock.awake() - since) < UNDEAD_SECONDS:
            if self._cgroup:
                self._cgroup.kill()
            # No other process can have taken a child's id, so one that became root is ended too.
            processes.send(processes.children(os.getpid()), signal.SIGKILL)
            processes.kill_owned(found := processes.descendants(os.getpid()), uid)
            if not found or set(found) != left:
                left, since = set(found), clock.awake()
            await self._changes.until(lambda: not self._any_left, KILL_SECONDS + waited / 2)
        segments.remove_all()

    def _ending(self) -> Exited:
        end = self.account.end
        if end is None:
            state, reason = self._verdict or (JobState.FAILED, protocol.SUPERVISOR_DIED)
            end = Exited(self._charter.order.job, 0.0, state, None, reason)
        if end.state is JobState.FAILED and self._cgroup and self._cgroup.ran_out_of_memory():
            most = self._memory()
            cure = f"; its limit is {format_bytes(most)}, which --mem raises" if most else ""
            end = replace(end, reason=f"the kernel ended it for lack of memory{cure}")
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return replace(end, time=time.time(), cpu_seconds=usage.ru_utime + usage.ru_stime)

    def _obey(self, request: ToSupervisor) -> None:
        if isinstance(request, protocol.Cancel):
            self._cancel_due = min(self._cancel_due, clock.awake() + OVERDUE_SECONDS)
        passes = self.account.enter(request)
        if self.account.record != self._published:
            self._publish()
        if passes and self._supervisor:
            self._supervisor.send(request)
        self._changes.announce()

    def _hear(self, message: FromSupervisor) -> None:
        if isinstance(message, Record):
            self.account.believe(message)
            now, before = self.account.record, self._published
            if (now.generation, now.outcome) != (before.generation, before.outcome):
                self._publish()
            self._changes.announce()
        elif not isinstance(message, protocol.Will):
            report = self.account.pass_on(message)
            if report and self._may_send(type(report)):
                self._servers.send(report)
        # One that never stops talking leaves no turn for a timer.
        if self._pid and self._is_overdue():
            self._signal_supervisor(signal.SIGKILL)

    def _may_send(self, kind: type) -> bool:
        if (now := clock.awake()) < self._quiet_until[kind]:
            return False
        self._quiet_until[kind] = now + QUIET_SECONDS
        return True

    def _publish(self) -> None:
        before, record = self._published, self._charter.stamp(self.account.record)
        self._published = self.account.record = record
        moved = (before.placement, before.second_copy) != (record.placement, record.second_copy)
        if moved and self._cgroup:
            with suppress(OSError):
                self._limit(self._cgroup)
        # A full disk must not end the job, and a server that is listening is told anyway.
        with suppress(OSError):
            self._folder.write_record(record, heard=self._servers.any)
        self._servers.send(record)

    def _limit(self, cgroup: Cgroup) -> None:
        record, most = self.account.record, self._memory()
        held = [one for one in (record.placement, record.second_copy) if one]
        cpus = [cpu for one in held for cpu in one.cpus] if all(one.cpus for one in held) else []
        tasks = TASKS_PER_CORE * sum(one.cores for one in held)
        launch = self._charter.order.spec.launch
        if most and launch and launch.checkpoints.in_memory:
            most *= KEPT + 2  # The kernel counts those too, and the one that is being written.
        cgroup.limit(most and most + MEMORY_MARGIN, cpus or os.sched_getaffinity(0), tasks)

    def _memory(self) -> Bytes | None:
        record = self.account.record
        return memory_limit(self._charter.order.spec.request, record.placement, record.second_copy)

    def _signal_supervisor(self, number: signal.Signals) -> None:
        processes.send([self._pid] if self._pid else [], number)

    def _reap(self) -> None:
        try:
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if changed[0] != self._pid:
                    continue
                if os.WIFSTOPPED(changed[1]):
                    self._signal_supervisor(signal.SIGCONT)
                    # Someone who stops it again at once must not keep us here.
                    asyncio.get_running_loop().call_soon(self._reap)
                    break
                self._pid = None
        except ChildProcessError:
            self._pid, self._any_left = None, False
        self._changes.announce()
