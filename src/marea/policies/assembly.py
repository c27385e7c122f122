"""Assembles the engine. The server and the simulator both call `build_engine`, and nothing else."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from marea.contracts.assembly import join
from marea.model.cluster import Cluster
from marea.model.units import Seconds
from marea.policies.registry import build_policy, with_site_rules
from marea.scheduling.choices import Policy, Rule, name_of
from marea.scheduling.engine import Engine


def build_engine(
    cluster: Cluster,
    policy: Policy | None = None,
    *,
    added: Sequence[Rule] = (),
    without: Collection[str] = frozenset(),
    move_cost: Seconds | None = None,
) -> Engine:
    """An engine with every rule that the cluster's settings call for.

    `policy` takes the place of the one that the settings name. The `added` rules run after all
    others. The rules and learners whose names are in `without` are left out. `move_cost` is the
    time that a job loses by a move, for a caller that knows it in advance.
    """
    policy = with_site_rules(policy, cluster) if policy else build_policy(cluster)
    engine = Engine(cluster, replace(policy, rules=(*policy.rules, *added)))
    join(engine, move_cost)
    engine.policy = replace(
        engine.policy,
        rules=[rule for rule in engine.policy.rules if name_of(rule) not in without],
        learners=[learner for learner in engine.policy.learners if learner.name not in without],
    )
    return engine
