"""`marea queue`, `history`, `nodes` and `shares`."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice

import click

from marea.cli.connection import connect, connect_if_used
from marea.cli.leases import print_leases
from marea.cli.output import format_time, json_option, print_json, print_table
from marea.formats.values import fold_hosts, parse_duration
from marea.model.energy import format_joules
from marea.model.errors import InputError
from marea.model.job import JobState, Kind
from marea.model.units import Seconds, format_bytes
from marea.protocol.records import JobRecord, NodeRecord, ShareRecord, Status
from marea.protocol.requests import GetStatus, ListHistory, ListNodes, ListQueue, ListShares

NAME_WIDTH = 30
HISTORY_LINES = 50

_user = click.option("-u", "--user", metavar="NAME", help="Only this user's jobs.")
_name = click.option("-n", "--name", metavar="NAME", help="Only the jobs of this name.")


def _state(*states: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-t",
        "--state",
        type=click.Choice(states, case_sensitive=False),
        callback=lambda context, option, text: text and JobState(text),
        help="Only the jobs in this state.",
    )


@click.command()
@_user
@_name
@_state("pending", "running")
@click.option("-p", "--partition", metavar="NAME", help="Only this partition's jobs.")
@json_option
def queue(
    user: str | None, name: str | None, state: JobState | None, partition: str | None, as_json: bool
) -> None:
    """List the running jobs, then the waiting ones in their order.

    Every waiting job has a reason, and the first 1,000 an expected start. That is an estimate,
    which takes each job to use its whole time limit. `marea why ID` says more.
    """
    client = connect_if_used()
    jobs = client.ask(ListQueue(user, partition, state, name), list[JobRecord]) if client else []
    if as_json:
        print_json(jobs)
    else:
        print_queue(jobs)


def print_queue(jobs: Iterable[JobRecord]) -> None:
    now = time.time()
    print_table(
        (
            *("ID", "NAME", "USER", "PARTITION", "STATE", ">RANKS", ">TIME", ">LIMIT"),
            *("START", "NODES", "REASON"),
        ),
        (
            (
                *(job.label, _short(job.name), job.user, job.partition, job.state, _size(job)),
                job.started and _clock(job.run_seconds(now)),
                job.time_limit and _clock(job.time_limit),
                format_time(job.started)
                or (job.expected_start and f"~{format_time(job.expected_start)}"),
                fold_hosts(job.nodes) if job.nodes else None,
                job.reason or "",
            )
            for job in jobs
        ),
        spare=("NODES", "PARTITION", "USER", "LIMIT"),
    )


@click.command()
@_user
@_name
@_state("completed", "failed", "cancelled", "timeout")
@click.option("--since", metavar="WHEN", help="Ended since a date, or within a time such as 12h.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the last N to end.")
@click.option("--all", "everything", is_flag=True, help=f"Not just the newest {HISTORY_LINES}.")
@json_option
def history(
    user: str | None,
    name: str | None,
    state: JobState | None,
    since: str | None,
    last: int | None,
    everything: bool,
    as_json: bool,
) -> None:
    """List the jobs that have ended, with what they used.

    --json prints all of them, in a form that `marea simulate` replays.
    """
    request = ListHistory(None, parse_since(since) if since else None, user, state, name)
    client = connect_if_used()
    newest = client.history(request) if client else iter(())
    whole = everything or as_json or since
    jobs = list(islice(newest, last or (None if whole else HISTORY_LINES)))
    jobs.sort(key=lambda job: job.id)
    if as_json:
        print_json(jobs)
        return
    gpus, licenses = any(j.gpu_seconds for j in jobs), any(j.license_seconds for j in jobs)
    energy = any(job.energy_joules is not None for job in jobs)
    print_table(
        (
            *("ID", "NAME", "USER", "STATE", ">EXIT", ">RANKS", ">RESIZES", "ENDED", ">WAIT"),
            *(">TIME", ">CORE TIME", ">CPU TIME", ">PEAK MEM"),
            *[">GPU TIME"] * gpus,
            *["LICENCES"] * licenses,
            *[">ENERGY", "SOURCE"] * energy,
        ),
        (
            (
                *(job.label, _short(job.name), job.user, job.state, job.exit_code, _size(job)),
                *(job.resize_count, format_time(job.ended)),
                job.started and _clock(job.started - job.submitted),
                job.started and job.ended and _clock(job.run_seconds(job.ended)),
                _clock(job.core_seconds),
                None if job.cpu_seconds is None else _clock(job.cpu_seconds),
                None if job.peak_memory is None else format_bytes(job.peak_memory),
                *[_clock(job.gpu_seconds)] * gpus,
                *[",".join(f"{name}:{count}" for name, count in job.request.licenses)] * licenses,
                *[job.energy_joules and format_joules(job.energy_joules), job.energy_source]
                * energy,
            )
            for job in jobs
        ),
        spare=("PEAK MEM", "CPU TIME", "RESIZES", "USER", "CORE TIME"),
    )
    if not (whole or last) and next(newest, None):
        click.echo(f"These are the newest {HISTORY_LINES}; --all lists the rest.", err=True)


@click.command()
@click.option("--leases", is_flag=True, help="List Slurm leases instead, with the last that ended.")
@json_option
def nodes(leases: bool, as_json: bool) -> None:
    """List the nodes, with what is in use on each.

    Nodes that are alike and hold the same jobs share a line; its figures are for one of them.
    """
    client = connect()
    leasing = client.ask(GetStatus(), Status).leasing
    if leases:
        if leasing is None:
            raise InputError("this server leases no nodes; that takes --backend slurm")
        print_json(leasing) if as_json else print_leases(leasing, ended_too=True)
        return
    records = client.ask(ListNodes(), list[NodeRecord])
    if as_json:
        print_json(records)
        return
    alike: dict[tuple[str | None, ...], list[str]] = {}
    for node in records:
        used = format_bytes(node.memory_used) if node.memory_used else "0"
        jobs = ",".join(map(str, node.jobs[:8])) + (",…" if len(node.jobs) > 8 else "")
        line = (
            ",".join(node.partitions) or None,
            f"{node.state} ({node.reason})" if node.reason else node.state,
            f"{node.cores_used}/{node.cores}",
            None if node.memory is None else f"{used}/{format_bytes(node.memory)}",
            " ".join([f"{node.gpus_used}/{node.gpus}", *node.gpu_types]) if node.gpus else None,
            ",".join(node.features) or None,
            jobs or None,
            *[node.lease] * bool(leasing),
        )
        alike.setdefault(line, []).append(node.name)
    print_table(
        (
            "NODES",
            "PARTITIONS",
            "STATE",
            ">CORES",
            ">MEMORY",
            "GPUS",
            "FEATURES",
            "JOBS",
            *["LEASE"] * bool(leasing),
        ),
        ((fold_hosts(names), *line) for line, names in alike.items()),
    )
    if leasing:
        click.echo()
        print_leases(leasing, ended_too=False)


@click.command()
@json_option
def shares(as_json: bool) -> None:
    """List accounts and users, with their fair-share.

    USAGE is billed core time, decayed by the half-life. FACTOR runs from 0 to 1, and is higher
    for those who have used less than their share.
    """
    lines = connect().ask(ListShares(), list[ShareRecord])
    if as_json:
        print_json(lines)
        return
    print_table(
        ("ACCOUNT", "USER", ">SHARES", ">SHARE", ">USAGE", ">OF ALL", ">FACTOR"),
        (
            (
                *("  " * line.depth + line.account, line.user or "", f"{line.shares:g}"),
                *(f"{line.share:.1%}", _clock(line.usage), f"{line.usage_share:.1%}"),
                "" if line.factor is None else f"{line.factor:.4f}",
            )
            for line in lines
        ),
    )


def format_ranks(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def _size(job: JobRecord) -> str:
    if job.started is None:
        return format_ranks(job.min_ranks, job.max_ranks)
    if job.over:
        sizes = [held.ranks for held in job.allocations]
        return format_ranks(min(sizes), max(sizes))
    if job.request.kind in (Kind.RIGID, Kind.MOLDABLE):
        return str(job.ranks)
    return f"{job.ranks} of {format_ranks(job.request.min_ranks, job.request.max_ranks)}"


def _short(name: str) -> str:
    return name if len(name) <= NAME_WIDTH else name[: NAME_WIDTH - 1] + "…"


def _clock(seconds: Seconds) -> str:
    """As `--time` reads it: `4:05`, `2:04:05` or `1-02:04:05`."""
    minutes, second = divmod(max(round(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}-{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def parse_since(text: str) -> Seconds:
    try:
        if text.strip()[4:5] == "-":
            return datetime.fromisoformat(text.strip().upper()).timestamp()
        return max(time.time() - parse_duration(text), 0)
    except ValueError:
        raise InputError(
            f"--since: cannot read {text!r}; write 2030-01-31, 2030-01-31T08:00, 12h or 7d"
        ) from None
