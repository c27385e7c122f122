"""One generation's side of `marea.protocol.runtime`: taking over, stepping, and giving way."""

import math
import os
import sys
import time
import weakref
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NoReturn

from mpi4py import MPI
from msgspec.structs import replace

from marea.model.errors import InputError
from marea.model.units import plural
from marea.protocol import evidence
from marea.protocol import runtime as protocol
from marea.runtime import (
    checkpoint,
    chunk_loads,
    handover,
    memory,
    output,
    randomness,
    saving,
    sensors,
    termination,
)
from marea.runtime.checks import ownership, variables
from marea.runtime.checks.carrying import Carrier
from marea.runtime.checks.observer import Observer, listed, note_arrival
from marea.runtime.fields import Fields
from marea.runtime.files import JobFiles
from marea.runtime.inputs import CHECKPOINT_WAIT_SECONDS, Edited
from marea.runtime.launch import Launch
from marea.runtime.layout import Array
from marea.runtime.link import Link
from marea.runtime.manifest import Manifest, Source
from marea.runtime.pace import Pace
from marea.runtime.refusal import MAX_REASON_CHARACTERS, Refusal
from marea.runtime.retirement import retire
from marea.runtime.steering import Steering
from marea.runtime.world import World

LINGER_SECONDS = 5
"""After refusing, so that the supervisor reads the reason before it sees the exit."""


def check_launcher(launch: Launch) -> None:
    found = MPI.COMM_WORLD.size
    if found == launch.ranks:
        if launch.evidence:
            note_arrival(launch.evidence, MPI.COMM_WORLD.rank)
        return
    library = MPI.Get_library_version().splitlines()[0].split(",")[0].strip("\0 ")
    reason = (
        f"the launcher does not match the MPI library: it started {plural(launch.ranks, 'rank')}, "
        f"but the program sees a world of {found}. The program uses {' '.join(library.split())}; "
        "put that library's mpiexec first on PATH"
    )
    Link(launch).send(protocol.WrongLauncher(launch.generation, reason))
    raise SystemExit(f"marea: {reason}")


class _Window:
    """Says before which steps the program is to be observed: 1, 2, 4, … after the first."""

    def __init__(self, first: int) -> None:
        self._first, self.next = first, first + 1

    def is_due(self, step: int) -> bool:
        due = step >= self.next
        if due:
            self.next += self.next - self._first
        return due


