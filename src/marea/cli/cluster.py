"""`marea cluster`."""

from typing import TYPE_CHECKING

import click

from marea.cli.output import harmless, json_option, print_fields, print_json, print_table
from marea.model.errors import InputError
from marea.model.units import Seconds, format_bytes, format_duration, plural

if TYPE_CHECKING:
    from marea.model.cluster import Cluster, Partition


@click.command()
@click.argument("file", type=click.Path())
@json_option
@click.option("--toml", "as_toml", is_flag=True, help="Print it as a marea cluster file instead.")
def cluster(file: str, as_json: bool, as_toml: bool) -> None:
    """Show a cluster file, a slurm.conf or an HTCondor pool as marea reads it.

    \b
    marea cluster /etc/slurm/slurm.conf
    marea cluster slurm.conf --toml > cluster.toml
    """
    from marea.formats.cluster_writer import format_cluster
    from marea.formats.site import read_site

    if as_json and as_toml:
        raise InputError("give either --json or --toml")
    site, notes = read_site(file)
    if as_json:
        print_json(_document(site, notes))
    elif as_toml:
        comments = "".join(f"# {harmless(note)}\n" for note in notes)
        click.echo(comments + format_cluster(site), nl=False)
    else:
        _show(site)
        for note in notes:
            click.echo("\n" + click.wrap_text(harmless(note), width=100))


def _totals(site: "Cluster") -> list[tuple["Partition", "Cluster"]]:
    """Each partition with the part of the cluster that it covers."""
    nodes = {node.name: node for node in site.nodes}
    return [
        (partition, type(site)(tuple(nodes[name] for name in partition.nodes)))
        for partition in site.all_partitions()
    ]


def _document(site: "Cluster", notes: list[str]) -> dict[str, object]:
    from msgspec.structs import asdict

    from marea.formats.cluster_writer import group_nodes
    from marea.formats.values import fold_hosts

    return {
        "nodes": len(site.nodes),
        "cores": site.cores,
        "gpus": site.gpus,
        "node_groups": [
            {
                "names": node.name,
                "nodes": count,
                "cores_per_node": node.cores,
                "memory_per_node": node.memory,
                "gpus_per_node": dict(node.gpus),
                "features": node.features,
                "speed": node.speed,
                "site": node.site,
                "attributes": dict(node.attributes),
            }
            for node, count in group_nodes(site.nodes)
        ],
        "partitions": {
            partition.name: {
                "nodes": len(part.nodes),
                "cores": part.cores,
                "gpus": part.gpus,
                "names": fold_hosts(partition.nodes),
                "default": partition.default,
                "up": partition.up,
                "exclusive": partition.exclusive,
                "default_time": partition.default_time,
                "max_time": partition.max_time,
                "max_nodes": partition.max_nodes,
            }
            for partition, part in _totals(site)
        },
        "links": site.links,
        "licenses": site.licenses,
        "scheduler": asdict(site.scheduler) | {"billing": asdict(site.scheduler.billing)},
        "notes": notes,
    }


def _show(site: "Cluster") -> None:
    from marea.formats.cluster_writer import format_gpus, group_nodes

    totals = plural(len(site.nodes), "node"), plural(site.cores, "core"), plural(site.gpus, "GPU")
    click.echo(", ".join(totals) + "\n")
    print_table(
        (">NODES", ">CORES", ">MEMORY", "GPUS", "FEATURES", "NAMES"),
        (
            (
                count,
                node.cores,
                node.memory and format_bytes(node.memory),
                format_gpus(node) or None,
                ",".join(node.features) or None,
                node.name,
            )
            for node, count in group_nodes(site.nodes)
        ),
    )
    click.echo()
    print_table(
        ("PARTITION", ">NODES", ">CORES", ">GPUS", "DEFAULT TIME", "MAX TIME", ""),
        (
            (
                partition.name,
                len(part.nodes),
                part.cores,
                part.gpus,
                _limit(partition.default_time or partition.max_time),
                _limit(partition.max_time),
                _remarks(partition),
            )
            for partition, part in _totals(site)
        ),
    )
    click.echo()
    _show_links(site)
    _show_rules(site)


def _show_links(site: "Cluster") -> None:
    from marea.formats.network import format_bandwidth, format_latency

    if site.links:
        print_table(
            ("LINK", ">LATENCY", ">BANDWIDTH"),
            (
                (
                    " to ".join(link.sites) if link.sites[1:] else f"within {link.sites[0]}",
                    format_latency(link.latency),
                    format_bandwidth(link.bandwidth),
                )
                for link in site.links
            ),
        )
        click.echo()


def _show_rules(site: "Cluster") -> None:
    rules, weights = site.scheduler, site.scheduler.weights
    by_priority = rules.policy in ("multifactor", "elastic") or rules.order
    priority = [
        (
            "Weights",
            f"size {weights.size:,.10g}, age {weights.age:,.10g}, "
            f"fair-share {weights.fair_share:,.10g} ({rules.fair_share})",
        ),
        ("Maximum age", format_duration(rules.max_age)),
        ("Half-life", format_duration(rules.half_life) if rules.half_life else "no decay"),
    ]
    print_fields(
        [
            ("Policy", rules.policy),
            ("Order", rules.order),
            ("Backfill", rules.backfill),
            ("Resizing", rules.resizing),
            ("Placement", rules.placement),
            *(priority if by_priority else ()),
            ("Licences", ", ".join(f"{name}:{n}" for name, n in site.licenses.items()) or None),
            ("Accounts", ", ".join(account.name for account in site.accounts) or None),
        ]
    )


def _limit(seconds: Seconds | None) -> str:
    return "unlimited" if seconds is None else format_duration(seconds)


def _remarks(partition: "Partition") -> str:
    remarks = (
        partition.default and "default",
        not partition.up and "down",
        partition.exclusive and "whole nodes",
        partition.max_nodes is not None and f"up to {plural(partition.max_nodes, 'node')} a job",
    )
    return ", ".join(remark for remark in remarks if remark)
