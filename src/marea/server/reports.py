"""What the back end's reports do to jobs. One that was heard before changes nothing."""

from functools import partial

from msgspec.structs import replace

from marea.backends.base import (
    Abandoned,
    Checked,
    Committed,
    Exited,
    Frozen,
    Opened,
    Progress,
    Recovered,
    Report,
    Saved,
    Stepping,
    Unbalanced,
    Wish,
)
from marea.contracts.messages import Skewed
from marea.model.allocation import count_ranks, seating
from marea.model.job import JobState
from marea.model.units import format_duration
from marea.protocol.records import DecisionRecord, FailedResize, ResizeRecord
from marea.scheduling import events
from marea.scheduling.events import (
    Ended,
    Progressed,
    Resizable,
    Resized,
    ResizeFailed,
    TrustChanged,
)
from marea.server import checkpoints
from marea.server.clearances import presumed_trust
from marea.server.control import queue_again
from marea.server.job import KEPT_EVENTS, Job, Pace, Run
from marea.server.queue import Queue
from marea.server.wishes import on_wish

MAX_INTERRUPTIONS = 5
"""How often a job is requeued because its machine went down."""


def on_report(queue: Queue, report: Report) -> None:
    job = queue.active.get(report.job)
    if job is None or job.run is None:
        return
    run = job.run
    queue.keep_time()
    with queue.concerning(job, f"handling the report {type(report).__name__}"):
        _handle(queue, job, run, report)
        return
    if isinstance(report, Exited):
        _end_plainly(queue, job, run, report)
    elif isinstance(report, Saved):  # Whoever asked for it is waiting for an answer.
        run.saving, run.unsaved = None, "the server met an error; see `marea server status`"
        queue.save(job)


def _handle(queue: Queue, job: Job, run: Run, report: Report) -> None:
    match report:
        case Opened() if job.output_number != report.output_number:
            job.output_number = report.output_number
            queue.save(job)
        case Frozen():
            _on_frozen(queue, job, run, report)
        case Stepping():
            _on_stepping(queue, job, run, report)
        case Checked():
            _on_checked(queue, job, run, report)
        case Progress():
            _on_progress(queue, job, run, report)
        case Wish():
            on_wish(queue, job, run, report)
        case Unbalanced() if report.ranks == run.ranks and not run.stopping_to:
            queue.tell(Skewed(events.Unbalanced(job.id, report.slowest_rank, report.excess)))
        case Committed():
            _on_committed(queue, job, run, report)
        case Abandoned():
            _on_abandoned(queue, job, run, report)
        case Saved():
            checkpoints.on_saved(queue, job, run, report)
        case Recovered():
            checkpoints.on_recovered(queue, job, report)
        case Exited():
            _on_exited(queue, job, run, report)


def _on_frozen(queue: Queue, job: Job, run: Run, report: Frozen) -> None:
    """Only the supervisor can tell: a job goes on while the server alone stands still."""
    if (seconds := report.seconds - run.frozen.get(report.supervisor, 0.0)) <= 0:
        return
    run.frozen[report.supervisor], end = report.seconds, min(report.time, queue.now())
    job.leave_out(seconds, end)
    words = f"it went on, having been frozen for {format_duration(seconds)}, which is not billed"
    queue.rescheduling.note(job, words)
    # Fair-share has billed nothing for the time before this server began.
    billed_from = min(max(end - seconds, run.started, queue.timekeeper.began), end)
    queue.tell(events.Thawed(job.id, seconds, billed_from, end))
    queue.save(job)


def _on_stepping(queue: Queue, job: Job, run: Run, report: Stepping) -> None:
    run.resizable, run.blocked_by = report.blocked_by is None, report.blocked_by
    run.set_up = run.set_up or queue.now() - run.started - run.frozen_seconds
    queue.tell(Resizable(job.id, run.resizable))
    queue.save(job)


def _on_checked(queue: Queue, job: Job, run: Run, report: Checked) -> None:
    was_refused = run.refused
    run.checking, run.refused = report.checking, report.refusal is not None
    run.refusal = report.refusal or run.refusal
    if run.refused and not was_refused:
        run.known = False
        queue.clearances.forget(job)
    elif not run.refused and report.clearances:
        run.known |= any(clearance.resizes for clearance in report.clearances)
        # The next run of a script would meet the program that was refused again.
        if not run.refusal:
            queue.clearances.remember(job, report.clearances)
    queue.tell(TrustChanged(job.id, presumed_trust(job, queue.store)))
    if was_refused and not run.refused:
        queue.tell(Resizable(job.id, run.resizable))
    queue.save(job)


def _on_progress(queue: Queue, job: Job, run: Run, report: Progress) -> None:
    # Not worth a write of its own: it reaches the store with the job's next change.
    figures = report.values, report.sent_bytes
    run.pace = Pace(report.step, report.total_steps, report.step_seconds, *figures)
    if run.resizable:
        queue.rescheduling.watch()
    left = None if report.total_steps is None else report.total_steps - report.step
    queue.tell(Progressed(job.id, report.ranks, report.step_seconds, left))


