"""Leases as clients see them."""

from contextlib import suppress

from msgspec.structs import replace

from marea.leasing import words
from marea.model.leases import Lease, LeaseState
from marea.model.units import HOUR, Seconds
from marea.protocol.lease_records import LeaseRecord, LeasingStatus
from marea.protocol.records import NodeRecord
from marea.scheduling.job import Job
from marea.scheduling.outlook import Outlook
from marea.server.leasing import Leasing

LOG_TAIL_BYTES = 2000


def status(leasing: Leasing, now: Seconds) -> LeasingStatus:
    terms, book = leasing.rule.rules.terms, leasing.book
    return LeasingStatus(
        max_nodes=terms.max_nodes,
        max_node_hours=terms.hours_cap,
        node_hours=book.spent(now) / HOUR,
        may_shrink=leasing.rule.may_shrink,
        polls=leasing.polls,
        leases=[_record(lease, now) for lease in book.leases.values()],
        troubles=troubles(leasing),
    )


def troubles(leasing: Leasing) -> list[str]:
    failures = [
        f"a request for a lease failed: {setback.message}{_last_words(leasing, setback.tag)}"
        for setback in leasing.book.setbacks.values()
    ]
    if leasing.poll_failure:
        failures.append(f"the last poll failed: {leasing.poll_failure}")
    return failures


def log_hints(leasing: Leasing) -> list[str]:
    """Sentences on what the keepers of failed leases said, which the engine cannot read."""
    hints = (_last_words(leasing, setback.tag) for setback in leasing.book.setbacks.values())
    return [f"Note that {hint.removeprefix('; ')}." for hint in hints if hint]


def mark_nodes(leasing: Leasing, nodes: dict[str, NodeRecord]) -> None:
    rule, keepers = leasing.rule, leasing.backend.keepers.present
    leases = {node: lease for lease in leasing.book.live() for node in lease.nodes}
    for name, node in nodes.items():
        if (lease := leases.get(name)) is None:
            node.state = "unleased" if node.state == "idle" else node.state
            continue
        keeper = keepers.get((lease.tag, name))
        node.lease, node.load = lease.id, keeper.load if keeper else None
        if name in rule.leaving or lease.state is LeaseState.RETURNING:
            node.state = "returning"
        elif name not in rule.serving and node.state == "idle":
            node.state = "starting"


def amend(leasing: Leasing, job: Job, outlook: Outlook) -> Outlook:
    """A job that waits for a lease starts when the site says that the lease will."""
    awaited, obstacle = words.prospects(leasing.rule, job)
    if outlook.reason == "lease" and not any(lease.id for lease in awaited):
        if obstacle == "max_node_hours":
            return replace(outlook, reason="node-hours spent")
        if obstacle not in (None, "max_nodes") or any(lease.reason for lease in awaited):
            return replace(outlook, reason="lease refused")
    starts = [outlook.expected_start, *(lease.expected_start for lease in awaited)]
    return replace(outlook, expected_start=min(filter(None, starts), default=None))


def _record(lease: Lease, now: Seconds) -> LeaseRecord:
    ask = lease.ask
    return LeaseRecord(
        id=lease.id,
        name=lease.tag,
        state=lease.state,
        partition=ask.partition,
        for_growth=ask.loan,
        min_nodes=ask.min_nodes,
        max_nodes=ask.max_nodes,
        min_time=ask.min_time,
        max_time=ask.max_time,
        nodes=lease.nodes,
        asked=lease.asked,
        expected_start=lease.expected_start,
        started=lease.started,
        expires=lease.expires if lease.confirmed else None,
        ended=lease.ended,
        reason=lease.reason,
        node_hours=lease.spent(now) / HOUR,
    )


def _last_words(leasing: Leasing, tag: str) -> str:
    path = leasing.folders.log(tag)
    with suppress(OSError):
        lines = path.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace").splitlines()
        if own := [line for line in lines if line.strip() and not line.startswith("slurmstepd")]:
            return f"; {path} ends with: {own[-1]}"
    lease = leasing.book.leases.get(tag)
    if lease and lease.id and not path.exists():
        return f"; it wrote no {path}, so the nodes may not share that folder"
    return ""
