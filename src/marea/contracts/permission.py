"""The permission service: whether the machines can hold a short job, if long ones are stopped."""

from collections.abc import Callable

from msgspec import Struct

from marea.contracts import room
from marea.contracts.monitor import Monitor
from marea.model.units import Seconds, format_duration
from marea.scheduling.actions import Motive
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

LONGER = 4
"""A job is stopped only if it has this many times as long to run as the stop would delay it."""


class Permit(Struct, frozen=True):
    victims: list[Job]
    refusal: Motive | None = None


def expected_left(job: Job, monitor: Monitor, now: Seconds) -> Seconds:
    """By its steps where it counts them, and never past its limit."""
    most, counted = Dispatch.limit_end(job, now) - now, monitor.time_left(job, now)
    return most if counted is None else min(most, counted)


def length_of(job: Job) -> Seconds | None:
    """The longest that a waiting job, or a running one's request for more ranks, holds cores."""
    return job.cohort.duration if job.enlarges and job.time_limit else job.time_limit


def permit(
    job: Job, plan: Plan, monitor: Monitor, objection: Callable[[Job, Seconds], str | None]
) -> Permit:
    """The fewest jobs to stop for a waiting one. `objection` may spare a job from such a delay."""
    length, now = length_of(job), plan.now
    if length is None:
        return Permit([], Motive("it has no time limit, and so is not known to be short"))
    if (plan.ledger.shortage(job) or "licences").endswith("licences"):
        return Permit([], Motive("that would free nothing that it lacks"))
    others = [other for other in plan.admitted() if other is not job.enlarges]
    left = {other: expected_left(other, monitor, now) for other in others}
    delays = {other: length + 2 * monitor.cost(other) for other in others}
    long = [other for other in others if left[other] >= LONGER * delays[other]]
    if not long or room.fits_without(plan, job, set(others) - set(long)):
        template = "the jobs in its way should end within {} times its limit of {}"
        return Permit([], Motive(template, (LONGER, format_duration(length))))
    objections = {other: objection(other, delays[other]) for other in long}
    victims = [other for other in long if objections[other] is None]
    if not room.fits_without(plan, job, victims):
        spared = next((other for other in long if objections[other]), None)
        if spared is None:
            return Permit([], Motive("shorter jobs are in its way too"))
        return Permit([], Motive("job {} {}", (spared.id, objections[spared])))
    # Spare first those that would lose most cores, and then those nearest their end.
    for victim in sorted(
        victims, key=lambda one: (-(one.base.cores if one.base else 0), left[one])
    ):
        rest = [other for other in victims if other is not victim]
        if room.fits_without(plan, job, rest):
            victims = rest
    return Permit(victims)
