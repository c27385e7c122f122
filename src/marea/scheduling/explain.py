"""Why a job waits, or has the size that it has, in plain sentences."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from marea.model.errors import InputError
from marea.model.job import Kind, Trust
from marea.model.sizes import describe_sizes
from marea.model.units import Seconds, format_bytes, format_duration, plural
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.floors import at_most
from marea.scheduling.forecast import DEEPEST, Forecast, Glance, Steps, at_once
from marea.scheduling.job import Job
from marea.scheduling.outlook import Explanation
from marea.scheduling.smaller import smaller_requests

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

NAMED = 4
"""Jobs that a sentence lists before it only counts."""

_TERMS = {
    "after": "start",
    "afterany": "end",
    "afterok": "complete",
    "afternotok": "end without completing",
}


def groundwork(engine: "Engine", job: Job, now: Seconds) -> Steps[Forecast | None]:
    """The slow part of `explain`: booking the jobs that are ahead of it, if it has a turn."""
    if (waiter := _in_line(engine, job)) is None:
        return None
    forecast = Forecast(engine, now)
    yield from forecast.reach(waiter)
    return forecast


def explain(
    engine: "Engine", job: Job, now: Seconds, forecast: Forecast | None = None
) -> Explanation:
    """The groundwork is done here, unless `forecast` is that and still fits the job."""
    if not (forecast and forecast.reached and forecast.reached[0] is _in_line(engine, job)):
        forecast = at_once(groundwork(engine, job, now))
    engine.plan.begin(now)
    explanation = _explain(engine, job, now, forecast)
    if not (job.spot or job.creditworthy) and engine.policy.resizing.lends:
        explanation.sentences.append(
            "It will start without a loan, because its program has not been checked yet."
        )
    for rule in engine.policy.rules:
        explanation.sentences += rule.explain(job, engine.plan)
    return explanation


def _in_line(engine: "Engine", job: Job) -> Job | None:
    """The job, or its request for more, whichever waits for its turn."""
    waiter = (job.elastic and job.elastic.enlargement) if job.spot else job
    return waiter if waiter and not (waiter.base or waiter in engine.gates.waiting) else None


def _explain(engine: "Engine", job: Job, now: Seconds, forecast: Forecast | None) -> Explanation:
    if job.spot:
        return Explanation(list(_running(engine, forecast, job, now)))
    earlier = forecast.reached[1] if forecast and forecast.reached else None
    outlook = Glance(engine, now).outlook(job, earlier)
    if job in engine.gates.waiting:
        return Explanation(list(_gated(engine, job, now)), outlook)
    parts = engine.policy.order.parts(job, engine.plan)
    if forecast is None:
        sentences = ["Its cores are promised to it."]
        if returned := _loans_returned(engine):
            sentences.append(f"It starts as soon as {returned}.")
        elif outlook.reason == "loan recall" and (unready := _unready_borrowers(engine)):
            sentences.append(f"It waits for {_jobs(unready)} to reach `steps()` and then shrink.")
        elif outlook.reason == "loan recall" and (movers := _movers(engine)):
            sentences.append(f"It waits for {_jobs(movers)} to move to other nodes.")
    else:
        sentences = list(_queued(engine, forecast, now))
        sentences += engine.policy.order.explain(job, engine.plan)
    if parts:
        terms = " + ".join(
            f"{_figure(value)} for {name.replace('_', '-')}" for name, value in parts.items()
        ).replace("+ -", "- ")
        sentences.append(f"Its priority is {_figure(sum(parts.values()))}: {terms}.")
    return Explanation(sentences, outlook, parts)


def _gated(engine: "Engine", job: Job, now: Seconds) -> Iterator[str]:
    gates = engine.gates
    if refusal := gates.refusals.get(job):
        yield f"The cluster has changed since it was accepted, and now {refusal}."
    if job in gates.held:
        yield f"It is held; `marea release {job.id}` lets it go."
    if job.spec.begin is not None and job.spec.begin > now:
        yield f"It may not begin for another {format_duration(job.spec.begin - now)}."
    condition = gates.conditions.get(job)
    if condition and condition.hopeless:
        for number, (other, state) in condition.broken.items():
            yield (
                f"Its dependency can never be met: it needs job {other} to "
                f"{_TERMS[condition.dependencies[number].kind]}, but that job ended as {state}."
            )
        yield f"`marea cancel {job.id}` removes it."
    elif condition and not condition.met:
        terms = zip(condition.dependencies, condition.awaited, strict=True)
        waits = [f"{_ids(sorted(ids))} to {_TERMS[term.kind]}" for term, ids in terms if ids]
        yield f"It waits for {(' or ' if job.spec.any_dependency else ' and ').join(waits)}."


def _queued(engine: "Engine", forecast: Forecast, now: Seconds) -> Iterator[str]:
    assert forecast.reached
    job, outlook = forecast.reached
    if obstacle := Glance(engine, now).obstacle(job):
        yield {
            "nodes drained": _drained(engine),
            "lease": "The nodes that are leased now cannot hold it.",
            "partition down": f"Partition {job.cohort.demand.partition} is down.",
        }.get(obstacle) or f"It waits because {engine.quotas.obstacle(job, job.sizes[0])}."
        return
    partition = job.cohort.demand.partition
    earlier = forecast.order[: forecast.order.index(job)]
    ahead = [
        o for o in earlier if o.cohort.demand.partition == partition and not forecast.obstacle(o)
    ]
    if ahead:
        verb = "is" if len(ahead) == 1 else "are"
        yield f"In partition {partition}, {_jobs(ahead)} {verb} ahead of it."
    else:
        yield f"It is next in partition {partition}."
    if resource := engine.ledger.shortage(job):
        running = sorted(engine.dispatch.admitted(), key=lambda one: one.due)
        holders = [one for one in running if engine.ledger.stands_in_way(one, job, resource)]
        holders = [one for one in holders if one is not job.enlarges]
        about = "about " if engine.policy.backfill.predicts else ""
        named = ", ".join(_holder(one, now, about) for one in holders[:NAMED])
        more = f" and {len(holders) - NAMED:,} more" if len(holders) > NAMED else ""
        yield f"It needs {_need(job, resource)}, and too few are free."
        if holders:
            yield f"They are held by {named}{more}."
    elif engine.gated and not engine.ledger.fit(job, job.sizes[0]):
        pass  # it lacks power, and the rule of the cap says so
    elif held := engine.policy.backfill.why_held(job, engine.plan):
        yield f"There is room for it now, but {held}."
    elif not engine.policy.backfill.jumps and ahead:
        yield "There is room for it now, but this policy lets no job jump."
    elif _is_held_for_size(engine, job):
        why = engine.policy.resizing.why_not_started(job, engine.plan)
        yield f"There is room for it now, but {why}."
    elif blocking := forecast.in_way_of(job):
        yield f"There is room for it now, but it would delay {_jobs(blocking)}."
    elif (spot := engine.ledger.fit(job, job.sizes[0])) and spot.gigahertz:
        slowed = f"at {spot.gigahertz:g} GHz it would run for too long to fit between reservations"
        if job.reservation and job.reservation.spot.gigahertz != spot.gigahertz:
            slowed = f"only the power to run at {spot.gigahertz:g} GHz"
        yield f"There is room for it now, but {slowed}."
    else:
        yield (
            "There is room for it now, but other jobs came first in the last scheduling pass. The "
            "next pass is made when a job comes or goes."
        )
    if outlook.expected_start is not None:
        wait = format_duration(max(0.0, outlook.expected_start - now))
        if job.reservation:
            yield f"It has a reservation in {wait}, which it keeps whoever outranks it."
        elif outlook.expected_start > now:
            length = "as predicted" if engine.policy.backfill.predicts else "to their limits"
            yield (
                f"It is expected to start in {wait}, if the jobs before it run {length} and "
                "none that outranks it arrives."
            )
    elif len(earlier) >= DEEPEST:
        yield "It is too far down the queue for its start to be estimated."
    elif forecast.found_room:
        yield "Its start cannot be estimated, because it waits for a job with no time limit."
    else:
        yield "Its start cannot be estimated until some of the other jobs have ended."
    can_jump = engine.policy.backfill.jumps or not ahead
    if not can_jump or job.enlarges:
        return
    if flags := smaller_requests(engine, job, forecast.timeline):
        yield f"It would start now with {' or with '.join(flags)}."


def _drained(engine: "Engine") -> str:
    sentence = "Too many of the nodes that it could use are drained"
    if engine.cluster.energy.power_cap:
        sentence += ", or drained nodes draw too much of what the power cap allows"
    return sentence + "."


def _is_held_for_size(engine: "Engine", job: Job) -> bool:
    resizing = engine.policy.resizing
    asked = not job.enlarges and (resizing.vets or len(job.sizes) > 1)
    return asked and not resizing.start_size(job, engine.plan)


def _running(engine: "Engine", forecast: Forecast | None, job: Job, now: Seconds) -> Iterator[str]:
    state = job.elastic
    assert job.spot
    ranks = plural(job.spot.ranks, "rank")
    if job.suspending:
        yield f"It runs on {ranks}, and has been told to save its state and stop."
        return
    if not state:
        cause = "it was not submitted as malleable"
        if job.spec.request.kind in (Kind.MALLEABLE, Kind.EVOLVING):
            cause = "the cluster has changed since it started, and would no longer accept it"
        yield f"It runs on {ranks}, and keeps that size: {cause}."
        return
    loan = job.spot.ranks - state.floor
    yield f"It runs on {ranks}" + (f", of which {loan} on loan." if loan > 0 else ".")
    low, high = job.narrowed or (state.options[0], state.options[-1])
    if low > state.options[0] or high < state.options[-1]:
        cause = "to save energy" if job.sized else "as was asked"
        yield f"It is kept at {low if low == high else f'{low} to {high}'}, {cause}."
    if state.next:
        yield f"It is being resized to {state.next.ranks}, because {state.motive}."
        if state.with_check:
            yield "That resize takes longer than most, because it includes a check of its program."
        elif job not in engine.loans.deadlines:
            yield "That resize is overdue."
    elif job.trust is Trust.REFUSED:
        yield "It keeps that size, because its program has failed the checks."
    elif state.failure:
        wait = format_duration(max(0.0, engine.loans.deadlines[job] - now))
        yield f"Its last resize failed ({state.failure}), and none is tried for {wait}."
    elif not state.ready:
        yield "It cannot be resized now, because its program is not in `steps()`."
        if loan <= 0 and not job.creditworthy and engine.policy.resizing.lends:
            yield "It holds no loan, because its program has not been checked yet."
    elif state.confined is not None:
        yield "It is to move as soon as the nodes that it was promised are ready for it."
    elif state.enlargement:
        yield f"Its request for {plural(state.enlargement.sizes[-1], 'more rank')} waits its turn."
        yield from _queued(engine, forecast, now) if forecast else ()
    elif (state.target > job.ranks or loan < 0) and (returned := _loans_returned(engine)):
        yield f"It is to grow once {returned}."
    elif state.wish:
        yield "Its program chooses its size, by `marea.request`."
    elif state.defaulted:
        yield "It was late in giving back a loan, and so is lent no more."
    elif job.ranks == state.options[-1]:
        yield "That is its largest size."
    elif job.narrowed and job.ranks >= at_most(state.options, job.narrowed[1]):
        pass  # the range that it is kept in says it all
    elif not job.creditworthy and engine.policy.resizing.lends:
        yield "It is lent no cores while its program is being checked."
    elif verdict := engine.policy.resizing.why_not_larger(job, engine.plan):
        yield f"It is not made larger, because {verdict}."
    try:
        submitted = engine.catalogue.resolve(job.spec.request).sizes
    except InputError:
        submitted = job.cohort.demand.sizes
        yield "It may run to its end, but the cluster has changed, and would no longer accept it."
    if len(state.options) < len(submitted):
        unfit = sorted(set(submitted) - set(state.options))
        yield f"Its program cannot run on {describe_sizes(unfit)} ranks; that is not tried again."


def _loans_returned(engine: "Engine") -> str | None:
    """Words for the end of the shrinks that are under way, if any is."""
    jobs = [
        one for one in engine.plan.borrowers.values() if one.spot and one.ranks < one.spot.ranks
    ]
    if not jobs:
        return None
    return f"{_jobs(jobs)} {'has' if len(jobs) == 1 else 'have'} given back what was lent"


def _unready_borrowers(engine: "Engine") -> list[Job]:
    """The jobs that started with a loan, and cannot give it back until they have set up."""
    return [
        job
        for job in engine.plan.borrowers.values()
        if job.elastic and not job.elastic.ready and job.ranks > job.elastic.floor
    ]


def _movers(engine: "Engine") -> list[Job]:
    """The running jobs that have been promised another place, and have not left the old one."""
    return [job for job in engine.plan.promised if job.elastic and job.elastic.confined is not None]


def _figure(value: float) -> str:
    return f"{value:z.4f}".rstrip("0").rstrip(".")


def _need(job: Job, resource: str) -> str:
    shape, ranks = job.cohort.demand.shapes[0], job.sizes[0]
    if resource == "cores":
        return plural(job.cores, "core")
    if resource == "GPUs":
        return plural(shape.fewest_gpus(ranks), f"{shape.gpu_type or ''} GPU".strip())
    if resource == "memory":
        amount = shape.memory_per_node + shape.memory_per_rank
        each = "a rank" if shape.memory_per_rank else "a node"
        return f"nodes with {format_bytes(amount)} of memory {each}" if amount else "nodes' memory"
    if resource == "nodes":
        count = plural(shape.fewest_nodes(ranks), "node")
        return f"{count} to itself" if shape.exclusive else f"its cores together on {count}"
    name = resource.removesuffix(" licences")
    return plural(dict(job.spec.request.licenses)[name], f"{name} licence")


def _holder(job: Job, now: Seconds, about: str) -> str:
    left = job.due - now
    until = "no time limit" if left > UNLIMITED / 2 else f"{about}{format_duration(left)} left"
    return f"job {job.id} ({', '.join(filter(None, (job.spec.user, until)))})"


def _jobs(jobs: Sequence[Job]) -> str:
    return _ids([job.id for job in jobs])


def _ids(ids: Sequence[int]) -> str:
    words = [str(one) for one in ids[:NAMED]]
    if len(ids) == 1:
        return f"job {words[0]}"
    last = f"{len(ids) - NAMED:,} more" if len(ids) > NAMED else words.pop()
    return f"jobs {', '.join(words)} and {last}"
