"""Checkpoints that the server asks for, and stopping a job so that it resumes later."""

import asyncio
import re
from functools import partial
from typing import TYPE_CHECKING

from marea.backends.base import Recovered, Saved
from marea.model.errors import InputError
from marea.protocol.records import CheckpointRecord, RecoveryRecord
from marea.scheduling.events import Unsaved
from marea.server.job import KEPT_EVENTS, Job, Run, Saving

if TYPE_CHECKING:
    from marea.server.queue import Queue

REQUEUE_SECONDS = 75.0
"""A requeued job that still runs after this long is cancelled. Its supervisor gives up sooner,
unless it is one of marea 0.1.0, which would wait for ever for a step that hangs."""
_UPGRADED = re.compile(r"/marea/\S+\.py was edited")
"""A program under marea 0.1.0 takes an upgrade for an edit. It then refuses to save itself in order
to stop, but still writes a checkpoint after which it goes on."""


def requeue(queue: "Queue", job: Job) -> None:
    """Stop a running job for its user, with a checkpoint if it can write one, to run it again."""
    run = job.run
    assert run
    if not run.stopping_to:
        run.saves_asked += 1
        run.saving = Saving(run.saves_asked, "its user requeued it", force=True, requeue=True)
        order(queue, job)
    run.stopping_to, run.evicted = "requeue", False
    queue.save(job)


def suspend(queue: "Queue", job: Job, motive: str, *, force: bool = False) -> None:
    """Have a running job save its state and stop; it is then requeued, and resumes at any size.

    If it cannot, it goes on; or, with `force`, is requeued all the same, and so loses what it has
    done since its last checkpoint.
    """
    _ask(queue, job, motive, force)


def order(queue: "Queue", job: Job) -> None:
    """Safe to repeat, as after a restart of the server."""
    run = job.run
    assert run
    assert run.saving
    saving = run.saving
    stop = saving.stop_because is not None
    if saving.requeue and run.stopping_to == "cancel":
        return

    def give_up() -> None:
        if job.run is run and job.ended is None:
            queue.after_commit(partial(queue.backend.cancel, job.id))

    def send() -> None:
        try:
            if saving.requeue:
                asyncio.get_running_loop().call_later(REQUEUE_SECONDS, give_up)
            if saving.requeue and stop:
                queue.backend.requeue(job.id, saving.number)
            else:
                queue.backend.checkpoint(job.id, saving.number, stop)
        except Exception as error:  # Whoever asked is waiting for an answer.
            queue.faults.note("ordering a checkpoint", error)
            failure = f"the server could not order it ({queue.faults.describe(error)})"
            queue.on_report(Saved(job.id, saving.number, queue.now(), failure=failure))

    queue.after_commit(send)


async def take(queue: "Queue", job: Job, stop: bool) -> str | None:
    """For a user, who waits. Why there is no checkpoint, if there is none."""
    run = job.run
    if run is None or job.ended is not None:
        raise InputError(f"job {job.label} is {job.state}, and only a running job can be saved")
    if stop and not job.spec.requeue:
        raise InputError(
            f"job {job.label} is interactive or was submitted with --no-requeue, so it could not "
            "resume; leave out --stop"
        )
    _ask(queue, job, "its user asked for it" if stop else None, force=False)
    while job.run is run and job.ended is None and run.saving:
        await queue.changed(job.id)
    if run.saving and (job.ended is not None or run.stopping_to or not stop):
        return f"it ended first, as {job.state}" if job.ended else "it was requeued first"
    return run.unsaved


def on_saved(queue: "Queue", job: Job, run: Run, report: Saved) -> None:
    run.unsaved = report.failure
    if report.step is not None and report.path is not None:
        job.checkpoint = CheckpointRecord(report.time, report.step, report.path)
    saving = run.saving
    # One that has saved itself in order to stop is answered by its end.
    if saving and report.number >= saving.number and (report.failure or not saving.stop_because):
        run.saving = None
        if saving.stop_because and not saving.force:
            queue.tell(Unsaved(job.id))
        if saving.requeue and saving.stop_because and _UPGRADED.search(report.failure or ""):
            run.saves_asked += 1
            run.saving = Saving(run.saves_asked, None, force=True, requeue=True)
            order(queue, job)
        elif saving.requeue:
            queue.after_commit(partial(queue.backend.cancel, job.id))
        elif saving.force and not run.stopping_to:
            run.stopping_to, run.evicted = "requeue" if job.spec.requeue else "cancel", True
            queue.after_commit(partial(queue.backend.cancel, job.id))
    queue.save(job)


def on_recovered(queue: "Queue", job: Job, report: Recovered) -> None:
    recovery = RecoveryRecord(report.time, report.step, report.reason)
    # A date that was moved when the clock was set is not exact to the last digit.
    if not any(
        abs(known.time - recovery.time) < 0.01 and known.reason == recovery.reason
        for known in job.recoveries
    ):
        job.recoveries = (*job.recoveries, recovery)[-KEPT_EVENTS:]
        queue.save(job)


def _ask(queue: "Queue", job: Job, stop_because: str | None, force: bool) -> None:
    run = job.run
    assert run
    if run.stopping_to:
        run.unsaved = "it is being stopped already"
        return
    if run.saving:
        stop_because, force = run.saving.stop_because or stop_because, force or run.saving.force
    run.saves_asked += 1
    run.saving = Saving(run.saves_asked, stop_because, force)
    queue.save(job)
    order(queue, job)
