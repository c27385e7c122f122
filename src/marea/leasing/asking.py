"""Which leases to ask for, and which requests to take back.

A request names a range of nodes and of minutes, and the site gives what fits its idle nodes and its
backfill gaps. What is still lacking once it starts is asked for next.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from marea.leasing.book import Book, sort_of
from marea.leasing.holdings import Holdings, nodes_of
from marea.leasing.needs import Need, Rules, can_go_on
from marea.model.job import Kind, Mechanism, Trust
from marea.model.leases import Ask, Lease
from marea.model.units import HOUR, MINUTE, Seconds
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.resizing.auction import pays

MAX_REQUESTS = 4
"""That wait at the site at once."""
DEEPEST_COHORT = 50
DEEPEST_JOB = 1000
"""How far the queue is looked into, for unlike jobs and for like ones."""
LEAST_TIME = 30 * MINUTE
"""Where the site has the time, a lease is long enough for the next jobs too."""
LEAST_LEFT = 20.0
"""A job that will be done in fewer seconds is not worth another lease."""


def waiting_needs(plan: Plan, rules: Rules) -> Iterator[Need]:
    for head in plan.in_order(plan.queue.heads)[:DEEPEST_COHORT]:
        if not plan.lacks_only_nodes(head):
            continue
        count, job = 1, head
        while job.behind and count < DEEPEST_JOB:
            count, job = count + 1, job.behind
        if head.cohort.throttled_array is not None and head.spec.array:
            count = min(count, head.spec.array.throttle or count)
        limit = head.time_limit or math.inf
        need = rules.need(head, head.sizes[0], head.sizes[-1] * count, limit)
        if head.cohort.demand.shapes[0].exclusive:
            need.most = max(need.most, need.least * count)
        rounds = math.ceil(need.most / rules.terms.max_nodes)
        need.max_time = max(need.max_time, min(rounds * limit, rules.usual(need.partition)))
        yield need


def successor_needs(plan: Plan, rules: Rules, held: Holdings, notice: Seconds) -> Iterator[Need]:
    """For the jobs that will outlast a lease. `notice` is how long the site has lately taken."""
    for job, owned in held.owned.items():
        if not (job.spot and job.base and can_go_on(job.spec)):
            continue
        due = Dispatch.limit_end(job, plan.now)
        leases = [held.lease_of[node] for node in owned if node in held.lease_of]
        lease = min(leases, key=rules.retires, default=None)
        if not (lease and lease.expires and lease.started and lease.expires < due):
            continue
        length = lease.expires - lease.started
        opens = rules.retires(lease) - rules.margin(length) - min(notice, length / 4)
        if plan.now < opens:
            plan.wake_at(opens)
        elif _time_left(job, plan.now) > rules.retires(lease) - plan.now:
            floor = job.elastic.floor if job.elastic else job.ranks
            need = rules.need(job, floor, max(floor, _useful_size(job)), due - plan.now)
            need.must_last = max(need.must_last, lease.expires + 1 - plan.now)
            need.replaces = lease.tag
            yield need


def refuge_needs(plan: Plan, rules: Rules, held: Holdings) -> Iterator[Need]:
    """For the jobs that would leave drained nodes, had they anywhere to go."""
    for job in plan.borrowers.values() if plan.drained else ():
        state, tied = job.elastic, job.spec.request.resize_by is Mechanism.SWAP
        assert state
        stranded = state.ready and not tied and plan.drained & nodes_of(job.spot)
        if stranded and _time_left(job, plan.now) >= LEAST_LEFT:
            seconds = Dispatch.limit_end(job, plan.now) - plan.now
            yield rules.need(job, state.floor, state.floor, seconds)


def growth_needs(plan: Plan, rules: Rules, held: Holdings) -> Iterator[Need]:
    for job in plan.borrowers.values():
        state = job.elastic
        assert state
        if not (job.spot and state.ready and job.spec.request.kind is Kind.MALLEABLE):
            continue
        if state.defaulted or state.failure or _time_left(job, plan.now) < LEAST_LEFT:
            continue
        if (step := _least_growth(job, plan)) is None:
            continue
        seconds = Dispatch.limit_end(job, plan.now) - plan.now
        need = rules.need(job, step, _useful_size(job) - job.ranks, seconds, loan=True)
        need.most = min(need.most, (job.spot.shape.max_nodes or math.inf) - len(nodes_of(job.spot)))
        # The policy is offered every idle node, and has its reasons if it takes none.
        idle = held.lasting(need.suitable, plan.now + need.must_last) - held.busy
        if need.most >= need.least > len(idle):
            yield need


def _least_growth(job: Job, plan: Plan) -> int | None:
    """The fewest further ranks that it would be given, were they idle. Fewer would idle."""
    assert job.elastic
    pace, ranks, sizes = job.elastic.pace, job.ranks, _sizes(job)
    larger = sizes[bisect_right(sizes, ranks) : bisect_right(sizes, _useful_size(job))]
    # Only a policy that weighs gains works out what is left.
    if pace and pace.left and job.spec.finish_by is None:
        if pace.trial and pace.trial <= ranks:
            return None
        if pace.rests_until > plan.now:
            plan.wake_at(pace.rests_until)
            return None
        larger = larger[bisect_left(larger, True, key=lambda size: pays(pace, ranks, size)) :]
    return larger[0] - ranks if larger else None


def covers(ask: Ask, need: Need, spare: int = 0) -> bool:
    """Whether a lease that is granted will be of use, beside `spare` nodes that are held."""
    return (
        ask.partition == need.partition
        and ask.loan == need.loan
        and ask.min_nodes + spare >= need.least
        and (need.loan or ask.min_time >= need.min_time)
        and need.suitable.issuperset(ask.nodes)
    )


class Shopping:
    """One pass over the needs, most urgent first."""

    def __init__(
        self, book: Book, coming: Sequence[Lease], rules: Rules, held: Holdings, now: Seconds
    ) -> None:
        """`coming` are the leases that are asked for, or that run and are not yet in service."""
        self._book, self._rules, self._held, self._now = book, rules, held, now
        self._coming = list(coming)
        self.new: list[Lease] = []
        self.awaited: dict[Job, list[Lease]] = {}
        self.obstacles: dict[Job, str] = {}
        """`max_nodes` or `max_node_hours`, or the key of a setback."""
        self.crowded = False
        """Some job can start only once leases that it cannot use have gone back."""

    def consider(self, needs: Sequence[Need]) -> None:
        for need in needs:
            lasting = self._held.lasting(need.suitable, self._now + need.must_last)
            others = self._held.taken - self._held.owned.get(need.job, set())
            spare = 0 if need.loan else len(lasting - others)
            awaited = [lease for lease in self._coming if covers(lease.ask, need, spare)]
            if spare >= need.least and not (need.replaces and awaited):
                continue
            self.awaited[need.job] = awaited
            if self.crowded or (ask := self._ask(need, needs, awaited, spare)) is None:
                continue
            if isinstance(ask, Ask):
                awaited.append(lease := self._book.add(ask, self._now))
                self._coming.append(lease)
                self.new.append(lease)
            elif not awaited:
                self.obstacles[need.job] = ask
                capped = ask in ("max_nodes", "max_node_hours") and not (need.loan or need.replaces)
                self.crowded = capped and len(lasting) < need.least

    def unwanted(self) -> list[Lease]:
        wanted = {lease.tag for leases in self.awaited.values() for lease in leases}
        return [lease for lease in self._coming if lease.tag not in wanted]

    def _ask(
        self, need: Need, needs: Sequence[Need], awaited: list[Lease], spare: int
    ) -> Ask | str | None:
        book, terms, bounds = self._book, self._rules.terms, self._rules.bounds(need.partition)
        nodes = tuple(sorted(need.suitable))
        least = Ask(need.partition, nodes, need.least, 0, need.min_time, 0, need.loan)
        alike = [other for other in needs if covers(least, other)]
        supply = sum(lease.size for lease in awaited)
        lacking = math.ceil(sum(other.most for other in alike))
        # A node that is ours is worth asking for again only if its lease ends too soon.
        ours = self._held.lasting(need.suitable, self._now + need.must_last)
        ours |= self._held.lease_of.keys() if awaited or need.loan else set()
        lacking = min(lacking, len(need.suitable - ours)) - supply
        # A second request goes in only if it at least doubles the first.
        if lacking < max(supply, 1) or len(self._coming) >= MAX_REQUESTS:
            return None
        if any(lease.started for lease in awaited):
            return None  # in a moment it will show what is still lacking
        if any(lease.id is None for lease in self._coming if sort_of(lease.ask) == sort_of(least)):
            return None
        setback = book.setbacks.get(sort_of(least))
        if setback and setback.until > self._now:
            return sort_of(least)
        room = terms.max_nodes - sum(lease.size for lease in book.live())
        # All at once where that is allowed, since a part would idle until the rest came.
        fewest = max(need.least if need.least <= room else need.least - spare, bounds.min_nodes)
        if fewest > room:
            return "max_nodes"
        left = terms.max_node_hours * HOUR - book.spent(self._now) - book.pledged(self._now)
        most = min(max(lacking, fewest), room, bounds.max_nodes or room, len(nodes))
        if (most := min(most, int(left // need.min_time))) < fewest:
            return "max_node_hours"
        whole: Seconds = math.ceil(max(one.max_time for one in (need, *alike)) / MINUTE) * MINUTE
        wanted = max(whole, 0 if need.loan else min(LEAST_TIME, self._rules.usual(need.partition)))
        # Half of what is left is kept for the next lease, where this one can do with less.
        time = max(need.min_time, min(wanted, left / most / 2) // MINUTE * MINUTE)
        # What was refused may have been the length, by a limit that the site does not show.
        whole = 0 if setback else min(whole, time)
        return Ask(
            *(need.partition, nodes, fewest, most, need.min_time, time),
            *(need.loan, need.replaces, whole),
        )


def _useful_size(job: Job) -> int:
    state = job.elastic
    if state is None or job.spec.request.kind is not Kind.MALLEABLE:
        return job.ranks
    most = _sizes(job)[-1]
    return min(most, (state.pace and state.pace.ceiling) or most)


def _sizes(job: Job) -> Sequence[int]:
    """A request for growth stands during a check, or it would lose its place in Slurm's queue."""
    assert job.elastic
    waits = job.trust is Trust.CHECKING and not job.creditworthy
    return job.elastic.sizes_if_trusted if waits else job.sizes


def _time_left(job: Job, now: Seconds) -> Seconds:
    """By the program's own count of its steps, where it has one."""
    pace = job.elastic.pace if job.elastic else None
    return (pace.work - pace.done_by(now)) / pace.speed if pace and pace.counted else math.inf
