"""Which cluster a server schedules, and by which policy."""

import os
import shutil
import socket
from pathlib import Path

from msgspec import Struct, structs

from marea.backends.local.machine import discover
from marea.formats.cluster_file import read_cluster
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.units import plural
from marea.protocol.requests import Reload, Settings

CHOICES = ("order", "backfill", "resizing", "placement")
SLURM_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")


class Site(Struct, frozen=True):
    settings: Settings
    cluster: Cluster
    host: str
    warnings: tuple[str, ...] = ()


def site_as_asked(change: Reload, last: Site | None) -> Site:
    """A new cluster file brings its own policy, and a new policy its own choices."""
    asked = change.settings
    if last is None or change.defaults or asked.cluster_file:
        return _read(asked)
    kept = Settings(last.settings.cluster_file) if asked.policy else last.settings
    return _read(structs.replace(kept, **_given(asked, ("policy", *CHOICES))))


def site_as_it_was(last: Site | None) -> Site:
    """For a server that nobody asked for. A cluster file gone bad must not strand its jobs."""
    if (last is None or last.host != socket.gethostname()) and may_be_login_node():
        raise InputError(
            "this machine has Slurm's commands, so it may be a login node, where jobs must not "
            "run. To run jobs on this very machine, say so once: marea server start --backend local"
        )
    if last is None:
        return _read(Settings())
    try:
        return _read(last.settings)
    except InputError as error:
        return structs.replace(last, warnings=(f"{error}; going on with the cluster as it was",))


def may_be_login_node() -> bool:
    """Slurm's commands are here, and are not just a distribution's package that nobody set up."""
    sbatch = shutil.which("sbatch")
    return sbatch is not None and (
        os.path.realpath(sbatch) != "/usr/bin/sbatch"
        or any(name.startswith("SLURM_CONF") for name in os.environ)
        or any(os.path.exists(f"{folder}/slurm.conf") for folder in SLURM_FOLDERS)
    )


def _read(settings: Settings) -> Site:
    machine = discover()
    cluster = Cluster(nodes=(machine,))
    remarks: list[str] = []
    if settings.cluster_file is not None:
        cluster = read_cluster(Path(settings.cluster_file), machine, remarks)
    scheduler = cluster.scheduler
    if settings.policy:
        scheduler = structs.replace(scheduler, policy=settings.policy, **dict.fromkeys(CHOICES))
    scheduler = structs.replace(scheduler, **_given(settings, CHOICES))
    if cluster.cores > machine.cores:
        remarks.append(
            f"the cluster's nodes add up to {cluster.cores:,} cores, but this machine has "
            f"{plural(machine.cores, 'core')}; jobs will share cores and run slower"
        )
    cluster = structs.replace(cluster, scheduler=scheduler)
    return Site(settings, cluster, socket.gethostname(), tuple(remarks))


def _given(settings: Settings, fields: tuple[str, ...]) -> dict[str, str]:
    return {field: value for field in fields if (value := getattr(settings, field))}
