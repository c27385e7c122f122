"""`marea checkpoint`."""

import sys

import click

from marea.cli.connection import connect_to_jobs
from marea.cli.output import harmless, json_option, print_json
from marea.protocol import requests as ask
from marea.protocol.records import CheckpointOutcome


@click.command()
@click.argument("job", metavar="ID")
@click.option("--stop", is_flag=True, help="Then stop and requeue it; it resumes at any size.")
@json_option
def checkpoint(job: str, stop: bool, as_json: bool) -> None:
    """Save a running job's state when its step ends.

    Stays until the checkpoint is written, and exits 1 if it is not; the job then goes on.
    """
    outcome = connect_to_jobs().ask_patiently(ask.Checkpoint(job, stop), CheckpointOutcome)
    record = outcome.job
    if as_json:
        print_json(outcome)
    elif not outcome.failure:
        saved = record.checkpoint
        where = f" before step {saved.step:,}, in {saved.path}" if saved else ""
        then = " It is back in the queue." if stop else ""
        click.echo(harmless(f"Job {record.label} saved its state{where}.{then}"))
    if outcome.failure:
        click.echo(
            harmless(f"marea: job {record.label} was not saved: {outcome.failure}"), err=True
        )
        sys.exit(1)
