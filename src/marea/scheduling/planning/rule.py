"""The engine's side of a search: it asks, and holds the job to the answer.

A job stays out of the queue until it has a plan. Then it queues like any other, for exactly the
plan's ranks on the plan's machines. Jobs are planned one after another, and none is offered what
an earlier plan counts on. While a job waits, it is planned anew when machines come free.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from marea.model.application import Choice, Question, Vacancy
from marea.model.errors import InputError
from marea.model.job import JobId
from marea.model.units import Seconds, format_duration, plural
from marea.scheduling.choices import Learner, Rule
from marea.scheduling.events import Event, Notice
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.planning.history import History, Record
from marea.scheduling.planning.offers import Spoken, offers, within
from marea.scheduling.planning.patience import OVERRUN, expected_ends, pick
from marea.scheduling.planning.pinning import loosen, most_allowed, pin, unpin
from marea.scheduling.planning.records import Entry, Offers, Search, Searched

if TYPE_CHECKING:
    from marea.scheduling.engine import Engine

PATIENCE: Seconds = 5
"""How long one search holds up the next, so that a model that hangs delays others no longer."""

REPLANNED = 4
"""Of the jobs that wait with a plan, the first so many follow the machines that come free."""


class Planning(Rule, Learner):
    name = "planning"

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._entries: dict[JobId, Entry] = {}
        self.history = History({node.name: node.speed for node in engine.cluster.nodes})

    def enrol(self, job: Job) -> None:
        """The job is new, or its request has changed."""
        self._entries[job.id] = Entry(job, job.cohort)
        self._engine.gates.unplanned.add(job)

    def adopt(self, job: Job) -> None:
        """It runs by a plan that an earlier engine made."""
        self._entries[job.id] = Entry(job, job.cohort, loose=True)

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
            if loosen(self._engine, entry, now) or admitted:
                plan.wake_at(now)
        waiting = [entry for entry in self._entries.values() if not (entry.job.base or entry.loose)]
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
        allowed = {
            key: most_allowed(self._engine, entry, key[0], one) for key, one in found.items()
        }
        excessive = [key for key, choice in found.items() if allowed[key] < choice.ranks]
        if found := {key: choice for key, choice in found.items() if key not in excessive}:
            ends = expected_ends(plan.admitted(), self._counted(entry), now)
            key, entry.start = pick(found, entry.offers, ends, now)
            entry.when = key[1]
            entry.most = max(one.ranks for k, one in found.items() if k == key or k[1] == "later")
            pin(self._engine, entry, key[0], found[key], now)
        ceiling = max((allowed[key] for key in excessive), default=0)
        if ceiling >= entry.general.demand.sizes[0]:
            entry.ceiling, entry.offers = ceiling, {}  # so that it is planned anew
        elif not found:
            unpin(self._engine, entry, now)

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        entry = self._entries.get(job.id)
        if not (entry and job.spec.application):
            return
        if not (choice := entry.choice):
            if entry.loose and not job.spot:
                yield (
                    "No plan of its application file stays within the power cap and its user's "
                    "limits, so it is placed like any other job."
                )
            elif not job.base and self._engine.gates.is_due(job, plan.now):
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
                loosen(self._engine, entry, now)
            if application.model is None:
                self.history.observe(event, job, now)

    def save(self) -> object:
        return msgspec.to_builtins(self.history.records, str_keys=True)

    def load(self, saved: Any) -> None:
        self.history.records = msgspec.convert(saved, dict[str, Record], str_keys=True)

    def _offers(self, entry: Entry) -> Offers:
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

    def _counted(self, entry: Entry) -> Iterator[Entry]:
        """The other plans that stand: all for a new job, and those before it for one that waits."""
        engine = self._engine
        for other in self._entries.values():
            job = other.job
            if other is not entry and other.choice and engine.jobs.get(job.id) is job:
                before = not entry.choice or job.place < entry.job.place
                queued = job not in engine.gates.waiting and before
                if job.base or (queued and engine.plan.may_run(job)):
                    yield other

    def _outdated(self, entry: Entry, current: Offers, plan: Plan) -> bool:
        """Machines have come free, or those of the plan are not as they were expected to be."""
        assert entry.choice
        if current.keys() != entry.offers.keys():
            return True
        if any(not within(offer, entry.offers[key]) for key, offer in current.items()):
            return True
        seats = tuple(Vacancy(seat.node, seat.ranks, None) for seat in entry.choice.seats)
        if not any(within(seats, offer) for key, offer in current.items() if key[1] == entry.when):
            return True
        overdue = entry.start + OVERRUN * 2**entry.missed_starts
        if entry.when != "later" or entry.asked >= overdue:
            return False
        if overdue > plan.now:
            plan.wake_at(overdue)
            return False
        entry.missed_starts += 1
        return True

    def _ask(self, entry: Entry, current: Offers, plan: Plan) -> None:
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

    def _largest(self, entry: Entry) -> int:
        """The largest of its sizes that its user's limits, and its ceiling, allow."""
        job, sizes = entry.job, entry.general.demand.sizes

        def too_many(ranks: int) -> bool:
            try:
                self._engine.quotas.check_size(Job(job.id, job.spec, entry.general, (ranks,), 0))
            except InputError:
                return True
            return ranks > (entry.ceiling or ranks)

        return sizes[max(0, bisect_left(sizes, True, key=too_many) - 1)]
