"""Which cluster a server schedules, and by which policy."""

import socket
from pathlib import Path

from msgspec import Struct, structs

from marea.backends.lessors import SITES
from marea.backends.local.machine import discover
from marea.backends.slurm.login import is_login_node
from marea.formats.cluster_file import read_cluster
from marea.formats.values import fold_hosts
from marea.model.cluster import Cluster
from marea.model.errors import InputError, suggest
from marea.model.units import plural
from marea.protocol.requests import Reload, Settings
from marea.server.switches import as_it_can_be_run

CHOICES = ("order", "backfill", "resizing", "placement")


class Site(Struct, frozen=True):
    settings: Settings
    cluster: Cluster
    host: str
    warnings: tuple[str, ...] = ()
    backend: str = "local"


def site_as_asked(change: Reload, last: Site | None) -> Site:
    """A new cluster file brings its own policy, and a new policy its own choices."""
    asked = change.settings
    if last is None or change.defaults or asked.cluster_file:
        return _read(asked, last)
    kept = Settings(last.settings.cluster_file) if asked.policy else last.settings
    return _read(structs.replace(kept, **_given(asked, ("policy", "backend", *CHOICES))), last)


def site_as_it_was(last: Site | None) -> Site:
    """For a server that nobody asked for. A cluster file gone bad must not strand its jobs."""
    if last is None:
        return _read(Settings(), None)
    host = socket.gethostname()
    if last.backend == "local" and last.host != host:
        _refuse_login_node()
    try:
        return _read(last.settings, last)
    except InputError as error:
        remark = f"{error}; going on with the cluster as it was"
        return structs.replace(last, host=host, warnings=(remark,))


def _refuse_login_node() -> None:
    if is_login_node():
        raise InputError(
            "Slurm is set up on this machine, so it may be a login node, where jobs must not run. "
            "Say once where they are to: `marea server start --backend slurm` leases nodes from "
            "Slurm, and `marea server start --backend local` runs them on this very machine"
        )


def _backend(settings: Settings, cluster: Cluster, last: Site | None) -> str:
    """As asked, else as the cluster file implies, else as it last ran."""
    if settings.backend and (last is None or settings != last.settings):
        return settings.backend
    if cluster.leasing and not settings.backend:
        return last.backend if last and last.backend != "local" else "slurm"
    if last and (last.backend != "local" or last.host == socket.gethostname()):
        return last.backend
    if not settings.backend:
        _refuse_login_node()
    return "local"


def _read(settings: Settings, last: Site | None) -> Site:
    machine = discover()
    cluster = Cluster(nodes=(machine,))
    remarks: list[str] = []
    if settings.cluster_file is not None:
        cluster = read_cluster(Path(settings.cluster_file), machine, remarks)
    backend = _backend(settings, cluster, last)
    if backend not in (known := ("local", *SITES)):
        raise InputError(f"there is no back end {backend[:60]!r}; {suggest(backend, known)}")
    if backend != "local":
        described = () if cluster.nodes == (machine,) else cluster.nodes
        cluster = _leased(backend, structs.replace(cluster, nodes=described), settings, remarks)
    elif cluster.leasing:
        remarks.append(f"[slurm] in {settings.cluster_file} counts only with --backend slurm")
        cluster = structs.replace(cluster, leasing=None)
    scheduler = cluster.scheduler
    if settings.policy:
        scheduler = structs.replace(scheduler, policy=settings.policy, **dict.fromkeys(CHOICES))
    scheduler = structs.replace(scheduler, **_given(settings, CHOICES))
    if backend == "local" and cluster.cores > machine.cores:
        remarks.append(
            f"the cluster's nodes add up to {cluster.cores:,} cores, but this machine has "
            f"{plural(machine.cores, 'core')}; jobs will share cores and run slower"
        )
    cluster = as_it_can_be_run(structs.replace(cluster, scheduler=scheduler), remarks)
    return Site(settings, cluster, socket.gethostname(), tuple(remarks), backend)


def _leased(backend: str, written: Cluster, settings: Settings, remarks: list[str]) -> Cluster:
    cluster, file = SITES[backend].discover(written, remarks), settings.cluster_file
    if written.partitions:
        remarks.append(f"the partitions of {file} are ignored, since those come from Slurm")
    named = {node.name for node in written.nodes}
    absent = named.difference(node.name for node in cluster.nodes)
    # An allocation has only some of the nodes that its user has described.
    if absent and (backend != "allocation" or absent == named):
        remarks.append(
            f"{file} describes {fold_hosts(sorted(absent)[:100])}, which cannot be leased from "
            "Slurm and will run no job; --backend local would use the file's nodes"
        )
    return cluster


def _given(settings: Settings, fields: tuple[str, ...]) -> dict[str, str]:
    return {field: value for field in fields if (value := getattr(settings, field))}
