"""One `srun` line of a job: a command, and the generations that run it one after another."""

import asyncio
import os
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends import environment, launchers, processes, sandbox
from marea.backends.launchers import Launcher
from marea.backends.standins import install
from marea.backends.standins.options import LaunchOptions
from marea.backends.supervisor import hosts, seats, stragglers, streams, swap
from marea.backends.supervisor.checker import Checker
from marea.backends.supervisor.checkpointer import Checkpointer
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.recovery import Recovery
from marea.backends.supervisor.redirections import Redirections
from marea.backends.supervisor.refusals import Refusals
from marea.backends.supervisor.starter import SHUTDOWN_SIGNALS, CannotRun, Plan, Rehearsing
from marea.backends.supervisor.steering import Steering
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Placement

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

INSIDE_A_LAUNCH = runtime.GENERATION
_PER_GENERATION = (
    *(runtime.WEIGHTS, runtime.BALANCE, runtime.ACTIVE),
    *(runtime.EVIDENCE, runtime.REHEARSAL, runtime.DRAWS),
)
"""A job that was submitted from inside another must not inherit these."""
DEAF_SECONDS = 30.0
"""Python runs the runtime's handler of SIGTERM only between two instructions, so ranks that hang in
an MPI call never obey. They are killed this long after their `srun` got the signal."""
FIRST_LOOK_SECONDS = 0.02
LAST_LOOK_SECONDS = 5.0
"""Ranks are searched for their MPI library at intervals that grow from the one to the other."""


