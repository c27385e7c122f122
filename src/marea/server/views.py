"""Jobs as clients see them."""

from bisect import bisect_left
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import nullcontext
from itertools import accumulate, chain, filterfalse

from marea.backends.base import Order
from marea.backends.patterns import expand, numbered
from marea.model.allocation import count_ranks
from marea.model.job import JobId, JobState, Mechanism, Trust
from marea.model.units import MIB, Seconds, plural
from marea.protocol.records import HistoryPage, JobRecord
from marea.protocol.requests import ListHistory, ListQueue
from marea.scheduling.outlook import Outlook
from marea.server.job import Job
from marea.server.limits import MAX_PATH_CHARACTERS
from marea.server.lookup import load
from marea.server.privacy import as_seen
from marea.server.queue import Queue
from marea.server.turns import each, errand

HISTORY_PAGE = 100
"""Jobs in one reply, which take the server a few thousandths of a second."""

_PAGE_WEIGHT = MIB
"""Of jobs with very long commands, a page has fewer."""

_LONG_LISTING = 1000
"""Past so many jobs, a listing holds enough memory to count as one of its user's errands."""


def describe(queue: Queue, jobs: Sequence[Job]) -> list[JobRecord]:
    default = _default_partition(queue)
    return [_record(queue, job, None, default) for job in jobs]


async def describe_all(
    queue: Queue, spans: Iterable[Sequence[JobId]]
) -> AsyncGenerator[JobRecord, None]:
    """Each as it is when its turn comes."""
    default = _default_partition(queue)
    async for number in each(chain.from_iterable(spans)):
        await queue.settled()
        yield _record(queue, load(queue, number), None, default)


def time_limit(queue: Queue, job: Job) -> Seconds | None:
    """A waiting job that asked for none has its partition's."""
    if job.run:
        return job.run.time_limit or None
    waiting = queue.engine.jobs.get(job.id)
    return (waiting.cohort.demand if waiting else job.spec.request).time_limit or None


async def list_queue(queue: Queue, request: ListQueue) -> AsyncGenerator[JobRecord, None]:
    """The order is that at the start. A job that ends before its turn comes is left out."""
    default, left = _default_partition(queue), request.limit
    running, outlooks = set(queue.roster.running), {}
    waiting = request.state is not JobState.RUNNING
    async with errand("listing") if waiting and queue.waiting > _LONG_LISTING else nullcontext():
        if waiting:
            outlooks = await queue.forecasts.fresh()
        running.update(queue.roster.running)
        async for number in each(
            chain(sorted(running), filterfalse(running.__contains__, outlooks))
        ):
            if left is not None and left <= 0:
                return
            if (job := queue.active.get(number)) and _is_chosen(job, request, default):
                await queue.settled()
                if job.ended is None:
                    left = left and left - 1
                    yield _record(queue, job, outlooks.get(number), default)


def _is_chosen(job: Job, request: ListQueue, default_partition: str | None) -> bool:
    spec = job.spec
    if request.user not in (None, spec.user) or request.name not in (None, spec.name):
        return False
    partitions = (job.run.partition,) if job.run else spec.request.partitions
    return request.state in (None, job.state) and (
        request.partition in (None, *(partitions or (default_partition,)))
    )


def list_history(queue: Queue, request: ListHistory) -> HistoryPage:
    jobs = queue.store.ended(request, HISTORY_PAGE + 1)
    sizes = (sum(map(len, job.spec.launch.command)) if job.spec.launch else 0 for job in jobs)
    count = min(HISTORY_PAGE, bisect_left(list(accumulate(sizes)), _PAGE_WEIGHT) + 1)
    page = describe(queue, jobs[:count])
    return HistoryPage(page, (page[-1].ended or 0, page[-1].id) if jobs[count:] else None)


def _default_partition(queue: Queue) -> str | None:
    return next(
        (one.name for one in queue.engine.catalogue.partitions.values() if one.default), None
    )


