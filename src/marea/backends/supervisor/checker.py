"""Decides when a launch's program is checked, remembers the outcome, and tells its user."""

import itertools
import math
import os
import shutil
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from marea.backends import processes
from marea.backends.supervisor import clearances
from marea.backends.supervisor.generation import Generation, read_evidence
from marea.backends.supervisor.rehearsal import Window
from marea.backends.supervisor.transfer import LEFT_ITS_STEPS, Abandon
from marea.checks import procedure, reasons
from marea.checks.comparison import Snapshot
from marea.checks.findings import Goal, Unsafe, check_end, compare_setups
from marea.checks.stage import Crash, Inconclusive
from marea.model.job import JobState, Kind, Mechanism
from marea.model.sizes import allowed_sizes
from marea.model.units import MIB, format_bytes
from marea.protocol import evidence
from marea.protocol.supervisor import Clearance, Placement

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

FIRST_NUMBER = 1 << 30
"""Rehearsals and their pauses are numbered from here, far above any real generation."""
WORTHWHILE_SETUPS = 10
"""A program that will end within this many of its set-ups is checked only if there is a need."""
CHEAP_BYTES = 256 * MIB
"""The state of a generation with up to this much memory a rank is written to disk for a twin."""
SMALL_BYTES = 128 * MIB
"""With up to this much a rank, a third generation may set up beside a twin and the real one."""
TELLING_RANKS = 4
"""Each larger size up to this is rehearsed, since it is the first of its kind: with 3 ranks the
left and right neighbours differ, and 4 are the first to make a grid."""
MAX_CLEARANCES = 4

_OLD_RUNTIME = (
    "the program was built with a marea that cannot check it; build it again with this one, or "
    "submit it with --no-checks"
)


