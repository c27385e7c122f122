"""`marea server`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click
from msgspec import structs

from marea.cli.backup import backup, restore
from marea.cli.leases import backend_option, summary
from marea.cli.output import format_time, harmless, json_option, print_fields, print_json, warn
from marea.cli.systemd import notify_ready, unit
from marea.model.units import plural
from marea.protocol.client import Client, NoServer
from marea.protocol.home import Home
from marea.protocol.records import Status
from marea.protocol.requests import GetStatus, Reload, Settings, Startup
from marea.protocol.startup import start_server, stop_server

_SETTINGS = (
    click.option("--cluster", metavar="FILE", help="A cluster file or slurm.conf."),
    click.option("--policy", metavar="NAME", help="Such as elastic, multifactor, easy or fcfs."),
    *(
        click.option(f"--{choice}", metavar="NAME", help=f"Override the policy's {choice}.")
        for choice in ("order", "backfill", "resizing", "placement")
    ),
    click.option("--defaults", is_flag=True, help="Forget the last cluster file and policy."),
)


def _settings_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SETTINGS):
        command = option(command)
    return command


def _change(cluster: str | None, defaults: bool, **choices: str | None) -> Reload:
    return Reload(Settings(cluster and os.path.abspath(cluster), **choices), defaults)


@click.group()
def server() -> None:
    """Start, stop, reload, check or back up the server.

    Its state is in the folder that MAREA_HOME names, else in /var/lib/marea if the machine has a
    shared server, else in ~/.local/state/marea. The first `marea submit` starts your own, so
    `start` is needed only to choose a cluster or a policy.
    """


@server.command()
@_settings_options
@backend_option
@click.option("--foreground", is_flag=True, help="Stay, and log to standard error.")
@click.option("--shared", is_flag=True, help="As root: serve all of this machine's users.")
@json_option
def start(foreground: bool, shared: bool, as_json: bool, **settings: Any) -> None:
    """Start the server, and return when it serves.

    What you do not name stays as it last ran; at first, that is this machine under the elastic
    policy. A server that already runs takes on the settings that you name.
    """
    home, change = Home.default(shared), _change(**settings)
    if foreground:
        from marea.server.daemon import serve

        def on_ready(new: Status) -> None:
            _report("Started", new, as_json)
            notify_ready()

        serve(Startup(str(home.folder), change, shared=shared), on_ready)
    elif new := start_server(home, change, shared):
        _report("Started", new, as_json)
    elif change == Reload():
        _report("Already running", Client(home).ask(GetStatus(), Status), as_json)
    else:
        _report("Already running, and reloaded", Client(home).ask(change, Status), as_json)


@server.command()
def stop() -> None:
    """Stop the server. Running jobs go on, and waiting jobs keep their places.

    Other commands still answer, but no job starts until `marea server start` or the next
    submission.
    """
    try:
        last = stop_server(Home.default())
    except NoServer:
        click.echo("No server is running.")
        return
    left = (
        f"; {last.running_jobs:,} running and {last.pending_jobs:,} waiting "
        "are left for the next one"
    )
    click.echo(f"Stopped the server{left if last.running_jobs or last.pending_jobs else ''}.")


@server.command()
@_settings_options
@json_option
def reload(as_json: bool, **settings: Any) -> None:
    """Read the cluster file again, or take on other settings.

    No job is lost: one that the new cluster cannot run waits, and says why. If the file has a
    mistake, the server goes on as it was.
    """
    _report("Reloaded", Client(Home.default()).ask(_change(**settings), Status), as_json)


@server.command()
@json_option
def status(as_json: bool) -> None:
    """Describe the server. Exits 1 if none runs, and starts none."""
    home = Home.default()
    try:
        now = Client(home).ask(GetStatus(), Status)
    except NoServer:
        if not as_json:
            raise
        print_json(
            {"running": False, "stopped": home.stopped, "pid": None, "home": str(home.folder)}
        )
        sys.exit(1)
    if as_json:
        print_json(_document(now))
        return
    licenses = (f"{name}: {use.used} of {use.total} in use" for name, use in now.licenses.items())
    print_fields(
        [
            ("Process", f"{now.pid} on {now.host}, since {format_time(now.started)}"),
            ("Home", now.home + (", shared by all users" if now.shared else "")),
            ("Cgroups", _cgroups(now)),
            ("Cluster", _cluster(now)),
            ("Leases", summary(now.leasing) if now.leasing else None),
            ("Policy", _policy(now)),
            ("Licences", "; ".join(licenses) or None),
            ("Jobs", f"{now.running_jobs:,} running, {now.pending_jobs:,} waiting"),
            *(("Warning", warning) for warning in now.warnings),
            *(("Warning", trouble) for trouble in (now.leasing.troubles if now.leasing else ())),
        ]
    )


server.add_command(backup)
server.add_command(restore)
server.add_command(unit)


def _report(verb: str, now: Status, as_json: bool) -> None:
    for warning in now.warnings:
        warn(warning)
    if as_json:
        print_json(_document(now))
    else:
        click.echo(harmless(f"{verb}: policy {_policy(now)} on {_cluster(now)}"))
        if now.leasing and now.backend != "allocation":
            click.echo(
                f"Leases: {summary(now.leasing)}. To change these caps, set max_nodes and "
                "max_node_hours under [slurm] in a --cluster file."
            )


def _document(now: Status) -> dict[str, object]:
    return {
        "running": True,
        "stopped": False,
        **structs.asdict(now),
        "settings": structs.asdict(now.settings),
    }


def _cluster(now: Status) -> str:
    gpus = f", {plural(now.gpus, 'GPU')}" if now.gpus else ""
    sizes = f"{plural(now.nodes, 'node')}, {plural(now.cores, 'core')}{gpus}"
    leased = {"slurm": "Slurm's cluster", "allocation": "this allocation"}.get(now.backend)
    return f"{leased or now.settings.cluster_file or 'this machine'} ({sizes})"


def _cgroups(now: Status) -> str | None:
    if now.cgroup is None:
        return "none, so limits are only watched" if now.shared else None
    return f"in {now.cgroup}, with {', '.join(now.controllers) or 'no controller'}"


def _policy(now: Status) -> str:
    choices = [
        f"{choice} {name}"
        for choice, name in structs.asdict(now.settings).items()
        if name and choice not in ("cluster_file", "policy", "backend")
    ]
    return now.policy + (f" with {', '.join(choices)}" if choices else "")
