"""How a command reaches its server."""

import click

from marea.cli.output import harmless
from marea.model.errors import InputError
from marea.protocol.client import Client
from marea.protocol.home import Home


def connect(to_run: bool = False) -> Client:
    """A client that starts the user's server, as it last ran, if none runs.

    A queue that was stopped on purpose is started only when it accepts a job. A command that is
    `to_run` one is therefore not told that the queue is stopped.
    """
    return Client(
        Home.default(),
        start=True,
        to_run=to_run,
        notify=lambda remark: click.echo(f"marea: {harmless(remark)}", err=True),
    )


def connect_if_used() -> Client | None:
    """None where no server ever ran: there is nothing to look at, and no reason to start one."""
    client = connect()
    return client if client.home.used or client.serving() else None


def connect_to_jobs() -> Client:
    client = connect_if_used()
    if client is None:
        raise InputError(
            f"there is no such job: none was ever submitted to {Home.default().folder}"
        )
    return client
