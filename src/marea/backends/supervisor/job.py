"""A supervisor's life: launch the job, obey the server, end everything, record the end."""

import asyncio
import os
import signal
import socket
import time
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from marea.backends import environment, event_loop, patterns, processes
from marea.backends.folder import Charter, JobFolder
from marea.backends.scratch import ScratchFolder, for_the_job
from marea.backends.standins import install
from marea.backends.standins.options import LaunchOptions
from marea.backends.supervisor import calls, script, signalled, streams, swap
from marea.backends.supervisor.changes import Changes
from marea.backends.supervisor.children import Child, Children, Context
from marea.backends.supervisor.last_save import REQUEUED, LastSave
from marea.backends.supervisor.launch import Launch
from marea.backends.supervisor.limits import Limits, memory_limit
from marea.backends.supervisor.output_watch import OutputWatch
from marea.backends.supervisor.rehearsal import Inspection
from marea.backends.supervisor.resize import Resizing
from marea.backends.supervisor.runtimes import Door, Runtimes
from marea.backends.supervisor.saves import Saves
from marea.backends.supervisor.servers import Servers
from marea.backends.supervisor.starter import SHUTDOWN_SIGNALS, CannotRun, Starter, locate
from marea.backends.supervisor.succession import Bequest
from marea.backends.supervisor.transfer import Abandon
from marea.model.errors import InputError
from marea.model.job import JobState, Kind, Mechanism
from marea.protocol import runtime
from marea.protocol import supervisor as protocol
from marea.protocol.supervisor import LEASE_ENDS, Abandoned, Exited, Record, ToSupervisor

STOP_GRACE_SECONDS = 5.0
"""From TERM to KILL, for a job that is cancelled or over a limit."""
LEFTOVER_GRACE_SECONDS = 1.0
"""Likewise for what a finished job has left behind."""
RECHECKS = 3
"""How often one resize is tried again because another variable has changed outside the state."""
SHUTTING_DOWN = "its supervisor was told to stop, as when the machine shuts down"
"""Whether that fails the job or requeues it is for the server to say."""


def supervise(charter: Charter, folder: JobFolder, control: socket.socket) -> NoReturn:
    async def live() -> NoReturn:
        await Job(charter, folder, control).run()
        # Taking the interpreter apart would cost more than all the rest of a short job.
        os._exit(0)

    event_loop.new_event_loop().run_until_complete(live())


