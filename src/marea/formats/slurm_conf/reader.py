"""slurm.conf, with the gres.conf beside it, as a cluster and notes on what was assumed."""

from pathlib import Path

from marea.formats.slurm_conf.ignored import ignored_settings
from marea.formats.slurm_conf.nodes import read_nodes
from marea.formats.slurm_conf.partitions import hands_out_memory, parse_licenses, read_partitions
from marea.formats.slurm_conf.scheduler import read_scheduler
from marea.formats.slurm_conf.syntax import Settings, read_lines
from marea.model.cluster import Cluster
from marea.model.errors import InputError

_DESCRIPTIONS = {"nodename", "partitionname", "nodeset", "downnodes", "frontendname"}
_OF_A_NODE = {"cpus", "realmemory", "sockets", "corespersocket", "threadspercore", "gres"}


def read_slurm_conf(path: Path) -> tuple[Cluster, list[str]]:
    lines = read_lines(path)
    site = Settings()
    for line in lines:
        if line.kind == "nodename" and "name" in line:
            raise line.error("name", "this line belongs to a gres.conf; give the slurm.conf")
        if line.kind in _DESCRIPTIONS and not line.text(line.kind):
            raise line.error(line.kind, "the name is missing; add it")
        if line.kind in _OF_A_NODE:
            raise line.error(line.kind, "it belongs on a NodeName line; end the line above with \\")
        if line.kind not in _DESCRIPTIONS:
            site.update(line)
    gres = path.with_name("gres.conf")
    notes: list[str] = []
    devices = read_lines(gres, may_be_empty=True) if gres.is_file() else []
    nodes, idle = read_nodes(lines, devices, notes)
    if idle.issuperset(nodes):
        raise InputError(
            f"{path}: no NodeName line defines a working node; give the whole slurm.conf, with "
            "the files that it includes beside it"
        )
    cluster = Cluster(
        nodes=tuple(nodes.values()),
        partitions=read_partitions(lines, site, nodes, idle, notes),
        licenses=site.read("licenses", parse_licenses) or {},
        scheduler=read_scheduler(site),
    )
    if not hands_out_memory(site):
        notes.append(
            "This Slurm does not set memory aside for jobs. A replay does, for any job whose "
            "log gives ReqMem without AllocTRES."
        )
    return cluster, notes + ignored_settings(lines, site)