class Checker:
    """It is also the `marea.checks.stage.Stage` of the check that is under way."""

    def __init__(self, job: "Job", launch: "Launch") -> None:
        self._job, self._launch = job, launch
        order = job.charter.order
        assert order.spec.launch is not None
        self._request, self._workdir = order.spec.request, order.spec.launch.workdir
        self.enabled = self._request.checks and not job.saves.by_signal
        self._key = clearances.key_of(launch.options.command, launch.context.folder, self._workdir)
        known = (*job.record.clearances, *(order.will or order).clearances)
        self.findings = clearances.recall(known, self._key, self._workdir)
        self.refusal: str | None = None
        """Why the program can never be resized."""
        self.cannot_resume: str | None = None
        self.has_doubts = False
        """A variable has changed outside the state, which no check has seen yet."""
        self.resumed_unchecked = False
        """The program has resumed from a checkpoint that was written before it could be checked."""
        self.busy = False
        self.keeps_cheaply = True
        self._is_small = False
        self.lets_set_up = False
        """The check goes on, but has shown that the real new generation may begin its set-up."""
        self.began = time.time()
        self._numbers = itertools.count(FIRST_NUMBER)
        self._setup: Snapshot | None = None
        self._resized: Snapshot | None = None
        """The inspection at the last change of size."""
        self._target = job.record.placement, 0
        self._adopted: tuple[Window, set[str]] | None = None

    def next_number(self) -> int:
        return next(self._numbers)

    def note_harmless_setup(self) -> None:
        """A rehearsal has ended, and has spoilt no file."""
        self.lets_set_up = self._is_small
        self._job.changes.announce()

    @property
    def holds_up_checkpoint(self) -> bool:
        """A check that a resize waits for gives way only to a job that is to stop."""
        launch, asked = self._launch, self._job.saves.asked
        if launch.checkpointer.busy or launch.resizing:
            return launch.resizing and bool(launch.checkpointer.is_owed or (asked and asked.stop))
        due = launch.checkpointer.is_owed or (launch.current and launch.current.due)
        return bool(asked or due)

    def say(self, doing: str | None) -> None:
        if doing != self._job.record.checking:
            self._job.publish(checking=doing)

    async def tend(self, is_over: Callable[[], bool]) -> None:
        """Check the program early, so that its user soon hears of a slip, and no resize waits."""
        job, launch = self._job, self._launch

        def is_ripe() -> bool:
            current = launch.current
            free = not (launch.resizing or launch.checkpointer.busy or job.winds_up or job.arriving)
            return bool(current and current.stepping and current.advanced and free)

        if self.resumed_unchecked and not self.findings.resumes:
            await job.changes.until(lambda: is_over() or is_ripe())
            with suppress(Abandon):
                if not is_over():
                    await self.clear_checkpoints(hurry=True)
        # A rehearsal needs memory that these jobs are not expected to have to spare.
        tight = self._request.resize_by is Mechanism.RESTART or job.record.placement.gpus
        saving = job.saves.settings
        is_needed = job.resizable or saving.every or saving.signal or saving.folder
        if not (self.enabled and launch.follows_job) or tight:
            return
        if not is_needed:
            await job.last_save.await_need_of_check(launch, is_over)
        await job.changes.until(lambda: is_over() or is_ripe())
        pace = launch.current and launch.current.advanced
        if is_over() or not pace or self._has_passed() or self.refusal:
            return
        left = math.inf if pace.total_steps is None else pace.total_steps - pace.step
        lasts = left * pace.step_seconds > WORTHWHILE_SETUPS * launch.first_setup_seconds
        if lasts and job.launches == [launch]:
            ranks = self._neighbour()
            try:
                if not job.resizable:
                    await self.clear_checkpoints(hurry=not is_needed)
                    return
                await self._check(job.record.placement, ranks)
            except Abandon as failure:
                # Nobody has asked for that size, so a set-up that fails there is not shown.
                if job.resizable and not (failure.crashed or job.winds_up):
                    launch.refusals.tell(
                        failure, ranks or job.record.placement.ranks, ordered=False
                    )

    async def clear_resize(self, placement: Placement) -> None:
        """Return if the program may be resized onto `placement`, and else raise `Abandon`."""
        findings, launch = self.findings, self._launch
        if self.refusal:
            raise Abandon(self.refusal)
        uneven = len(set(launch.steering.weights(placement))) > 1
        is_wider = min(placement.ranks, TELLING_RANKS) > findings.widest and not placement.by_heir
        known = self._has_passed() and (findings.balances or not uneven) and not is_wider
        if not self.enabled or (known and not self.has_doubts):
            return
        assert launch.current is not None
        # The nodes of another supervisor are out of reach, and the same size would show too little.
        if placement.by_heir or (placement.ranks == launch.current.size and not uneven):
            await self._check(self._job.record.placement, self._neighbour())
        else:
            await self._check(placement, placement.ranks, uneven=uneven)

    async def clear_checkpoints(
        self, adopted: Window | None = None, *, hurry: bool = False
    ) -> None:
        """Return if the program can resume from a checkpoint, and else raise `Abandon`.

        It is rehearsed at another size too, since nobody knows yet at which it will resume. In a
        `hurry`, that is done only if this job could be given another size.
        """
        findings, placement = self.findings, self._job.record.placement
        self._adopted = (adopted, set(findings.carried)) if adopted else None
        is_open = self.has_doubts or not (findings.resizes or findings.bound_to_size)
        other = self._neighbour() or (0 if hurry else _half_or_other(placement.ranks))
        try:
            if self.enabled and is_open and other and not self.refusal:
                try:
                    await self._check(placement, other, tells=self._job.resizable)
                except Abandon as failure:
                    if failure.refused or failure.crashed:
                        findings.bound_to_size = findings.bound_to_size or failure.reason
            if self.cannot_resume:
                raise Abandon(self.cannot_resume, refused=True)
            if self.enabled and (self.has_doubts or not findings.resumes):
                await self._check(placement, 0, tells=False)
        finally:
            self._adopted = None
            if adopted:
                adopted.close()

    def compare_setup(self, folder: Path | None, ranks: int) -> None:
        """Raises `Unsafe` if a new set-up shows that a field is not what it is said to be."""
        assert self._launch.current is not None
        self._note_setup(self._launch.current)
        if self._setup and folder and (new := read_evidence(folder, evidence.SETUP, ranks)):
            compare_setups(self._setup, new)

    def vet_setup(self, folder: Path | None, ranks: int) -> None:
        """As `compare_setup`, for a real generation. Other sizes may still be sound."""
        try:
            self.compare_setup(folder, ranks)
        except Unsafe as unsafe:
            raise Abandon(unsafe.reason, size_unfit=True, refused=True) from None

    def vet_pause(self, inspection: Snapshot | None, *, resizing: bool = True) -> None:
        """Raises `Abandon` if a new generation from this pause might lose or miscount something."""
        names = self.findings.unexplained(inspection) if inspection else []
        if inspection and resizing and self.findings.resizes:
            names += self.findings.uncounted(inspection)
        if names:
            failure = Abandon(reasons.unchecked(names))
            self.has_doubts = failure.doubts = True
            raise failure

    def note_resize(self, inspection: Snapshot | None, ranks: int) -> None:
        """A new generation of that many ranks has taken over."""
        if inspection and inspection.ranks != ranks:
            self._resized = inspection
        if self._job.saves.by_signal:
            self.findings.resizes = True
            self._publish_clearance()

    def brief(self, generation: Generation, carried: Collection[str] | None = None) -> None:
        """Tell a generation which variables need no look, and which go along with its state."""
        generation.write_list(evidence.HARMLESS, self.findings.harmless)
        generation.write_list(
            evidence.CARRIED, self.findings.carried if carried is None else carried
        )

    def see_off(self, generation: Generation) -> None:
        """A generation has ended. If it was the last, its end may show that a resize went wrong."""
        if generation.evidence is None or not generation.observes:
            return
        if generation.entered and not generation.rehearses:
            self._note_setup(generation)
        if generation is self._launch.current and self._setup and self._resized:
            try:
                if end := generation.read_evidence(evidence.END):
                    check_end(self._setup, self._resized, end)
            except Unsafe as unsafe:
                self._job.spoiled = self._launch.lost = self.refusal = unsafe.reason
                self._job.publish(refusal=unsafe.reason, clearances=self._other_clearances())
        shutil.rmtree(generation.evidence, ignore_errors=True)

    @asynccontextmanager
    async def window(self, carried: Collection[str], *, kept: bool) -> AsyncIterator[Window]:
        """A checkpoint that is being checked serves for as long as it has all that is carried."""
        if self._adopted and self._adopted[1] >= set(carried) - self.findings.harmless:
            self._adopted[0].target = self._target
            yield self._adopted[0]
            return
        self._adopted = None  # The new window closes it.
        window = Window(self._job, self._launch, kept=kept)
        window.target = self._target
        assert self._launch.current is not None
        self.brief(self._launch.current, carried)
        try:
            yield window
        finally:
            window.close()

    async def _check(
        self, placement: Placement, ranks: int, *, uneven: bool = False, tells: bool = True
    ) -> None:
        """Rehearse on `ranks` there or, if that is 0, only at the program's own size."""
        self._target = placement, ranks
        goal = Goal(
            resizes=ranks > 0,
            waits=not self._launch.checkpointer.busy,
            evolving=self._request.kind is Kind.EVOLVING,
            carries=self._request.resize_by is not Mechanism.SWAP,
        )
        try:
            with self._checking():
                await procedure.check(self, self.findings, goal)
        except Unsafe as unsafe:
            failure = Abandon(unsafe.reason, refused=True)
            if uneven and self.findings.resizes and not self.has_doubts:
                failure.reason = reasons.only_if_uneven(unsafe.reason)
                self._launch.steering.stop_balancing()
            elif self.findings.resizes and not self.has_doubts and ranks > self.findings.widest:
                failure.size_unfit = unsafe.lasting  # The sizes that it has passed at still serve.
            elif unsafe.lasting:
                self._refuse(failure, resuming=not goal.resizes, tells=tells)
            raise failure from None
        except Crash as crash:
            raise Abandon(str(crash), size_unfit=goal.resizes, refused=True) from None
        except Inconclusive:
            raise Abandon(LEFT_ITS_STEPS) from None
        self.has_doubts = self.resumed_unchecked = False
        self.findings.balances |= uneven
        self.findings.widest = max(self.findings.widest, ranks, self._job.record.placement.ranks)
        if goal.resizes:
            self.findings.bound_to_size = ""
        self._publish_clearance()

    @contextmanager
    def _checking(self) -> Iterator[None]:
        current = self._launch.current
        assert current is not None
        if not current.observes:
            raise Unsafe(_OLD_RUNTIME)
        needed = sum(map(processes.resident_memory, current.child.family()))
        if (free := processes.available_memory()) is not None and free < needed:
            raise Unsafe(
                f"a rehearsal needs {format_bytes(needed)} of memory, and only "
                f"{format_bytes(free)} is free; try the program with marea verify on a small "
                "problem, and then submit it with --no-checks",
                lasting=False,
            )
        self.keeps_cheaply = needed <= CHEAP_BYTES * current.size
        self._is_small = needed <= SMALL_BYTES * current.size
        self.busy = True
        try:
            yield
        finally:
            self.busy = self.lets_set_up = False
            self.brief(current)
            self.say(None)
            self._job.note_change()

    def _refuse(self, failure: Abandon, *, resuming: bool, tells: bool) -> None:
        self.findings.resizes = False
        self.refusal = self.findings.bound_to_size = self.refusal or failure.reason
        if resuming:
            self.findings.resumes, self.cannot_resume = False, failure.reason
        if resuming and self.resumed_unchecked:
            self._launch.checkpointer.disown_all(failure.reason)
            self._job.stop(
                JobState.FAILED,
                "it had resumed before its program could be checked, and its result might be "
                f"wrong: {failure.reason}. If it is requeued, it begins again",
            )
        if tells:
            self._launch.refusals.tell_lasting(failure.reason)
        refusal = self.refusal if self._job.resizable else None
        self._job.publish(refusal=refusal, clearances=self._other_clearances())
        self._job.note_change()

    def _has_passed(self) -> bool:
        return self.findings.resizes or (self.findings.resumes and not self._neighbour())

    def _neighbour(self) -> int:
        """The size next to the present one, preferably above it; 0 if the job has no other."""
        assert self._launch.current is not None
        request, size = self._request, self._launch.current.size
        sizes = allowed_sizes(request.min_ranks, request.max_ranks, request.sizes)
        above = bisect_right(sizes, size)
        near = [*sizes[above : above + 1], *reversed(sizes[max(0, above - 2) : above])]
        return next((ranks for ranks in near if ranks != size), 0)

    def _note_setup(self, generation: Generation) -> None:
        if self._setup is None and generation.evidence:
            self._setup = read_evidence(generation.evidence, evidence.SETUP, generation.launched)

    def hand_on(self) -> tuple[Clearance, ...]:
        """For the supervisor that takes the job over, which must know all that this one does."""
        own = Clearance(
            self._key, {}, self.findings.resizes, msgspec.json.encode(self.findings).decode()
        )
        return (own, *self._other_clearances())

    def _other_clearances(self) -> tuple[Clearance, ...]:
        return tuple(each for each in self._job.record.clearances if each.command != self._key)

    def _publish_clearance(self) -> None:
        launch = self._launch
        named = [os.path.join(launch.context.folder, word) for word in launch.options.command]
        code = self._setup.code if self._setup else ()
        paths = map(os.path.normpath, named)
        if made := clearances.make(
            self.findings, self._key, self._workdir, code, paths, self.began
        ):
            self._job.publish(clearances=(*self._other_clearances(), made)[-MAX_CLEARANCES:])


def _half_or_other(ranks: int) -> int:
    """Another size for a job that names only one. A program that runs on n mostly runs on n / 2."""
    return 2 if ranks == 1 else ranks // 2 if ranks % 2 == 0 else ranks - 1