class Job:
    def __init__(self, charter: Charter, folder: JobFolder, control: socket.socket) -> None:
        spec = charter.order.spec
        assert spec.launch is not None
        self.id = charter.order.job
        self.charter = charter
        self.folder = folder
        self.record = Record(protocol.VERSION, os.getpid(), charter.placement, charter.order.since)
        self.owns_job = charter.order.will is None
        """False in an heir, until the job is handed to it."""
        self.script = spec.launch.script or ""
        self.variables: dict[str, str] = {}
        """The environment with which its script or command is started."""
        self.resizable = spec.request.kind in (Kind.MALLEABLE, Kind.EVOLVING)
        self.sizes = [charter.placement.ranks]
        """All that it has had."""
        self.launches: list[Launch] = []
        self.reruns = 0
        """How often `--retries` has had its script run again in this attempt."""
        self.arriving = 0
        """The launches that wait to start."""
        self.ending = False
        self.last_complaint: str | None = None
        """Of a stand-in: the likely cause if the script then fails."""
        self.spoiled: str | None = None
        """Why its result is wrong, if that has come to light after a resize."""
        self.changes = Changes()
        self.children = Children(charter.mark, self.changes)
        self.starter = Starter(folder.path, self.children, self.changes)
        self.runtimes = Runtimes(self)
        self.saves = Saves(self)
        self.output = OutputWatch(partial(self.stop, JobState.FAILED))
        self.outputs: tuple[int, ...] = ()
        """The descriptors of the job's own standard output and error, once they are open."""
        self.last_save = LastSave(self)
        self.was_warned = False
        """It has been sent the signal of `--signal`."""
        warning = spec.launch.warning_signal
        alarm = (
            (warning.seconds_before, lambda: self.in_background(self._warn())) if warning else None
        )
        self.limits = Limits(spec.request, self.stop, self.last_save.at_limit, alarm)
        self._submitted = spec.launch
        self._servers = Servers(control, self._obey, lambda: self.record)
        self._tasks: set[asyncio.Task[None]] = set()
        self._shell: Child | None = None
        self._scratch: ScratchFolder | None = None
        self._stderr: int | None = None
        self._status: int | None = None
        self._hold = False
        self._is_requeued = False
        """Its user has requeued it, so it will run again however this attempt ends."""
        self._verdict: tuple[JobState, str | None] | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._servers.open()
        leased = bool(self.charter.placement.hosts)
        told = (JobState.FAILED, LEASE_ENDS) if leased else (JobState.PENDING, SHUTTING_DOWN)
        for number in SHUTDOWN_SIGNALS:
            loop.add_signal_handler(number, self.last_save.at_shutdown, *told)
        event_loop.call_on_jump(self.publish)
        self.folder.keep_pulse()
        self.in_background(self._run_script())
        await self.changes.until(lambda: self.ending)
        for launch in self.launches:
            launch.on_term(runtime.TERM_EXIT)
        await self.children.end_all(STOP_GRACE_SECONDS if self._verdict else LEFTOVER_GRACE_SECONDS)
        await self.changes.until(lambda: not self._tasks, STOP_GRACE_SECONDS)
        state, reason = self._verdict or self._judge()
        may_resume = self.owns_job and state not in (JobState.COMPLETED, JobState.RUNNING)
        notes = self.saves.keep_scratch_outputs() if may_resume else []
        if self._scratch:
            self._scratch.release()
        self.output.finish()
        if self.output.loss and state not in (JobState.CANCELLED, JobState.TIMEOUT):
            state, reason = self._verdict = JobState.FAILED, self.output.loss
            self._status = self._status or 1
        if state is JobState.RUNNING or not self.owns_job:
            self.publish(end=Exited(self.id, time.time(), JobState.RUNNING, None))
            return
        if reason == REQUEUED and not self._is_requeued:  # It was cancelled meanwhile.
            state, reason = JobState.CANCELLED, None
        if self._verdict and self._stderr is not None and reason != REQUEUED:
            because = f": {reason}" if reason else ""
            fate = "was stopped" if reason in (LEASE_ENDS, SHUTTING_DOWN) else _FATES[state]
            fate = "cannot resume" if self._hold else fate
            streams.tell(self._stderr, f"marea: job {self.id} {fate}{because}\n")
        if self._is_requeued:
            notes.append(f"job {self.id} was requeued")
        for note in notes + self.saves.tidy(state):
            if self._stderr is not None:
                streams.tell(self._stderr, f"marea: {note}\n")
        if self.last_save.cause and state is not JobState.COMPLETED:
            # A program exits with 0 once it is saved, and that must not pass for success.
            self._status = self._status or 128 + signal.SIGTERM
        if state is not JobState.COMPLETED and self._stderr is not None and not self._hold:
            by_itself = state is JobState.PENDING or reason == LEASE_ENDS or self._is_requeued
            streams.tell(self._stderr, self.saves.advice(requeued=by_itself))
        # What ran on other hosts was not measured, and a part would pass for the whole.
        whole = self.runtimes.network_address is None and not self.charter.order.will
        usage = (self.limits.cpu_seconds(), self.limits.peak_memory()) if whole else (None, None)
        # A path that a reason names may hold bytes that are not text.
        reason = reason and os.fsencode(reason).decode(errors="replace")
        end = Exited(self.id, time.time(), state, self._status, reason, *usage)
        self.publish(end=replace(end, hold=self._hold))

    def stop(self, state: JobState, reason: str | None) -> None:
        """End the job for this cause, unless it is ending already."""
        if not self.ending:
            # Whatever goes wrong while it is being saved, that is not why it ends.
            if (cause := self.last_save.cause) and state is JobState.FAILED and not self.spoiled:
                if reason and reason != cause.reason and self._stderr is not None:
                    streams.tell(self._stderr, f"marea: warning: {reason}\n")
                state, reason = cause.state, cause.reason
            self._verdict = state, reason
            self.ending = True
            self.changes.announce()

    @property
    def winds_up(self) -> bool:
        """It is ending, or is being saved in order to end, so nothing new may begin in it."""
        return self.ending or self.last_save.cause is not None

    @property
    def has_run_before(self) -> bool:
        """It was requeued, or its script is being retried, so it may meet what it left then."""
        return self.charter.order.attempt > 0 or self.reruns > 0

    @property
    def scratch_path(self) -> str:
        """The value of `$SLURM_TMPDIR`."""
        assert self._scratch is not None
        return for_the_job(self._scratch.path)

    @property
    def script_pid(self) -> int | None:
        return self._shell.process.pid if self._shell else None

    def hold(self, reason: str) -> None:
        """End this attempt, and have the server hold the job until its user releases it."""
        self._hold |= not self.ending
        self.stop(JobState.PENDING, reason)

    def note_change(self) -> None:
        """A launch, or what its program is doing, has changed."""
        self.changes.announce()
        self.saves.review()
        refusals = [launch.checker.refusal for launch in self.launches]
        if self.record.refusal and refusals and not any(refusals):
            self.publish(refusal=None)  # The script has gone on to another program.
        if self.resizable and not self.ending and not self.record.also_held:
            blocked_by = self._blocked_by()
            stepping = any(launch.current and launch.current.stepping for launch in self.launches)
            was = self.record.has_stepped, self.record.blocked_by
            if (stepping or self.record.has_stepped) and was != (True, blocked_by):
                self.publish(has_stepped=True, blocked_by=blocked_by)

    def commit(self, request: protocol.Resize) -> None:
        self.sizes.append(request.placement.ranks)
        self.publish(
            generation=request.generation,
            placement=request.placement,
            also_held=self.record.placement,
        )

    def report(self, message: protocol.FromSupervisor) -> None:
        self._servers.send(message)

    async def _run_script(self) -> None:
        try:
            # Once this is written, no server launches the job again.
            self.folder.write_record(self.charter.stamp(self.record), first=True)
            context = self._open_context()
            self.saves.prepare()
            self._update_memory_limit()
            self.limits.set_time_limit(self.charter.order.time_limit)
            self._status = await self._run_in(context)
        except (InputError, OSError) as error:
            self._status = error.status if isinstance(error, CannotRun) else 1
            self.stop(JobState.FAILED, str(error))
        self.ending = True

    async def _run_in(self, context: Context) -> int:
        command = list(self._submitted.command)
        if self._submitted.script is not None:
            path = self.folder.path / "script"
            path.write_text(self.script, encoding="utf-8")
            command = script.command(self.script, path, command, Path(self.charter.home, "bin"))
        elif os.path.basename(command[0]) in install.LAUNCHERS:
            self.script = " ".join(command)
        else:
            return await Launch(self, LaunchOptions(command), context).run()
        locate(command[0], context)
        while (status := await self._run_shell(command, context)) and self._may_rerun():
            context = await self._prepare_rerun(status, context)
        return status

    def _may_rerun(self) -> bool:
        """A script and its launches draw on the same retries, so the two never multiply."""
        wanted = self.saves.settings.retries and not (self.winds_up or self.spoiled)
        return bool(wanted) and self.saves.spend_retry()

    async def _prepare_rerun(self, status: int, context: Context) -> Context:
        """End what the failed script has left running, and give the context of its next run."""
        await self.children.end_all(LEFTOVER_GRACE_SECONDS)
        await self.changes.until(lambda: not (self.launches or self.record.also_held))
        saves, cause = self.saves, f"the script exited with code {status}"
        streams.tell(
            context.stderr,
            f"marea: {cause}; running it again (retry {saves.retries_used} of {saves.retries})\n",
        )
        saves.record_recovery(None, cause)
        saves.rewind_script()
        self.reruns, self.last_complaint = self.reruns + 1, None
        if streams.is_file(context.stdin):
            os.lseek(context.stdin, 0, os.SEEK_SET)
        count = {"SLURM_RESTART_COUNT": str(self.charter.order.attempt + self.reruns)}
        return replace(context, environment={**context.environment, **count})

    async def _run_shell(self, command: list[str], context: Context) -> int:
        if self.ending:
            return 128 + signal.SIGTERM
        shell = self._shell = self.starter.spawn(
            command, context, self.record.placement.here().cpus
        )
        await self.changes.until(lambda: shell.status is not None)
        assert shell.status is not None
        await self.last_save.judge_exit(shell.status)
        return shell.status

    def _open_context(self) -> Context:
        order, submitted = self.charter.order, self._submitted
        if not os.path.isdir(submitted.workdir):
            raise InputError(f"the working folder {submitted.workdir} does not exist")
        self._scratch = self._make_scratch()
        home, nodefile = Path(self.charter.home), self._write_nodefile()
        variables = environment.of_job(
            order, self.record.placement, home, nodefile, self._scratch.path
        )
        door = Door(lambda peer, pid: self.in_background(calls.answer(self, peer, pid)))
        variables[install.ADDRESS] = door.name
        if self._takes_direct_calls():
            variables[install.DIRECT_VARIABLE] = f"{os.getpid()}:{home / 'bin' / install.DIRECT}"
        self.variables = variables
        if submitted.umask is not None:
            os.umask(submitted.umask)
        if submitted.default_output:
            stdout = self._stderr = self._open_default_output()
        else:
            stdout = self._stderr = self._open_named_output(submitted.output)
        output = patterns.expand(submitted.output, order)
        if submitted.error and patterns.expand(submitted.error, order) != output:
            self._stderr = self._open_named_output(submitted.error)
        self.outputs = stdout, self._stderr
        self.output.add(*self.outputs)
        stdin = streams.open_input(patterns.expand(submitted.input or os.devnull, order))
        return Context(submitted.workdir, variables, submitted.umask, stdin, stdout, self._stderr)

    def _takes_direct_calls(self) -> bool:
        """Whether a program that becomes a launch keeps the cores and signals that it had."""
        warning = self._submitted.warning_signal
        is_signalled = self.saves.by_signal or (warning and not warning.script_only)
        is_serial = self.record.placement.ranks == 1 and not self.resizable
        # A script that is itself the program has another path at each attempt, so cannot resume.
        is_shell = bool(self.script) and script.is_for_a_shell(self.script)
        return is_shell and is_serial and not is_signalled

    def _make_scratch(self) -> ScratchFolder:
        if chosen := self.charter.order.scratch:
            with suppress(OSError):
                return ScratchFolder(chosen)
        # A job that needs no scratch folder must not fail because /tmp is full.
        return ScratchFolder(str(self.folder.path / "scratch"))

    def _open_default_output(self) -> int:
        order = self.charter.order
        path = patterns.expand(self._submitted.output, order)
        if number := order.will.output_number if order.will else order.output_number:
            stdout = streams.open_output(patterns.numbered(path, number), append=True)
        else:
            stdout, number = streams.create_output(path)
        self.publish(output_number=number)
        return stdout

    def _open_named_output(self, pattern: str) -> int:
        order, asked = self.charter.order, self._submitted.append
        return streams.open_output(
            patterns.expand(pattern, order),
            append=asked or order.attempt > 0 or order.will is not None,
            shared=asked,
            shared_since=patterns.shared_since(pattern, order),
        )

    def _write_nodefile(self) -> Path:
        path = self.folder.path / "nodes"
        path.write_text(environment.nodefile_text(self.record.placement))
        return path

    def _judge(self) -> tuple[JobState, str | None]:
        if self.spoiled:
            self._status = self._status or 1
            return JobState.FAILED, self.spoiled
        if self._status == 0:
            return JobState.COMPLETED, None
        assert self._status is not None
        reason = f"it exited with code {self._status}"
        with suppress(ValueError):
            reason += f", as after {signal.Signals(self._status - 128).name}"
        if self.reruns:
            reason += f", after its script had been run {self.reruns + 1} times"
        return (
            JobState.FAILED,
            f"{reason} ({self.last_complaint})" if self.last_complaint else reason,
        )

    async def _warn(self) -> None:
        warning = self._submitted.warning_signal
        assert warning is not None
        if warning.name != self.saves.settings.signal:
            await self.last_save.save_before_warning(self.limits.seconds_left() / 2)
            self.was_warned = True
        number = signal.Signals[f"SIG{warning.name}"]
        if warning.script_only and self._shell:
            processes.send([self._shell.process.pid] if self._shell.status is None else [], number)
            return
        for launch in self.launches:
            if launch.current:
                launch.current.signal_programs(number)

    def _obey(self, request: ToSupervisor) -> None:
        match request:
            case protocol.Cancel():
                self._is_requeued = False
                self.stop(JobState.CANCELLED, None)
            case protocol.SetTimeLimit(seconds):
                self.limits.set_time_limit(seconds)
                self.changes.announce()
            case protocol.Reply():
                for launch in self.launches:
                    launch.steering.reply(request)
            case protocol.Checkpoint(requeue=True):
                self._is_requeued = True
                self.last_save.at_requeue()
            case protocol.Checkpoint():
                self.saves.ask(request)
            case protocol.Resize(generation) if generation > self.record.last_requested:
                self._begin_resize(request)

    def _blocked_by(self) -> str | None:
        if not self.resizable:
            return "it was not submitted as malleable"
        if len(self.launches) > 1:
            return "it is running several launches at once"
        if not self.launches:
            return "its script is between launches"
        (launch,) = self.launches
        if launch.bound_to:
            return "it has resumed from a checkpoint that is known to be sound only at this size"
        if not launch.follows_job:
            return "its launch names its own number of ranks"
        if launch.checker.refusal:
            return launch.checker.refusal
        if not (launch.current and launch.current.stepping):
            return self.saves.not_stepping
        return None

    def _begin_resize(self, request: protocol.Resize) -> None:
        busy = "another resize is under way" if self.record.also_held else None
        if obstacle := "the job is ending" if self.winds_up else busy or self._blocked_by():
            failure = Abandoned(self.id, request.generation, obstacle)
            self.publish(last_requested=request.generation, outcome=failure)
            return
        self.launches[0].resizing = True
        self.launches[0].steering.begin_resize(request.placement)
        self.publish(last_requested=request.generation, also_held=request.placement)
        self.in_background(self._resize(self.launches[0], request))

    async def _resize(self, launch: Launch, request: protocol.Resize) -> None:
        await self.changes.until(lambda: not (launch.checkpointer.busy or launch.checker.busy))
        # An heir is started once for each order, so there a doubt waits for the next one.
        for tries_left in reversed(range(1 if request.placement.by_heir else RECHECKS)):
            try:
                outcome = await self._carry_out(launch, request)
                break
            except Abandon as failure:
                outcome = Abandoned(self.id, request.generation, failure.reason, failure.size_unfit)
                if not (failure.doubts and tries_left):
                    if not self.last_save.cause:
                        launch.refusals.tell(failure, request.placement.ranks)
                    break
        if outcome is None:
            launch.resizing = False
            return
        if isinstance(outcome, protocol.Committed):
            with suppress(OSError):
                self._write_nodefile()
            # The script, and whatever else it has started, leave the cores that are given back.
            ranks = launch.current.child.family() if launch.current else []
            others = set(self.children.everyone()).difference(ranks)
            processes.bind(others, request.placement.here().cpus or os.sched_getaffinity(0))
        launch.resizing = False
        blocked_by = launch.checker.refusal or self.record.blocked_by
        self.publish(also_held=None, outcome=outcome, blocked_by=blocked_by)
        self.note_change()

    async def _carry_out(
        self, launch: Launch, request: protocol.Resize
    ) -> protocol.Committed | Abandoned | None:
        """None if the job has gone to an heir. Raises `Abandon` if it goes on as it was."""
        checker = launch.checker
        if self.winds_up:
            raise Abandon("the job is ending")
        if request.placement.by_heir:
            await checker.clear_resize(request.placement)
            await Bequest(self, launch, request).leave()
            return None
        if self.saves.by_signal:
            outcome = await signalled.resize(self, launch, request)
            if isinstance(outcome, protocol.Committed):
                checker.note_resize(None, request.placement.ranks)
            return outcome
        if request.mechanism is Mechanism.SWAP:
            inspection = None
            if checker.enabled:
                await checker.clear_resize(request.placement)
                inspection = await Inspection(self, launch, checker.next_number()).run()
            outcome = await swap.swap(self, launch, request)
            if isinstance(outcome, protocol.Committed):
                checker.note_resize(inspection, request.placement.ranks)
            return outcome
        return await Resizing(self, launch, request).run()

    def _update_memory_limit(self) -> None:
        request, record = self.charter.order.spec.request, self.record
        self.limits.memory = memory_limit(request, record.placement, record.second_copy)

    def publish(self, **changes: object) -> None:
        self.record = replace(self.charter.stamp(self.record), **changes)
        self._update_memory_limit()
        # A full disk must not end the job, and a server that is listening is told anyway.
        with suppress(OSError):
            self.folder.write_record(self.record, heard=self._servers.any)
        self.report(self.record)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if error := task.exception():
                traceback.print_exception(error)
                self.stop(JobState.FAILED, f"its supervisor failed: {error!r}")
            self.changes.announce()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)


_FATES = {
    JobState.CANCELLED: "was cancelled",
    JobState.TIMEOUT: "was stopped",
    JobState.FAILED: "failed",
    JobState.PENDING: "was stopped, and will resume",
}
