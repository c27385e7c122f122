"""Adds to any policy what the cluster's energy settings call for."""

from functools import partial

from msgspec.structs import replace

from marea.energy.cap import CapRule
from marea.energy.ledger import PowerLedger
from marea.energy.messages import Asleep, Booting, Profiled, Woke
from marea.energy.profiles import Profiles
from marea.energy.routing import Router
from marea.energy.sleep import SleepRule
from marea.energy.states import ASLEEP, BOOTING, UP
from marea.model.cluster import Cluster
from marea.model.units import Seconds
from marea.scheduling.choices import Policy, Rule
from marea.scheduling.events import Notice
from marea.scheduling.plan import Plan


class KeepProfiles(Rule):
    """The engine's copy of the profiles, which its driver measures."""

    name = "energy profiles"

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles

    def apply(self, plan: Plan) -> None:
        return

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if isinstance(notice, Profiled):
            self._profiles.put(notice.profile)
            if isinstance(plan.ledger, PowerLedger) and notice.profile.gigahertz:
                plan.ledger.levels.forget()


class FollowNodes(Rule):
    """Enters in the ledger which nodes are up, booting or asleep.

    It is apart from the sleep rule, because nodes may still be down when sleep is switched off.
    """

    name = "node states"

    def apply(self, plan: Plan) -> None:
        return

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if isinstance(notice, Woke | Booting | Asleep) and isinstance(plan.ledger, PowerLedger):
            nodes = plan.ledger.numbers(notice.nodes)
            state = {Woke: UP, Booting: BOOTING, Asleep: ASLEEP}[type(notice)]
            plan.ledger.states.change(nodes, state, now)
            plan.ledger.touched[nodes] = True


def with_energy(policy: Policy, cluster: Cluster) -> Policy:
    """Doing it again changes nothing but to follow a placement that was replaced."""
    ours = (KeepProfiles, FollowNodes, Router, SleepRule, CapRule)
    rules: list[Rule] = [rule for rule in policy.rules if not isinstance(rule, ours)]
    router = policy.placement if isinstance(policy.placement, Router) else None
    profiles = router.profiles if router else Profiles()
    rules += [KeepProfiles(profiles), FollowNodes()]
    if router:
        rules.append(router)
    if cap := cluster.energy.power_cap:
        rules.append(CapRule(cap))
    if cluster.sleeps:
        rules.append(SleepRule(cluster))
    ledger = partial(PowerLedger, profiles=profiles) if cluster.manages_power else None
    return replace(policy, rules=rules, ledger=ledger)
