"""A cluster file: nodes, partitions, licences, accounts, limits and the scheduler's settings."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from marea.formats.energy_table import as_frequencies, check_power, read_energy
from marea.formats.network import BUILT_IN, read_attributes, read_links
from marea.formats.slurm_table import read_terms
from marea.formats.toml_file import (
    Table,
    as_count,
    as_list,
    as_number,
    as_switch,
    as_text,
    read_toml,
)
from marea.formats.values import (
    MAX_HOSTS,
    expand_hosts,
    fold_hosts,
    parse_gpus,
    parse_memory,
    parse_span,
    quoted,
)
from marea.model.cluster import (
    Account,
    Billing,
    Cluster,
    Load,
    Node,
    Partition,
    SchedulerSettings,
    UserLimits,
    Weights,
)
from marea.model.errors import InputError, suggest
from marea.model.units import MIB, Bytes, Seconds

MAX_CLUSTER_BYTES = 16 * MIB
MAX_ACCOUNT_DEPTH = 100
MAX_LOAD = 1000

_TABLES = ("nodes", "links", "partitions", "licenses", "accounts", "limits", "scheduler", "energy")
_SLURM = "slurm"


def read_cluster(
    path: Path, default_node: Node | None = None, warnings: list[str] | None = None
) -> Cluster:
    """A file without `[[nodes]]` has `default_node` alone. Doubts are added to `warnings`."""
    warnings = [] if warnings is None else warnings
    file = read_toml(path, MAX_CLUSTER_BYTES, (*_TABLES, "access", _SLURM))
    nodes = _read_nodes(file) or ((default_node,) if default_node else ())
    if not nodes:
        raise InputError(f"{path} has no nodes; add a [[nodes]] table with names and cores")
    licenses = _named(file.table("licenses"), partial(as_count, least=0))
    limits, user_limits = _read_limits(file.table("limits"))
    return Cluster(
        nodes=nodes,
        partitions=_read_partitions(file, tuple(node.name for node in nodes), licenses, warnings),
        links=read_links(file, {node.site for node in nodes if node.site}, warnings),
        licenses=licenses,
        accounts=_read_accounts(file),
        limits=limits,
        user_limits=user_limits,
        scheduler=_read_scheduler(file.table("scheduler"), licenses),
        energy=read_energy(file.table("energy"), nodes, warnings),
        leasing=read_terms(file.table(_SLURM)) if _SLURM in map(str.lower, file.items) else None,
        **_fields(file.table("access"), {"administrators": _people}),
    )


def _fields(
    table: Table, converters: dict[str, Callable[[object], object]], *others: str
) -> dict[str, Any]:
    """The keys that are present, converted. The caller reads the `others` itself."""
    present = table.expect((*converters, *others))
    return {key: table.get(key, converters[key]) for key in present if key in converters}


def _named(table: Table, convert: Callable[[object], object]) -> dict[str, Any]:
    """A table whose keys are the site's own names."""
    return {name: table.get(name, convert) for name in table.items}


def _read_nodes(file: Table) -> tuple[Node, ...]:
    converters: dict[str, Callable[[object], object]] = {
        "memory": _memory,
        "gpus": _gpus,
        "features": _names,
        "speed": _speed,
        "site": as_text,
        **dict.fromkeys(("idle_watts", "busy_watts", "sleep_watts", "boot_seconds"), as_number),
        "budget_watts": as_number,
        "frequencies": as_frequencies,
        "kind": _name,
    }
    nodes: list[Node] = []
    defined: dict[str, Table] = {}
    for table in file.tables("nodes"):
        fields = _fields(table, converters, "names", "cores", "attributes", "load")
        if "load" in map(str.lower, table.items):
            fields["load"] = _read_load(table.table("load"))
        fields["attributes"] = read_attributes(table.table("attributes"), BUILT_IN.items())
        names = table.require("names", _hosts, '"cn[01-04]"')
        cores = table.require("cores", as_count, "16")
        check_power(table, Node("", cores, **fields))
        if len(nodes) + len(names) > MAX_HOSTS:
            raise table.error("names", f"a cluster has at most {MAX_HOSTS:,} nodes")
        for name in names:
            if defined.setdefault(name, table) is not table:
                first = defined[name].line("names")
                raise table.error("names", f"{name} is already in {first}; list each node once")
            nodes.append(Node(name, cores, **fields))
    return tuple(nodes)


