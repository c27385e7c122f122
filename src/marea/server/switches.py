"""Switches nodes off and on, and sets their frequency, by the site's own commands.

The commands must be safe to repeat: a server that starts again repeats those that had not ended.
"""

import asyncio
import logging
import shlex
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from marea.backends.meters.machine import unusable
from marea.backends.site_command import failure_of
from marea.energy.messages import Asleep, Booting, Sleep, Wake, Woke
from marea.formats.values import fold_hosts
from marea.model.cluster import Cluster
from marea.model.job import JobId
from marea.model.units import MINUTE, Seconds
from marea.scheduling.events import Drained
from marea.server.job import Job
from marea.server.metering import OnThisMachine

if TYPE_CHECKING:
    from marea.server.queue import Queue

log = logging.getLogger("marea")

COMMAND_SECONDS = 2 * MINUTE
"""For a command that does not wait for a boot."""
AT_ONCE = 256
CLOCK_CHECK_SECONDS = 15 * MINUTE


class Lowered(Struct, frozen=True):
    """Where a job's frequency was set."""

    job: JobId
    nodes: tuple[str, ...]
    cpus: tuple[int, ...]
    gigahertz: float


class Switched(Struct):
    """What outlives the server."""

    down: dict[str, Literal["asleep", "booting"]] = {}
    going_down: set[str] = set()
    """Those whose `sleep_command` has not ended."""
    lowered: list[Lowered] = []
    """Until the highest frequency has been restored."""
    wake_command: str = ""
    """As it was when they went down, since the cluster file may no longer have one."""


def as_it_can_be_run(cluster: Cluster, remarks: list[str]) -> Cluster:
    """Without what a live server has no means to do, and with the cap on the local clock."""
    energy, nodes = cluster.energy, cluster.nodes
    if cluster.leasing and (energy.sleep_idle_nodes or energy.power_cap):
        remarks.append("sleep_idle_nodes and power_cap are ignored, since the nodes are Slurm's")
        energy = replace(energy, sleep_idle_nodes=False, power_cap=None)
    if cluster.sleeps and not energy.wake_command:
        remarks.append("nodes stay awake, since [energy] has no sleep_command and wake_command")
        energy = replace(energy, sleep_idle_nodes=False)
    if any(len(node.frequencies) > 1 for node in nodes) and not energy.frequency_command:
        remarks.append("frequencies stay as they are, since [energy] has no frequency_command")
        nodes = tuple(replace(node, frequencies=node.frequencies[:1]) for node in nodes)
    if not cluster.leasing and (fault := unusable(energy)):
        remarks.append(f"energy is not measured: {fault}")
    if cap := energy.power_cap:
        energy = replace(energy, power_cap=replace(cap, offset=time.localtime().tm_gmtoff))
    return replace(cluster, nodes=nodes, energy=energy)


def waits_for_power(cluster: Cluster, name: str) -> bool:
    """Whether only the engine may wake this node, because its boot must fit under the cap."""
    energy = cluster.energy
    may_sleep = any(node.name == name and node.can_sleep for node in cluster.nodes)
    return bool(energy.power_cap and cluster.sleeps and may_sleep and name not in energy.keep_awake)


