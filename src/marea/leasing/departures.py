"""Gets jobs off the nodes that are about to go back: by a resize, or else by a checkpoint."""

import math
from collections.abc import Mapping

from marea.leasing.holdings import Holdings
from marea.leasing.needs import Rules
from marea.model.units import Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan


class Departures:
    def __init__(self) -> None:
        self._saving: dict[Job, Seconds] = {}
        """The jobs that were told to save and stop, with the ends of their leases."""
        self._unsaved: dict[Job, tuple[Seconds, Seconds]] = {}
        """Those that could not: the end of that lease, and when they are told again."""

    def unsaved(self, job: Job, plan: Plan, now: Seconds) -> None:
        """It may still move. Else it tries once more, half-way to its lease's end."""
        if job.suspending and (end := self._saving.pop(job, None)) is not None:
            again = job in self._unsaved and self._unsaved[job][0] == end
            self._unsaved[job] = end, math.inf if again else (now + end) / 2
            plan.reprieve(job, now)

    def forget(self, job: Job) -> None:
        self._saving.pop(job, None)
        self._unsaved.pop(job, None)

    def arrange(
        self,
        plan: Plan,
        rules: Rules,
        held: Holdings,
        leaving: Mapping[str, Motive],
        yielded: dict[str, Motive],
    ) -> None:
        """`yielded` are the nodes that go back by choice. Those that cannot be left are removed."""
        now = plan.now
        for job, nodes in held.jobs.items():
            due, anchor = Dispatch.limit_end(job, now), held.anchors.get(job)
            doomed = {
                node: held.lease_of[node]
                for node in nodes & leaving.keys()
                if node in yielded or due > (held.lease_of[node].expires or math.inf)
            }
            if not (doomed and job.spot) or job.suspending:
                continue
            node = anchor if anchor in doomed else min(doomed, key=lambda n: n in yielded)
            motive, lease = leaving[node], doomed[node]
            stuck = not job.elastic or (node == anchor and job in held.moored)
            under_way = bool(job.elastic and (job.elastic.next or job in plan.promised))
            retires, end = rules.retires(lease), lease.expires or now
            if not stuck and plan.move(job, motive):
                plan.wake_at(now + 1)
            elif node in yielded and now < retires:
                for each in () if under_way else doomed:
                    yielded.pop(each, None)
            else:
                # A resize that is under way has half of the margin, and a checkpoint the rest.
                last_call = (retires + end) / 2 if under_way else retires
                last_call = now if stuck else last_call
                if job in self._unsaved and self._unsaved[job][0] == end:
                    last_call = max(last_call, self._unsaved[job][1])
                if now < last_call:
                    plan.wake_at(last_call)
                elif job.spec.requeue:
                    self._saving[job] = end
                    plan.suspend(job, motive)
