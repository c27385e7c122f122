"""The engine: events and the time go in, actions come out. It reads no clock, file or socket."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId, JobSpec, Trust
from marea.model.units import Seconds
from marea.scheduling import amendments, events, learning
from marea.scheduling.actions import Action, Answer, Motive
from marea.scheduling.adoption import adopt, land
from marea.scheduling.catalogue import Catalogue
from marea.scheduling.choices import Policy
from marea.scheduling.cohorts import Cohorts
from marea.scheduling.core_ledger import CoreLedger, is_only_cores
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.explain import explain
from marea.scheduling.fair_share import FairShare
from marea.scheduling.forecast import EXPECTED_STARTS, Forecast, Steps, at_once, outlook_of
from marea.scheduling.gates import Gates
from marea.scheduling.job import Job
from marea.scheduling.ledger import Ledger
from marea.scheduling.loans import Loans
from marea.scheduling.outlook import Explanation, Outlook, Standing
from marea.scheduling.plan import Plan
from marea.scheduling.planning.rule import Planning
from marea.scheduling.queue import Queue
from marea.scheduling.quotas import Quotas

RECONSIDER: Seconds = 0.9
"""Reports of progress call for a pass no more often than this, however many jobs send them."""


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
        self.queue, self.quotas, self.fair_share = Queue(), Quotas(cluster), FairShare(cluster)
        self.gates = Gates(self.queue, self.jobs)
        self.dispatch = Dispatch(
            self.ledger,
            self.queue,
            self.gates,
            self.quotas,
            self.fair_share,
            cluster.scheduler.loan_discount,
        )
        self.loans = Loans(self.dispatch, self.catalogue, policy.resizing.lends)
        self.plan = Plan(policy, self.dispatch, self.loans, cluster)
        self.plan.gated, self.plan.route = self.gated, partial(amendments.route, self)
        self.cohorts = Cohorts(self)
        self._unclaimed_learning: dict[str, Any] = {}
        self.changed = bool(policy.rules)
        """Whether the policy has anything new to consider."""
        self._last_pass = -math.inf
        self._about_a_job: dict[type, Callable[[Any, Job, Seconds], None]] = {
            events.Held: partial(amendments.hold, self),
            events.Released: partial(amendments.release, self),
            events.Updated: partial(amendments.update, self),
            events.Narrowed: partial(amendments.narrow, self),
            events.Thawed: partial(amendments.thaw, self),
            events.Resizable: self._resizable,
            events.TrustChanged: self._trust_changed,
            events.Progressed: self._progressed,
            events.Unbalanced: self._unbalanced,
            events.Resized: self._resized,
            events.ResizeFailed: self._resize_failed,
        }
        self._handlers: dict[type, Callable[[Any, Seconds], None]] = {
            events.Submitted: self.submitted,
            events.Ended: self.ended,
            events.Adopted: partial(adopt, self),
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
            self.changed = True
        if self.changed:
            policy, self.changed, plan.wakeup = self.policy, False, math.inf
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
        return self.fair_share.standings(now)

    def save_learning(self, now: Seconds) -> bytes:
        return learning.save(self.fair_share, self.policy.learners, self._unclaimed_learning, now)

    def load_learning(self, data: bytes, now: Seconds) -> None:
        self._unclaimed_learning = learning.load(data, self.fair_share, self.policy.learners, now)

    def submitted(self, event: events.Submitted, now: Seconds) -> None:
        spec, refusal = event.spec, None
        since = now if event.since is None else event.since
        try:
            key = (spec.request, spec.user, spec.account, spec.nice, event.array)
            cohort = self.cohorts.known.get(key) or self.cohorts.of(spec, spec.request, event.array)
            demand = cohort.demand
            job = Job(event.job, spec, cohort, demand.sizes, demand.cores, since)
            if self.quotas.active:
                self.quotas.accept(job, event.known)
        except InputError as error:
            if not event.known:
                raise
            stray, refusal = self.cohorts.stray(spec, event.array), error
            job = Job(event.job, spec, stray, (1,), 1, since)
            self.quotas.count_queued(job, +1)
            self.gates.refusals[job] = str(error)
        self.jobs[event.job], self.changed, job.trust = job, True, event.trust
        if refusal or spec.hold or spec.dependencies or spec.begin is not None or spec.application:
            if spec.application and not refusal:
                self.planning.enrol(job)
            self.gates.enter(job, event.ended, now)
        else:
            self.queue.add(job)

    def ended(self, event: events.Ended, now: Seconds) -> None:
        job = self.jobs.pop(event.job, None)
        if job is None:
            return
        self.changed = True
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

    def _resizable(self, event: events.Resizable, job: Job, now: Seconds) -> None:
        if job.elastic and job.spot and not job.suspending:
            self.loans.set_ready(job, event.ready, now)
            self.changed |= now != job.started or not event.ready or job.trust is not Trust.KNOWN

    def _trust_changed(self, event: events.TrustChanged, job: Job, now: Seconds) -> None:
        job.trust = event.trust
        if job.elastic:
            self.loans.follow_trust(job, now)
            self.changed = True

    def _progressed(self, event: events.Progressed, job: Job, now: Seconds) -> None:
        # A rehearsal shares the job's cores, so the steps of a check say nothing of its speed.
        if job.spot and job.trust is not Trust.CHECKING:
            for learner in self.policy.learners:
                learner.observe(event, job, now)
            if job.elastic and now != job.elastic.changed:
                job.elastic.step_seconds = event.step_seconds
                self.changed |= now >= self._last_pass + RECONSIDER

    def _requested(self, event: events.Requested, now: Seconds) -> None:
        job = self.jobs.get(event.job)
        if job and job.spot and job.elastic:
            self.loans.request(job, event.ranks, now)
            self.changed = True
        elif job and job.spot:
            self.dispatch.actions.append(Answer(job.id, event.ranks, "ignored", job.ranks))

    def _unbalanced(self, event: events.Unbalanced, job: Job, now: Seconds) -> None:
        if job.elastic:
            template = "rank {} computed {:.0%} longer than the mean, so the work was split anew"
            self.loans.rebalance(job, Motive(template, (event.slowest_rank, event.excess)), now)

    def _noticed(self, notice: events.Notice, now: Seconds) -> None:
        for rule in self.policy.rules:
            rule.hear(notice, self.plan, now)
        self.changed = True

    def _resized(self, event: events.Resized, job: Job, now: Seconds) -> None:
        if (state := job.elastic) and state.next:
            for learner in self.policy.learners:
                learner.observe(event, job, now)
            # A resize that took no time cannot have outdated the pass that ordered it.
            special = job.narrowed or state.wish or state.pinned or state.former_base
            self.changed |= now != state.changed or bool(special)
            self.loans.resized(job, event.pause, now)
        elif job.landing:
            land(self, job, True, now)

    def _resize_failed(self, event: events.ResizeFailed, job: Job, now: Seconds) -> None:
        if job.elastic and job.elastic.next:
            self.loans.failed(job, event.reason, event.size_unfit, now)
            self.changed = True
        elif job.landing:
            land(self, job, False, now)

    def _drained(self, event: events.Drained, now: Seconds) -> None:
        self.ledger.drain(event.nodes, event.drained)
        nodes, before = set(event.nodes), self.plan.drained
        self.plan.drained = before | nodes if event.drained else before - nodes
        self.plan.reconsider()
        self.loans.revoke_all(now)
        self.plan.restricted = self.changed = True
