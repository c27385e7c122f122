"""The answer to `Survey`: the whole queue in one reply, with every list of jobs cut short."""

import heapq
from collections import Counter

import msgspec

from marea.energy.accounts import draw
from marea.energy.profiles import modelled_effect
from marea.model.job import ENDS, Kind
from marea.model.units import Seconds
from marea.protocol.records import Status
from marea.protocol.requests import ListHistory
from marea.protocol.survey import JobLine, MeterReading, Overview, Power, Trace
from marea.server import overview, views
from marea.server.job import Job
from marea.server.queue import Queue
from marea.server.turns import each, uncut

LINES = 100
"""Of running jobs and of waiting ones; and as many again of the caller's own."""

MOST_ENDED = 5000
MOST_NODE_SHARES = 100_000
"""In one reply: jobs that have ended in each state, and their holdings' nodes in all."""


async def survey(queue: Queue, since: Seconds, status: Status, user: str) -> Overview:
    waiting, reasons = await _waiting(queue, user)
    async with uncut():
        traces, traced_since = _traces(queue, since)
    now, running = queue.now(), queue.running()
    submitted = (job.requeued or job.submitted for job in queue.active.values() if not job.run)
    return Overview(
        time=now,
        status=status,
        nodes=overview.list_nodes(queue),
        running=_running(queue, running, user),
        waiting=waiting,
        reasons=reasons,
        oldest_submitted=min(submitted, default=None),
        shares=overview.list_shares(queue),
        power=_power(queue, running, now),
        traces=traces,
        traced_since=traced_since,
        endings=queue.endings,
        resizes=queue.resizes,
    )


def _lines(queue: Queue, jobs: list[Job]) -> list[JobLine]:
    lines = msgspec.convert(views.describe(queue, jobs), list[JobLine], from_attributes=True)
    for line, job in zip(lines, jobs, strict=True):
        line.kind = job.spec.request.kind
    return lines


def _running(queue: Queue, running: list[Job], user: str) -> list[JobLine]:
    def weight(job: Job) -> tuple[bool, int]:
        # Not its present size, or a resize would move a job in and out of the list.
        return job.spec.request.kind is not Kind.RIGID, job.sizes[1]

    own = [job for job in running if job.spec.user == user]
    chosen = {job.id: job for jobs in (running, own) for job in heapq.nlargest(LINES, jobs, weight)}
    return _lines(queue, [chosen[job] for job in sorted(chosen)])


async def _waiting(queue: Queue, user: str) -> tuple[list[JobLine], dict[str, int]]:
    outlooks = await queue.forecasts.recent()
    jobs: list[Job] = []
    places: list[int] = []
    followers: Counter[int] = Counter()
    own, leader = 0, None
    reasons: Counter[str] = Counter()
    place = 0
    async for number, outlook in each(outlooks.items()):
        if (job := queue.active.get(number)) is None or job.run:
            continue
        place += 1
        reasons[outlook.reason] += 1
        if job.array is not None and leader == (job.array, outlook.reason):
            followers[places[-1]] += 1
        elif len(jobs) < LINES or (own < LINES and job.spec.user == user):
            own += job.spec.user == user
            leader = job.array, outlook.reason
            jobs.append(job)
            places.append(place)
        else:
            leader = None
    lines = _lines(queue, jobs)
    for line, place in zip(lines, places, strict=True):
        line.place, line.followers = place, followers[place]
    return lines, reasons


def _traces(queue: Queue, since: Seconds) -> tuple[list[Trace], Seconds]:
    def trace(job: Job) -> Trace:
        holdings = [held for held in job.allocations if held.end is None or held.end >= since]
        return Trace(job.id, job.label, job.spec.name, job.spec.user, job.state, holdings)

    traces = [trace(job) for job in queue.active.values() if job.allocations]
    room, traced_since = MOST_NODE_SHARES, since
    # State by state, or cancelling one large array would push out all that really ran.
    ended = [queue.store.ended(ListHistory(since=since, state=one), MOST_ENDED + 1) for one in ENDS]
    for jobs in ended:
        if len(jobs) > MOST_ENDED:
            traced_since = max(traced_since, jobs.pop().ended or since)
    for job in heapq.merge(*ended, key=lambda job: job.ended or since, reverse=True):
        if room <= 0:
            traced_since = max(traced_since, job.ended or since)
            break
        traces.append(trace(job))
        room -= sum(len(held.nodes) for held in traces[-1].holdings)
    return [trace for trace in traces if trace.holdings], traced_since


def _power(queue: Queue, running: list[Job], now: Seconds) -> Power:
    metering, cap = queue.metering, queue.site.cluster.energy.power_cap
    watts, meters, reading = metering.floor_watts, metering.meters, None
    if watts is not None and queue.leasing:
        leased = {name for lease in queue.leasing.book.live() for name in lease.nodes}
        nodes = (node for name, node in metering.nodes.items() if name in leased)
        watts = sum(node.floor_watts(False) for node in nodes)
    if watts is not None:
        watts += sum(_added_watts(queue, job) for job in running)
    if meters:
        processors = None if meters.fault else meters.processors
        gpus = None if meters.gpu_fault else meters.gpus
        if names := [meter.name for meter in (processors, gpus) if meter]:
            books = metering.books
            reading = MeterReading(names, bool(processors), books.measured_joules, books.until)
    return Power(watts, cap.at(now) if cap else None, reading)


def _added_watts(queue: Queue, job: Job) -> float:
    assert job.run
    nodes = queue.metering.nodes
    if (watts := draw(job.allocations[-1].nodes, nodes)) is None:
        return 0.0  # its node has left the cluster
    if job.run.gigahertz and (top := nodes[job.run.allocation[0].node].top_frequency):
        return watts[1] * modelled_effect(job.run.gigahertz, top)[1]
    return watts[1]
