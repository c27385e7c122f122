"""Saves a job's programs before the job is stopped at its limit, a shutdown or a requeue.

When the limit or SIGTERM comes, each program that is in `steps()` is checkpointed at the end of its
step, and only then is the job stopped. So no finished step is lost, and no job is stopped early.
That wait is bounded, since other jobs count on the cores. A program that might need longer is
therefore checkpointed ahead of its limit as well, and goes on from there.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from marea.model.job import JobState
from marea.model.units import Seconds
from marea.protocol import clock, runtime

if TYPE_CHECKING:
    from marea.backends.supervisor.generation import Generation
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

OVERTIME_SECONDS = 25.0
"""A job may run this long past its limit to save itself. With the time from TERM to KILL, that
makes the 30 s which Slurm allows by default."""
SHUTDOWN_SECONDS = 60.0
"""Likewise after SIGTERM or a requeue. By default, systemd waits for 90 s."""
QUICK_SECONDS = OVERTIME_SECONDS / 3
"""A save that is expected to take no longer than this is left until the limit."""
MARGIN_FACTOR = 2
"""A slower one begins when this many times its expected duration is left."""
ASSUMED_BYTES_PER_SECOND = 100e6
"""A job's memory is taken to reach the disk at this rate, until a checkpoint has been timed."""
CHECK_STEPS, CHECK_SETUPS = 8, 3
"""The checks of a program take about this many of its steps and of its set-ups."""
CHECK_AFTER_FACTOR = 20
"""A program that is slow to check is checked once it has run this many times as long as that takes.
A short job is thus spared the cost, and a long one is ready for a shutdown."""
SAME_MOMENT_SECONDS = 1.0
"""At a shutdown, a script or its `srun` may get SIGTERM this much earlier than the supervisor."""
LEAST_LOOK_SECONDS = 0.2
REQUEUED = "it was stopped in order to be requeued"


class Cause(Struct, frozen=True):
    """Why a job is being saved, and how it ends afterwards."""

    state: JobState
    reason: str
    is_shutdown: bool

    @property
    def is_requeue(self) -> bool:
        return self.reason == REQUEUED

    @property
    def patience(self) -> Seconds:
        """How long the job has for saving itself."""
        return SHUTDOWN_SECONDS if self.is_shutdown or self.is_requeue else OVERTIME_SECONDS


def expected_seconds(step: Seconds, write: Seconds, setup: Seconds, *, is_checked: bool) -> Seconds:
    """How long it takes from asking for a checkpoint until there is one that can be trusted."""
    return step + write + (0 if is_checked else CHECK_STEPS * step + CHECK_SETUPS * setup)


def is_due_ahead(left: Seconds, needed: Seconds, left_at_last_save: Seconds) -> bool:
    """Whether to write a checkpoint now, with `left` seconds until the limit.

    If there was time for a whole further save after the last one, there is new work to keep.
    """
    return QUICK_SECONDS < needed < left_at_last_save and left <= MARGIN_FACTOR * needed


def is_worth_checking(used: Seconds, needed: Seconds) -> bool:
    """Whether to check a program now, since a shutdown might not leave the time that is needed."""
    return needed > QUICK_SECONDS and used >= CHECK_AFTER_FACTOR * needed


