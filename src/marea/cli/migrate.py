"""`marea migrate`."""

import sys

import click

from marea.cli.connection import connect_to_jobs
from marea.cli.output import harmless, json_option, print_json
from marea.formats.values import expand_hosts, fold_hosts
from marea.protocol.records import MoveOutcome
from marea.protocol.requests import Migrate


@click.command()
@click.argument("job", metavar="ID")
@click.argument("nodes", nargs=-1)
@click.option("-W", "--wait", is_flag=True, help="Stay until it has moved; exit 1 if that fails.")
@json_option
def migrate(job: str, nodes: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Move a running malleable job to other nodes.

    It goes to some of NODES, written as in cn[01-04],gn1, or else to any but its own. Where the
    cluster is one machine, it goes to other cores.
    """
    named = expand_hosts(",".join(nodes)) if nodes else ()
    outcome = connect_to_jobs().ask(Migrate(job, named, wait), MoveOutcome)
    record = outcome.job
    if as_json:
        print_json(outcome)
    elif not wait:
        click.echo(f"Job {record.label} is moving.")
    elif not outcome.failure:
        click.echo(f"Job {record.label} has moved, and runs on {fold_hosts(record.nodes)}.")
    if outcome.failure:
        click.echo(harmless(f"marea: job {record.label} did not move: {outcome.failure}"), err=True)
        sys.exit(1)
