"""The cluster as clients see it: nodes, shares and the server itself."""

import os
from collections import Counter

import psutil
from msgspec import structs

from marea.backends.local.backend import LocalBackend
from marea.model.allocation import Share
from marea.protocol.home import Home
from marea.protocol.records import LicenseRecord, NodeRecord, ShareRecord, Status
from marea.server import lease_view
from marea.server.job import Run
from marea.server.queue import Queue


def list_nodes(queue: Queue) -> list[NodeRecord]:
    cluster = queue.engine.cluster
    nodes = {
        node.name: NodeRecord(
            name=node.name,
            state="idle",
            reason=queue.drained.get(node.name),
            partitions=[],
            features=node.features,
            cores=node.cores,
            cores_used=0,
            memory=node.memory,
            memory_used=0,
            gpus=sum(count for _, count in node.gpus),
            gpus_used=0,
            gpu_types=[kind for kind, _ in node.gpus if kind],
            jobs=[],
        )
        for node in cluster.nodes
    }
    for partition in cluster.all_partitions():
        for name in partition.nodes:
            nodes[name].partitions.append(partition.name)
    for job in queue.running():
        assert job.run
        for name, shares in _shares_by_node(job.run).items():
            if node := nodes.get(name):
                node.jobs.append(job.id)
                node.cores_used += max(share.cores for share in shares)
                node.memory_used += max(share.memory or 0 for share in shares)
                node.gpus_used += max(sum(count for _, count in share.gpus) for share in shares)
    for node in nodes.values():
        if node.name in queue.drained:
            node.state = "draining" if node.jobs else "drained"
        elif node.name in queue.switches.down:
            node.state = queue.switches.down[node.name]
        elif node.jobs:
            node.state = "mixed" if node.cores_used < node.cores else "allocated"
    if queue.leasing:
        lease_view.mark_nodes(queue.leasing, nodes)
    else:
        load, free = os.getloadavg()[0], psutil.virtual_memory().available
        for node in nodes.values():
            node.load, node.free_memory = load, free
    return list(nodes.values())


def _shares_by_node(run: Run) -> dict[str, list[Share]]:
    """Two on a node where a resize under way keeps the job there."""
    shares: dict[str, list[Share]] = {}
    for share in run.allocation + (run.resizing.allocation if run.resizing else ()):
        shares.setdefault(share.node, []).append(share)
    return shares


def list_shares(queue: Queue) -> list[ShareRecord]:
    return [ShareRecord(**structs.asdict(line)) for line in queue.engine.standings(queue.now())]


def status(queue: Queue, home: Home, started: float) -> Status:
    site, running = queue.site, queue.running()
    cgroup = queue.backend.cgroup if isinstance(queue.backend, LocalBackend) else None
    used: Counter[str] = Counter()
    for job in running:
        used.update(dict(job.spec.request.licenses))
    return Status(
        pid=os.getpid(),
        host=site.host,
        home=str(home.folder),
        started=started,
        backend=site.backend,
        policy=site.cluster.scheduler.policy,
        settings=site.settings,
        nodes=len(site.cluster.nodes),
        cores=site.cluster.cores,
        gpus=site.cluster.gpus,
        licenses={
            name: LicenseRecord(total, used[name]) for name, total in site.cluster.licenses.items()
        },
        running_jobs=len(running),
        pending_jobs=len(queue.active) - len(running),
        shared=home.shared,
        cgroup=str(cgroup.path) if cgroup else None,
        controllers=cgroup.controllers() if cgroup else (),
        warnings=[*site.warnings, *queue.disk.warnings(), *queue.faults.warnings()],
        leasing=lease_view.status(queue.leasing, queue.now()) if queue.leasing else None,
    )
