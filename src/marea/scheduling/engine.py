"""The engine: events and the time go in, actions come out. It reads no clock, file or socket."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from marea.model.allocation import count_ranks
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobSpec, JobState, Kind, Request
from marea.model.sizes import describe_sizes
from marea.model.units import Seconds, plural
from marea.scheduling import events
from marea.scheduling.actions import Action, Answer, Motive
from marea.scheduling.catalogue import REMEMBERED, Catalogue
from marea.scheduling.choices import Policy
from marea.scheduling.core_ledger import CoreLedger, is_only_cores
from marea.scheduling.demand import UNLIMITED
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.explain import explain
from marea.scheduling.fair_share import FairShare
from marea.scheduling.forecast import EXPECTED_STARTS, Forecast, Steps, at_once, outlook_of
from marea.scheduling.gates import Gates
from marea.scheduling.job import Cohort, Job
from marea.scheduling.ledger import Ledger
from marea.scheduling.loans import Loans
from marea.scheduling.outlook import Explanation, Outlook, Standing
from marea.scheduling.plan import Plan
from marea.scheduling.planning.rule import Planning
from marea.scheduling.queue import Queue
from marea.scheduling.quotas import Quotas

LEARNING_VERSION = 1

RECONSIDER: Seconds = 0.9
"""Reports of progress call for a pass no more often than this, however many jobs send them."""


class Learning(msgspec.Struct):
    """What outlives an engine, as it is stored."""

    version: int
    time: Seconds = 0.0
    usage: list[tuple[str, str, float]] = []
    learners: dict[str, Any] = {}


def _ledger(cluster: Cluster, policy: Policy) -> Ledger:
    if is_only_cores(cluster):
        return CoreLedger(cluster)
    from marea.scheduling.node_ledger import NodeLedger  # NumPy is slow to load

    return NodeLedger(cluster, policy.placement)


class Engine:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster = cluster.within_budgets()
        self.policy = policy
        self.jobs: dict[JobId, Job] = {}
        """Those that wait or run."""
        self.next_wakeup: Seconds = math.inf
        """When to call `schedule` again, if no event comes first."""
        self.gated = policy.ledger and policy.ledger(cluster, policy.placement)
        self.catalogue, self.ledger = Catalogue(cluster), self.gated or _ledger(cluster, policy)
        self.queue, self.quotas, self._fair_share = Queue(), Quotas(cluster), FairShare(cluster)
        self.gates = Gates(self.queue, self.jobs)
        self.dispatch = Dispatch(
            self.ledger,
            self.queue,
            self.gates,
            self.quotas,
            self._fair_share,
            cluster.scheduler.loan_discount,
        )
        self.loans = Loans(self.dispatch, self.catalogue, policy.resizing.lends)
        self.plan = Plan(policy, self.dispatch, self.loans, cluster)
        self.plan.gated, self.plan.route = self.gated, self._route
        self._cohorts: dict[tuple[object, ...], Cohort] = {}
        self._unclaimed_learning: dict[str, Any] = {}
        self._changed = bool(policy.rules)
        """Whether the policy has anything new to consider."""
        self._last_pass = -math.inf
        self._about_a_job: dict[type, Callable[[Any, Job, Seconds], None]] = {
            events.Held: self._held,
            events.Released: self._released,
            events.Updated: self._updated,
            events.Narrowed: self._narrowed,
            events.Resizable: self._resizable,
            events.Progressed: self._progressed,
            events.Unbalanced: self._unbalanced,
            events.Resized: self._resized,
            events.ResizeFailed: self._resize_failed,
        }
        self._handlers: dict[type, Callable[[Any, Seconds], None]] = {
            events.Submitted: self.submitted,
            events.Ended: self.ended,
            events.Adopted: self._adopted,
            events.Drained: self._drained,
            events.Requested: self._requested,
        }

    @cached_property
    def planning(self) -> Planning:
        """It joins the policy with the first job that needs it, so that others pay nothing."""
        planning, policy = Planning(self), self.policy
        planning.load(self._unclaimed_learning.pop(planning.name, {}))
        rules, learners = (planning, *policy.rules), (planning, *policy.learners)
        self.policy = replace(policy, rules=rules, learners=learners)
        return planning

    def handle(self, event: events.Event, now: Seconds) -> None:
        handler = self._about_a_job.get(type(event))
        if handler is None:
            self._handlers.get(type(event), self._noticed)(event, now)
        elif job := self.jobs.get(event.job):  # type: ignore[union-attr]
            handler(event, job, now)

    def schedule(self, now: Seconds) -> list[Action]:
        """One pass: start what fits, protect who is next, lend out the rest."""
        plan, loans, rules = self.plan, self.loans, self.policy.rules
        if rules and self.gated:
            self.gated.begin(now)
        if now >= self.next_wakeup:
            self.gates.open_due(now)
            loans.expire(now)
            self._changed = True
        if self._changed:
            policy, self._changed, plan.wakeup = self.policy, False, math.inf
            plan.begin(now)
            self._last_pass = now
            if rules:
                for rule in rules:
                    rule.prepare(plan)
            if loans.borrowers:
                loans.reset_aims()
            if self.queue.length:
                policy.backfill.admit(plan)
            if loans.borrowers:
                policy.resizing.resize(plan)
            if rules:
                for rule in rules:
                    rule.apply(plan)
        self.next_wakeup = plan.wakeup
        if loans.borrowers or loans.promised:
            loans.settle(now)
            for deadline in loans.deadlines.values():
                if deadline < self.next_wakeup:
                    self.next_wakeup = deadline
        if rules:
            for rule in rules:
                rule.conclude(plan, self.dispatch.actions, now)
            self.next_wakeup = min(self.next_wakeup, plan.wakeup)
        if self.gates.next_opening < self.next_wakeup:
            self.next_wakeup = self.gates.next_opening
        actions, self.dispatch.actions = self.dispatch.actions, []
        return actions

    def forecast(self, now: Seconds, limit: int = EXPECTED_STARTS) -> dict[JobId, Outlook]:
        """Every waiting job, in order, with an expected start for the first `limit`."""
        return at_once(Forecast(self, now, books=limit > 0).outlooks(limit))

    def explain(self, job: JobId, now: Seconds) -> Explanation:
        return explain(self, self.jobs[job], now)

    def preview(self, spec: JobSpec, now: Seconds) -> Steps[Outlook]:
        """What a job would face if it were submitted now, and its dependencies were met."""
        trial = min(0, min(self.jobs, default=0)) - 1
        self.handle(events.Submitted(trial, replace(spec, dependencies=())), now)
        outlook = outlook_of(self, self.jobs[trial], now)
        self.handle(events.Ended(trial, None), now)
        return outlook

    def standings(self, now: Seconds) -> list[Standing]:
        return self._fair_share.standings(now)

    def save_learning(self, now: Seconds) -> bytes:
        learnt = {learner.name: learner.save() for learner in self.policy.learners}
        usage = self._fair_share.save(now)
        learning = Learning(LEARNING_VERSION, now, usage, self._unclaimed_learning | learnt)
        return msgspec.json.encode(learning)

    def load_learning(self, data: bytes, now: Seconds) -> None:
        """What another policy learnt is kept, for the day that it is chosen again."""
        if msgspec.json.decode(data)["version"] > LEARNING_VERSION:
            raise InputError("the stored usage was written by a newer marea; upgrade this one")
        learning = msgspec.json.decode(data, type=Learning)
        self._fair_share.load(learning.usage, learning.time, now)
        self._unclaimed_learning = learning.learners
        for learner in self.policy.learners:
            if learner.name in learning.learners:
                learner.load(learning.learners.pop(learner.name))

    def _cohort(self, spec: JobSpec, request: Request, array: JobId | None) -> Cohort:
        if array is not None and not (spec.array and spec.array.throttle):
            array = None
        key = (request, spec.user, spec.account, spec.nice, array)
        cohort = self._cohorts.get(key)
        if cohort is None:
            if len(self._cohorts) >= REMEMBERED + len(self.queue.heads):
                self._cohorts = {key: one for key, one in self._cohorts.items() if one.last}
            demand = self.catalogue.resolve(request)
            member = self._fair_share.association(spec.user, spec.account)
            duration = demand.time_limit or UNLIMITED
            cohort = Cohort(demand, spec.user, member, spec.nice, array, duration)
            if self.gated:
                self.gated.vet(spec, cohort)
            self._cohorts[key] = cohort
            self.queue.niced |= spec.nice != 0
            if array is not None:
                self.plan.restricted = self.quotas.active = True
        return cohort

    def _stray_cohort(self, spec: JobSpec) -> Cohort:
        """For a job that this cluster would refuse, but an earlier one accepted."""
        licenses = tuple(one for one in spec.request.licenses if one[0] in self.cluster.licenses)
        request = Request(time_limit=spec.request.time_limit, licenses=licenses)
        demand = replace(self.catalogue.smallest(), request=request)
        demand.time_limit = request.time_limit or None
        member = self._fair_share.association(spec.user, None)
        return Cohort(demand, spec.user, member, spec.nice, None, demand.time_limit or UNLIMITED)

    def _tolerated_cohort(self, event: events.Adopted) -> Cohort | None:
        """For a running job that can be resized, but that this cluster would refuse.

        It is let off its partition, limits, account and named nodes, and keeps what a rank needs.
        """
        spec, asked = event.spec, event.spec.request
        if asked.kind not in (Kind.MALLEABLE, Kind.EVOLVING):
            return None
        nodes = {share.node for share in event.allocation}
        homes = [one.name for one in self.cluster.all_partitions() if nodes <= set(one.nodes)]
        known = self.catalogue.index
        for partition in sorted(homes, key=lambda name: name not in asked.partitions):
            request = replace(
                asked,
                time_limit=None,
                cpu_time_limit=None,
                licenses=(),
                partitions=(partition,),
                only_nodes=tuple(node for node in asked.only_nodes if node in known),
                excluded_nodes=tuple(node for node in asked.excluded_nodes if node in known),
            )
            for features in (asked.features, ()):
                with suppress(InputError):
                    demand = self.catalogue.resolve(replace(request, features=features))
                    stray = self._stray_cohort(spec)
                    held = replace(demand.request, licenses=stray.demand.request.licenses)
                    stray.demand = replace(demand, request=held, time_limit=stray.demand.time_limit)
                    return stray
        return None

    def submitted(self, event: events.Submitted, now: Seconds) -> None:
        spec, refusal = event.spec, None
        since = now if event.since is None else event.since
        try:
            key = (spec.request, spec.user, spec.account, spec.nice, event.array)
            cohort = self._cohorts.get(key) or self._cohort(spec, spec.request, event.array)
            demand = cohort.demand
            job = Job(event.job, spec, cohort, demand.sizes, demand.cores, since)
            if self.quotas.active:
                self.quotas.accept(job, event.known)
        except InputError as error:
            if not event.known:
                raise
            job, refusal = Job(event.job, spec, self._stray_cohort(spec), (1,), 1, since), error
            self.quotas.count_queued(job, +1)
            self.gates.refusals[job] = str(error)
        self.jobs[event.job], self._changed = job, True
        if refusal or spec.hold or spec.dependencies or spec.begin is not None or spec.application:
            if spec.application and not refusal:
                self.planning.enrol(job)
            self.gates.enter(job, event.ended, now)
        else:
            self.queue.add(job)

    def _adopted(self, event: events.Adopted, now: Seconds) -> None:
        spec, ledger = event.spec, self.ledger
        try:
            cohort = self._cohort(spec, spec.request, event.array)
        except InputError:
            cohort = self._tolerated_cohort(event) or self._stray_cohort(spec)
        demand = cohort.demand
        job = Job(event.job, spec, cohort, demand.sizes, demand.cores, event.submitted)
        self.jobs[job.id], self._changed = job, True
        job.started, job.paused = event.started, event.paused
        job.gigahertz = event.gigahertz
        if event.time_limit is not None and not event.gigahertz:  # else it is stretched already
            job.cohort = replace(
                cohort, demand=replace(demand, time_limit=event.time_limit or None)
            )
        if spec.application:
            self.planning.adopt(job)
        self.quotas.count_queued(job, +1)
        base = spot = ledger.spot_of(job, event.allocation)
        floor = self._granted(job, event)
        if demand.resizable:
            self.loans.enrol(job, min(floor, spot.ranks), now)
            base = ledger.part(job, spot, min(floor, spot.ranks))
        self.dispatch.admit(job, base, self.dispatch.limit_end(job, now))
        ledger.hold(job, spot)
        self.dispatch.bill(job, now, jobs=1)
        if job.id in self.gates.watchers:
            self.gates.note(job.id, JobState.RUNNING, now)
        if job.elastic:
            job.elastic.resize_seconds = event.set_up
            self.loans.adopt(job, floor, event.resizing_to, event.unfit, now)
        self.next_wakeup = now

    def _granted(self, job: Job, event: events.Adopted) -> int:
        """The ranks that an adopted job owns, as far as its size and its user's word show."""
        ranks = count_ranks(event.resizing_to or event.allocation)
        if not self.policy.resizing.lends or job.spec.request.kind is Kind.EVOLVING:
            return ranks
        kept = next((size for size in job.sizes if size >= event.kept_at), ranks + 1)
        return kept if kept <= ranks and not self.quotas.obstacle(job, kept) else job.sizes[0]

    def ended(self, event: events.Ended, now: Seconds) -> None:
        job = self.jobs.pop(event.job, None)
        if job is None:
            return
        self._changed = True
        if self.dispatch.actions:
            self.dispatch.drop_actions(job)
        if self.policy.rules:
            for rule in self.policy.rules:
                rule.leave(job)
        if job.base:
            for learner in self.policy.learners:
                if job.spot:
                    learner.observe(event, job, now if event.time is None else event.time)
            if job.elastic or not job.spot:
                self.loans.forget(job)
            self.dispatch.dismiss(job, now)
        elif job in self.gates.waiting:
            self.gates.leave(job)
        else:
            self.queue.remove(job)
        if self.quotas.active:
            self.quotas.count_queued(job, -1)
        if job.id in self.gates.watchers and event.state:
            self.gates.note(job.id, event.state, now)

    def _held(self, event: events.Held, job: Job, now: Seconds) -> None:
        if job.spot:
            return
        if job not in self.gates.waiting:
            self._withdraw(job, now)
            self.gates.waiting[job], job.place = None, 0
        self.gates.held.add(job)

    def _released(self, event: events.Released, job: Job, now: Seconds) -> None:
        if job in self.gates.held:
            self.gates.held.remove(job)
            self.gates.retry(job, now)
            self._changed = True

    def _updated(self, event: events.Updated, job: Job, now: Seconds) -> None:
        if job.spot:
            limit = self.catalogue.resolve(event.spec.request).time_limit
            job.cohort = replace(job.cohort, demand=replace(job.cohort.demand, time_limit=limit))
            job.spec, self._changed = event.spec, True
            self.ledger.claim(job, job.base, self.dispatch.limit_end(job, now))
        else:
            self._change_waiting(job, event.spec, None if job.sized else job.narrowed, now)

    def _narrowed(self, event: events.Narrowed, job: Job, now: Seconds) -> None:
        low, high = narrowed = event.min_ranks, event.max_ranks
        sizes = (
            job.elastic.options if job.elastic else self.catalogue.resolve(job.spec.request).sizes
        )
        if not any(low <= size <= high for size in sizes):
            raise InputError(
                f"job {job.id} cannot have {low if low == high else f'{low} to {high}'} ranks; "
                f"its sizes are {describe_sizes(sizes)}"
            )
        if not job.spot:
            self._change_waiting(job, job.spec, narrowed, now)
        elif job.elastic:
            most = self.ledger.most_in_place(job)
            if not any(low <= size <= min(high, most) for size in sizes):
                raise InputError(
                    f"job {job.id} has room for {plural(most, 'rank')} where it runs, however "
                    "many other jobs end; ask for fewer, or requeue it"
                )
            job.narrowed, job.sized, self._changed = narrowed, False, True
            self.loans.narrow(job, now)
        elif not low <= job.ranks <= high:
            raise InputError(
                f"job {job.id} runs at a fixed size; only a job submitted with --malleable can be "
                "resized once it has started"
            )

    def _resizable(self, event: events.Resizable, job: Job, now: Seconds) -> None:
        if job.elastic and job.spot and not job.suspending:
            self.loans.set_ready(job, event.ready, now)
            self._changed |= now != job.started or not event.ready

    def _progressed(self, event: events.Progressed, job: Job, now: Seconds) -> None:
        if job.spot:
            for learner in self.policy.learners:
                learner.observe(event, job, now)
            if job.elastic and now != job.elastic.changed:
                job.elastic.step_seconds = event.step_seconds
                self._changed |= now >= self._last_pass + RECONSIDER

    def _requested(self, event: events.Requested, now: Seconds) -> None:
        job = self.jobs.get(event.job)
        if job and job.spot and job.elastic:
            self.loans.request(job, event.ranks, now)
            self._changed = True
        elif job and job.spot:
            self.dispatch.actions.append(Answer(job.id, event.ranks, "ignored", job.ranks))

    def _unbalanced(self, event: events.Unbalanced, job: Job, now: Seconds) -> None:
        if job.elastic:
            template = "rank {} computed {:.0%} longer than the mean, so the work was split anew"
            self.loans.rebalance(job, Motive(template, (event.slowest_rank, event.excess)), now)

    def _noticed(self, notice: events.Notice, now: Seconds) -> None:
        for rule in self.policy.rules:
            rule.hear(notice, self.plan, now)
        self._changed = True

    def _resized(self, event: events.Resized, job: Job, now: Seconds) -> None:
        if job.elastic and job.elastic.next:
            for learner in self.policy.learners:
                learner.observe(event, job, now)
            # A resize that took no time cannot have outdated the pass that ordered it.
            state = job.elastic
            special = job.narrowed or state.wish or state.pinned or state.former_base
            self._changed |= now != state.changed or bool(special)
            self.loans.resized(job, event.pause, now)

    def _resize_failed(self, event: events.ResizeFailed, job: Job, now: Seconds) -> None:
        if job.elastic and job.elastic.next:
            self.loans.failed(job, event.reason, event.size_unfit, now)
            self._changed = True

    def _drained(self, event: events.Drained, now: Seconds) -> None:
        self.ledger.drain(event.nodes, event.drained)
        nodes, before = set(event.nodes), self.plan.drained
        self.plan.drained = before | nodes if event.drained else before - nodes
        self.plan.reconsider()
        self.loans.revoke_all(now)
        self.plan.restricted = self._changed = True

    def _route(self, job: Job, nodes: tuple[str, ...], ranks: int | None) -> bool:
        request, narrowed = job.spec.request, None if job.sized else job.narrowed
        sized = ranks is not None and not narrowed and request.min_ranks < request.max_ranks
        if sized and ranks and request.kind is not Kind.EVOLVING:
            narrowed = request.min_ranks if request.kind is Kind.MALLEABLE else ranks, ranks
        if narrowed:
            low, high = max(narrowed[0], request.min_ranks), min(narrowed[1], request.max_ranks)
            request = replace(request, min_ranks=low, max_ranks=high)
        if nodes and request.only_nodes:
            nodes = tuple(sorted({*nodes} & {*request.only_nodes}))
        try:
            routed = replace(request, only_nodes=nodes) if nodes else request
            cohort = self._cohort(job.spec, routed, job.cohort.throttled_array)
            trial = Job(job.id, job.spec, cohort, cohort.demand.sizes, cohort.demand.cores)
            self.quotas.check_size(trial)
        except InputError:
            return False
        drains = self.plan.restricted and not self.cluster.leasing
        if nodes and drains and not self.ledger.in_service(trial):
            return False
        if cohort is not job.cohort:
            self.queue.remove(job)
            job.cohort, job.sizes, job.cores = cohort, trial.sizes, trial.cores
            self.queue.put_back(job)
        job.routed, job.narrowed, job.sized = True, narrowed, sized
        return True

    def _withdraw(self, job: Job, now: Seconds) -> None:
        """Take a job that has not started out of the queue."""
        if job.base:
            self.loans.revoke(job, now)
        self.queue.remove(job)
        self._changed = True

    def _change_waiting(
        self, job: Job, spec: JobSpec, narrowed: tuple[int, int] | None, now: Seconds
    ) -> None:
        request = spec.request
        if narrowed:
            low, high = max(narrowed[0], request.min_ranks), min(narrowed[1], request.max_ranks)
            request = replace(request, min_ranks=low, max_ranks=high)
        cohort = self._cohort(spec, request, job.cohort.throttled_array)
        demand = cohort.demand
        self.quotas.check_size(Job(job.id, spec, cohort, demand.sizes, demand.cores))
        gated = job in self.gates.waiting
        if not gated:
            self._withdraw(job, now)
        job.spec, job.narrowed, job.cohort = spec, narrowed, cohort
        job.sizes, job.cores, self._changed = demand.sizes, demand.cores, True
        job.routed = job.sized = False
        if spec.application:
            self.planning.enrol(job)
        if gated or (spec.begin or now) > now or spec.application:
            self.gates.waiting[job] = None
            self.gates.refusals.pop(job, None)
            self.gates.retry(job, now)
        else:
            self.queue.put_back(job)
