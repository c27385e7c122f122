"""Changing what a job asks for: by its user, or by the placement that routes it."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.model.errors import InputError
from marea.model.job import JobSpec, Kind, Request
from marea.model.sizes import describe_sizes
from marea.model.units import Seconds, plural
from marea.scheduling import events
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.job import Job

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine


def hold(engine: "Engine", event: events.Held, job: Job, now: Seconds) -> None:
    if job.spot:
        return
    if job not in engine.gates.waiting:
        _withdraw(engine, job, now)
        engine.gates.waiting[job], job.place = None, 0
    engine.gates.held.add(job)


def release(engine: "Engine", event: events.Released, job: Job, now: Seconds) -> None:
    if job in engine.gates.held:
        engine.gates.held.remove(job)
        engine.gates.retry(job, now)
        engine.changed = True


def update(engine: "Engine", event: events.Updated, job: Job, now: Seconds) -> None:
    if job.spot and event.spec.request == job.spec.request:
        job.spec, engine.changed = event.spec, True  # it keeps the limit that it started with
    elif job.spot:
        demand = engine.catalogue.resolve(event.spec.request)
        limit = demand.time_limit
        if engine.gated and (limit or UNLIMITED) > (job.cohort.demand.time_limit or UNLIMITED):
            engine.gated.vet(event.spec, replace(job.cohort, demand=demand))  # it may be requeued
            engine.gated.vet_extension(job, limit or UNLIMITED, now)
        job.cohort = replace(job.cohort, demand=replace(job.cohort.demand, time_limit=limit))
        job.spec, engine.changed = event.spec, True
        engine.ledger.claim(job, job.base, engine.dispatch.limit_end(job, now))
    else:
        _change_waiting(engine, job, event.spec, None if job.sized else job.narrowed, now)


def narrow(engine: "Engine", event: events.Narrowed, job: Job, now: Seconds) -> None:
    low, high = narrowed = event.min_ranks, event.max_ranks
    sizes = job.elastic.options if job.elastic else engine.catalogue.resolve(job.spec.request).sizes
    if not any(low <= size <= high for size in sizes):
        raise InputError(
            f"job {job.id} cannot have {low if low == high else f'{low} to {high}'} ranks; "
            f"its sizes are {describe_sizes(sizes)}"
        )
    if not job.spot:
        _change_waiting(engine, job, job.spec, narrowed, now)
    elif job.elastic:
        most = engine.ledger.most_in_place(job)
        if not any(low <= size <= min(high, most) for size in sizes):
            raise InputError(
                f"job {job.id} has room for {plural(most, 'rank')} where it runs, however "
                "many other jobs end; ask for fewer, or requeue it"
            )
        job.narrowed, job.sized, engine.changed = narrowed, False, True
        engine.loans.narrow(job, now)
    elif not low <= job.ranks <= high:
        raise InputError(
            f"job {job.id} runs at a fixed size; only a job submitted with --malleable can be "
            "resized once it has started"
        )


def route(engine: "Engine", job: Job, nodes: tuple[str, ...], ranks: int | None) -> bool:
    request, narrowed = job.spec.request, None if job.sized else job.narrowed
    sized = ranks is not None and not narrowed and request.min_ranks < request.max_ranks
    if sized and ranks and request.kind is not Kind.EVOLVING:
        narrowed = request.min_ranks if request.kind is Kind.MALLEABLE else ranks, ranks
    request = _within(request, narrowed)
    if nodes and request.only_nodes:
        nodes = tuple(sorted({*nodes} & {*request.only_nodes}))
    try:
        routed = replace(request, only_nodes=nodes) if nodes else request
        cohort = engine.cohorts.of(job.spec, routed, job.cohort.throttled_array)
        trial = Job(job.id, job.spec, cohort, cohort.demand.sizes, cohort.demand.cores)
        engine.quotas.check_size(trial)
    except InputError:
        return False
    drains = engine.plan.restricted and not engine.cluster.leasing
    if nodes and drains and not engine.ledger.in_service(trial):
        return False
    if cohort is not job.cohort:
        engine.queue.remove(job)
        job.cohort, job.sizes, job.cores = cohort, trial.sizes, trial.cores
        engine.queue.put_back(job)
    job.routed, job.narrowed, job.sized = True, narrowed, sized
    return True


def _withdraw(engine: "Engine", job: Job, now: Seconds) -> None:
    """Take a job that has not started out of the queue."""
    if job.base:
        engine.loans.revoke(job, now)
    engine.queue.remove(job)
    engine.changed = True


def _change_waiting(
    engine: "Engine", job: Job, spec: JobSpec, narrowed: tuple[int, int] | None, now: Seconds
) -> None:
    request = _within(spec.request, narrowed)
    cohort = engine.cohorts.of(spec, request, job.cohort.throttled_array)
    demand = cohort.demand
    engine.quotas.check_size(Job(job.id, spec, cohort, demand.sizes, demand.cores))
    gated = job in engine.gates.waiting
    if not gated:
        _withdraw(engine, job, now)
    job.spec, job.narrowed, job.cohort = spec, narrowed, cohort
    job.sizes, job.cores, engine.changed = demand.sizes, demand.cores, True
    job.routed = job.sized = False
    if spec.application:
        engine.planning.enrol(job)
    if gated or (spec.begin or now) > now or spec.application:
        engine.gates.waiting[job] = None
        engine.gates.refusals.pop(job, None)
        engine.gates.retry(job, now)
    else:
        engine.queue.put_back(job)


def _within(request: Request, narrowed: tuple[int, int] | None) -> Request:
    if not narrowed:
        return request
    low, high = max(narrowed[0], request.min_ranks), min(narrowed[1], request.max_ranks)
    return replace(request, min_ranks=low, max_ranks=high)


def thaw(engine: "Engine", event: events.Thawed, job: Job, now: Seconds) -> None:
    """Take a running job to have started so much later, and refund what its freeze was billed."""
    if job.started is None or not job.base:
        return
    job.started = min(job.started + event.seconds, now)
    if job.elastic and (pace := job.elastic.pace):
        pace.since = min(pace.since + event.seconds, now)
    due = min(job.due + event.seconds, engine.dispatch.limit_end(job, now))
    engine.ledger.claim(job, job.base, due)
    engine.fair_share.charge(job.cohort.association, -job.rate, 0, event.billed_from)
    engine.fair_share.charge(job.cohort.association, job.rate, 0, event.billed_until)
    engine.changed = True
