"""Changes that users make to jobs and nodes."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec import structs

from marea.model.errors import InputError, suggest
from marea.model.job import JobId, JobSpec, Kind
from marea.model.job import JobState as State
from marea.model.units import Seconds
from marea.protocol.records import Outcome
from marea.protocol.requests import Drain, Narrow, Update
from marea.scheduling.events import Drained, Held, Narrowed, Released, Updated
from marea.server import checkpoints
from marea.server.admission import ended_dependencies
from marea.server.caller import Caller
from marea.server.clearances import presumed_trust
from marea.server.job import Job
from marea.server.lookup import find_all, find_job, load
from marea.server.queue import Queue
from marea.server.replay import introduce
from marea.server.turns import each, errand
from marea.server.views import time_limit

Check = Callable[[Job], None]
"""Raises InputError for a job that is not to be changed."""


def _any(job: Job) -> None:
    pass


async def cancel(queue: Queue, names: Iterable[str]) -> Outcome:
    def change(job: Job) -> None:
        _must_be_active(job)
        if job.run is None:
            queue.finish(job, State.CANCELLED, queue.now(), "cancelled before it started")
            return
        job.run.stopping_to = "cancel"
        queue.save(job)
        queue.after_commit(partial(queue.backend.cancel, job.id))

    return await _for_each(queue, names, change, from_the_back=True)


async def hold(
    queue: Queue, names: Iterable[str], held: bool, caller: Caller, check: Check = _any
) -> Outcome:
    def change(job: Job) -> None:
        _must_be_readable(queue, job)
        check(job)
        if job.run:
            raise InputError(f"job {job.label} is running, and only a waiting job can be held")
        imposed = held and (job.held_for_owner or job.spec.uid not in (None, caller.uid))
        if job.held_for_owner != imposed:
            job.held_for_owner = imposed
            queue.save(job)
        if job.spec.hold != held:
            queue.tell(Held(job.id) if held else Released(job.id))
            job.released, job.reason = None if held else queue.now(), None
            queue.respecify(job, structs.replace(job.spec, hold=held))
        if not held:
            queue.take_back(job)

    return await _for_each(queue, names, change, from_the_back=held)


async def requeue(queue: Queue, names: Iterable[str]) -> Outcome:
    def change(job: Job) -> None:
        if job.state is State.PENDING:
            raise InputError(f"job {job.label} is waiting already")
        if not job.spec.requeue:
            raise InputError(
                f"job {job.label} is interactive or was submitted with --no-requeue; "
                "submit it again instead"
            )
        if job.state is State.RUNNING and job.run:
            checkpoints.requeue(queue, job)
        else:
            queue.roster.check_room(job.spec.user, 1, job.weight)
            queue.engine.quotas.check_room(job.spec.user)
            queue_again(queue, job)

    return await _for_each(queue, names, change)


def queue_again(queue: Queue, job: Job) -> None:
    """Start a new attempt of a job that has no processes and that the engine has let go."""
    if job.run:
        job.attempt += 1
        # It met its dependencies when it started, whatever has become of those jobs since.
        if job.spec.dependencies or job.own_dependencies:
            job.own_dependencies = ()
            queue.respecify(job, structs.replace(job.spec, dependencies=()))
    job.state, job.requeued = State.PENDING, queue.now()
    job.run = job.ended = job.exit_code = job.reason = None
    ended, trust = ended_dependencies(queue, [job]), presumed_trust(job, queue.store)
    queue.take_back(job)
    introduce(queue.scheduler, job, ended, queue.now(), trust=trust)
    queue.save(job)


async def update(queue: Queue, request: Update, check: Check = _any) -> Outcome:
    def change(job: Job) -> None:
        _must_be_readable(queue, job)
        check(job)
        spec = _updated(job, request, time_limit(queue, job))
        if request.time_limit or request.more_time or request.partitions:
            queue.check(spec)
        queue.tell(Updated(job.id, job.for_engine(spec)))
        if job.run and (request.time_limit, request.more_time) != (None, None):
            job.run.time_limit = spec.request.time_limit or None
            queue.after_commit(partial(queue.backend.set_time_limit, job.id, job.run.time_limit))
        queue.respecify(job, spec)
        queue.take_back(job)

    return await _for_each(queue, request.jobs, change)


def _updated(job: Job, update: Update, current: Seconds | None) -> JobSpec:
    if job.run and (update.account, update.partitions, update.begin) != (None, None, None):
        raise InputError(
            f"job {job.label} is running, so only its time limit, nice value, name and comment "
            "can change"
        )
    limit = update.time_limit
    if update.more_time is not None:
        if not current:
            raise InputError(f"job {job.label} has no time limit; give a whole one")
        if (limit := current + update.more_time) <= 0:
            raise InputError(f"that would leave job {job.label} no time; use `marea cancel`")
    request = structs.replace(
        job.spec.request, **_given(time_limit=limit, partitions=update.partitions)
    )
    fields = _given(
        nice=update.nice,
        name=update.name,
        comment=update.comment,
        account=update.account,
        begin=update.begin,
    )
    return structs.replace(job.spec, request=request, **fields)


def narrow(queue: Queue, request: Narrow) -> Job:
    job = find_job(queue, request.job)
    _must_be_active(job)
    kind = job.spec.request.kind
    if kind is Kind.RIGID or (kind is Kind.MOLDABLE and job.run):
        raise InputError(
            f"job {job.label} is {kind}, so its size is fixed; to be resized while it runs, "
            "a job is submitted with a range and --malleable, as in -n 2-8 --malleable"
        )
    queue.faults.refuse_if_aside(job.id, "resized")
    queue.tell(Narrowed(job.id, request.min_ranks, request.max_ranks))
    submitted = job.spec.request
    job.narrowed = (
        max(request.min_ranks, submitted.min_ranks),
        min(request.max_ranks, submitted.max_ranks),
    )
    queue.save(job)
    return job


def drain(queue: Queue, request: Drain) -> None:
    known = {node.name for node in queue.site.cluster.nodes}
    for node in request.nodes:
        if node not in known:
            raise InputError(f"there is no node {node}; {suggest(node, known)}")
    queue.tell(Drained(request.nodes, request.drained))
    for node in request.nodes:
        if request.drained:
            queue.drained[node] = request.reason
        else:
            queue.drained.pop(node, None)
    queue.store.set_note("drained", queue.drained)
    if not request.drained:
        queue.switches.resumed(request.nodes)


async def _for_each(
    queue: Queue, names: Iterable[str], change: Callable[[Job], None], from_the_back: bool = False
) -> Outcome:
    """An unknown name stops all. An array is refused only if none of its tasks could be changed.

    Passes go on meanwhile. Taken `from_the_back`, with running jobs last, no job makes way for
    another that is still to be changed.
    """
    async with errand("change"):
        spans = await find_all(queue, names)
        named: dict[JobId, int] = {}
        async for place, span in each(enumerate(spans)):
            named.update((number, place) for number in span if number not in named)
        order = list(named)
        if from_the_back:
            order.sort(reverse=True)
            order.sort(key=queue.roster.running.__contains__)
        refusals: dict[JobId, str] = {}
        async for number in each(order):
            try:
                change(load(queue, number))
            except InputError as error:
                refusals[number] = str(error)
        changed = [number for number in named if number not in refusals]
        served = {named[number] for number in changed}
        last = {place: refusals[number] for number, place in named.items() if place not in served}
        return Outcome(changed, list(last.values()))


def _must_be_active(job: Job) -> None:
    if job.ended is not None:
        raise InputError(f"job {job.label} has already ended, as {job.state}")


def _must_be_readable(queue: Queue, job: Job) -> None:
    _must_be_active(job)
    if error := queue.faults.unreadable.get(job.id):
        raise InputError(f"job {job.label} can only be cancelled, because {error}")


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