def _read_load(table: Table) -> Load | None:
    load = Load(**_fields(table, {"level": as_number, "share": _fraction, "spell": _spell}))
    if load.level > MAX_LOAD:
        raise table.error("level", f"it counts processes for each core; write at most {MAX_LOAD}")
    return load if load.level >= 1 / MAX_LOAD and load.share >= 1e-9 else None


def _read_partitions(
    file: Table, nodes: tuple[str, ...], licenses: dict[str, int], warnings: list[str]
) -> tuple[Partition, ...]:
    converters: dict[str, Callable[[object], object]] = {
        **dict.fromkeys(("default", "up", "exclusive"), as_switch),
        **dict.fromkeys(("default_time", "max_time", "max_cpu_time"), _time_limit),
        "max_nodes": _count_limit,
        "default_memory_per_core": _memory,
    }
    known = set(nodes)
    partitions: dict[str, dict[str, Any]] = {}
    default = None
    for table in file.tables("partitions"):
        fields = _fields(table, converters, "name", "nodes", "billing")
        name = table.require("name", _name, '"batch"')
        if name in partitions:
            raise table.error("name", f"there are two partitions called {name}; rename one")
        members = table.get("nodes", _hosts) or nodes
        if len(members) == 1 and members[0].lower() == "all" and members[0] not in known:
            members = nodes
        if unknown := [member for member in members if member not in known]:
            raise table.error(
                "nodes",
                f"no [[nodes]] table has {fold_hosts(unknown[:100])}; "
                f"the nodes are {fold_hosts(nodes[:1000])}{', …' * (len(nodes) > 1000)}",
            )
        if fields.pop("default", False):
            if default:
                raise table.error("default", f"{default} is the default already; keep one")
            default = name
        if (fields.get("default_time") or 0) > (fields.get("max_time") or math.inf):
            raise table.error("default_time", "it is above max_time; lower it")
        if table.table("billing").items:
            fields["billing"] = _read_billing(table.table("billing"), licenses)
        partitions[name] = {"nodes": members, **fields}
    if partitions and (unused := known.difference(*(p["nodes"] for p in partitions.values()))):
        warnings.append(
            f"{file.line('partitions')}: no partition has {fold_hosts(unused)}, "
            "so no job will run there"
        )
    default = default or next(iter(partitions), None)
    return tuple(Partition(name, default=name == default, **p) for name, p in partitions.items())


def _read_billing(table: Table, licenses: dict[str, int]) -> Billing:
    weights = dict.fromkeys(("cores", "memory_gib", "gpus", "nodes"), as_number)
    switches = dict.fromkeys(("largest_only", "dominant_share"), as_switch)
    fields = _fields(table, {**weights, **switches}, "licenses")
    prices = table.table("licenses")
    for name in prices.items:
        if name not in licenses:
            raise prices.error(name, f"[licenses] has no such licence; {suggest(name, licenses)}")
    return Billing(**fields, licenses=_named(prices, as_number))


def _read_accounts(file: Table) -> tuple[Account, ...]:
    accounts: dict[str, Account] = {}
    tables: dict[str, Table] = {}
    for table in file.tables("accounts"):
        fields = _fields(table, {"shares": as_number, "parent": _name}, "name", "users")
        name = table.require("name", _name, '"physics"')
        if name in accounts or name == "root":
            raise table.error("name", f"there is already an account called {name}; rename this one")
        if fields.get("parent") == "root":
            del fields["parent"]
        if table.get("users", lambda value: isinstance(value, dict)):
            users = _named(table.table("users"), as_number)
        else:
            users = dict.fromkeys(table.get("users", _names) or (), 1.0)
        accounts[name], tables[name] = Account(name, users=users, **fields), table
    for name, account in accounts.items():
        if account.parent is not None and account.parent not in accounts:
            cure = suggest(account.parent, accounts.keys() - {name})
            raise tables[name].error("parent", f"there is no account {account.parent}; {cure}")
    for name in accounts:
        chain = [name]
        while parent := accounts[chain[-1]].parent:
            if parent in chain:
                circle = " → ".join([*chain[chain.index(parent) :], parent])
                raise tables[parent].error("parent", f"{circle} is a circle; remove one parent")
            if len(chain) == MAX_ACCOUNT_DEPTH:
                raise tables[name].error("parent", f"accounts nest at most {len(chain)} deep")
            chain.append(parent)
    return tuple(accounts.values())


