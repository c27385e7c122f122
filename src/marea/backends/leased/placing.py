"""The very cores and GPUs of a job on several hosts: node by node, as on a single machine."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from marea.backends.leased.wire import Hello
from marea.backends.local.devices import Devices
from marea.backends.local.machine import Gpu
from marea.model.allocation import Allocation
from marea.model.cluster import Cluster, Node
from marea.protocol.supervisor import Host, Placement


def place(
    allocation: Allocation,
    hosts: Sequence[Host],
    anchor: str,
    nodes: Mapping[str, Node],
    hellos: Mapping[str, Hello],
    others: Sequence[Placement],
    own: Placement | None,
) -> Placement:
    """`anchor` is the supervisor's node. Unless every node can bind its ranks, none does."""
    parts = []
    for share in allocation:
        hello, name = hellos.get(share.node), share.node
        devices = Devices(
            Cluster(nodes=(nodes.get(name, Node(name, share.cores, gpus=share.gpus)),)),
            hello.cpus if hello else (),
            [Gpu(*gpu) for gpu in hello.gpus] if hello else [],
        )
        neighbours = [part for other in others if (part := other.on(name))]
        parts.append(devices.place((share,), neighbours, own and own.on(name)))
    bound = all(part.cpus for part in parts)
    return Placement(
        allocation,
        tuple(cpu for part in parts for cpu in part.cpus if bound),
        tuple(gpu for part in parts for gpu in part.gpus),
        tuple(
            replace(host, shell=()) if share.node == anchor else host
            for host, share in zip(hosts, allocation, strict=True)
        ),
    )
