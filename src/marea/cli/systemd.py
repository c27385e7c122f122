"""`marea server unit`, and telling systemd that the server serves."""

import os
import socket
import sys
from importlib.resources import files

import click

from marea.protocol.home import Home


@click.command()
@click.option("--cluster", metavar="FILE", help="The cluster file that the server is to read.")
@click.option("--jobs", is_flag=True, help="Print the second unit, which holds the jobs' cgroups.")
def unit(cluster: str | None, jobs: bool) -> None:
    """Print the systemd unit of a shared server, for this installation.

    \b
      marea server unit --cluster /etc/marea.toml > /etc/systemd/system/marea.service
      marea server unit --jobs > /etc/systemd/system/marea-jobs.service
      systemctl enable --now marea
    """
    template = files("marea.server") / ("marea-jobs.service" if jobs else "marea.service")
    file = cluster and os.path.abspath(cluster).replace("$", "$$")
    text = template.read_text().format(
        home=_quoted(f"MAREA_HOME={Home.default(shared=True).folder}"),
        marea=f"{_quoted(sys.executable)} -I -m marea",
        cluster=f" --cluster {_quoted(file)}" if file else "",
    )
    click.echo(text, nl=False)


def notify_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)


def _quoted(word: str) -> str:
    escaped = word.replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"' if set(word) & set(" \t\n\\\"'") else escaped
