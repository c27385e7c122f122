"""A policy whose rule suspends running jobs that are nicer than one that waits."""

from msgspec.structs import replace

from marea.model.cluster import SchedulerSettings
from marea.policies.registry import build_policy
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Rule


class Preempt(Rule):
    def apply(self, plan):
        for job in plan.admitted():
            if job.spot and any(one.spec.nice < job.spec.nice for one in plan.queue):
                plan.suspend(job, Motive("a job that is less nice waits"))


def policy(cluster):
    easy = build_policy(replace(cluster, scheduler=SchedulerSettings(policy="easy")))
    return replace(easy, rules=(Preempt(),))
