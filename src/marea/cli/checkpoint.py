"""`marea checkpoint`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from marea.cli.connection import connect_to_jobs
from marea.cli.output import harmless, json_option, print_json
from marea.model.errors import InputError
from marea.protocol import requests as ask
from marea.protocol.client import Client, ServerError
from marea.protocol.home import Home
from marea.protocol.records import CheckpointOutcome, JobRecord

LOOK_SECONDS = 0.5
"""The time between two looks at a job whose checkpoint is awaited."""


@click.command()
@click.argument("job", metavar="ID")
@click.option("--stop", is_flag=True, help="Then stop and requeue it; it resumes at any size.")
@json_option
def checkpoint(job: str, stop: bool, as_json: bool) -> None:
    """Save a running job's state when its step ends.

    Stays until the checkpoint is written, and exits 1 if it is not; the job then goes on. A
    program's first checkpoint waits until that program has been checked.
    """
    client = connect_to_jobs()
    with _naming_checks(client.home, job):
        outcome = client.ask_patiently(ask.Checkpoint(job, stop), CheckpointOutcome)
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


@contextmanager
def _naming_checks(home: Home, job: str) -> Iterator[None]:
    """Within the block, say on standard error what the check of the job's program is doing."""
    done = threading.Event()

    def follow() -> None:
        said = None
        while not done.wait(LOOK_SECONDS):
            with suppress(InputError, ServerError):  # The request in the block reports those.
                record = Client(home).ask(ask.Show(job), list[JobRecord])[0]
                if record.checking not in (None, said) and not done.is_set():
                    said = record.checking
                    awaited = f"the check of its program ({said})"
                    click.echo(harmless(f"marea: job {job} is waiting for {awaited}"), err=True)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        done.set()