def _read_limits(table: Table) -> tuple[UserLimits, dict[str, UserLimits]]:
    """A user's own table changes only the limits that it names."""
    converters: dict[str, Callable[[object], object]] = dict.fromkeys(
        UserLimits.__struct_fields__, partial(_count_limit, least=0)
    )
    common = _fields(table, converters, "users")
    users = table.table("users")
    return UserLimits(**common), {
        user: UserLimits(**common | _fields(users.table(user), converters)) for user in users.items
    }


def _read_scheduler(table: Table, licenses: dict[str, int]) -> SchedulerSettings:
    converters: dict[str, Callable[[object], object]] = {
        **dict.fromkeys(("policy", "order", "backfill", "resizing", "placement"), as_text),
        "size_factor": partial(_choice, ("resources", "slurm-small", "slurm-large")),
        "fair_share": partial(_choice, ("tree", "classic")),
        "max_age": _max_age,
        "half_life": lambda value: _time_limit(value) or 0.0,
        "loan_discount": _fraction,
        "reschedule": _reschedule,
        "preempt": as_switch,
    }
    fields = _fields(table, converters, "weights", "billing")
    weights = _fields(table.table("weights"), dict.fromkeys(Weights.__struct_fields__, as_number))
    if table.table("billing").items:
        fields["billing"] = _read_billing(table.table("billing"), licenses)
    return SchedulerSettings(**fields, weights=Weights(**weights))


def _hosts(value: object) -> tuple[str, ...]:
    return expand_hosts(as_list(value))


def _name(value: object) -> str:
    name = as_text(value)
    if not re.fullmatch(r"\w[\w.@:+=-]{0,254}", name):
        raise InputError(f"{quoted(name)} cannot be a name; use letters, digits, -, _ and .")
    return name


def _names(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_name, as_list(value).replace(",", " ").split())))


def _people(value: object) -> tuple[str, ...]:
    """Users, and groups as `@name`."""
    names = as_list(value).replace(",", " ").split()
    for name in names:
        _name(name.removeprefix("@"))
    return tuple(dict.fromkeys(names))


def _choice(choices: tuple[str, ...], value: object) -> str:
    word = as_text(value).lower()
    if word not in choices:
        raise InputError(f"{quoted(word)} is not a choice; {suggest(word, choices)}")
    return word


def _reschedule(value: object) -> str:
    if isinstance(value, bool):
        return "opportunistic" if value else "off"
    word = as_text(value).replace("_", "-").replace(" ", "-")
    return _choice(("opportunistic", "on-request", "off"), word)


def _gpus(value: object) -> tuple[tuple[str, int], ...]:
    if isinstance(value, int | float):
        value = str(as_count(value, least=0))
    counts: dict[str, int] = {}
    for item in filter(str.strip, as_list(value).split(",")):
        kind, count = parse_gpus(item.strip().removeprefix("gpu:"))
        counts[kind] = counts.get(kind, 0) + count
    return tuple((kind, count) for kind, count in counts.items() if count)


def _memory(value: object) -> Bytes:
    if isinstance(value, int | float):
        raise InputError('a bare number has no unit; write it as in "64G" or "4000M"')
    if not (size := parse_memory(as_text(value))):
        raise InputError("it must be more than 0; leave it out if it is unknown")
    return size


def _time_limit(value: object) -> Seconds | None:
    if value == 0 and not isinstance(value, bool):
        return None
    if isinstance(value, int | float):
        raise InputError('a bare number has no unit; write it as in "30min", "12h" or "7d"')
    seconds = parse_span(str(value))
    return seconds if 0 < seconds < math.inf else None


def _max_age(value: object) -> Seconds:
    if (seconds := _time_limit(value)) is None:
        raise InputError('it must be a duration such as "7d"; to ignore age, set its weight to 0')
    return seconds


def _spell(value: object) -> Seconds:
    if (seconds := _time_limit(value) or 0) < 1:
        raise InputError('it is a duration from "1s" up; for a load that stays, write share = 1')
    return seconds


def _count_limit(value: object, least: int = 1) -> int | None:
    return None if str(value).lower() in ("unlimited", "infinite") else as_count(value, least)


def _speed(value: object) -> float:
    if not 1e-6 <= (number := as_number(value)) <= 1e6:
        raise InputError("it is relative to other nodes, and more than 0; write 1e-6 to 1e6")
    return number


def _fraction(value: object) -> float:
    if (number := as_number(value)) > 1:
        raise InputError("it is a fraction; write a number from 0 to 1, as in 0.5 for half")
    return number
