"""The engine's side of a search: it asks, and holds the job to the answer.

A job stays out of the queue until it has a plan. Then it queues like any other, for exactly the
plan's ranks on the plan's machines. Jobs are planned one after another, and none is offered what
an earlier plan counts on. While a job waits, it is planned anew when machines come free.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from marea.model.application import Choice, Question, Vacancy
from marea.model.errors import InputError
from marea.model.job import JobId
from marea.model.units import Seconds, format_duration, plural
from marea.scheduling.actions import Command
from marea.scheduling.choices import Learner, Rule
from marea.scheduling.demand import Shape
from marea.scheduling.events import Event, Notice
from marea.scheduling.job import Cohort, Job
from marea.scheduling.plan import Plan
from marea.scheduling.planning.history import History, Record
from marea.scheduling.planning.offers import Spoken, When, offers

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

PATIENCE: Seconds = 5
"""How long one search holds up the next, so that a model that hangs delays others no longer."""

REPLANNED = 4
"""Of the jobs that wait with a plan, the first so many follow the machines that come free."""

WORTH_WAITING = 0.75
WORTH_RECALLING = 0.5
"""A job waits for busy machines, or has loans called in, if it would then finish within this part
of the time. Neither is sure to pay, and others bear the cost."""

OVERRUN: Seconds = 10
"""How long past its predicted end a job is still expected to end."""

_Offers = dict[tuple[Shape, When], tuple[Vacancy, ...]]


class Search(Command):
    """Answered by `Searched`; or by `Ended`, if the job can have no plan."""

    job: JobId
    question: Question


class Searched(Notice):
    search: Search
    choices: tuple[Choice | None, ...]
    """The best for each offer."""


class _Entry(Struct, eq=False):
    job: Job
    general: Cohort
    """Its cohort without a plan."""
    choice: Choice | None = None
    when: When = "later"
    most: int = 0
    """The ranks of its best plan on an empty cluster, or of its own if that has more."""
    start: Seconds = 0.0
    """When its machines should be free."""
    offers: _Offers = {}
    """Those of its latest search."""
    search: Search | None = None
    asked: Seconds = 0.0
    learnt: bool = False
    """Its model comes from earlier runs."""
    admitted: bool = False
    loose: bool = False
    """It runs, and is no longer held to its plan."""


class Planning(Rule, Learner):
    name = "planning"

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._entries: dict[JobId, _Entry] = {}
        self.history = History({node.name: node.speed for node in engine.cluster.nodes})

    def enrol(self, job: Job) -> None:
        """The job is new, or its request has changed."""
        self._entries[job.id] = _Entry(job, job.cohort)
        self._engine.gates.unplanned.add(job)

    def adopt(self, job: Job) -> None:
        """It runs by a plan that an earlier engine made."""
        self._entries[job.id] = _Entry(job, job.cohort, loose=True)

    def choice(self, job: Job) -> Choice | None:
        """The plan that the job waits for or was started with, unless the engine adopted it."""
        entry = self._entries.get(job.id)
        return entry.choice if entry and entry.job is job else None

    def apply(self, plan: Plan) -> None:
        jobs, now = self._engine.jobs, plan.now
        self._entries = {key: one for key, one in self._entries.items() if jobs.get(key) is one.job}
        for entry in self._entries.values():
            admitted = entry.job.elastic and not entry.admitted  # it starts after this rule
            entry.admitted = entry.job.elastic is not None
            if self._loosen(entry, now) or admitted:
                plan.wake_at(now)
        waiting = [entry for entry in self._entries.values() if not entry.job.base]
        busy_until = max((one.asked + PATIENCE for one in waiting if one.search), default=now)
        if busy_until > now:
            plan.wake_at(busy_until)
            return
        planned = 0
        for entry in waiting:
            if entry.search or not self._engine.gates.is_due(entry.job, now):
                continue
            planned += entry.choice is not None
            if entry.choice and planned > REPLANNED:
                continue
            current = self._offers(entry)
            if not entry.choice or self._outdated(entry, current, plan):
                self._ask(entry, current, plan)
                return

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if not isinstance(notice, Searched):
            return
        entry = self._entries.get(notice.search.job)
        if not entry or entry.search is not notice.search:
            return
        entry.search = None
        if entry.job.base or self._engine.jobs.get(entry.job.id) is not entry.job:
            return
        answers = dict(zip(notice.search.question.offers, notice.choices, strict=True))
        found = {key: choice for key, offer in entry.offers.items() if (choice := answers[offer])}
        key, entry.start = self._pick(entry, found, now)
        entry.when = key[1]
        entry.most = max(one.ranks for k, one in found.items() if k == key or k[1] == "later")
        self._pin(entry, key[0], found[key], now)

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        entry = self._entries.get(job.id)
        if not (entry and job.spec.application):
            return
        if not (choice := entry.choice):
            if not job.base and self._engine.gates.is_due(job, plan.now):
                yield "Its machines are being chosen, by its application file."
            return
        names = [f"{seat.node} ({seat.ranks})" for seat in choice.seats]
        more = f" and {len(names) - 6:,} more" if len(names) > 6 else ""
        time = "it has no model and no earlier run, so no time is predicted"
        if choice.seconds is not None:
            source = "its earlier runs predict" if entry.learnt else "its model predicts"
            time = f"{source} {format_duration(choice.seconds)}"
        yield (
            f"Its plan {'was' if job.spot else 'is'} {plural(choice.ranks, 'rank')} on "
            f"{', '.join(names[:6])}{more}; {time}."
        )
        if not job.base and entry.when in ("later", "drained"):
            yield "No plan on the free machines does as well. It is planned anew as more come free."
        elif entry.loose and job.narrowed == (job.spec.request.min_ranks, entry.most):
            yield f"No plan gained from more than {entry.most}; `marea resize` lifts that limit."

    def observe(self, event: Event, job: Job, now: Seconds) -> None:
        if application := job.spec.application:
            if entry := self._entries.get(job.id):
                self._loosen(entry, now)
            if application.model is None:
                self.history.observe(event, job, now)

    def save(self) -> object:
        return msgspec.to_builtins(self.history.records, str_keys=True)

    def load(self, saved: Any) -> None:
        self.history.records = msgspec.convert(saved, dict[str, Record], str_keys=True)

    def _offers(self, entry: _Entry) -> _Offers:
        engine, spoken = self._engine, Spoken(Counter(), Counter())
        for other in self._counted(entry):
            job, application = other.job, other.job.spec.application
            assert other.choice
            assert application
            shape = job.cohort.demand.shapes[0]
            held = {share.node for share in job.spot.allocation} if job.spot else None
            for seat in other.choice.seats:
                if not job.base:
                    spoken.cores[seat.node] += seat.ranks * shape.cores_per_rank
                in_ledger = job.base and (shape.memory_per_node or shape.memory_per_rank)
                if not in_ledger and (held is None or seat.node in held):
                    spoken.memory[seat.node] += application.memory_of(seat)
        shapes = entry.general.demand.shapes
        return {
            (shape, when): offer
            for shape in [shape for shape in shapes if shape.partition.up] or shapes
            for when, offer in offers(engine.ledger, engine.cluster.nodes, shape, spoken).items()
        }

    def _counted(self, entry: _Entry) -> Iterator[_Entry]:
        """The other plans that stand: all for a new job, and those before it for one that waits."""
        engine = self._engine
        for other in self._entries.values():
            job = other.job
            if other is not entry and other.choice and engine.jobs.get(job.id) is job:
                before = not entry.choice or job.place < entry.job.place
                queued = job not in engine.gates.waiting and before
                if job.base or (queued and engine.plan.may_run(job)):
                    yield other

    def _outdated(self, entry: _Entry, current: _Offers, plan: Plan) -> bool:
        """Machines have come free, or those of the plan are not as they were expected to be."""
        assert entry.choice
        if current.keys() != entry.offers.keys():
            return True
        if any(not _within(offer, entry.offers[key]) for key, offer in current.items()):
            return True
        seats = tuple(Vacancy(seat.node, seat.ranks, None) for seat in entry.choice.seats)
        if not any(_within(seats, offer) for key, offer in current.items() if key[1] == entry.when):
            return True
        if entry.when == "later" and entry.start + OVERRUN > plan.now:
            plan.wake_at(entry.start + OVERRUN)
        return entry.when == "later" and entry.asked < entry.start + OVERRUN <= plan.now

    def _ask(self, entry: _Entry, current: _Offers, plan: Plan) -> None:
        job, demand = entry.job, entry.general.demand
        application, request, shape = job.spec.application, demand.request, demand.shapes[0]
        assert application
        if entry.learnt or application.model is None:
            application = replace(application, model=self.history.model(job))
            entry.learnt = application.model is not None
        cluster = self._engine.cluster
        question = Question(
            application,
            type(cluster)(cluster.nodes, links=cluster.links),
            (demand.sizes[0], self._largest(entry), request.sizes),
            (min(shape.min_nodes or 1, demand.sizes[0]), shape.max_nodes or len(cluster.nodes)),
            tuple(sorted(dict.fromkeys(current.values()), key=lambda o: sum(v.ranks for v in o))),
        )
        entry.offers, entry.search, entry.asked = current, Search(job.id, question), plan.now
        plan.command(entry.search)
        plan.wake_at(plan.now + PATIENCE)

    def _largest(self, entry: _Entry) -> int:
        """Of its sizes, within its user's limits."""
        job, sizes = entry.job, entry.general.demand.sizes

        def too_many(ranks: int) -> bool:
            try:
                self._engine.quotas.check_size(Job(job.id, job.spec, entry.general, (ranks,), 0))
            except InputError:
                return True
            return False

        return sizes[max(0, bisect_left(sizes, True, key=too_many) - 1)]

    def _pick(
        self, entry: _Entry, found: dict[tuple[Shape, When], Choice], now: Seconds
    ) -> tuple[tuple[Shape, When], Seconds]:
        """The plan that should finish first, and when it can start."""
        ends: dict[str, Seconds] = {}
        counted = {other.job: other for other in self._counted(entry)}
        for job in {*self._engine.plan.admitted(), *counted}:
            end = self._expected_end(job, counted.get(job), now)
            names = [share.node for share in job.base.allocation] if job.base else None
            for name in names or [seat.node for seat in counted[job].choice.seats]:  # type: ignore[union-attr]
                ends[name] = max(ends.get(name, now), end)

        def start(key: tuple[Shape, When]) -> Seconds:
            free = {one.node: one.ranks for one in entry.offers[key[0], "lent"]}
            busy = (seat.node for seat in found[key].seats if seat.ranks > free.get(seat.node, 0))
            return max((ends.get(name, now) for name in busy), default=now)

        def cost(key: tuple[Shape, When]) -> tuple[float, ...]:
            when, seconds = key[1], found[key].seconds
            order = ("idle", "lent", "later", "drained").index(when)
            if seconds is None or when == "drained":
                return math.inf, order
            worth = {"lent": WORTH_RECALLING, "later": WORTH_WAITING}.get(when, 1)
            if when == "later" and start(key) == now:
                worth = WORTH_RECALLING
            return (start(key) - now + seconds) / worth, order

        key = min(found, key=cost)
        return key, start(key)

    def _expected_end(self, job: Job, entry: _Entry | None, now: Seconds) -> Seconds:
        seconds = entry.choice.seconds if entry and entry.choice else None
        if entry and not job.base:
            return max(now, entry.start) + (seconds or job.cohort.duration)
        end = (now if job.started is None else job.started) + (seconds or math.inf)
        return min(max(end, now), job.due) if end + OVERRUN > now else job.due

    def _pin(self, entry: _Entry, shape: Shape, choice: Choice, now: Seconds) -> None:
        engine, job = self._engine, entry.job
        gates, index, nodes = engine.gates, engine.catalogue.index, engine.cluster.nodes
        if choice == entry.choice and job.cohort.demand.partition == shape.partition.name:
            return
        hosts: list[Any] = [
            (seat.ranks, nodes[index[seat.node]].cores, [index[seat.node]]) for seat in choice.seats
        ]
        hosts.sort(key=lambda host: -host[0])
        pinned = replace(shape, min_nodes=None, max_nodes=None, hosts=hosts, spots={}, plan=choice)
        demand = replace(
            entry.general.demand,
            shapes=(pinned,),
            partition=shape.partition.name,
            sizes=(choice.ranks,),
            cores=pinned.fewest_cores(choice.ranks),
        )
        queued = job not in gates.waiting
        if queued:
            engine.queue.remove(job)
        entry.choice, job.sizes, job.cores = choice, demand.sizes, demand.cores
        job.cohort = replace(entry.general, demand=demand, last=None)
        gates.unplanned.discard(job)
        if queued:
            engine.queue.put_back(job)
        else:
            gates.retry(job, now)

    def _loosen(self, entry: _Entry, now: Seconds) -> bool:
        """Once a resizable job runs, it is like any other: what exceeds its floor is a loan."""
        engine, job, state = self._engine, entry.job, entry.job.elastic
        if entry.loose or not (state and job.spot and job.base) or state.next:
            return False
        general = entry.general.demand
        shape = next(one for one in general.shapes if one.partition is job.spot.shape.partition)
        job.cohort = replace(job.cohort, demand=replace(general, time_limit=job.time_limit))
        spot = replace(job.spot, shape=shape)
        engine.ledger.claim(job, spot, job.due)
        engine.ledger.hold(job, spot)
        state.options, state.pace = engine.catalogue.resolve(job.spec.request).sizes, None
        if not (job.narrowed or state.wish) and entry.most < state.options[-1]:
            job.narrowed = job.spec.request.min_ranks, entry.most
        engine.loans.narrow(job, now)
        entry.loose = True
        return True


def _within(part: tuple[Vacancy, ...], whole: tuple[Vacancy, ...]) -> bool:
    have = {one.node: one for one in whole}
    return all(
        (other := have.get(one.node))
        and one.ranks <= other.ranks
        and (one.memory or 0) <= (other.memory or 0)
        for one in part
    )