class Launch:
    def __init__(self, job: "Job", options: LaunchOptions, context: Context) -> None:
        self.options = options
        self.context = context
        self.token = os.urandom(16).hex()
        self.current: Generation | None = None
        self.incoming: Generation | None = None
        self.rehearsal: Generation | None = None
        self.follows_job = True
        """It has all of the job's ranks, however many those are."""
        self.bound_to: int | None = None
        """The number of ranks that its checkpoint needs, if the job was given another."""
        self.seats: list[seats.Seat] = []
        self.gpus: list[str] = []
        self.resizing = False
        self.stopped = False
        self.lost: str | None = None
        """Why no generation took over from one that had retired."""
        self.had_company = False
        """Another launch has run beside it."""
        self.checkpointer = Checkpointer(job, self)
        self.redirections = Redirections(job, self)
        self.refusals = Refusals(job.id, context.stderr)
        self.checker = Checker(job, self)
        self.steering = Steering(job, self)
        self._first: Generation | None = None
        self._has_started = False
        self._job = job
        self._on_term = job.folder.path / f"on-term.{os.urandom(6).hex()}"
        self._launcher: Launcher | None = None
        stdin = context.stdin
        self._input_offset = os.lseek(stdin, 0, os.SEEK_CUR) if streams.is_file(stdin) else None

    @property
    def first_setup_seconds(self) -> float:
        return self._first.setup_seconds if self._first else 0.0

    @property
    def date_of_first_step(self) -> float:
        entered = self._first and self._first.entered
        return time.time() - (clock.awake() - entered.time if entered else 0.0)

    async def run(self) -> int:
        """The exit status of the last generation. Raises InputError if there can be no first."""
        job = self._job
        job.arriving += 1
        job.changes.announce()
        try:
            await job.changes.until(lambda: self.stopped or job.ending or self._may_start())
        finally:
            job.arriving -= 1
        if self.stopped or job.ending:
            return 128 + signal.SIGTERM
        job.launches.append(self)
        for launch in job.launches:
            launch.had_company |= len(job.launches) > 1
        try:
            status = await self._run_generations()
            if status == 0 and job.script and not (job.winds_up or self.stopped):
                job.saves.place.launches.finish(self.checkpointer.match.name)
            return status
        finally:
            if not job.winds_up:
                self.checkpointer.scratch_outputs.ended = time.time()
            self.redirections.close()
            job.launches.remove(self)
            with suppress(OSError):
                self._on_term.unlink()
            job.note_change()

    def signal(self, number: int) -> None:
        """Pass on a signal that the stand-in got."""
        if number not in (signal.SIGUSR1, signal.SIGUSR2):
            self.stopped = True
            self._job.changes.announce()
        if self.current:
            self._job.children.segments.note()
            if not self.stopped:
                self.current.signal_programs(number)
                return
            self.on_term(runtime.TERM_EXIT)
            if number in SHUTDOWN_SIGNALS and self.current.channel:
                asyncio.get_running_loop().call_later(DEAF_SECONDS, self._kill_if_running)
            self.current.signal_far_ranks(number)
            if ranks := self.current.rank_pids():
                processes.send(ranks, number)
            else:
                # A launcher on this host alone is deaf to SIGTERM, and has started nothing yet.
                far = self.current.far_ranks
                processes.send(self.current.child.family(), number if far else signal.SIGKILL)

    def on_term(self, answer: str) -> None:
        """Tell the ranks what to do about SIGTERM; see `runtime.ON_TERM`."""
        with suppress(OSError):
            self._on_term.unlink(missing_ok=True)
            self._on_term.symlink_to(answer)

    def _kill_if_running(self) -> None:
        if self in self._job.launches:
            self.kill()

    def kill(self) -> None:
        self.stopped = True
        self._job.changes.announce()
        if self.current:
            self._job.children.segments.note()
            processes.send(self.current.child.family(), signal.SIGKILL)

    async def start(
        self,
        number: int,
        placement: Placement,
        *,
        resumed: bool,
        rehearsing: Rehearsing | None = None,
    ) -> Generation:
        if rehearsing:
            return await self._start_rehearsal(number, placement, rehearsing)
        self.seats, gpus = self._choose(placement)
        self.gpus = gpus or []
        everyone, told = swap.with_spares(self._job, self, placement)
        told = self._variables(placement, len(self.seats), gpus) | told
        told |= self.steering.variables(placement)
        generation = await self._start(number, placement, everyone, told, resumed=resumed)
        generation.size, generation.can_swap = len(self.seats), runtime.ACTIVE in told
        return generation

    async def _start_rehearsal(
        self, number: int, placement: Placement, rehearsing: Rehearsing
    ) -> Generation:
        """Its ranks take turns on the cores of `placement`, if they are more than those."""
        (own, gpus), ranks = self._choose(placement), rehearsing.ranks
        everyone = [own[rank * len(own) // ranks] for rank in range(ranks)]
        told = self._variables(placement, ranks, gpus)
        if ranks == len(own):
            told |= self.steering.variables(placement)
        # It shares its cores with the real generation, and must start and submit nothing real.
        told = {**launchers.settings(oversubscribed=True, overlapping=True), **told}
        told |= {runtime.REHEARSAL: "1", "MAREA_HOME": os.devnull, install.ADDRESS: ""}
        if rehearsing.draws:
            told[runtime.DRAWS] = str(rehearsing.draws)
        generation = await self._start(
            number, placement, everyone, told, resumed=True, shadow=rehearsing.shadow
        )
        generation.rehearses = True
        return generation

    async def _start(
        self,
        number: int,
        placement: Placement,
        everyone: list[seats.Seat],
        variables: dict[str, str],
        *,
        resumed: bool,
        shadow: Path | None = None,
    ) -> Generation:
        job, size = self._job, len(everyone)
        spans = bool(hosts.elsewhere(placement, everyone))
        if (size > 1 or spans) and self._launcher is None:
            self._launcher = await job.starter.launcher_for(self.options.command, self.context)
        if self.stopped or job.ending:
            raise CannotRun("the launch was stopped", 128 + signal.SIGTERM)
        command, evidence, cover = self.options.command, None, None
        if self.checker.enabled:
            evidence = job.folder.path / f"evidence.{os.urandom(6).hex()}"
            variables[runtime.EVIDENCE] = str(evidence)
        if shadow and evidence:
            command = sandbox.command(command, shadow, [evidence])
        elif resumed and self.checker.findings.needs_cover:
            cover = Path(tempfile.mkdtemp(prefix="cover.", dir=job.folder.path))
            own = [job.folder.path, self.checkpointer.shelf.folder]
            command = sandbox.command(command, cover, own, lifts=True)
        variables[runtime.ON_TERM] = str(self._on_term)
        variables |= runtime.environment(
            job.runtimes.address, self.token, number, size, resumed=resumed
        )
        context = replace(self.context, environment=self.checkpointer.variables(variables))
        door = job.runtimes.open_to_network() if spans else None
        label, scratch = self.options.label, job.charter.order.scratch
        plan = Plan(number, command, placement, everyone, job.resizable, label, door, scratch)
        launcher = self._launcher if size > 1 or spans else None
        generation = await self._spawn(plan, launcher, context, resumed=resumed)
        generation.evidence, generation.cover = evidence, cover
        self.checker.brief(generation)
        return generation

    async def _spawn(
        self, plan: Plan, launcher: Launcher | None, context: Context, *, resumed: bool
    ) -> Generation:
        job = self._job
        first, self._has_started = not self._has_started, True
        # A launcher passes output on when it likes, so only marks tell how far that has come.
        # In a file that others append to, only the relay's count tells which bytes are this job's.
        is_tracked = bool(launcher) or streams.is_shared(context.stdout) or job.saves.expected
        transcripts = self.redirections.by_destination
        if first and not (
            resumed or transcripts or (is_tracked and streams.is_file(context.stdout))
        ):
            streams.note_direct_writer(context.stdout)
            return job.starter.start(plan, launcher, context, None)
        relay = streams.Relay(
            context,
            job.changes,
            job.output.note_failure,
            transcripts,
            labelled=bool(launcher and plan.label),
        )
        if not resumed or self.checkpointer.stopper:
            relay.pass_through()
        try:
            with ExitStack() as stack:
                stack.callback(relay.close_inlets)
                stdin = os.dup(context.stdin) if first else self._input_again()
                stack.callback(os.close, stdin)
                return job.starter.start(plan, launcher, replace(context, stdin=stdin), relay)
        except (CannotRun, OSError):
            await relay.finish()
            raise

    async def dispose(self, generation: Generation) -> None:
        """Kill what is left of a generation, and pass on the last of its output."""
        # At a job's end all processes get their time to answer TERM.
        if not (self._job.ending and generation is self.current):
            await self._job.children.kill(generation.child)
        if generation.relay:
            await generation.relay.finish()
        self._job.runtimes.drain()
        if generation.channel:
            generation.channel.close()
        self.checker.see_off(generation)
        if generation.cover and generation.ended:
            sandbox.remove(generation.cover)
            generation.cover = None

    async def _run_generations(self) -> int:
        job = self._job
        self.follows_job = seats.follows_job(self.options, job.sizes, job.script)
        recovery = Recovery(job, self)
        if will := job.charter.order.will:
            # It brings in the supervisor's side of a resize, which knows this module.
            from marea.backends.supervisor.succession import inherit

            await inherit(job, self, will)
        else:
            await recovery.begin()
        self._first = self.current
        while True:
            assert self.current is not None
            job.note_change()
            await asyncio.gather(
                self._watch_library(self.current),
                stragglers.watch(self.current, job.changes, self.context.stderr),
                self.checkpointer.tend(self._is_over),
                self.checker.tend(self._is_over),
                job.last_save.save_ahead(self, self._is_over),
            )
            last = self.current
            await self.dispose(last)
            job.note_change()
            if job.spoiled or not await recovery.follow(last):
                break
        await job.last_save.hold_back(self, last)
        if cause := last.mismatch or self.lost:
            raise CannotRun(cause, 1)
        if last.can_swap and not last.channel and last.child.status == 0:
            streams.tell(self.context.stderr, swap.NO_STATE)
        assert last.child.status is not None
        return last.child.status

    def _is_over(self) -> bool:
        assert self.current is not None
        return not self.resizing and (self.current.ended or self.current.mismatch is not None)

    async def _watch_library(self, first: Generation) -> None:
        """A program that imports marea checks its own world; any other is checked from outside."""
        wait = FIRST_LOOK_SECONDS
        while first.launcher and wait < LAST_LOOK_SECONDS:
            settled = await self._job.changes.until(lambda: first.ended or first.channel, wait)
            if settled or first.check_library():
                self._job.changes.announce()
                return
            wait *= 1.05

    def _may_start(self) -> bool:
        job = self._job
        if job.record.also_held or job.winds_up:
            return False
        # A launch from within another would wait for ever for its parent's cores.
        if not self.options.exclusive or INSIDE_A_LAUNCH in self.context.environment:
            return True
        self.follows_job = seats.follows_job(self.options, job.sizes, job.script)
        wanted, gpus = self._choose(job.record.placement)
        busy = {core for other in job.launches for seat in other.seats for core in seat.cores}
        busy_gpus = {gpu for other in job.launches for gpu in other.gpus}
        free = all(busy.isdisjoint(seat.cores) for seat in wanted)
        return free and busy_gpus.isdisjoint(gpus or ())

    def _choose(self, placement: Placement) -> tuple[list[seats.Seat], list[str] | None]:
        others = [launch for launch in self._job.launches if launch is not self]
        ranks = placement.ranks if self.follows_job else self.bound_to or self.options.ranks
        chosen = seats.choose(placement, ranks, self.options, [s for o in others for s in o.seats])
        busy_gpus = [gpu for other in others for gpu in other.gpus]
        return chosen, seats.choose_gpus(placement, len(chosen), self.options, busy_gpus)

    def _variables(self, placement: Placement, size: int, gpus: list[str] | None) -> dict[str, str]:
        variables = {
            name: value
            for name, value in self.context.environment.items()
            if not name.startswith(environment.LAUNCHER_PREFIXES) and name not in _PER_GENERATION
        }
        # What the script has changed stays; what it only inherited is brought up to date.
        first = environment.of_size(self._job.charter.placement)
        for name, value in environment.of_size(placement).items():
            if variables.get(name) == first.get(name):
                variables[name] = value
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(size))
        if gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        if cores := self.options.cores_per_rank:
            variables = environment.with_threads(variables, cores)
            variables["SLURM_CPUS_PER_TASK"] = str(cores)
        elif size > placement.ranks:
            variables = environment.with_threads(variables, max(1, placement.cores // size))
        return variables | self.options.variables

    def _input_again(self) -> int:
        """A new generation runs the set-up again, so it reads an input file again too."""
        if self._input_offset is None:
            return os.open(os.devnull, os.O_RDONLY)
        descriptor = os.open(f"/proc/self/fd/{self.context.stdin}", os.O_RDONLY)
        os.lseek(descriptor, self._input_offset, os.SEEK_SET)
        return descriptor
