"""The allocation that this process runs in, as a lessor with one lease to give: all of itself."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from marea.backends.leased.lessor import Forbidden, SiteError
from marea.backends.slurm import commands, lessor
from marea.formats.values import expand_hosts, fold_hosts
from marea.model.cluster import Cluster, Node, Partition
from marea.model.errors import InputError
from marea.model.leases import UNCAPPED, Ask, Bounds, LeaseState, Sighting, Survey, Terms
from marea.model.units import MIB, Seconds

POLL_SECONDS = 5


def is_inside() -> bool:
    """marea's own jobs have Slurm's variables too."""
    return "SLURM_JOB_NODELIST" in os.environ and "MAREA_JOB_ID" not in os.environ


def discover(settings: Cluster, remarks: list[str]) -> Cluster:
    """`settings`, with as much of each node as the allocation has."""
    if not is_inside():
        raise InputError(
            "this is not inside an allocation of Slurm's; run it from an sbatch script, or use "
            "--backend slurm"
        )
    name = os.environ.get("SLURM_JOB_PARTITION", "")
    site = lessor.read_nodes(replace(settings, leasing=Terms(partitions=(name,))))
    whole = {node.name: node for node in site.nodes}
    names = expand_hosts(os.environ["SLURM_JOB_NODELIST"])
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    counts = [int(cpus) for cpus, times in runs for _ in range(int(times or 1))]
    nodes = tuple(_part(whole[node], cpus) for node, cpus in zip(names, counts, strict=True))
    given = settings.leasing or Terms()
    terms = Terms(
        max_nodes=len(names),
        max_node_hours=UNCAPPED,  # The allocation is paid for already.
        poll_interval=POLL_SECONDS,
        give_back=False,
        network=given.network,
        login_address=given.login_address,
        bounds={name: Bounds(min_nodes=len(names))},
    )
    partition = Partition(name, names, default=True)
    return replace(settings, nodes=nodes, partitions=(partition,), leasing=terms)


def _part(node: Node, cpus: int) -> Node:
    per_node, per_cpu, gpus = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "GPUS_ON_NODE")
    )
    cores = min(cpus, node.cores)
    return replace(
        node,
        cores=cores,
        idle_watts=node.idle_watts and node.idle_watts * cores / node.cores,
        busy_watts=node.busy_watts and node.busy_watts * cores / node.cores,
        memory=(per_node or per_cpu * cpus) * MIB or node.memory,
        gpus=tuple((kind, min(count, gpus)) for kind, count in node.gpus[:1] if gpus),
    )


class Allocation:
    """It asks Slurm nothing. Its lease is the step that runs the head keeper."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = tuple(node.name for node in cluster.nodes)
        self._id = os.environ.get("SLURM_JOB_ID", "")
        self._started: list[subprocess.Popen[bytes]] = []

    async def request(self, tag: str, ask: Ask, keeper: Sequence[str], log: Path) -> str:
        line = shlex.join(["exec", *keeper, self._id, self._nodes[0], fold_hosts(self._nodes)])
        try:
            with log.open("ab") as output:
                step = subprocess.Popen(
                    [*self.shell(self._id, self._nodes[0]), line],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=commands.environment() | {"MAREA_LEASE": tag},
                    start_new_session=True,
                )
        except OSError as error:
            raise SiteError(f"cannot run srun: {error}") from None
        self._started.append(step)
        return self._id

    async def survey(self, prefix: str, rivals: bool) -> Survey:
        began, running = time.time(), Sighting(self._id, LeaseState.RUNNING, self._nodes)
        return Survey(began, {tag: running for tag, _ in self._steps() if tag.startswith(prefix)})

    async def amend(self, id: str, min_time: Seconds) -> None:
        """Its lease never waits."""

    async def shrink(self, id: str, keep: Collection[str]) -> None:
        raise Forbidden("the allocation is the user's")

    async def cancel(self, tag: str) -> None:
        for process in [process for name, process in self._steps() if name == tag]:
            with suppress(psutil.Error):
                process.terminate()

    def shell(self, id: str, node: str) -> list[str]:
        return lessor.step(id, node)

    def _steps(self) -> list[tuple[str, psutil.Process]]:
        """Found by a variable, since an earlier server may have started them."""
        self._started = [step for step in self._started if step.poll() is None]
        found = []
        for process in psutil.process_iter(["name"]):
            with suppress(psutil.Error):
                if process.info["name"] == "srun" and (tag := process.environ().get("MAREA_LEASE")):
                    found.append((tag, process))
        return found
