"""What `marea why` says of leases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marea.leasing.book import sort_of
from marea.leasing.holdings import nodes_of
from marea.leasing.needs import can_go_on
from marea.model.leases import Ask, Lease, LeaseState
from marea.model.units import HOUR, Seconds, format_duration, plural
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.job import Job

if TYPE_CHECKING:
    from marea.leasing.rule import LeaseRule


def explain(rule: "LeaseRule", job: Job, now: Seconds) -> Iterator[str]:
    book, terms = rule.book, rule.rules.terms
    held = [
        lease
        for lease in book.live()
        if lease.expires and not nodes_of(job.spot).isdisjoint(lease.nodes)
    ]
    if held:
        first = min(held, key=lambda lease: lease.expires or 0)
        ids = ", ".join(str(lease.id) for lease in held)
        outlasts = Dispatch.limit_end(job, now) > (first.expires or now)
        fate = ", and then it moves on" if outlasts and can_go_on(job.spec) else ""
        yield (
            f"It runs in Slurm's job{'s' * (len(held) > 1)} {ids}. Lease {first.id} ends in "
            f"{format_duration(max(0.0, (first.expires or now) - now))}{fate}."
        )
    awaited, obstacle = prospects(rule, job)
    for lease in awaited:
        yield _awaited(lease, bool(job.spot), now)
    if awaited and job.spec.application and not job.spot:
        yield "Slurm may grant other nodes of the same kinds, and it is then planned for those."
    setback = book.setbacks.get(sort_of(awaited[0].ask) if awaited else obstacle or "")
    if setback and not any(lease.tag == setback.tag for lease in awaited):
        again = f" The next is in {format_duration(setback.until - now)}." * (setback.until > now)
        yield f"The last request for a lease failed: {setback.message}.{again}"
    elif obstacle == "max_nodes":
        yield f"No further lease is asked for, since max_nodes is {terms.max_nodes}."
    elif obstacle == "max_node_hours":
        yield (
            "No further lease is asked for, since too few node-hours are left; raise "
            "max_node_hours in the cluster file's [slurm], and run `marea server reload`."
        )
    if (held or awaited or obstacle) and terms.hours_cap is not None:
        hours = book.spent(now) / HOUR
        yield f"Leases have spent {hours:,.2f} of {terms.max_node_hours:,g} node-hours."


def describe(ask: Ask) -> str:
    nodes = plural(ask.max_nodes, "node")
    time = format_duration(ask.max_time)
    if ask.min_nodes < ask.max_nodes:
        nodes = f"{ask.min_nodes} to {nodes}"
    if ask.min_time < ask.max_time:
        time = f"{format_duration(ask.min_time)} to {time}"
    return f"{nodes} for {time}"


def prospects(rule: "LeaseRule", job: Job) -> tuple[list[Lease], str | None]:
    """The first of a cohort asks for them all."""
    shopping = rule.shopping
    if shopping is None:
        return [], None
    for other in (job, *(one for one in shopping.awaited if not job.base and not one.base)):
        if other in shopping.awaited and other.cohort is job.cohort:
            return shopping.awaited[other], shopping.obstacles.get(other)
    return [], None


def _awaited(lease: Lease, running: bool, now: Seconds) -> str:
    purpose = "It waits"
    if running:
        purpose = "To grow, it waits" if lease.ask.loan else "To go on, it waits"
    if lease.state is LeaseState.ASKED:
        answer = f", and answered: {lease.reason}" if lease.reason else ""
        return f"{purpose} for a lease of {describe(lease.ask)}. Slurm was asked{answer}."
    if lease.state is LeaseState.RUNNING:
        return f"{purpose} for lease {lease.id}, which is starting."
    reason = (
        f"Slurm's reason is {lease.reason}" if lease.reason else "Slurm has given no reason yet"
    )
    estimate = "it has no estimate"
    if lease.expected_start:
        estimate = (
            f"it estimates a start in {format_duration(max(0.0, lease.expected_start - now))}"
        )
    return f"{purpose} for lease {lease.id}, of {describe(lease.ask)}. {reason}, and {estimate}."
