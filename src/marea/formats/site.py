"""Reads a cluster from any of the files that may describe one."""

import re
from pathlib import Path

from marea.formats.cluster_file import read_cluster
from marea.formats.condor_status import MAX_BYTES, is_condor_status, read_condor_status
from marea.formats.slurm_conf.reader import read_slurm_conf
from marea.formats.text_file import read_text
from marea.model.cluster import Cluster


def read_site(path: str | Path) -> tuple[Cluster, list[str]]:
    """From a cluster file, a slurm.conf or a Condor pool, with notes on what was assumed."""
    path = Path(path)
    text = read_text(path, str(path), MAX_BYTES)
    if is_condor_status(text):
        return read_condor_status(path)
    if re.search(r"^[ \t]*(NodeName|ClusterName)[ \t]*=", text, re.I | re.M):
        return read_slurm_conf(path)
    if path.suffix == ".toml" or re.search(r"^[ \t]*(\[|nodes *= *\[)", text, re.M):
        notes: list[str] = []
        return read_cluster(path, warnings=notes), notes
    return read_slurm_conf(path)
