"""`marea why`: the engine's sentences on the present, and the store's on the past."""

from collections.abc import Iterator

from marea.model.job import JobId, JobState
from marea.model.units import format_duration, plural
from marea.protocol.home import STOPPED
from marea.protocol.records import Verdict
from marea.scheduling.explain import explain as explain_now
from marea.scheduling.explain import groundwork
from marea.scheduling.forecast import Steps
from marea.scheduling.outlook import Explanation, Outlook
from marea.server import lease_view
from marea.server.job import Job, Run
from marea.server.lookup import load
from marea.server.privacy import HIDDEN, as_seen, is_open
from marea.server.queue import Queue
from marea.server.turns import errand, in_slices


async def explain(queue: Queue, job: Job) -> Verdict:
    present = None
    async with errand("forecast"):
        if job.ended is None and job.id not in queue.faults.aside:
            present = await in_slices(queue.scheduler.consult(_ask_engine(queue, job.id)))
            job = load(queue, job.id)
    job = as_seen(job)
    if job.ended is not None:
        present = Explanation([_ending(job, job.ended)])
    elif not present or job.id in queue.faults.aside:
        present = _after_error(queue, job)
    sentences = list(present.sentences)
    if job.array is not None and job.ended is None:
        # In a command, the first task's id would name the whole array.
        sentences = [one.replace(f" {job.id}`", f" {job.label}`") for one in sentences]
        sentences.insert(0, f"Task {job.label} is job {job.id}.")
    if job.ended is None and job.reason:
        sentences.append(f"It was held because {job.reason}.")
    if job.run:
        sentences += _obstacles(job, job.run)
    outlook = present.outlook and queue.forecasts.amend(job.id, present.outlook)
    if outlook and outlook.reason == "disk full":
        sentences.insert(0, f"No job starts while {queue.disk.trouble}.")
    if outlook and outlook.reason == "queue stopped":
        sentences = [STOPPED[0].upper() + STOPPED[1:] + "."]
    if job.ended is None:
        notes = [f"{one[0].upper()}{one[1:]}." for one in queue.faults.of_scheduling()]
        halted = outlook and outlook.reason == "scheduler error" and queue.faults.halted
        sentences = notes if halted else sentences + notes
    if queue.leasing and job.ended is None and not job.run:
        sentences += lease_view.log_hints(queue.leasing)
    return Verdict(
        id=job.id,
        state=job.state,
        reason=outlook.reason if outlook else job.reason,
        priority=outlook.priority if outlook else None,
        priority_parts=present.priority_parts,
        expected_start=outlook.expected_start if outlook else None,
        sentences=sentences + _resizes(job),
    )


def _ask_engine(queue: Queue, job: JobId) -> Steps[Explanation | None]:
    """None if the job has ended meanwhile, or the engine does not know it."""
    engine, forecast = queue.engine, None
    if known := engine.jobs.get(job):
        forecast = yield from groundwork(engine, known, queue.now())
    known = queue.engine.jobs.get(job)
    return explain_now(queue.engine, known, queue.now(), forecast) if known else None


def _after_error(queue: Queue, job: Job) -> Explanation:
    """For a job of which the engine can say nothing."""
    if not (error := queue.faults.aside.get(job.id)):
        words = "An error keeps the scheduler from explaining it; see `marea server status`."
    elif job.id in queue.faults.unreadable:
        words = f"It cannot run, because {error}. Cancel it and submit it again."
    elif job.run:
        words = (
            f"It runs on, but keeps its size and its place, because the server met an error on it "
            f"({error}). `marea server reload` lifts that."
        )
    else:
        words = (
            f"It is held, because the server met an error on it ({error}). "
            f"`marea release {job.id}` tries it again."
        )
    return Explanation([words], None if job.run else Outlook("scheduler error"))


def _obstacles(job: Job, run: Run) -> Iterator[str]:
    if run.refusal:
        yield f"The checks refused its program: {run.refusal.rstrip('.')}."
    if job.ended is None and not run.refused:
        if run.checking:
            yield f"Its program is being checked: {run.checking}."
        if run.blocked_by:
            yield f"It cannot be resized now: {run.blocked_by}."


def _ending(job: Job, ended: float) -> str:
    if job.run is None and job.state is JobState.FAILED:
        return f"Job {job.label} failed before it started: {job.reason or HIDDEN}."
    if job.run is None:
        return f"Job {job.label} was cancelled before it started."
    verb = {JobState.CANCELLED: "was cancelled", JobState.TIMEOUT: "ran out of time"}
    waited = max(job.run.started - (job.requeued or job.submitted), 0)
    return (
        f"Job {job.label} waited {format_duration(waited)}, and {verb.get(job.state, job.state)} "
        f"after {format_duration(ended - job.run.started - job.run.frozen_seconds)}"
        f"{f': {job.reason}' if job.reason else ''}."
    )


def _resizes(job: Job) -> list[str]:
    # A refusal has a sentence of its own. To another user all hidden reasons look alike.
    events, refusal = [], job.run.refusal if job.run and is_open(job) else None
    for done in job.resizes:
        verb = "grew" if done.to_ranks > done.from_ranks else "shrank"
        change = f"{verb} from {done.from_ranks} to"
        if done.to_ranks == done.from_ranks:
            change = "was rebalanced on" if done.rebalanced else "moved its"
        pause = done.pause_seconds
        events.append(
            (
                done.time,
                f"it {change} {plural(done.to_ranks, 'rank')} by {done.mechanism}"
                f"{'' if pause is None else f', pausing for {format_duration(pause)}'}"
                f": {done.reason}",
            )
        )
    events += [
        (
            failed.time,
            f"a resize from {failed.from_ranks} to {plural(failed.to_ranks, 'rank')} "
            f"({failed.motive}) failed, and it went on as it was: "
            + ("the checks refused its program" if failed.reason == refusal else failed.reason),
        )
        for failed in job.failed_resizes
    ]
    events += [(decision.time, decision.words) for decision in job.decisions]
    events += [(request.time, f"its program {request}") for request in job.requests]
    return [
        f"After {format_duration(max(time - job.holdings[0].start, 0))} {words.rstrip('.')}."
        for time, words in sorted(events)
    ]
