"""Idle nodes go to sleep, and come back for the jobs that need them.

A node sleeps once it has idled away more than a boot costs. The same wait follows every boot, so
no node flaps.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from marea.energy.ledger import PowerLedger
from marea.energy.messages import Asleep, Sleep, Wake
from marea.energy.power_profile import SLACK
from marea.energy.states import ASLEEP, BOOTING, UP, Floats, Mask
from marea.model.cluster import Cluster
from marea.model.units import Seconds, format_duration, plural
from marea.scheduling.actions import Action
from marea.scheduling.choices import Rule
from marea.scheduling.events import Notice
from marea.scheduling.job import Job, Reservation
from marea.scheduling.node_table import Ints, NodeSpot
from marea.scheduling.plan import Plan

PATIENCE = 1.5
"""In times that cost as much idle as a boot. Above 1, since a boot also holds up a job."""

RETRY: Seconds = 600
"""How long a node that would not go to sleep is left alone."""


def power_ledger(plan: Plan) -> PowerLedger:
    assert isinstance(plan.ledger, PowerLedger)
    return plan.ledger


class SleepRule(Rule):
    name = "sleep"

    def __init__(self, cluster: Cluster) -> None:
        self._after = cluster.energy.sleep_after
        count = len(cluster.nodes)
        self._patience: Floats | None = None
        self._horizon: Seconds = 0.0
        """Sleep does not pay for a node that is needed within this time."""
        self._sleep_at: Floats = np.zeros(count)
        """When each node goes down, if it is idle until then."""
        self._stubborn_until: Floats = np.zeros(count)
        self._reserved: Mask | None = None
        """Nodes that a reservation needs too soon for sleep to pay."""

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if isinstance(notice, Asleep) and notice.refused:
            self._stubborn_until[power_ledger(plan).numbers(notice.nodes)] = now + RETRY

    def apply(self, plan: Plan) -> None:
        ledger = power_ledger(plan)
        states, self._reserved = ledger.states, None
        if self._patience is None:
            after = self._after
            self._patience = (
                PATIENCE * states.break_even if after is None else np.full(len(states.idle), after)
            )
            useful = states.break_even[states.may_sleep & np.isfinite(states.break_even)]
            self._horizon = float(useful.max(initial=states.boot.max()))
            ledger.touched[:] = True
        wanted = [job.base.nodes for job in plan.promised if isinstance(job.base, NodeSpot)]
        if states.down:  # after a reload, a running job may be counted on a node that is down
            wanted.append(ledger.in_use().nonzero()[0])
        if plan.queue.length and plan.stock.free:
            wanted += self._for_reservations(plan, ledger)
        if ledger.cap:
            self._make_room(plan, ledger)
        if states.down and plan.borrowers:
            wanted += self._for_loans(plan, ledger)
        if states.down and wanted:
            self._wake(plan, ledger, np.concatenate(wanted))

    def conclude(self, plan: Plan, actions: Sequence[Action], now: Seconds) -> None:
        ledger = power_ledger(plan)
        if self._patience is None:
            return
        if len(touched := ledger.touched.nonzero()[0]):
            ledger.touched[touched] = False
            self._sleep_at[touched] = np.maximum(
                now + self._patience[touched], self._stubborn_until[touched]
            )
        idle = self._idle(ledger)
        if self._reserved is not None:
            idle &= ~self._reserved
        if not len(nodes := idle.nonzero()[0]):
            return
        times = self._sleep_at[nodes]
        if (first := times.min()) <= now:
            self._sleep(plan, ledger, nodes[times <= now])
            first = times.min(initial=math.inf, where=times > now)
        plan.wake_at(float(first))

    def explain(self, job: Job, plan: Plan) -> Iterable[str]:
        states = power_ledger(plan).states
        if isinstance(job.base, NodeSpot) and job in plan.promised:
            nodes, state = job.base.nodes, states.state[job.base.nodes]
            if len(booting := nodes[state == BOOTING]):
                left = format_duration(max(0.0, states.ready_at[booting].max() - plan.now))
                yield f"It waits for {plural(len(booting), 'node')} to boot, expected in {left}."
            if asleep := int((state == ASLEEP).sum()):
                yield f"It waits for the power to boot {plural(asleep, 'node')}."

    @staticmethod
    def _idle(ledger: PowerLedger) -> Mask:
        idle: Mask = ledger.may_switch() & (ledger.states.state == UP) & ~ledger.in_use()
        return idle

    def _for_reservations(self, plan: Plan, ledger: PowerLedger) -> Iterator[Ints]:
        """The nodes that must begin to boot now, to be up for a reservation."""
        states, now = ledger.states, plan.now
        for reservation in self._next_reservations(plan, ledger):
            assert isinstance(reservation.spot, NodeSpot)
            start, nodes = reservation.start, reservation.spot.nodes
            if start - self._horizon > now:
                plan.wake_at(start - self._horizon)
                continue
            if self._reserved is None:
                self._reserved = np.zeros(len(states.idle), bool)
            self._reserved[nodes] = True
            asleep = nodes[states.state[nodes] == ASLEEP]
            times = start - states.boot[asleep]
            yield asleep[times <= now]
            plan.wake_at(
                float(times.min(initial=start if start > now else math.inf, where=times > now))
            )

    def _next_reservations(self, plan: Plan, ledger: PowerLedger) -> Iterator[Reservation]:
        """Those that jobs keep, and that of the first job in each partition if it may be soon."""
        yield from (job.reservation for job in plan.kept if job.reservation)
        seen: set[str] = set()
        for job in plan.in_order(plan.queue.heads):
            if len(seen) == plan.partitions:
                return
            if job.cohort.demand.partition in seen or not plan.may_run(job):
                continue
            seen.add(job.cohort.demand.partition)
            if job.reservation:
                continue
            soonest = plan.stock.shadow(job.cores)[0] if job.cores > plan.stock.free else plan.now
            # As it is asked for: another rounding could wake the engine for ever at one instant.
            if soonest - self._horizon > plan.now:
                plan.wake_at(soonest - self._horizon)
            elif reservation := ledger.timeline(plan.now).reserve(job, plan.now):
                yield reservation

    def _for_loans(self, plan: Plan, ledger: PowerLedger) -> Iterator[Ints]:
        """A job that has outlasted a boot, and may last much longer, wakes nodes to grow."""
        boot = float(ledger.states.boot.max())
        for job in plan.borrowers.values():
            state = job.elastic
            if state and job.movable and state.target > (job.ranks or job.sizes[0]):
                if job.started is None or job.started + boot > plan.now:
                    plan.wake_at((plan.now if job.started is None else job.started) + max(boot, 1))
                elif job.due - plan.now > self._horizon and not state.defaulted:
                    yield ledger.nodes_to_grow(job, state.target)

    def _make_room(self, plan: Plan, ledger: PowerLedger) -> None:
        """Under a cap, idle nodes go down at once if their watts are needed."""
        states, to_boot = ledger.states, ledger.boot_watts()
        nodes = (self._idle(ledger) & (self._stubborn_until <= plan.now)).nonzero()[0]
        saved = (states.idle - states.asleep)[nodes]
        excess = ledger.owed_watts() + to_boot + saved.sum() - ledger.limit()
        if excess > SLACK and len(nodes):
            if self._reserved is not None:
                order = self._reserved[nodes].argsort(kind="stable")
                nodes, saved = nodes[order], saved[order]
            self._sleep(plan, ledger, nodes[: saved.cumsum().searchsorted(excess - SLACK) + 1])

    def _wake(self, plan: Plan, ledger: PowerLedger, wanted: Ints) -> None:
        """In the order given, as far as the cap allows."""
        states = ledger.states
        nodes = wanted[states.state[wanted] == ASLEEP]
        nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])] if len(nodes) else nodes
        if ledger.cap and len(nodes):
            limit, owned = ledger.limit() + SLACK, ledger.in_use()
            boots = (states.busy - states.asleep)[nodes]
            idling = (states.idle - states.asleep) @ (
                ~owned & ledger.may_switch() & (states.state != ASLEEP)
            )
            # A node that no job owns yet must not take the watts that promised jobs are owed.
            spare = (boots * ~owned[nodes]).cumsum() <= limit - ledger.owed_watts() - idling
            now = boots.cumsum() <= limit - ledger.planned_watts()
            nodes = nodes[now & (owned[nodes] | spare)]
        if len(nodes):
            states.change(nodes, BOOTING, plan.now)
            plan.command(Wake(states.named(nodes)))

    @staticmethod
    def _sleep(plan: Plan, ledger: PowerLedger, nodes: Ints) -> None:
        ledger.states.change(nodes, ASLEEP, plan.now)
        plan.command(Sleep(ledger.states.named(nodes)))