class Generation:
    """Every method is collective. Only rank 0 has a link, and uses it inside `World.first`."""

    def __init__(self, launch: Launch, world: World, fields: Fields) -> None:
        self._number = launch.generation
        self._token = launch.token
        self._world = world
        self._network = launch.network
        self._fields = fields
        self._files = JobFiles(world)
        self._inherited: Manifest | None = None
        self._new_run = False
        ownership.adopt_caller()
        self._carrier = Carrier(fields)
        self._evidence = launch.evidence
        self._observer = Observer(launch.evidence, fields) if launch.evidence else None
        if self._observer:
            with suppress(Refusal):  # The supervisor finds the evidence missing, and says so.
                self._observer.end_setup(self._files.user_files())
        self._pause_put_off: protocol.Pause | None = None
        self._window: _Window | None = None

        def connect() -> int:
            self._link = Link(launch)
            return self._link.supervisor_pid

        memory.let_descendants_read(world.first(connect))
        self._until = 0 if os.environ.get(protocol.LOCKSTEP) == "1" else None
        self._steering = Steering(launch, world, fields, None if world.rank else self._link)
        saving.catch_signal()
        termination.catch()

    def take_over(self) -> None:
        """Fill the fields from the generation before, and return once the job is ours."""
        self._fields.prepare()
        self._send(protocol.Ready(self._number, sum(self._world.each(output.mark_end_of_setup))))
        try:
            with closing(self._open_source()) as source:
                self._inherited = source.manifest
                warning = saving.inherit(self._files, source.manifest, new_run=self._new_run)
                randomness.resume_at(source.manifest.step)
                chunk_loads.inherit(source.manifest.loads)
                self._fields.fill(source)
        except Refusal as refusal:
            self._refuse(self._number, self._inherited.step if self._inherited else None, refusal)
            self._world.first(lambda: self._link.receive(LINGER_SECONDS))
            _vanish()
        self._send(protocol.Filled(self._number))
        if not isinstance(self._world.first(lambda: self._link.receive()), protocol.Go):
            _vanish()
        self._files.resume(self._source)
        if warning and self._world.rank == 0:
            print(f"marea: warning: {warning}", file=sys.stderr)

    def steps(self, asked: int | None) -> Iterator[int]:
        ownership.adopt_caller()
        steps = self._steps(asked)
        wrapped = self._observer and not variables.loops_directly()
        self._wrapped_steps = weakref.ref(steps) if wrapped else None
        return steps

    def _steps(self, asked: int | None) -> Iterator[int]:
        """Rank 0 alone hears the supervisor. At each check it tells the others when the next is."""
        step, total = self._bounds(asked)
        self._enter_loop(step)
        step = self._first_step = self._steering.begin(step)
        pace = Pace(step)
        word = array("q", [step + 1, False, False, False, 0])
        check_at, end = step + 1, math.inf if total is None else total
        self._send(protocol.Entered(self._number, time.time(), step, total))
        try:
            while step < end:
                if step == check_at or saving.Wanted.by_program:
                    saving.check_all_want_it(self._world, step)
                    if self._window:
                        self._observe(step)
                    stopped = time.time()
                    pause = None
                    if self._world.rank == 0:
                        word[0] = step + pace.steps_to_next_check(step)
                        if (seconds := pace.due_report(step)) is not None:
                            figures = seconds, *sensors.read(step)
                            self._send(protocol.Advanced(self._number, step, total, *figures))
                        pause = self._choose_pause(step)
                        if self._until is not None or self._pause_put_off:
                            word[0] = step + 1
                        word[1] = pause is not None
                        word[2] = self._steering.is_due(pausing=pause is not None)
                        word[3] = self._link.has_had_enough
                        word[4], self._link.forewarned = self._link.forewarned, 0
                    self._world.comm.Bcast(word)
                    check_at, saving.Wanted.by_program = word[0], False
                    if word[3]:
                        self._window = None
                    if word[4] and self._observer:
                        self._observer.look_early(word[4])
                    if word[1]:
                        self._pause(pause, step, total, stopped)
                        self._steering.after_pause(step)
                        pace = Pace(step)
                    if word[2] and (woken_at := self._steering.act(step)) is not None:
                        step, check_at, pace = woken_at, woken_at + 1, Pace(woken_at)
                        self._window = None
                    if self._window:
                        check_at = min(check_at, self._window.next)
                yield step
                step += 1
        except GeneratorExit:
            self._leave_loop(step + 1)
            raise
        self._leave_loop(step)

    def _enter_loop(self, step: int) -> None:
        self._files.enter_loop()
        if self._observer:
            wrapped = self._wrapped_steps and self._wrapped_steps()
            self._observer.enter_loop(variables.iterators_beside(wrapped) if wrapped else [])
        self._carrier.unpack(self._inherited.carried if self._inherited else None)
        if os.environ.get(protocol.REHEARSAL) == "1":
            self._window = _Window(step)

    def _leave_loop(self, step: int) -> None:
        if self._observer and (self._inherited or protocol.ACTIVE in os.environ):
            self._observer.leave_loop()
        self._send(protocol.Left(self._number, step))

    def _observe(self, step: int) -> None:
        assert self._observer
        if not (self._window and self._window.is_due(step)):
            return
        try:
            self._observer.observe(step)
        except Refusal as refusal:
            self._window = None
            self._refuse(0, step, refusal)
        else:
            self._send(protocol.Observed(self._number, step))

    def _bounds(self, asked: int | None) -> tuple[int, int | None]:
        """The first step and the total. As in `range(n)`, n is read once for the whole run."""
        if self._inherited is None or self._new_run:
            totals = self._world.each(lambda: asked)
            for rank, total in enumerate(totals):
                if total != totals[0]:
                    raise InputError(
                        f"rank 0 calls steps({totals[0]}) but rank {rank} calls steps({total}); "
                        "all ranks must take the same steps"
                    )
            return self._inherited.step if self._inherited else 0, asked
        total = self._inherited.total_steps
        if asked != total and self._world.rank == 0:
            print(
                f"marea: warning: the run began with steps({total}), which still holds, but on "
                f"{plural(self._world.size, 'rank')} the program calls steps({asked}); "
                "compute that number from neither the state nor the rank count",
                file=sys.stderr,
            )
        return self._inherited.step, total

    def _choose_pause(self, step: int) -> protocol.Pause | None:
        pause, self._pause_put_off = self._pause_put_off, None
        while (message := self._link.receive(0)) is not None:
            pause = message if isinstance(message, protocol.Pause) else None
        if self._is_due(step):
            return self._ask_for_pause(step, pause)
        # After an even number of steps, two buffers that swap roles are back where they began.
        if pause and pause.observe and (step - self._first_step) % 2 == 0:
            self._pause_put_off, pause = pause, None
        return pause

    def _is_due(self, step: int) -> bool:
        return saving.take_wish() or (self._until is not None and step >= self._until)

    def _ask_for_pause(self, step: int, pending: protocol.Pause | None) -> protocol.Pause | None:
        self._send(protocol.Due(self._number, step))
        answer = pending or self._verdict()
        return answer if isinstance(answer, protocol.Pause) else None

    def _verdict(self) -> protocol.FromSupervisor | None:
        message = self._link.receive()
        if isinstance(message, protocol.Continue) and self._until is not None:
            self._until = message.until
        return message

    def _pause(
        self, heard: protocol.Pause | None, step: int, total: int | None, stopped: float
    ) -> None:
        """Offer the state; then return to go on, or raise `Retired`."""
        world = self._world
        pause = world.first(lambda: heard)
        assert pause is not None
        output.flush_streams()
        with ExitStack() as offers:
            try:
                if pause.checkpoint and pause.resize < 0:
                    self._files.inputs.share_checksums(CHECKPOINT_WAIT_SECONDS)
                if not pause.goes_on:
                    self._files.inputs.check_unedited()
                manifest, arrays = saving.capture(self._fields, self._files, step, total)
                manifest = replace(manifest, carried=world.first(self._pack_carried))
                if pause.checkpoint is None:
                    source = self._offer(manifest, arrays, offers.callback)
                else:
                    source = pause.checkpoint
                    saving.save(world, manifest, arrays, Path(source))
                mark = output.mark_end_of_setup if pause.mark else int
                times, files, marks = zip(
                    *world.each(lambda: (stopped, bool(output.files_open()), mark())),
                    strict=True,
                )
            except Refusal as refusal:
                self._refuse(pause.resize, step, refusal)
                return
            self._send(
                protocol.Paused(
                    self._number, pause.resize, step, max(times), source, any(files), sum(marks)
                )
            )
            if self._observer:
                try:
                    self._observer.inspect(step, pause)
                except Refusal as refusal:
                    self._refuse(pause.resize, step, refusal)
                    return
                self._send(protocol.Observed(self._number, step))
            verdict = world.first(self._verdict)
        if isinstance(verdict, protocol.Retire):
            retire()
        if pause.observe:
            self._window = _Window(step)

    def _pack_carried(self) -> bytes | None:
        if self._evidence is None:
            return self._carrier.pack()
        names = (listed(self._evidence, name) for name in (evidence.CARRIED, evidence.HARMLESS))
        return self._carrier.pack(*names)

    def _offer(
        self,
        manifest: Manifest,
        arrays: list[Array],
        at_end: Callable[[Callable[[], None]], object],
    ) -> str:
        offer: handover.Offer

        def serve() -> handover.Holder:
            nonlocal offer
            offer = handover.Offer(arrays, self._token, self._network)
            at_end(offer.close)
            return offer.holder

        holders = self._world.each(serve)
        offer.catalogue = handover.Catalogue(manifest, holders)
        return holders[0].address

    def _open_source(self) -> Source:
        def look_up() -> tuple[protocol.Fetch, checkpoint.Index | handover.Catalogue] | None:
            fetch = self._link.receive()
            if not isinstance(fetch, protocol.Fetch):
                return None
            if os.path.isabs(fetch.source):
                return fetch, checkpoint.read_index(Path(fetch.source))
            return fetch, handover.fetch_catalogue(fetch.source, self._token)

        fetch, contents = self._world.first(look_up) or _vanish()
        source, self._new_run = fetch.source, fetch.new_run
        self._source = source
        if isinstance(contents, checkpoint.Index):
            saving.check(self._world, Path(source), contents)
            return checkpoint.Checkpoint(Path(source), contents)
        return handover.OldGeneration(contents, self._token)

    def _refuse(self, resize: int, step: int | None, refusal: Refusal) -> None:
        reason = refusal.reason if step is None else f"at step {step}, {refusal}"
        reason = reason[:MAX_REASON_CHARACTERS].encode(errors="replace").decode()
        damaged = isinstance(refusal, checkpoint.Damaged)
        edited = refusal.path if isinstance(refusal, Edited) else ""
        facts = refusal.size_unfit, damaged, edited.encode(errors="replace").decode()
        self._send(protocol.Refused(self._number, resize, reason, step, *facts))

    def _send(self, message: protocol.FromRuntime) -> None:
        if self._world.rank == 0:
            self._link.send(message)


def _vanish() -> NoReturn:
    """The job is not ours, so none of the program's `finally` blocks or exit handlers may run."""
    os._exit(1)
