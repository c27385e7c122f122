"""Adds the rules of this package to an engine."""

from msgspec.structs import replace

from marea.contracts.evacuation import Evacuation
from marea.contracts.monitor import Monitor
from marea.contracts.negotiator import Negotiator
from marea.contracts.packing import Packing
from marea.contracts.rescheduler import Rescheduler
from marea.contracts.weather import Weather
from marea.model.cluster import Cluster
from marea.model.units import Seconds
from marea.scheduling.choices import Rule
from marea.scheduling.engine import Engine
from marea.scheduling.job import Job

CONTRACTS = frozenset(
    {Monitor.name, Evacuation.name, Rescheduler.name, Packing.name, Negotiator.name}
)
"""The names of all that `join` can add."""


def join(engine: Engine, cost: Seconds | None = None) -> Monitor:
    """Before the engine is told anything. `cost` is that of a move, where it is known."""

    def planned(job: Job) -> Seconds | None:
        choice = engine.planning.choice(job) if job.spec.application else None
        return choice.seconds if choice else None

    cluster, policy = engine.cluster, engine.policy
    monitor, weather = Monitor(planned, cost), Weather(cluster)
    rules: list[Rule] = [
        Evacuation(cluster, weather),
        Rescheduler(cluster, monitor, weather, engine.handle),
    ]
    # On leases, which nodes are kept free is the lease rule's to say.
    if cluster.scheduler.reschedule != "off" and len(cluster.nodes) > 1 and not cluster.leasing:
        rules.append(Packing(monitor, weather))
    if cluster.scheduler.preempt:
        rules.append(Negotiator(monitor))
    # The rules of energy and of leases come later, since they act on what has been planned.
    engine.policy = replace(
        policy, rules=(*rules, *policy.rules), learners=(*policy.learners, monitor)
    )
    return monitor


def can_act_unbidden(cluster: Cluster, resizable_jobs: bool) -> bool:
    """Whether these rules could do anything where no user gives orders, as in a replay.

    They act only on jobs that can be resized. On a single node with no load, such a job has
    nowhere to move, and can only be pre-empted.
    """
    several = len(cluster.nodes) > 1
    loaded = any(node.load for node in cluster.nodes)
    return resizable_jobs and (several or loaded or cluster.scheduler.preempt)
