"""Runs the rehearsals that `marea.checks.procedure` asks for, beside a launch's real generation."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from marea.backends import sandbox
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.starter import Rehearsing
from marea.backends.supervisor.transfer import ENTER_SECONDS, Abandon, Transfer, last_error
from marea.checks import reasons
from marea.checks.comparison import Snapshot
from marea.checks.findings import Unsafe
from marea.checks.following import COMPARED_STEPS
from marea.checks.stage import Crash, Run, Trial
from marea.model.units import Seconds, format_duration, plural
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Placement

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

LEAST_PATIENCE_SECONDS = 30.0
MOST_PATIENCE_SECONDS = 600.0
"""A rehearsal waits for a step to touch a variable for as long as the program has been stepping,
since one did within that time, but within these bounds."""
SLOWNESS = 10
GRACE_SECONDS = 30.0
"""A rehearsal hangs if it takes this many times as long as it should, plus this."""


class Window(Transfer):
    """A `marea.checks.stage.Window`."""

    def __init__(self, job: "Job", launch: "Launch", *, kept: bool) -> None:
        super().__init__(job, launch, launch.checker.next_number())
        self.target: tuple[Placement, int] = job.record.placement, self._old.size
        """The cores and the number of ranks of a `resized` trial."""
        self._checkpoint = job.saves.scratch / f"checkpoint.{self._number}" if kept else None
        self._paused: runtime.Paused | None = None
        self._opened = self._rehearsal_began = clock.awake()
        self._seen: dict[int, tuple[Snapshot, Seconds]] = {}
        """By the number of steps, with how long the real generation took for them."""
        self.inspection = Snapshot([])

    @property
    def _new(self) -> Generation | None:
        return self._launch.rehearsal

    def _set_new(self, new: Generation | None) -> None:
        self._launch.rehearsal = new

    def adopt(self, paused: runtime.Paused, inspection: Snapshot) -> None:
        """Begin from a checkpoint that was written with `observe`, and that outlasts the window."""
        self._paused, self.inspection, self._old_is_needed = paused, inspection, False

    def close(self) -> None:
        self._old.close_window()
        if self._checkpoint:
            shutil.rmtree(self._checkpoint, ignore_errors=True)

    @property
    def is_patient(self) -> bool:
        stepping = clock.awake() - self._old.entered.time if self._old.entered else 0.0
        waited = clock.awake() - self._rehearsal_began
        before = stepping - (clock.awake() - self._opened)
        return waited < min(max(before, LEAST_PATIENCE_SECONDS), MOST_PATIENCE_SECONDS)

    async def observed(self, steps: int) -> Snapshot | None:
        assert self._paused is not None
        old, step = self._old, self._paused.step + steps

        def is_settled() -> bool:
            if old.waits and step not in old.observed:
                old.send(runtime.Continue)  # Its checkpoint is written once the check is over.
            refused = old.refused and old.refused.resize == 0
            if steps > COMPARED_STEPS and self._launch.checker.holds_up_checkpoint:
                return True
            return bool(step in old.observed or refused or not old.stepping)

        if steps not in self._seen:
            await self._until(is_settled, self._step_seconds(steps))
            if steps > COMPARED_STEPS and self._launch.checker.holds_up_checkpoint:
                raise Abandon("a checkpoint was due before the program had been checked")
            if step not in old.observed and old.refused and old.refused.resize == 0:
                raise Abandon.of(old.refused)
            if step not in old.observed or (snapshot := old.read_evidence(step)) is None:
                return None
            self._seen[steps] = snapshot, old.observed[step] - self._opened
        return self._seen[steps][0]

    @asynccontextmanager
    async def rehearse(self, trial: Trial) -> AsyncIterator[Run]:
        job, checker, old = self._job, self._launch.checker, self._old
        placement, ranks = self.target if trial.resized else (job.record.placement, old.size)
        number = checker.next_number()
        shadow = job.folder.path / f"shadow.{number}"
        checker.say(f"rehearsing on {plural(ranks, 'rank')}")
        failure = None
        try:
            shadow.mkdir(mode=0o700)
            draws = old.evidence if trial.same_draws else None
            new = await self._prepare(number, placement, Rehearsing(ranks, shadow, draws))
            checker.compare_setup(new.evidence, new.size)
            await self._hand_over(new)
            self._rehearsal_began = clock.awake()
            yield _Rehearsal(self, new)
        except OSError as error:
            raise Abandon(f"a rehearsal could not be prepared: {error}") from None
        except Abandon as abandoned:
            failure = abandoned
            raise
        finally:
            printed = await self._discard(failure)
            try:
                self._judge_files(shadow, resized=trial.resized)
            finally:
                await asyncio.to_thread(sandbox.remove, shadow)
            if failure and failure.crashed and (guard := reasons.said_by_guard(printed)):
                raise Unsafe(guard)
        checker.note_harmless_setup()

    def _judge_files(self, shadow: Path, *, resized: bool) -> None:
        """Raises `Unsafe` if a real generation would spoil the job's files, even under cover."""
        checker = self._launch.checker
        harm = sandbox.harm(shadow, checker.began)
        if harm and not sandbox.can_cover(shadow, self._old.entered_on):
            raise Unsafe(harm)
        if resized and (scrambling := sandbox.harm_at_another_size(shadow, self._old.entered_on)):
            raise Unsafe(scrambling)
        checker.findings.needs_cover |= bool(harm) or sandbox.may_clear(shadow)

    async def _hand_over(self, new: Generation) -> None:
        """The real generation stays paused until the rehearsal has opened its copies of files."""
        old, pauses = self._old, self._paused is None
        try:
            if pauses:
                checkpoint = str(self._checkpoint) if self._checkpoint else None
                self._paused = await self._pause(checkpoint, observe=True)
            assert self._paused is not None
            new.release_answers(old.answer)
            await self._fill(new, self._paused)
            if pauses:
                self.inspection = await self._inspect(self._paused) or self.inspection
            new.send(runtime.Go)
            await self._until(lambda: new.entered or new.ended, ENTER_SECONDS)
        finally:
            if pauses:
                old.send(runtime.Continue)
                self._job.limits.resume()
                self._opened, self._old_is_needed = clock.awake(), False

    async def follow(self, new: Generation, steps: int) -> Snapshot | None:
        """What a rehearsal has observed after that many steps."""
        assert self._paused is not None
        step = self._paused.step + steps
        expected = self._seen[steps][1] * max(1, self._old.size / new.size)
        seconds = SLOWNESS * expected + self._setup_seconds + GRACE_SECONDS

        def is_settled() -> bool:
            return bool(step in new.observed or new.refused or new.left or new.ended)

        in_time = await self._until(is_settled, seconds)
        if step in new.observed:
            return new.read_evidence(step)
        if new.refused:
            raise Unsafe(reasons.refused_in_rehearsal(new.size, new.refused.reason))
        # A rank that fails closes its loop first, so only its exit tells the two apart.
        await self._until(lambda: new.ended or not in_time, ENTER_SECONDS)
        where = f"a rehearsal on {plural(new.size, 'rank')}"
        if not in_time:
            raise Crash(f"{where} did not end step {step - 1} within {format_duration(seconds)}")
        if not new.child.status:
            return None
        assert new.relay is not None
        cause = last_error(new.relay.hold()).removesuffix("; see the job's output")
        raise Crash(reasons.rehearsal_died(new.size, new.child.status, cause))

    def _obstacle_in_new(self) -> Abandon | None:
        """Once a rehearsal has the state, what becomes of it is for `follow` to judge."""
        new = self._new
        return None if new and new.filled else super()._obstacle_in_new()


class _Rehearsal:
    def __init__(self, window: Window, generation: Generation) -> None:
        self._window, self._generation = window, generation

    async def observed(self, steps: int) -> Snapshot | None:
        return await self._window.follow(self._generation, steps)


class Inspection(Transfer):
    """A pause at which nothing is fetched, for a swap, which has none of its own."""

    async def run(self) -> Snapshot | None:
        try:
            inspection = await self._inspect(await self._pause(None))
            self._launch.checker.vet_pause(inspection)
            return inspection
        finally:
            self._old.send(runtime.Continue)
            self._job.limits.resume()
