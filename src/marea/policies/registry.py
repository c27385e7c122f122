"""Every choice and policy by name. Entry points add to each table.

An entry point in the group `marea.orders`, `marea.backfills`, `marea.resizings` or
`marea.placements` is called with the cluster and returns that choice. One in `marea.policies`
returns a whole `Policy`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from marea.model.cluster import Cluster
from marea.model.errors import InputError, suggest
from marea.scheduling.backfill import Conservative, FirstK, NoBackfill
from marea.scheduling.choices import Backfill, Order, Placement, Policy, Resizing
from marea.scheduling.engine import Engine
from marea.scheduling.orders import ByArrival, Multifactor
from marea.scheduling.placement import Pack, Spread
from marea.scheduling.resizing.by_gain import ByGain
from marea.scheduling.resizing.fixed import Fixed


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
}

ORDERS: dict[str, Callable[[Cluster], Order]] = {
    "arrival": lambda cluster: ByArrival(),
    "multifactor": lambda cluster: Multifactor(cluster.scheduler),
}
RESIZINGS: dict[str, Callable[[Cluster], Resizing]] = {
    "none": lambda cluster: Fixed(),
    "gain": lambda cluster: ByGain(),
}
PLACEMENTS: dict[str, Callable[[Cluster], Placement]] = {
    "pack": lambda cluster: Pack(),
    "spread": lambda cluster: Spread(),
}


def build_engine(cluster: Cluster) -> Engine:
    return Engine(cluster, build_policy(cluster))


def build_policy(cluster: Cluster) -> Policy:
    """The policy that the cluster's settings name, with the choices that they override."""
    settings = cluster.scheduler
    named = {
        choice: name.lower()
        for choice in Preset.__struct_fields__
        if (name := getattr(settings, choice))
    }
    if preset := PRESETS.get(settings.policy.lower()):
        return Policy(**_choices(cluster, {**asdict(preset), **named}))
    policy: Policy = _find("policy", "policies", settings.policy, dict.fromkeys(PRESETS))(cluster)
    return replace(policy, **_choices(cluster, named))


def _choices(cluster: Cluster, names: Mapping[str, str]) -> dict[str, Any]:
    tables: dict[str, Mapping[str, Callable[[Cluster], object]]] = {
        "order": ORDERS,
        "backfill": _backfills(names),
        "resizing": RESIZINGS,
        "placement": PLACEMENTS,
    }
    return {
        choice: _find(choice, f"{choice}s", name, tables[choice])(cluster)
        for choice, name in names.items()
    }


def _backfills(names: Mapping[str, str]) -> dict[str, Callable[[Cluster], Backfill]]:
    def first(count: int) -> Callable[[Cluster], Backfill]:
        ages = names.get("order") != "arrival"  # by arrival, nobody is outranked by later jobs
        return lambda cluster: FirstK(count, cluster.scheduler.max_age if ages else math.inf)

    name = names.get("backfill", "")
    count = name.removeprefix("first:")
    counted = name != count and count.isdecimal() and len(count) < 10 and int(count) > 0
    return {
        "none": lambda cluster: NoBackfill(),
        "easy": first(1),
        "conservative": lambda cluster: Conservative(),
        name if counted else "first:100": first(int(count) if counted else 100),
    }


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
