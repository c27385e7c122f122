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
import sys
import threading
from collections.abc import Iterator

import click
from msgspec import structs

from marea.cli.connection import connect
from marea.cli.job_options import job_options
from marea.cli.output import format_time, harmless, warn
from marea.cli.terminal import relay_terminal
from marea.formats.here import check_launch, spec_of
from marea.formats.values import fold_hosts
from marea.model.errors import InputError
from marea.model.job import JobSpec, JobState
from marea.model.units import plural
from marea.protocol.client import Client, peer
from marea.protocol.records import JobRecord, Outcome, Receipt, Status
from marea.protocol.requests import Cancel, GetStatus, Show, Submit, Wait

_NOT_INTERACTIVE = (
    *("array", "output", "error", "input", "open-mode", "wrap", "ignore-pbs"),
    *("requeue", "no-requeue"),
)
POLL_SECONDS = 0.1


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
    client = connect()
    # An abstract name needs no folder, and a shared server's home is closed to users.
    door = f"marea-shell-{secrets.token_hex(12)}"
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    if client.ask(GetStatus(), Status).leasing:
        raise InputError(
            "a terminal cannot be handed to a job on another host; for an interactive job on "
            "Slurm, use `salloc` or `srun --pty`"
        )
    with _listening(door) as listener:
        receipt = client.ask(Submit(_calling_back(spec, door)), Receipt)
        name = str(receipt.id)
        try:
            for warning in receipt.warnings:
                warn(warning)
            _attend(client, name, listener)
        except BaseException:
            client.ask(Cancel((name,)), Outcome)
            raise
    (job,) = client.ask_patiently(Wait((name,)), list[JobRecord])
    if job.state is not JobState.COMPLETED:
        reason = f" ({job.reason})" if job.reason else ""
        click.echo(harmless(f"marea: job {name}: {job.state}{reason}"), err=True)
        sys.exit(job.exit_code or 1)


def _calling_back(spec: JobSpec, door: str) -> JobSpec:
    assert spec.launch
    call = shlex.join([sys.executable, "-P", "-m", "marea.cli.shell_job", door])
    script = f'#!/bin/sh\nexec {call} "$@"\n'
    launch = structs.replace(spec.launch, script=script, output=os.devnull)
    return structs.replace(spec, launch=launch, requeue=False)


@contextlib.contextmanager
def _listening(door: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{door}")
        listener.listen()
        listener.settimeout(POLL_SECONDS)
        yield listener


def _attend(client: Client, name: str, listener: socket.socket) -> None:
    """Return when the shell has ended, or the job has without one."""
    (job,) = client.ask(Show(name), list[JobRecord])
    if job.state is JobState.PENDING:
        start = f", until about {format_time(job.expected_start)}" if job.expected_start else ""
        click.echo(f"marea: job {name} waits ({job.reason}){start}; Ctrl-C cancels it", err=True)
    waiter = threading.Thread(
        target=client.ask_patiently, args=(Wait((name,)), list[JobRecord]), daemon=True
    )
    waiter.start()
    while waiter.is_alive():
        try:
            link, _ = listener.accept()
        except TimeoutError:
            continue
        with link:
            if peer(link)[1] != os.getuid():
                continue  # Any user can knock.
            if not (os.isatty(0) and os.isatty(1)):
                socket.send_fds(link, [b"pipes"], [0, 1, 2])
                link.recv(1)
                return
            (job,) = client.ask(Show(name), list[JobRecord])
            where = f"{plural(job.ranks or 0, 'rank')} on {fold_hosts(job.nodes)}"
            click.echo(harmless(f"marea: job {name} has {where}; exit to end it"), err=True)
            relay_terminal(link)
            return
