"""Selective reservation, after Srinivasan et al.: only a job that has suffered is protected."""

from marea.study import Backfill, Order, derive

THRESHOLD = 3
DAY = 86400


def expansion(job, now):
    """Its turnaround if it started now, over the time that it asked for."""
    return 1 + (now - job.since) / (job.time_limit or DAY)


class MostDelayedFirst(Order):
    def key(self, plan):
        return lambda job: -expansion(job, plan.now)


class Selective(Backfill):
    def admit(self, plan):
        for job in plan.line():
            if plan.try_start(job):
                continue
            if expansion(job, plan.now) > THRESHOLD and plan.may_run(job):
                plan.protect(job)
                plan.pass_over(job)


def selective(cluster):
    return derive(cluster, "easy", order=MostDelayedFirst(), backfill=Selective())