class Switches:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._stored = queue.store.note("switched", Switched) or Switched()
        self.down = self._stored.down
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest: dict[str, asyncio.Task[None]] = {}
        """By node, so that its commands run in turn."""
        self._waking: set[str] = set()
        self._slots, self._tuning = asyncio.Semaphore(AT_ONCE), asyncio.Lock()
        self._tuned: dict[JobId, Lowered] = {}
        self._fresh = True
        self._clock: asyncio.TimerHandle | None = None

    def adopt(self) -> None:
        """Tell a new engine which nodes are down, and wake those that may no longer be."""
        queue, cluster = self._queue, self._queue.site.cluster
        for name in self.down.keys() - queue.metering.nodes.keys():
            del self.down[name]
        self._stored.wake_command = cluster.energy.wake_command or self._stored.wake_command
        if names := tuple(self.down):
            queue.tell(Asleep(names))
            if not cluster.sleeps:
                queue.tell(Drained(names))
        if queue.metering.floor_watts is not None:
            queue.metering.floor_watts += sum(map(self._against_idle, names))
        if queue.standby:
            return
        awake = set(cluster.energy.keep_awake if cluster.sleeps else names)
        awake -= queue.drained.keys()
        if due := tuple(name for name in names if self.down[name] == "booting" or name in awake):
            self._wake_unasked(due)
        if self._fresh:
            self._fresh = False
            self._repeat_unfinished()
        for job in queue.running():
            self.tune(job)
        self._watch_clock()

    def order(self, command: Sleep | Wake) -> None:
        """Note the change now, and carry it out once that is stored."""
        sleeping = isinstance(command, Sleep)
        going_down = self._stored.going_down
        (going_down.update if sleeping else going_down.difference_update)(command.nodes)
        self._set(command.nodes, "asleep" if sleeping else "booting")
        for name in command.nodes:
            # A standby server would not live to see the node boot, so the next server wakes it.
            if not self._queue.standby and (sleeping or name not in self._waking):
                self._waking.update(() if sleeping else (name,))
                self._queue.after_commit(partial(self._begin, name, sleeping))

    def resumed(self, names: Iterable[str]) -> None:
        """A node that failed to wake is tried again when it is put back in service."""
        cluster = self._queue.site.cluster
        if down := tuple(name for name in names if name in self.down):
            if not cluster.sleeps:
                self._queue.tell(Drained(down))
            self._wake_unasked(tuple(name for name in down if not waits_for_power(cluster, name)))

    def tune(self, job: Job) -> None:
        """After a job's start, resize or end: set what it holds now, and restore what it held."""
        if not self._queue.standby and (job.id in self._tuned or (job.run and job.run.gigahertz)):
            self._queue.after_commit(partial(self._retune, job))

    def close(self) -> None:
        for handle in (*self._tasks, self._clock):
            if handle:
                handle.cancel()

    def _wake_unasked(self, names: tuple[str, ...]) -> None:
        self._queue.tell(Booting(names))
        self.order(Wake(names))

    def _repeat_unfinished(self) -> None:
        """What the last server may have left half done."""
        queue, stored = self._queue, self._stored
        stored.going_down &= self.down.keys()
        for name in sorted(stored.going_down):
            queue.after_commit(partial(self._begin, name, True))
        running = {job.id for job in queue.running()}
        self._tuned = {held.job: held for held in stored.lowered if held.job in running}
        for restore in (True, False):
            for held in stored.lowered:
                if restore != (held is self._tuned.get(held.job)):
                    queue.after_commit(partial(self._begin_tuning, held, restore))

    def _keep(self) -> None:
        self._queue.store.set_note("switched", self._stored)
        self._queue.call_pass()

    def _begin(self, name: str, sleeping: bool) -> None:
        self._latest[name] = self._spawn(
            self._switch(name, sleeping, self._latest.get(name)), self._queue.stop_sleeping
        )

    async def _switch(self, name: str, sleeping: bool, before: asyncio.Task[None] | None) -> None:
        if before:
            await asyncio.wait([before])
        queue = self._queue
        energy, node = queue.site.cluster.energy, queue.metering.nodes.get(name)
        if sleeping:
            failure = await self._run(energy.sleep_command, [name], COMMAND_SECONDS)
            self._stored.going_down.discard(name)
            self._keep()
            if failure and self.down.get(name) == "asleep":
                # It may be half down, so it counts as up only once it has been woken.
                log.warning("%s did not go to sleep: %s", name, failure)
                queue.tell(Asleep((name,), refused=True))
                self._wake_unasked((name,))
            return
        patience = energy.wake_timeout or max(MINUTE, 3 * ((node and node.boot_seconds) or 0))
        failure = await self._run(self._stored.wake_command, [name], patience)
        self._waking.discard(name)
        if name not in queue.metering.nodes:
            return
        self._set((name,), "asleep" if failure else None)
        if failure:
            log.warning("%s did not wake, and is drained: %s", name, failure)
            queue.drained[name] = f"it did not wake: {failure}"
            queue.store.set_note("drained", queue.drained)
            queue.tell(Asleep((name,)))
            queue.tell(Drained((name,)))
            return
        queue.tell(Woke((name,)))
        if not queue.site.cluster.sleeps and name not in queue.drained:
            queue.tell(Drained((name,), False))

    def _set(self, names: Iterable[str], state: Literal["asleep", "booting"] | None) -> None:
        change = 0.0
        for name in names:
            change -= self._against_idle(name)
            self.down.pop(name, None)
            if state:
                self.down[name] = state
            change += self._against_idle(name)
        self._queue.metering.change_floor(change)
        self._keep()

    def _against_idle(self, name: str) -> float:
        node, state = self._queue.metering.nodes[name], self.down.get(name)
        watts = node.busy_watts if state == "booting" else node.floor_watts(state == "asleep")
        return (watts or 0.0) - node.floor_watts(False)

    def _retune(self, job: Job) -> None:
        backend, run = self._queue.backend, job.run
        before, now = self._tuned.pop(job.id, None), None
        if run and run.gigahertz and job.allocations[-1].end is None:
            cpus = backend.cpus_of(job.id) if isinstance(backend, OnThisMachine) else ()
            nodes = tuple(share.node for share in run.allocation)
            now = self._tuned[job.id] = Lowered(job.id, nodes, cpus, run.gigahertz)
        if before and before != now:
            self._begin_tuning(before, restore=True)
        if now and before != now:
            self._stored.lowered.append(now)
            self._keep()
            self._begin_tuning(now, restore=False)

    def _begin_tuning(self, held: Lowered, restore: bool) -> None:
        on_error = partial(self._queue.faults.note, "setting a frequency")
        self._spawn(self._set_frequency(held, restore), on_error)

    async def _set_frequency(self, held: Lowered, restore: bool) -> None:
        queue, most = self._queue, None if restore else held.gigahertz
        groups: dict[float, list[str]] = {}
        for node in filter(None, map(queue.metering.nodes.get, held.nodes)):
            if len(node.frequencies) > 1:
                groups.setdefault(node.frequency_for(most) or 0, []).append(node.name)
        variables = {"MAREA_JOB_ID": str(held.job), "MAREA_CPUS": ",".join(map(str, held.cpus))}
        async with self._tuning:  # so that one job's restoring comes before the next one's setting
            for gigahertz, group in groups.items():
                words, line = [fold_hosts(group), f"{gigahertz:g}"], queue.site.cluster.energy
                failure = await self._run(line.frequency_command, words, COMMAND_SECONDS, variables)
                if failure:
                    log.warning("job %s: cannot set %s to %s GHz: %s", held.job, *words, failure)
        if restore:
            self._stored.lowered.remove(held)
            self._keep()

    async def _run(
        self,
        line: str | None,
        words: list[str],
        patience: Seconds,
        variables: dict[str, str] | None = None,
    ) -> str | None:
        """Why it failed, if it did. It runs in the folder of the cluster file."""
        if not line:
            return "the cluster file has no command for that"
        file = self._queue.site.settings.cluster_file
        folder = Path(file).parent if file else None
        async with self._slots:
            return await failure_of([*shlex.split(line), *words], folder, patience, variables or {})

    def _watch_clock(self) -> None:
        """A cap follows the local time through a change to or from summer time."""
        queue, site = self._queue, self._queue.configured
        if self._clock:
            self._clock.cancel()
        cap = site.cluster.energy.power_cap
        if cap and cap.offset != time.localtime().tm_gmtoff:
            queue.reload(replace(site, cluster=as_it_can_be_run(site.cluster, [])))
        elif cap and len(cap.steps) > 1:
            loop = asyncio.get_running_loop()
            self._clock = loop.call_later(CLOCK_CHECK_SECONDS, self._watch_clock)

    def _spawn(
        self, work: Coroutine[Any, Any, None], on_error: Callable[[BaseException], None]
    ) -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                on_error(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
        return task
