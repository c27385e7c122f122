"""The queue's checks, run by `marea verify`. This is its `marea.checks.stage.Stage`.

Each window is a run of its own, which stops at the same step, so a short program never runs out.
"""

import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path

from msgspec import Struct

from marea.backends import sandbox
from marea.backends.supervisor.transfer import last_error
from marea.checks import procedure, reasons
from marea.checks.comparison import Snapshot
from marea.checks.findings import Findings, Goal, Unsafe, compare_setups
from marea.checks.stage import Crash, Inconclusive, Run, Trial
from marea.model.units import Seconds, plural
from marea.protocol import evidence, runtime
from marea.verify.process import Failure, Process, Stuck
from marea.verify.workspace import Program, Workspace, split_by, weights


class Resize(Struct, frozen=True):
    step: int
    """It comes before this step."""
    from_ranks: int
    to_ranks: int


class Checker:
    keeps_cheaply = True

    def __init__(
        self, program: Program, home: Path, patience: Seconds, progress: Callable[[str], None]
    ) -> None:
        self.findings = Findings()
        self.drew = False
        """The program draws random numbers that are meant to differ in each generation."""
        self._program, self._home, self._patience = program, home, patience
        self._progress = progress

    def check(self, resize: Resize, goal: Goal, *, uneven: bool) -> str | None:
        """Why the queue would refuse this resize, if it would. It may raise `Inconclusive`."""
        self._resize, self._shares = resize, weights(resize.to_ranks) if uneven else []
        try:
            # The stage waits by blocking, so the procedure runs to its end at the first send.
            with suppress(StopIteration):
                procedure.check(self, self.findings, goal).send(None)
        except (Unsafe, Crash, Failure) as failure:
            if uneven and not self.check(resize, goal, uneven=False):
                return reasons.only_if_uneven(str(failure))
            return str(failure)
        except Stuck:
            return "a rehearsal hangs, or takes many times as long as the undisturbed run"
        return None

    @asynccontextmanager
    async def window(self, carried: Collection[str], *, kept: bool) -> AsyncIterator["_Window"]:
        try:
            with Workspace(self._program, self._home, self._patience) as workspace:
                began = time.time()
                real = workspace.start(0, self._resize.from_ranks, {}, observed=True)
                real.brief(carried, self.findings.harmless)
                window = _Window(workspace, real, began, self._resize, self._shares, self._progress)
                try:
                    yield window
                finally:
                    self.drew |= window.drew
                    self.findings.needs_cover |= window.needs_cover
        finally:
            shutil.rmtree(self._home, ignore_errors=True)


class _Window:
    is_patient = True
    """The undisturbed run has taken all the steps, so there is time for them."""

    def __init__(
        self,
        workspace: Workspace,
        real: Process,
        began: float,
        resize: Resize,
        shares: list[int],
        progress: Callable[[str], None],
    ) -> None:
        self._workspace, self._real, self._resize = workspace, real, resize
        self._shares, self._progress = shares, progress
        self._checkpoint, self._numbers = workspace.home / "checkpoint", count(1)
        self.drew = self.needs_cover = False
        entered = real.expect(runtime.Entered)
        self._began, self._stepping_since = began, entered.time if entered else None
        if not real.run_to(resize.step):
            raise Inconclusive
        inspection = real.pause(self._checkpoint, observe=True)
        if inspection is None:
            raise Inconclusive
        self.inspection = inspection

    async def observed(self, steps: int) -> Snapshot | None:
        step = self._resize.step + steps
        snapshot = self._real.snapshot(step) if self._real.run_to(step) else None
        self.drew |= bool(snapshot and snapshot.drew)
        return snapshot

    @asynccontextmanager
    async def rehearse(self, trial: Trial) -> AsyncIterator[Run]:
        number, real = next(self._numbers), self._real
        ranks = self._resize.to_ranks if trial.resized else real.ranks
        variables = split_by(self._shares if trial.resized else [])
        if trial.same_draws:
            variables[runtime.DRAWS] = str(real.evidence)
        self._progress(f"rehearsing step {self._resize.step:,} on {plural(ranks, 'rank')}")
        shadow = self._workspace.home / f"shadow.{number}"
        new = self._workspace.rehearse(number, ranks, variables, shadow)
        with self._judged(new, shadow, resized=trial.resized):
            what = f"a rehearsal on {plural(ranks, 'rank')}"
            new.await_setup(what)
            first, made = real.snapshot(evidence.SETUP), new.snapshot(evidence.SETUP)
            if first and made:
                compare_setups(first, made)
            new.take_over(self._checkpoint, what)
            new.expect(runtime.Entered)
            yield _Rehearsal(new, self._resize.step)

    @contextmanager
    def _judged(self, rehearsal: Process, shadow: Path, *, resized: bool) -> Iterator[None]:
        """End the rehearsal after the block. Harm to a file outweighs all else that it showed."""
        try:
            yield
        except Failure:
            if guard := reasons.said_by_guard(rehearsal.printed()):
                raise Unsafe(guard) from None
            raise
        finally:
            rehearsal.close()
            harm = sandbox.harm(shadow, self._began)
            is_covered = bool(harm) and sandbox.can_cover(shadow, self._stepping_since)
            self.needs_cover |= is_covered or sandbox.may_clear(shadow)
            if not harm or is_covered:
                since = self._stepping_since
                harm = sandbox.harm_at_another_size(shadow, since) if resized else None
            sandbox.remove(shadow)
            if harm:
                raise Unsafe(harm)


class _Rehearsal:
    def __init__(self, process: Process, first_step: int) -> None:
        self._process, self._first_step = process, first_step

    async def observed(self, steps: int) -> Snapshot | None:
        process, step = self._process, self._first_step + steps
        try:
            if process.run_to(step):
                return process.snapshot(step)
        except Failure as refusal:
            raise Unsafe(reasons.refused_in_rehearsal(process.ranks, str(refusal))) from None
        if status := process.finish():
            cause = last_error(process.printed()).removesuffix("; see the job's output")
            raise Crash(reasons.rehearsal_died(process.ranks, status, cause))
        return None
