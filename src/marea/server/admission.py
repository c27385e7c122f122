"""Taking a submission in: one job for each index of an array, with dependencies made plain."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import structs

from marea.formats.submission import MAX_NAME_CHARACTERS
from marea.model.errors import InputError
from marea.model.job import Dependency, JobId, JobSpec, JobState
from marea.protocol.client import ServerError
from marea.protocol.records import Prospect, Receipt
from marea.scheduling.events import Ended, Submitted
from marea.scheduling.forecast import Steps
from marea.scheduling.outlook import Outlook
from marea.server import lease_view
from marea.server.checkpoint_folders import check_folders
from marea.server.clearances import program_digest
from marea.server.job import Job
from marea.server.lookup import find_ids
from marea.server.queue import Queue
from marea.server.roster import weigh
from marea.server.turns import in_slices

T = TypeVar("T")

MAX_AWAITED = 200_000
"""Jobs that one job waits for, where each task of an array counts."""

MAX_DEPENDENCY_PAIRS = 2_000_000
"""Under `aftercorr`, where each task has dependencies of its own: the sum of their counts."""

_FEW_TASKS = 100

_PLAIN: dict[str, Literal["afterok", "afterany"]] = {
    "aftercorr": "afterok",
    "singleton": "afterany",
}


def submit(queue: Queue, asked: JobSpec, caller: str) -> Receipt:
    """All of an array is accepted, or none of it."""
    launch = asked.launch
    if launch is None or not (launch.command or launch.script):
        raise InputError("the job has nothing to run; give it a command or a script")
    spec = _resolved(queue, asked, caller)
    queue.check(spec)
    jobs = _expand(queue, asked, spec)
    check_folders(queue.roster, jobs)
    weight = weigh(spec, sum(len(term.jobs) for job in jobs for term in job.own_dependencies))
    queue.roster.check_room(spec.user, len(jobs), weight)
    ended = ended_dependencies(queue, jobs)
    program = jobs[0].program = program_digest(asked)
    trust = queue.clearances.look_up(jobs[0])
    for count, job in enumerate(jobs):
        job.program, own = program, job.for_engine(spec)
        try:
            queue.tell(Submitted(job.id, own, job.submitted, job.array, ended, trust=trust))
        except InputError:
            for accepted in jobs[:count]:
                queue.tell(Ended(accepted.id, None))
            raise
    spec_id, launch_id = queue.store.add_spec(spec), queue.store.add_launch(launch)
    for job in jobs:
        job.spec_id, job.launch_id, job.weight = spec_id, launch_id, weight // len(jobs)
        queue.save(job)
    warnings = _doomed(spec, ended) + (lease_view.troubles(queue.leasing) if queue.leasing else [])
    return Receipt(jobs[0].id, len(jobs) if spec.array else None, warnings)


def may_be_large(spec: JobSpec) -> bool:
    """Whether taking it in may be long work, which cannot be cut since it is all or nothing."""
    return bool(spec.dependencies or (spec.array and len(spec.array.indices) > _FEW_TASKS))


async def preview(queue: Queue, asked: JobSpec, caller: str) -> Prospect:
    spec = structs.replace(_resolved(queue, asked, caller), application=None)
    queue.check(spec)

    def steps() -> Steps[Outlook]:
        return (yield from queue.engine.preview(spec, queue.now()))

    if not (outlook := await in_slices(queue.scheduler.consult(steps()))):
        queue.scheduler.outdate()  # The engine may still hold the trial job.
        raise ServerError("the scheduler failed on this job; see `marea server status`")
    return Prospect(outlook.reason, outlook.priority, outlook.expected_start)


def ended_dependencies(queue: Queue, jobs: Sequence[Job]) -> dict[JobId, JobState]:
    """For jobs that share a spec."""
    terms = [*jobs[0].spec.dependencies, *(term for job in jobs for term in job.own_dependencies)]
    awaited = {other for term in terms for other in term.jobs if other not in queue.active}
    return queue.store.states(awaited) if awaited else {}


def _resolved(queue: Queue, asked: JobSpec, caller: str) -> JobSpec:
    """The spec as the server keeps it, with the terms that are the same for every task."""
    user, array = asked.user or caller, asked.array
    array = array and structs.replace(array, indices=_distinct(array.indices))
    dependencies, count = [], 0
    for term in _terms(asked):
        spans: Iterable[Sequence[JobId]] = (_awaited(queue, named) for named in term.jobs)
        if term.kind == "singleton":
            own = queue.roster.by_user[user].values()
            spans = [[job.id for job in own if job.spec.name == asked.name]]
            array = array and structs.replace(array, throttle=1)
        ids: list[JobId] = []
        for span in spans:  # One by one, since each may be a large array to look up.
            _check_awaited(count := count + len(span))
            ids += span
        if term.kind != "aftercorr" or not array:
            dependencies.append(Dependency(_PLAIN.get(term.kind, term.kind), tuple(ids)))
    request = structs.replace(
        asked.request,
        only_nodes=_distinct(asked.request.only_nodes),
        excluded_nodes=_distinct(asked.request.excluded_nodes),
    )
    launch = asked.launch and structs.replace(
        asked.launch, environment={}, script=asked.launch.script and ""
    )
    fields = {"request": request, "array": array, "dependencies": tuple(dependencies)}
    return structs.replace(asked, user=user, launch=launch, **fields)


def _terms(asked: JobSpec) -> list[Dependency]:
    """Terms of a kind that must all be met are as good as one, and far cheaper to watch."""
    merged: dict[object, tuple[Dependency, list[JobId]]] = {}
    for term in asked.dependencies:
        key = term if asked.any_dependency and term.kind != "singleton" else term.kind
        merged.setdefault(key, (term, []))[1].extend(term.jobs)
    return [Dependency(term.kind, _distinct(named)) for term, named in merged.values()]


def _distinct(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _check_awaited(count: int) -> None:
    if count > MAX_AWAITED:
        raise InputError(
            f"--dependency: the job would wait for at least {count:,} jobs, and the limit is "
            f"{MAX_AWAITED:,}; let jobs in between each wait for some of them"
        )


def _awaited(queue: Queue, named: JobId) -> Sequence[JobId]:
    try:
        return find_ids(queue, str(named))
    except InputError as error:
        raise InputError(f"--dependency: {error}") from None


def _expand(queue: Queue, asked: JobSpec, spec: JobSpec) -> list[Job]:
    first, now, written = queue.store.last_id + 1, queue.now(), _describe(asked)
    indices: list[int | None] = list(spec.array.indices) if spec.array else [None]
    if not indices:
        raise InputError("the array has no indices")
    array = first if spec.array else None
    jobs = [
        Job(first + place, 0, 0, now, spec, array, index, written)
        for place, index in enumerate(indices)
    ]
    for term in _terms(asked):
        if term.kind == "aftercorr" and spec.array:
            _pair_tasks(queue, jobs, term)
    return jobs


def _pair_tasks(queue: Queue, jobs: list[Job], term: Dependency) -> None:
    """A task without a counterpart waits for the whole of the other job."""
    wholes = [_awaited(queue, named) for named in term.jobs]
    others = list(zip(map(queue.store.tasks, term.jobs), wholes, strict=True))
    shared, pairs = sum(len(each.jobs) for each in jobs[0].spec.dependencies), 0
    shared += sum(len(each.jobs) for each in jobs[0].own_dependencies)
    for job in jobs:
        ids = [
            other
            for tasks, whole in others
            for other in ([tasks[job.index]] if job.index in tasks else whole)
        ]
        job.own_dependencies += (Dependency("afterok", tuple(ids)),)
        if (pairs := pairs + shared + len(ids)) > MAX_DEPENDENCY_PAIRS:
            raise InputError(
                f"--dependency: with aftercorr, the tasks may wait for {MAX_DEPENDENCY_PAIRS:,} "
                "jobs in all; give both arrays the same indices, or use afterok"
            )


def _describe(spec: JobSpec) -> str | None:
    terms = (":".join([term.kind, *map(str, term.jobs)]) for term in spec.dependencies)
    text = ("?" if spec.any_dependency else ",").join(terms)
    # Each task's row has a copy.
    return f"{text[:MAX_NAME_CHARACTERS]}…" if len(text) > MAX_NAME_CHARACTERS else text or None


def _doomed(spec: JobSpec, ended: dict[JobId, JobState]) -> list[str]:
    """A warning if the job's dependency is already past meeting."""
    wants_success = {"afterok": True, "afternotok": False}
    broken = {
        number: f"{term.kind}:{job} can never be met, since job {job} ended as {ended[job]}"
        for number, term in enumerate(spec.dependencies)
        if term.kind in wants_success
        for job in term.jobs
        if job in ended and (ended[job] is JobState.COMPLETED) != wants_success[term.kind]
    }
    if not broken or (spec.any_dependency and len(broken) < len(spec.dependencies)):
        return []
    return [f"the dependency {broken[min(broken)]}; this job will wait until you cancel it"]
