"""How `marea nodes` and `marea server` show leases."""

import click

from marea.cli.output import format_time, print_table, warn
from marea.formats.values import fold_hosts
from marea.model.leases import LeaseState
from marea.model.units import format_duration, plural
from marea.protocol.lease_records import LeaseRecord, LeasingStatus

backend_option = click.option(
    "--backend",
    type=click.Choice(["local", "slurm", "allocation"], case_sensitive=False),
    help="Where jobs run: on this machine, on nodes leased from Slurm, or in this Slurm job.",
)


def print_leases(leasing: LeasingStatus, ended_too: bool) -> None:
    leases = [one for one in leasing.leases if ended_too or one.state is not LeaseState.ENDED]
    if leases:
        print_table(
            ("LEASE", "PARTITION", "STATE", "NODES", "START", "END", ">NODE-HOURS", "REASON"),
            (
                (
                    *(lease.id, lease.partition, _state(lease), _nodes(lease), _start(lease)),
                    format_time(lease.ended or lease.expires),
                    *(f"{lease.node_hours:.2f}", lease.reason or ""),
                )
                for lease in leases
            ),
        )
    click.echo(f"Leases: {summary(leasing)}.")
    for trouble in leasing.troubles:
        warn(trouble)


def summary(leasing: LeasingStatus) -> str:
    held = sum(len(one.nodes) for one in leasing.leases if one.state is not LeaseState.ENDED)
    cap = "" if leasing.max_node_hours is None else f" of {leasing.max_node_hours:,g}"
    return (
        f"{held:,} of at most {plural(leasing.max_nodes, 'node')} held, "
        f"{leasing.node_hours:,.2f}{cap} node-hours spent"
    )


def _state(lease: LeaseRecord) -> str:
    return f"{lease.state} (growth)" if lease.for_growth else lease.state


def _nodes(lease: LeaseRecord) -> str:
    if lease.nodes:
        return fold_hosts(lease.nodes)
    sizes = "-".join(map(str, dict.fromkeys((lease.min_nodes, lease.max_nodes))))
    return f"{sizes} for up to {format_duration(lease.max_time)}"


def _start(lease: LeaseRecord) -> str | None:
    if lease.state is LeaseState.PENDING and lease.expected_start:
        return f"~{format_time(lease.expected_start)}"
    return format_time(lease.started)