def _on_committed(queue: Queue, job: Job, run: Run, report: Committed) -> None:
    if run.resizing is None or report.generation != run.generation:
        return
    target, motive = run.resizing.allocation, run.resizing.motive
    job.resize_count += 1
    job.resizes = job.resizes[1 - KEPT_EVENTS :]
    job.resizes += (
        ResizeRecord(
            report.time,
            run.ranks,
            count_ranks(target),
            report.mechanism,
            report.pause,
            motive,
            seating(target) == seating(run.allocation) and run.reseated != run.generation,
        ),
    )
    job.take(target, report.time)
    change = count_ranks(target) - run.ranks
    queue.resizes["grow" if change > 0 else "shrink" if change else "move"] += 1
    queue.switches.tune(job)
    run.allocation, run.resizing = target, None
    run.paused += report.pause or 0.0
    run.set_up = report.preparation + (report.pause or 0.0)
    queue.tell(Resized(job.id, report.pause or 0.0, report.preparation, report.hindrance))
    queue.save(job)


def _on_abandoned(queue: Queue, job: Job, run: Run, report: Abandoned) -> None:
    if run.resizing is None or report.generation != run.generation:
        return
    tried, run.resizing = run.resizing, None
    ranks = count_ranks(tried.allocation)
    job.failed_resize_count += 1
    job.failed_resizes = job.failed_resizes[1 - KEPT_EVENTS :]
    job.failed_resizes += (
        FailedResize(queue.now(), run.ranks, ranks, tried.mechanism, report.reason, tried.motive),
    )
    if report.size_unfit and ranks != run.ranks:
        run.unfit += (ranks,)
    # What the engine is told, it tells everyone, and a reason may quote the program.
    reason = report.reason if job.spec.uid is None else "see below"
    queue.tell(ResizeFailed(job.id, reason, report.size_unfit))
    queue.save(job)


def _charge_kept_time(queue: Queue, job: Job, run: Run) -> None:
    """With its whole limit on each lease, a job that goes from one to the next would never meet it.

    Setting up again, and the work that is lost, are not its fault.
    """
    if run.time_limit and job.checkpoint and job.checkpoint.time > run.started:
        resumed = [one.time for one in job.recoveries if one.time > run.started and job.attempt]
        kept = job.checkpoint.time - min(resumed, default=run.started)
        kept -= run.paused + run.frozen_seconds
        request = replace(job.spec.request, time_limit=max(run.time_limit - max(kept, 0), 1))
        queue.respecify(job, replace(job.spec, request=request))


def _on_exited(queue: Queue, job: Job, run: Run, report: Exited) -> None:
    when = max(report.time, run.started)
    job.let_go(when)
    run.resizing = run.checking = None
    if report.cpu_seconds is not None:
        job.cpu_seconds = (job.cpu_seconds or 0.0) + report.cpu_seconds
    if report.peak_memory is not None:
        job.peak_memory = max(job.peak_memory or 0, report.peak_memory)
    with queue.faults.contained("the energy accounts"):
        queue.metering.exited(job)
    queue.switches.tune(job)
    queue.after_commit(partial(queue.backend.forget, job.id))
    interrupted = report.state is JobState.PENDING
    if run.evicted and report.state not in (JobState.CANCELLED, JobState.PENDING):
        run.stopping_to = None
    reason, again = report.reason, interrupted and job.spec.requeue and not run.stopping_to
    if report.hold and again:
        queue.tell(Ended(job.id, None))
        queue.respecify(job, replace(job.spec, hold=True))
        queue_again(queue, job)
        job.reason = reason
        return
    # On leases this is an everyday event. Elsewhere it may be the job that brings its machine down.
    if again and not queue.leasing and not (run.saving and run.saving.stop_because):
        job.interruptions += 1
        if not (again := job.interruptions <= MAX_INTERRUPTIONS):
            reason = f"{reason}, and it had been requeued {MAX_INTERRUPTIONS} times before"
        else:
            job.decisions += (DecisionRecord(when, f"it was requeued: {reason}"),)
    if run.stopping_to == "requeue" or again:
        queue.tell(Ended(job.id, None))
        if queue.leasing and interrupted and not (run.saving and run.saving.requeue):
            _charge_kept_time(queue, job, run)
        queue_again(queue, job)
        return
    job.exit_code = report.exit_code
    state = JobState.CANCELLED if run.stopping_to else JobState.FAILED
    queue.finish(job, state if interrupted else report.state, when, reason)


def _end_plainly(queue: Queue, job: Job, run: Run, report: Exited) -> None:
    """The usual handling has failed, but the job's processes are gone, so its cores must be freed.

    A job that was to be requeued fails instead. Its checkpoints stay, for `marea requeue`.
    """
    error = queue.faults.aside.pop(job.id, "see its log")
    if job.run is run and job.ended is None:
        job.ended, job.exit_code = max(report.time, run.started), report.exit_code
        job.state, job.reason = report.state, report.reason
        job.let_go(job.ended)
        if report.state is JobState.PENDING:
            job.state = JobState.CANCELLED if run.stopping_to else JobState.FAILED
            job.reason = f"it was interrupted, and the server could not requeue it ({error})"
    queue.save(job)
    queue.after_commit(partial(queue.backend.forget, job.id))
    queue.scheduler.outdate()
