"""Holds the cluster under its power cap, where the plan alone does not: loans and promises."""

import math
from collections.abc import Iterable, Sequence

from marea.energy.ledger import TICK
from marea.energy.power_plan import added_watts
from marea.energy.power_profile import SLACK
from marea.energy.sleep import power_ledger
from marea.energy.states import BOOTING
from marea.model.energy import PowerCap, format_watts
from marea.model.units import DAY, Seconds, format_duration
from marea.scheduling.actions import Action, Motive
from marea.scheduling.choices import Rule
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.node_ledger import NodeLedger
from marea.scheduling.plan import Plan


class CapRule(Rule):
    name = "power cap"

    def __init__(self, cap: PowerCap) -> None:
        self._cap = cap
        self._busy_at, self._waiting = -math.inf, -1

    def prepare(self, plan: Plan) -> None:
        """Take back the promises for which there is no longer the power.

        A job whose start has slipped may now run into a time with a lower cap. And if promised jobs
        wait although nothing runs or boots, they counted on a node that has since gone to sleep.
        """
        ledger = power_ledger(plan)
        at_rest = not any(job.spot for job in ledger.claims) and BOOTING not in ledger.states.state
        if at_rest and ledger.states.down:
            for job in [job for job in plan.promised if ledger.waits_for(job) == "nodes booting"]:
                plan.revoke(job)
        for job in reversed(list(plan.promised)) if len(self._cap.steps) > 1 else ():
            power = ledger.power_plan()
            if power and not job.spot and not power.holds(job):
                plan.revoke(job)

    def apply(self, plan: Plan) -> None:
        """Shrink the latest borrowers first, by as much as it takes."""
        ledger = power_ledger(plan)
        if not plan.borrowers:
            return
        limit = ledger.limit()
        excess = ledger.owed_watts() + ledger.boot_watts() - limit
        for job in reversed(plan.borrowers.values()):
            if excess <= SLACK:
                break
            if not (job.spot and job.movable and job.elastic and job.ranks > job.sizes[0]):
                continue
            each = added_watts(job.spot, ledger.level_of(job)) / job.ranks
            if each:
                fewer = min(job.ranks - math.ceil((excess - SLACK) / each), job.elastic.target)
                ranks = at_most(job.sizes, fewer)
                motive = Motive("the power cap of {:,.0f} W called its loan in", (limit,))
                plan.resize(job, ranks, motive)
                excess -= each * (job.ranks - ranks)

    def conclude(self, plan: Plan, actions: Sequence[Action], now: Seconds) -> None:
        ledger = power_ledger(plan)
        if plan.now == now and (ledger.claims or plan.queue.length != self._waiting):
            self._busy_at, self._waiting = now, plan.queue.length
        # On an empty cluster every day is like the last, so after two nothing more will happen.
        if ledger.claims or now < self._busy_at + 2 * DAY:
            warning = self._cap.next_change(now + ledger.notice + TICK) - ledger.notice
            plan.wake_at(min(self._cap.next_change(now), warning))

    def explain(self, job: Job, plan: Plan) -> Iterable[str]:
        ledger = power_ledger(plan)
        now, power = plan.now, ledger.power_plan()
        drawn = f"{format_watts(ledger.planned_watts())} are planned"
        standing = f"the power cap is {format_watts(self._cap.at(now))}, and {drawn}"
        if job.spot:
            if job.gigahertz and job.spec.request.gigahertz is None:
                yield f"It runs at {job.gigahertz:g} GHz, at which it fitted under the power cap."
            idle = NodeLedger.spare_cores(ledger)
            if job.elastic and job.ranks < job.sizes[-1] and ledger.spare_cores() < min(idle, 1):
                yield f"Idle cores count only as far as there is power for them: {standing}."
                if (limit := ledger.limit()) < self._cap.at(now):
                    yield f"The cap is about to fall to {format_watts(limit)}."
        elif job.base:
            if ledger.waits_for(job) == "power cap":
                yield f"It waits for other jobs to give up power: {standing}."
        elif job.place and power and not ledger.shortage(job) and not ledger.fit(job, job.sizes[0]):
            sentence = f"Its cores are free, but not its power: {standing}"
            end = now + power.length(job, ledger.levels.top)
            fall = self._cap.first_below(self._cap.at(now), now, end)
            if fall < math.inf:
                lower = format_watts(self._cap.at(fall))
                sentence += f"; in {format_duration(fall - now)}, within its limit, it is {lower}"
            yield sentence + "."