class LastSave:
    """The state of a job's last checkpoint, from the limit or the signal until the job stops."""

    def __init__(self, job: "Job") -> None:
        self.cause: Cause | None = None
        """It is set once the job is being saved in order to be stopped."""
        self._job = job
        self._unsettled: list[Launch] = []
        """The launches that the job still waits for."""
        self._was_cut_short = False
        """Some launch has ended, or is going to, with its work not done."""

    def at_limit(self, reason: str) -> None:
        self._begin(Cause(JobState.TIMEOUT, reason, is_shutdown=False))

    def at_shutdown(self, state: JobState, reason: str) -> None:
        self._begin(Cause(state, reason, is_shutdown=True))

    def at_requeue(self) -> None:
        self._begin(Cause(JobState.PENDING, REQUEUED, is_shutdown=False))

    def settle(self, launch: "Launch") -> None:
        """The launch has been saved, or cannot be."""
        self._was_cut_short = True
        if launch in self._unsettled:
            self._unsettled.remove(launch)
        self._job.changes.announce()

    async def hold_back(self, launch: "Launch", last: "Generation") -> None:
        """A launch has ended. Unless it has done its work, its script must not hear of that."""
        job, total = self._job, last.entered and last.entered.total_steps
        if self.cause is None:
            return
        has_finished = last.child.status == 0 and not launch.lost and launch in self._unsettled
        if self.cause.is_shutdown:
            # A handler for SIGTERM may leave the loop early, or skip the rest of a script.
            has_finished &= not job.script and total is not None and last.left_before == total
        if not has_finished:
            self.settle(launch)
            await job.changes.until(lambda: job.ending)

    async def judge_exit(self, status: int) -> None:
        """The job's script has exited, which ends the job unless it is being saved."""
        job = self._job
        if any(map(_can_be_saved, job.launches)):  # its trap for SIGTERM may exit with 0
            await job.changes.until(lambda: self.cause or job.ending, SAME_MOMENT_SECONDS)
        if self.cause and job.launches:
            await job.changes.until(lambda: job.ending or not job.launches)
        if self.cause and (status or self._was_cut_short):
            job.stop(self.cause.state, self.cause.reason)

    async def save_ahead(self, launch: "Launch", is_over: Callable[[], bool]) -> None:
        """Have a program that is slow to save checkpointed in good time before the limit."""
        job, checkpointer = self._job, launch.checkpointer

        def is_due() -> bool:
            if self.cause or checkpointer.busy or not (launch.current and launch.current.stepping):
                return False
            if job.limits.time_limit is None or not _can_be_saved(launch):
                return False
            left, needed = job.limits.seconds_left(), self._seconds_needed(launch)
            # If this forecast is wrong, the save at the limit still has time enough.
            will_finish = _seconds_to_finish(launch.current) < left and needed < OVERTIME_SECONDS
            since = job.limits.seconds_used() - checkpointer.tried_at
            if checkpointer.last_failure and since < needed:
                return False
            return not will_finish and is_due_ahead(left, needed, left + since)

        async def await_change(limit: Seconds | None) -> None:
            # A save also falls due by the mere passing of time, which nothing announces.
            look = limit and max(job.limits.seconds_left() / 20, LEAST_LOOK_SECONDS)
            await job.changes.until(
                lambda: is_over() or is_due() or job.limits.time_limit != limit, look
            )

        while not (is_over() or checkpointer.stopper):
            await await_change(job.limits.time_limit)
            if is_due():
                await checkpointer.save_now(is_over)

    async def await_need_of_check(self, launch: "Launch", is_over: Callable[[], bool]) -> None:
        """Return when a program that has asked for no checkpoint should be checked all the same."""
        while not await self._job.changes.until(is_over, QUICK_SECONDS):
            used = self._job.limits.seconds_used()
            if _can_be_saved(launch) and is_worth_checking(used, self._seconds_needed(launch)):
                return

    async def save_before_warning(self, seconds: Seconds) -> None:
        """The signal of `--signal` may end a program, so wait this long for a checkpoint first."""
        job = self._job
        owed = [
            launch.checkpointer
            for launch in job.launches
            if _can_be_saved(launch) and not launch.checkpointer.stopper
        ]
        for checkpointer in owed:
            checkpointer.is_owed = True
        job.changes.announce()
        await job.changes.until(
            lambda: (
                job.ending
                or not any(e.checkpointer in owed and e.checkpointer.is_owed for e in job.launches)
            ),
            min(seconds, OVERTIME_SECONDS),
        )

    def _begin(self, cause: Cause) -> None:
        job = self._job
        if self.cause or job.ending:
            return
        self._unsettled = [each for each in job.launches if self._is_worth_waiting(each, cause)]
        if not self._unsettled:
            job.stop(cause.state, cause.reason)
            return
        self.cause = cause
        for launch in job.launches:
            launch.on_term(runtime.TERM_WAIT)
        job.publish(saving_to_stop=True)
        job.in_background(self._wait(cause))
        job.changes.announce()

    async def _wait(self, cause: Cause) -> None:
        """A program that finishes meanwhile leaves its script the rest of the time."""
        job = self._job

        def is_settled() -> bool:
            remaining = any(launch in job.launches for launch in self._unsettled)
            return not remaining and bool(self._was_cut_short or job.arriving)

        await job.changes.until(lambda: job.ending or is_settled(), cause.patience)
        job.stop(cause.state, cause.reason)

    def _is_worth_waiting(self, launch: "Launch", cause: Cause) -> bool:
        checkpointer = launch.checkpointer
        if not _can_be_saved(launch):
            return False
        if cause.is_shutdown or checkpointer.busy or not checkpointer.newest():
            return True
        return self._seconds_needed(launch) <= cause.patience

    def _seconds_needed(self, launch: "Launch") -> Seconds:
        assert launch.current is not None
        assumed = self._job.limits.last_memory / ASSUMED_BYTES_PER_SECOND
        return expected_seconds(
            _step_seconds(launch.current),
            launch.checkpointer.write_seconds or assumed,
            launch.first_setup_seconds,
            is_checked=launch.checker.findings.resumes or not launch.checker.enabled,
        )


def _can_be_saved(launch: "Launch") -> bool:
    """During a resize or a checkpoint, the state may be on its way to the next generation."""
    current = launch.current
    if current is None or launch.stopped or launch.checker.cannot_resume:
        return False
    is_starting = current.filled and not (current.left or current.ended)
    return current.stepping or is_starting or launch.resizing or launch.checkpointer.busy


def _step_seconds(generation: "Generation") -> Seconds:
    """The first step has not been timed yet, but takes at least as long as it has lasted."""
    if generation.advanced:
        return generation.advanced.step_seconds
    return max(0.0, clock.awake() - generation.entered.time) if generation.entered else 0.0


def _seconds_to_finish(generation: "Generation") -> Seconds:
    pace = generation.advanced
    if pace is None or pace.total_steps is None:
        return math.inf
    return (pace.total_steps - pace.step) * pace.step_seconds