def _record(
    queue: Queue, job: Job, outlook: Outlook | None, default_partition: str | None
) -> JobRecord:
    job, now = as_seen(job), queue.now()
    spec, run, request, launch = job.spec, job.run, job.spec.request, job.spec.launch
    outlook = (outlook or queue.forecasts.of(job.id)) if job.state is JobState.PENDING else None
    low, high = job.sizes
    pace, energy, contract, seconds_left = run.pace if run else None, None, None, None
    if job.allocations or job.energy:
        with queue.faults.contained("describing a job's energy and speed"):
            energy = queue.metering.bill(job)
            contract = queue.rescheduling.contract(job) if run else None
            seconds_left = queue.rescheduling.time_left(job, now)
    flops = pace.values.get("flops") if pace and pace.step_seconds > 0 else None
    seconds = core_seconds = gpu_seconds = 0.0
    memory_seconds = None
    for held in job.holdings:
        span = (now if held.end is None else held.end) - held.start
        seconds += span
        core_seconds += span * held.cores
        gpu_seconds += span * held.gpus
        if held.memory is not None:
            memory_seconds = (memory_seconds or 0.0) + span * held.memory
    return JobRecord(
        id=job.id,
        array_id=job.array,
        array_index=job.index,
        name=spec.name,
        user=spec.user,
        uid=spec.uid,
        account=spec.account,
        partition=run.partition if run else ",".join(request.partitions) or default_partition,
        state=job.state,
        reason=_why_waiting(job, outlook.reason) if outlook else _reason(job),
        ranks=run.ranks if run else low if low == high else None,
        min_ranks=low,
        max_ranks=high,
        resizing_to=count_ranks(run.resizing.allocation) if run and run.resizing else None,
        nodes=tuple(share.node for share in run.allocation) if run else (),
        submitted=job.submitted,
        started=run.started if run else None,
        frozen_seconds=run.frozen_seconds if run else 0.0,
        ended=job.ended,
        expected_start=outlook.expected_start if outlook else None,
        time_limit=time_limit(queue, job),
        exit_code=job.exit_code,
        priority=outlook.priority if outlook else None,
        nice=spec.nice,
        begin=spec.begin,
        dependency=job.dependency,
        requeues=job.attempt,
        comment=spec.comment,
        command=launch.command if launch else None,
        script=launch.script is not None if launch else None,
        workdir=launch.workdir if launch else None,
        output=numbered(_path(job, launch.output), job.output_number) if launch else None,
        error=_path(job, launch.error) if launch and launch.error else None,
        request=request,
        step=pace.step if pace else None,
        total_steps=pace.total_steps if pace else None,
        step_seconds=pace.step_seconds if pace else None,
        core_seconds=core_seconds,
        cpu_seconds=job.cpu_seconds,
        peak_memory=job.peak_memory,
        memory_byte_seconds=memory_seconds,
        gpu_seconds=gpu_seconds,
        license_seconds={name: count * seconds for name, count in request.licenses},
        energy_joules=energy.joules if energy else None,
        energy_source=energy.source if energy else None,
        energy_detail=energy.detail if energy else None,
        gigahertz=run.gigahertz if run else None,
        resizes=job.resizes,
        failed_resizes=job.failed_resizes,
        checkpoint=job.checkpoint,
        recoveries=job.recoveries,
        allocations=job.allocations,
        earlier_allocations=job.earlier_allocations,
        resize_count=job.resize_count,
        failed_resize_count=job.failed_resize_count,
        requests=job.requests,
        finish_by=spec.finish_by,
        contract=contract,
        seconds_left=seconds_left,
        values=pace.values if pace else {},
        flops_per_second=flops / pace.step_seconds if pace and flops is not None else None,
        sent_bytes_per_step=pace.sent_bytes if pace else None,
        decisions=job.decisions,
        trust=_trust(queue, job),
        checking=run.checking if run else None,
        refusal=run.refusal if run else None,
        resize_waits_for=resize_waits_for(job),
        has_output=bool(job.output_number if launch and launch.default_output else job.allocations),
    )


def resize_waits_for(job: Job) -> str | None:
    """Words that follow "waiting for", until the job runs at a size in its range or never will."""
    run, (low, high) = job.run, job.sizes
    if job.ended is not None or not (run or job.narrowed):
        return None
    if run is None:
        return "`marea release`, and then to start" if job.spec.hold else "its turn to start"
    if not run.resizing and (run.refused or low <= run.ranks <= high):
        return None
    if run.checking:
        return f"the check of its program ({run.checking})"
    if run.resizing:
        return f"the hand-over to {plural(count_ranks(run.resizing.allocation), 'rank')}"
    if run.resizable:
        return "cores" if run.ranks < low else "the scheduler to order the resize"
    by_signal = job.spec.request.resize_by is Mechanism.SIGNAL
    goal = "its program to be ready for its signal" if by_signal else "its program to reach steps()"
    return f"{goal} ({run.blocked_by})" if run.blocked_by else goal


def _trust(queue: Queue, job: Job) -> Trust | None:
    """None where the checks have nothing to say: the job skips them, or has had no use for them."""
    request, run = job.spec.request, job.run
    if run and run.refusal and job.ended is not None:
        return Trust.REFUSED
    known = queue.engine.jobs.get(job.id)
    trust = run.trust if run else known.trust if known else None
    return trust if request.checks and (job.is_resizable or trust is not Trust.UNCHECKED) else None


def _why_waiting(job: Job, reason: str) -> str:
    """The engine knows only that a job is held. If it could not resume, the job has the cause."""
    return f"{reason}: {job.reason}" if job.spec.hold and job.attempt and job.reason else reason


def _reason(job: Job) -> str | None:
    if job.ended is not None or job.run is None:
        return job.reason
    if job.run.stopping_to:
        return "being cancelled" if job.run.stopping_to == "cancel" else "being requeued"
    if job.run.saving and job.run.saving.stop_because:
        return f"saving its state in order to stop: {job.run.saving.stop_because}"
    if job.run.refused:
        return f"cannot be resized: {job.run.refusal}"
    if job.run.resizing:
        first = ", once its program is checked" if job.run.checking else ""
        return f"resizing to {count_ranks(job.run.resizing.allocation)}{first}"
    if job.run.checking:
        return "its program is being checked"
    if job.run.blocked_by:
        return f"cannot be resized: {job.run.blocked_by}"
    failed = job.failed_resizes[-1] if job.failed_resizes else None
    if failed and failed.time > max([job.run.started, *(each.time for each in job.resizes[-1:])]):
        return f"its last resize failed: {failed.reason}"
    return None


def _path(job: Job, pattern: str) -> str:
    array = None if job.array is None or job.index is None else (job.array, job.index)
    allocation = job.run.allocation if job.run else ()
    path = expand(pattern, Order(job.id, job.attempt, job.spec, allocation, None, "", array))
    # Each `%x` brings the name in again. A path that is cut here is too long to be opened anyway.
    return path[:MAX_PATH_CHARACTERS]
