"""The rule that takes leases for the queue, moves jobs off those that must go, and returns them.

The engine's cluster is the whole site. Only the nodes of leases are in service, and a node goes
back only after it is out of service and no job has anything on it.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from marea.leasing import asking, gaps, notices, rivals, words
from marea.leasing.book import Book, Bookkeeper, sort_of
from marea.leasing.departures import Departures
from marea.leasing.holdings import Anchor, Holdings
from marea.leasing.needs import Need, Rules
from marea.model.cluster import Cluster
from marea.model.leases import Lease, LeaseState, Survey
from marea.model.units import MINUTE, Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Rule
from marea.scheduling.events import Notice, Unsaved
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

MUSTER_SECONDS = 45.0
"""A new lease waits this long for all its keepers, so that a job starts on all its nodes."""
YIELD_SECONDS = 5 * MINUTE
"""How long no job grows after nodes were given back for one that has not started yet."""
TRIM_TRIES = 2
"""After so many failures in a row a lease goes back only whole. Without an accounting database,
Slurm lets a job shrink once, and from then on says to try again."""


class LeaseRule(Rule):
    name = "leasing"

    def __init__(self, book: Book, cluster: Cluster, anchor: Anchor) -> None:
        self.book, self.rules = book, Rules(cluster)
        self.clerk = Bookkeeper(book)
        self.may_shrink = True
        self.serving: dict[str, Seconds] = {}
        """The nodes in service, with the ends of their leases."""
        self.leaving: dict[str, Motive] = {}
        """The nodes that are being emptied, and why."""
        self.wants_rivals = False
        """Whether the next survey should tell who else waits."""
        self.shopping: asking.Shopping | None = None
        self._anchor = anchor
        self._survey: Survey | None = None
        self._yielded: dict[str, Motive] = {}
        self._helped: dict[str, Seconds] = {}
        self._musters: dict[str, Seconds] = {}
        """By tag, when a lease goes into service with whatever keepers it has."""
        self._idle_since: dict[str, Seconds] = {}
        self._trims: dict[str, tuple[str, ...] | None] = {}
        """By tag, the nodes to keep; None after a failure, until the next poll."""
        self._departures = Departures()
        self._closing = False

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        clerk, lease = self.clerk, self.book.leases.get(getattr(notice, "tag", ""))
        if isinstance(notice, notices.Accepted | notices.Unconfirmed):
            clerk.in_flight.discard(notice.tag)
        match notice:
            case notices.Resumed():
                self.book.setbacks.clear()
                self.may_shrink, self.shopping = True, None
                self._serve(plan, now, anew=True)
            case notices.Closing():
                self._closing = True
            case notices.Surveyed(survey):
                self._survey = survey
                self._trims = {tag: keep for tag, keep in self._trims.items() if keep}
                for command in clerk.surveyed(survey, now):
                    plan.command(command)
                self._haggle(plan, survey, now)
            case Unsaved(job) if job in plan.jobs:
                self._departures.unsaved(plan.jobs[job], plan, now)
            case _ if lease is None or lease.ended is not None:
                return
            case notices.Accepted(_, id):
                clerk.accepted(lease, id, now)
            case notices.Unconfirmed(_, message):
                clerk.unconfirmed(lease, message, self._first_backoff, now)
            case notices.KeeperCame():
                clerk.keeper_came(lease, notice, now)
            case notices.KeeperLeft(tag, node):
                clerk.keepers.get(tag, set()).discard(node)
            case notices.Trimmed():
                self._trimmed(lease, notice, now)
            case notices.Returned():
                clerk.end(lease, "returned" if lease.started else "withdrawn", now)
        self._serve(plan, now)

    def apply(self, plan: Plan) -> None:
        self._serve(plan, plan.now)
        running = self._running()
        held = Holdings(running, self.serving, plan.admitted(), self._anchor)
        for node in held.busy & held.lease_of.keys():
            if not (lease := held.lease_of[node]).used:
                lease.used = True
                self.book.setbacks.pop(sort_of(lease.ask), None)
        self._make_way(plan, running, held)
        self._departures.arrange(plan, self.rules, held, self.leaving, self._yielded)
        crowded = self._shop(plan, held)
        self._return_idle(plan, running, held, at_once=crowded or self._closing)
        self._serve(plan, plan.now)
        lent = any(node not in held.taken for node in self.serving)
        self.wants_rivals = self.rules.terms.give_back and bool(lent or self._helped)

    def redate(self, step: Seconds) -> None:
        """The server's date has been set forward by this much, and no lease has aged by it."""
        self.clerk.redate(step)
        for dates in (self.serving, self._helped, self._musters, self._idle_since):
            dates.update({key: date + step for key, date in dates.items()})

    def leave(self, job: Job) -> None:
        self._departures.forget(job)

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        return words.explain(self, job, plan.now)

    @property
    def _first_backoff(self) -> Seconds:
        return 2 * self.rules.terms.poll_interval

    def _running(self) -> list[Lease]:
        return [lease for lease in self.book.leases.values() if lease.state is LeaseState.RUNNING]

    def _serve(self, plan: Plan, now: Seconds, anew: bool = False) -> None:
        """Put in service the nodes that have a keeper and are not about to go back."""
        running, serving, self.leaving = self._running(), {}, {}
        self._musters = {
            one.tag: self._musters.get(one.tag, now + MUSTER_SECONDS) for one in running
        }
        for lease in running:
            if self.clerk.keepers.get(lease.tag, set()).issuperset(lease.nodes):
                self._musters[lease.tag] = min(self._musters[lease.tag], now)
        replaced = {one.ask.replaces for one in running if self._musters[one.tag] <= now}
        for lease in running:
            retires, keepers = self.rules.retires(lease), self.clerk.keepers.get(lease.tag, set())
            for node in lease.nodes:
                if now >= retires or lease.tag in replaced:
                    self.leaving[node] = Motive("lease {} was about to end", (lease.id,))
                elif node in self._yielded:
                    self.leaving[node] = self._yielded[node]
                elif node in keepers and self._musters[lease.tag] <= now:
                    serving[node] = lease.expires or math.inf
            for time in (retires, self._musters[lease.tag]):
                plan.wake_at(time if time > now else math.inf)
        self._yielded = {node: why for node, why in self._yielded.items() if node in self.leaving}
        if anew or serving != self.serving:
            self.serving = serving
            plan.offer(serving, lambda job: self.rules.must_last(job.spec, job.cohort.demand), now)

    def _haggle(self, plan: Plan, survey: Survey, now: Seconds) -> None:
        """Only just after a poll, while the id is known to be the lease's."""
        for lease in self.book.live():
            seen = survey.leases.get(lease.tag)
            if not (seen and seen.state is lease.state is LeaseState.PENDING):
                continue
            if (least := gaps.least_time(lease, now, seen.first_in_line)) != lease.least_time:
                lease.least_time = least
                plan.command(notices.Amend(lease.tag, seen.id, least))

    def _make_way(self, plan: Plan, running: list[Lease], held: Holdings) -> None:
        survey, self._survey = self._survey, None
        if survey is None or not self.rules.terms.give_back:
            return
        waiting = {rival.id for rival in survey.rivals}
        self._helped = {id: until for id, until in self._helped.items() if id in waiting}
        shrinkable = {lease.tag for lease in running if self._shrinkable(lease)}
        for rival, nodes in list(
            rivals.make_way(survey, running, held, self.leaving, self._helped, shrinkable, plan.now)
        ):
            motive = Motive("it made way for Slurm's job {}", (rival.id,))
            self._yielded |= dict.fromkeys(nodes, motive)
            self._helped[rival.id] = plan.now + YIELD_SECONDS
        self._serve(plan, plan.now)
        held.serving = self.serving

    def _shop(self, plan: Plan, held: Holdings) -> bool:
        """True if idle nodes must go back before a job can have the lease that it needs."""
        book, rules, now = self.book, self.rules, plan.now
        needs: list[Need] = []
        if not self._closing:
            needs += asking.successor_needs(plan, rules, held, book.last_wait)
            needs += asking.refuge_needs(plan, rules, held)
            needs += asking.waiting_needs(plan, rules)
            pause = max(self._helped.values(), default=now)
            plan.wake_at(pause if pause > now else math.inf)
            # Loans are called in for any job that waits, so growth would come to nothing.
            if not needs and pause <= now:
                needs += asking.growth_needs(plan, rules, held)
        if needs and (drained := plan.drained):
            needs = [replace(need, suitable=need.suitable - drained) for need in needs]
        needs = [need for need in needs if len(need.suitable) >= need.least]
        self._note_endings(plan, needs)
        coming = [
            lease
            for lease in book.live()
            if lease.state in (LeaseState.ASKED, LeaseState.PENDING)
            or self._musters.get(lease.tag, now) > now
        ]
        shopping = self.shopping = asking.Shopping(book, coming, rules, held, now)
        shopping.consider(needs)
        for lease in shopping.new:
            self.clerk.in_flight.add(lease.tag)
            lease.least_time = gaps.least_time(lease, now)
            plan.command(notices.Acquire(lease.tag, replace(lease.ask, min_time=lease.least_time)))
        for lease in shopping.unwanted():
            if lease.state is not LeaseState.RUNNING and lease.tag not in self.clerk.in_flight:
                self._give_back(plan, lease)
        for setback in book.setbacks.values():
            plan.wake_at(setback.until if setback.until > now else math.inf)
        return shopping.crowded

    def _note_endings(self, plan: Plan, needs: list[Need]) -> None:
        """A lease that the jobs could not use would serve them no better a second time."""
        ended, self.clerk.ended = self.clerk.ended, []
        for lease in ended:
            plan.command(notices.Lost(lease.tag))
            in_vain = not lease.used and lease.reason != "withdrawn"
            if in_vain and any(asking.covers(lease.ask, need) for need in needs):
                message = f"lease {lease.id} ended ({lease.reason}) before any job had run on it"
                self.book.set_back(lease, message, self._first_backoff, plan.now)

    def _return_idle(self, plan: Plan, running: list[Lease], held: Holdings, at_once: bool) -> None:
        now, idle_time = plan.now, self.rules.terms.idle_time
        self._idle_since = {
            node: self._idle_since.get(node, now)
            for node, lease in held.lease_of.items()
            if node not in held.busy and (self._musters.get(lease.tag, now) <= now or self._closing)
        }
        for lease in running:
            spent = set()
            for node in self._idle_since.keys() & set(lease.nodes):
                # A job that was suspended for this very lease must be given time to come.
                patience = idle_time if lease.used else max(idle_time, self._grace(lease))
                if at_once or node in self.leaving or now >= self._idle_since[node] + patience:
                    spent.add(node)
                else:
                    plan.wake_at(self._idle_since[node] + patience)
            keep = tuple(node for node in lease.nodes if node not in spent or node == lease.head)
            # While its head answers, its id is nobody else's.
            answers = lease.head in self.clerk.keepers.get(lease.tag, ())
            may_trim = answers and self._shrinkable(lease) and lease.tag not in self._trims
            if len(spent) == len(lease.nodes):
                self._give_back(plan, lease)
            elif keep != lease.nodes and may_trim:
                assert lease.id
                self._trims[lease.tag] = keep
                for node in set(lease.nodes).difference(keep):
                    self._yielded.setdefault(node, Motive("it was idle"))
                plan.command(notices.Trim(lease.tag, lease.id, keep))

    def _shrinkable(self, lease: Lease) -> bool:
        return self.may_shrink and lease.failed_trims < TRIM_TRIES

    def _grace(self, lease: Lease) -> Seconds:
        return self.rules.terms.margin if lease.ask.replaces else 1.0

    def _give_back(self, plan: Plan, lease: Lease) -> None:
        lease.state = LeaseState.RETURNING
        plan.command(notices.Return(lease.tag))

    def _trimmed(self, lease: Lease, notice: notices.Trimmed, now: Seconds) -> None:
        keep = self._trims.pop(lease.tag, None)
        lease.failed_trims = lease.failed_trims + 1 if notice.failure else 0
        self.may_shrink &= not notice.forbidden
        if not self._shrinkable(lease):
            # All is weighed again, with whole leases.
            self._yielded, self._helped = {}, {}
        elif notice.failure:
            self._trims[lease.tag] = None
        elif keep:
            self.clerk.set_nodes(lease, tuple(node for node in lease.nodes if node in keep), now)
