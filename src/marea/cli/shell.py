"""`marea shell`: an interactive job.

The job is an ordinary one, whose script runs `marea.cli.shell_job`. That calls back here, is handed
a terminal, and starts the shell on it: so the shell has the job's cores, limits and environment.
"""

import contextlib
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import threading

import click
from msgspec import structs

from marea.cli.connection import connect
from marea.cli.job_options import job_options
from marea.cli.output import format_time, harmless, warn
from marea.cli.shell_door import POLL_SECONDS, caller, lend, listening, on_terminal
from marea.formats.here import check_launch, spec_of
from marea.formats.values import fold_hosts
from marea.model.errors import InputError
from marea.model.job import JobSpec, JobState
from marea.model.units import plural
from marea.protocol.client import Client
from marea.protocol.records import JobRecord, Outcome, Receipt, Status
from marea.protocol.requests import Cancel, GetStatus, Show, Submit, Wait

_NOT_INTERACTIVE = (
    *("array", "output", "error", "input", "open-mode", "wrap", "ignore-pbs"),
    *("requeue", "no-requeue"),
)
LOOK_SECONDS = 0.5
ATTACH_SECONDS = 120
"""How long a job on a leased node waits for its terminal."""
LAST_OUTPUT_SECONDS = 10


@click.command(
    params=job_options(without=_NOT_INTERACTIVE),
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def shell(command: tuple[str, ...], **flags: str | bool | None) -> None:
    """Open a shell inside a job, on this terminal.

    It waits its turn as any job does, and has the job's cores, GPUs and limits. In it, `srun` and
    `mpiexec` start the job's ranks. Leaving it ends the job. A COMMAND is run once, in place of
    your shell.

    \b
      marea shell -n 4 -t 30
      marea shell --gpus 1 -- python
    """
    flags["job_name"] = flags["job_name"] or (None if command else "shell")
    spec = spec_of(flags, command or (os.environ.get("SHELL") or "/bin/sh",), None, warn)
    check_launch(spec, warn)
    client = connect(to_run=True)
    # An abstract name needs no folder, and a shared server's home is closed to users.
    door = f"marea-shell-{secrets.token_hex(12)}"
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    leased = bool(client.ask(GetStatus(), Status).leasing)
    with contextlib.nullcontext() if leased else listening(door) as listener:
        patience = ATTACH_SECONDS if leased else 0
        receipt = client.ask(Submit(_calling_back(spec, door, patience)), Receipt)
        name = str(receipt.id)
        try:
            for warning in receipt.warnings:
                warn(warning)
            if listener:
                _attend(client, name, listener)
            else:
                _attend_on_lease(client, name, door)
        except BaseException:
            client.ask(Cancel((name,)), Outcome)
            raise
    (job,) = client.ask_patiently(Wait((name,)), list[JobRecord])
    if job.state is not JobState.COMPLETED:
        reason = f" ({job.reason})" if job.reason else ""
        click.echo(harmless(f"marea: job {name}: {job.state}{reason}"), err=True)
        sys.exit(job.exit_code or 1)


def _calling_back(spec: JobSpec, door: str, patience: int) -> JobSpec:
    assert spec.launch
    call = shlex.join([sys.executable, "-P", "-m", "marea.cli.shell_job", door, str(patience)])
    script = f'#!/bin/sh\nexec {call} "$@"\n'
    launch = structs.replace(spec.launch, script=script, output=os.devnull, default_output=False)
    return structs.replace(spec, launch=launch, requeue=False)


def _attend(client: Client, name: str, listener: socket.socket) -> None:
    """Return when the shell has ended, or the job has without one."""
    waiter = _wait_for(client, name)
    while waiter.is_alive():
        if link := caller(listener):
            _introduce(client.ask(Show(name), list[JobRecord])[0])
            lend(link)
            return


def _attend_on_lease(client: Client, name: str, door: str) -> None:
    """The door is opened on the job's node, by a command of the site's that carries a terminal."""
    from marea.backends.lessors import SITES

    waiter = _wait_for(client, name)
    while not (job := client.ask(Show(name), list[JobRecord])[0]).allocations:
        waiter.join(LOOK_SECONDS)
        if not waiter.is_alive():
            return
    node, status = next(iter(job.allocations[0].nodes)), client.ask(GetStatus(), Status)
    leases = status.leasing.leases if status.leasing else []
    if not (ids := [one.id for one in leases if one.id and node in one.nodes and not one.ended]):
        return
    _introduce(job)
    command, variables = SITES[status.backend].attached(ids[0], node, on_terminal())
    line = shlex.join(["exec", sys.executable, "-P", "-m", "marea.cli.shell_door", door])
    with subprocess.Popen([*command, line], env=variables) as step:
        try:
            while waiter.is_alive() and step.poll() is None:
                waiter.join(POLL_SECONDS)
            with contextlib.suppress(subprocess.TimeoutExpired):
                step.wait(LAST_OUTPUT_SECONDS)
        finally:
            step.terminate()
    if step.returncode and waiter.is_alive():
        raise InputError(f"the connection to {node} has ended, so job {name} is cancelled")


def _wait_for(client: Client, name: str) -> threading.Thread:
    """A thread that lives as long as the job."""
    (job,) = client.ask(Show(name), list[JobRecord])
    if job.state is JobState.PENDING:
        start = f", until about {format_time(job.expected_start)}" if job.expected_start else ""
        click.echo(f"marea: job {name} waits ({job.reason}){start}; Ctrl-C cancels it", err=True)
    waiter = threading.Thread(
        target=client.ask_patiently, args=(Wait((name,)), list[JobRecord]), daemon=True
    )
    waiter.start()
    return waiter


def _introduce(job: JobRecord) -> None:
    if on_terminal():
        where = f"{plural(job.ranks or 0, 'rank')} on {fold_hosts(job.nodes)}"
        click.echo(harmless(f"marea: job {job.id} has {where}; exit to end it"), err=True)
