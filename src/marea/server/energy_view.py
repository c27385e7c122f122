"""The cluster's energy as clients see it."""

from marea.energy.kinds import group_by_kind
from marea.energy.profiles import OWNER_SEPARATOR
from marea.protocol.energy import EnergyStatus, NodeKind, ProfileRecord
from marea.server.caller import Caller
from marea.server.queue import Queue


def energy_status(queue: Queue, caller: Caller) -> EnergyStatus:
    metering, cluster = queue.metering, queue.engine.cluster
    rest, source = metering.rest() or (None, None)
    books, meters = metering.books, metering.meters
    own = caller.name + OWNER_SEPARATOR
    partition = {name: one.name for one in reversed(cluster.all_partitions()) for name in one.nodes}
    return EnergyStatus(
        since=books.since,
        rest_joules=rest,
        rest_source=source,
        unknown_seconds=books.unknown_seconds,
        meters=meters.working() if meters else [],
        faults=meters.faults() if meters else [],
        kinds=[
            NodeKind(
                kind,
                [node.name for node in nodes if node.name not in queue.drained],
                list(dict.fromkeys(partition[n.name] for n in nodes if n.name in partition)),
                nodes[0].frequencies,
            )
            for kind, nodes in group_by_kind(cluster.nodes).items()
        ],
        profiles=[
            ProfileRecord(
                application=profile.application.removeprefix(own),
                kind=profile.kind,
                gigahertz=profile.gigahertz,
                runs=len(profile.trials),
                seconds=profile.seconds,
                watts=profile.watts,
                joules=profile.joules,
                source=profile.trials[0].source,
            )
            for profile in metering.profiles
            if caller.administrator or profile.application.startswith(own)
        ],
    )
