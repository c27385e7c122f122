"""Every choice and policy by name. Entry points add to each table.

An entry point in the group `marea.orders`, `marea.backfills`, `marea.resizings` or
`marea.placements` is called with the cluster and returns that choice. One in `marea.policies`
returns a whole `Policy`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from marea.model.cluster import Cluster, SchedulerSettings
from marea.model.errors import InputError, suggest
from marea.scheduling.backfill import Conservative, FirstK, NoBackfill, OnPredictions
from marea.scheduling.choices import Backfill, Learner, Policy
from marea.scheduling.experience import Experience
from marea.scheduling.orders import ByArrival, Multifactor, ShortFirst
from marea.scheduling.placement import Pack, Spread
from marea.scheduling.resizing.by_gain import ByGain
from marea.scheduling.resizing.dmr import Dmr
from marea.scheduling.resizing.fixed import Fixed
from marea.scheduling.resizing.padhye_dowdy import Adaptive, Equipartition, Folding
from marea.scheduling.resizing.reshape import Reshape


class Preset(Struct, frozen=True):
    order: str = "arrival"
    backfill: str = "none"
    resizing: str = "none"
    placement: str = "pack"


PRESETS = {
    "fcfs": Preset(),
    "easy": Preset(backfill="easy"),
    "conservative": Preset(backfill="conservative"),
    "multifactor": Preset("multifactor", "first:100"),
    "elastic": Preset("multifactor", "first:100", "gain"),
    "throughput": Preset("short-first", "predicted", "gain"),
    "adaptive": Preset(resizing="adaptive"),
    "equipartition": Preset(resizing="equipartition"),
    "folding": Preset(resizing="folding"),
}

ROUTERS = {
    "energy": "Frugal",
    "energy-share": "EnergyShare",
    "earliest-finish": "EarliestFinish",
    "random": "AtRandom",
}
"""Placements by kind of node, and their classes in `marea.energy.placements`."""


def build_policy(cluster: Cluster) -> Policy:
    """The policy that the cluster's settings name, with the choices that they override."""
    return with_site_rules(_chosen_policy(cluster.within_budgets()), cluster)


def with_site_rules(policy: Policy, cluster: Cluster) -> Policy:
    """Any policy keeps to the cluster's energy settings. Safe to repeat."""
    if not (cluster.manages_power or hasattr(policy.placement, "profiles")):
        return policy
    from marea.energy.assembly import with_energy  # NumPy is slow to load

    return with_energy(policy, cluster.within_budgets())


def names_of(choice: str) -> list[str]:
    """Of every `policy`, or of every `order`, `backfill`, `resizing` or `placement`."""
    from importlib.metadata import entry_points  # slow to load

    if choice == "policy":
        return [*PRESETS, *entry_points(group="marea.policies").names]
    built_in = _Maker(Cluster(()), {}).tables()[choice]
    return [*built_in, *entry_points(group=f"marea.{choice}s").names]


def plugged_in(settings: SchedulerSettings) -> dict[str, str]:
    """Those of the settings that name no built-in policy or choice, with their values."""
    named = {key: name for key in Preset.__struct_fields__ if (name := getattr(settings, key))}
    tables = _Maker(Cluster(()), {key: name.lower() for key, name in named.items()}).tables()
    choices = {key: name for key, name in named.items() if name.lower() not in tables[key]}
    return choices if settings.policy.lower() in PRESETS else {"policy": settings.policy, **choices}


def _chosen_policy(cluster: Cluster) -> Policy:
    settings = cluster.scheduler
    named = {
        choice: name.lower()
        for choice in Preset.__struct_fields__
        if (name := getattr(settings, choice))
    }
    if preset := PRESETS.get(settings.policy.lower()):
        maker = _Maker(cluster, {**asdict(preset), **named})
        return Policy(**maker.choices(), learners=maker.learners)
    policy: Policy = _find("policy", "policies", settings.policy, dict.fromkeys(PRESETS))(cluster)
    maker = _Maker(cluster, named, policy.learners)
    return replace(policy, **maker.choices(), learners=maker.learners)


class _Maker:
    """Makes one policy's choices. Those that learn share what they learn."""

    def __init__(
        self, cluster: Cluster, names: Mapping[str, str], learners: Sequence[Learner] = ()
    ) -> None:
        self._cluster, self._names, self.learners = cluster, names, list(learners)

    def choices(self) -> dict[str, Any]:
        tables = self.tables()
        return {
            choice: _find(choice, f"{choice}s", name, tables[choice])(self._cluster)
            for choice, name in self._names.items()
        }

    def tables(self) -> dict[str, Mapping[str, Callable[[Cluster], object]]]:
        return {
            "order": {
                "arrival": lambda cluster: ByArrival(),
                "multifactor": lambda cluster: Multifactor(cluster.scheduler),
                "short-first": lambda cluster: ShortFirst(self._experience().prediction),
            },
            "backfill": self._backfills(),
            "resizing": {
                "none": lambda cluster: Fixed(),
                "gain": lambda cluster: ByGain(self._experience()),
                "adaptive": lambda cluster: Adaptive(),
                "equipartition": lambda cluster: Equipartition(),
                "folding": lambda cluster: Folding(),
                "reshape": lambda cluster: Reshape(self._experience()),
                "dmr": lambda cluster: Dmr(),
            },
            "placement": {
                "pack": lambda cluster: Pack(),
                "spread": lambda cluster: Spread(),
                **{name: partial(self._router, name) for name in ROUTERS},
            },
        }

    def _backfills(self) -> dict[str, Callable[[Cluster], Backfill]]:
        # Only under other orders can later jobs outrank one for ever.
        ages = self._names.get("order") not in ("arrival", "short-first")

        def first(count: int) -> Callable[[Cluster], Backfill]:
            return lambda cluster: FirstK(count, cluster.scheduler.max_age if ages else math.inf)

        name = self._names.get("backfill", "")
        count = name.removeprefix("first:")
        counted = name != count and count.isdecimal() and len(count) < 10 and int(count) > 0
        return {
            "none": lambda cluster: NoBackfill(),
            "easy": first(1),
            "conservative": lambda cluster: Conservative(),
            name if counted else "first:100": first(int(count) if counted else 100),
            "predicted": lambda cluster: OnPredictions(self._experience().prediction),
        }

    def _router(self, name: str, cluster: Cluster) -> object:
        from marea.energy import placements  # NumPy is slow to load

        return getattr(placements, ROUTERS[name])(cluster, self._experience().prediction)

    def _experience(self) -> Experience:
        for learner in self.learners:
            if isinstance(learner, Experience):
                return learner
        self.learners.append(experience := Experience())
        return experience


def _find(noun: str, group: str, name: str, built_in: Mapping[str, Any]) -> Any:
    if factory := built_in.get(name):
        return factory
    from importlib.metadata import entry_points  # slow to load

    plugged = entry_points(group=f"marea.{group}")
    if name not in plugged.names:
        raise InputError(
            f"there is no {noun} named {name}; {suggest(name, {*built_in, *plugged.names})}"
        )
    try:
        return plugged[name].load()
    except Exception as error:
        raise InputError(
            f"cannot load the {noun} {name} from {plugged[name].value}: {error!r}"
        ) from error
