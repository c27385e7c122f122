"""A cluster file's `[slurm]`: what a user lets their server take of a Slurm cluster."""

import ipaddress
import math
import re
import shlex
from collections.abc import Callable
from typing import Any

from marea.formats.toml_file import Table, as_count, as_list, as_number, as_switch, as_text
from marea.formats.values import parse_span, quoted
from marea.model.errors import InputError
from marea.model.leases import Terms
from marea.model.units import MINUTE, Seconds, format_duration

_OURS = {
    **dict.fromkeys(("-p", "--partition"), "set partition"),
    **dict.fromkeys(("-N", "--nodes", "-n", "--ntasks"), "set max_nodes"),
    **dict.fromkeys(("-t", "--time", "--time-min"), "set max_time"),
    **dict.fromkeys(("-J", "--job-name", "-o", "--output", "-e", "--error"), "remove it"),
    **dict.fromkeys(("-a", "--array", "-W", "--wait", "--wrap", "-M", "--clusters"), "remove it"),
    **dict.fromkeys(("-D", "--chdir", "--requeue", "--test-only", "-H", "--hold"), "remove it"),
}
"""The options of sbatch that a lease depends on, each with the cure."""


def read_terms(table: Table) -> Terms:
    converters: dict[str, Callable[[object], object]] = {
        "partition": lambda value: tuple(dict.fromkeys(as_list(value).replace(",", " ").split())),
        **dict.fromkeys(("account", "qos", "login_address"), _word),
        "options": _options,
        "max_nodes": as_count,
        "max_node_hours": as_number,
        "max_time": lambda value: _span(value, MINUTE),
        "idle_time": lambda value: _span(value, 0),
        "margin": lambda value: _span(value, 1),
        "poll_interval": lambda value: _span(value, 1),
        "give_back": as_switch,
        "network": _network,
    }
    present = table.expect(tuple(converters))
    fields: dict[str, Any] = {key: table.get(key, converters[key]) for key in present}
    return Terms(partitions=fields.pop("partition", ()), **fields)


def _word(value: object) -> str:
    word = as_text(str(value) if type(value) is int else value)
    if not re.fullmatch(r"\w[\w.@:+=-]{0,254}", word):
        raise InputError(f"{quoted(word)} is not one name; use letters, digits, -, _ and .")
    return word


def _span(value: object, least: Seconds) -> Seconds:
    if isinstance(value, int | float) and (value or isinstance(value, bool)):
        raise InputError('a bare number has no unit; write it as in "30s", "10min" or "12h"')
    seconds = parse_span(str(value)) if value != 0 else 0.0
    if not least <= seconds < math.inf:
        raise InputError(f"it must be a finite time of {format_duration(least)} or more")
    return seconds


def _network(value: object) -> str:
    try:
        return str(ipaddress.ip_network(as_text(value), strict=False))
    except ValueError:
        raise InputError('it is not a network; write it as in "10.1.0.0/16"') from None


def _options(value: object) -> tuple[str, ...]:
    """One text as typed after `sbatch`, or a list of such."""
    try:
        texts = value if isinstance(value, list) else [value]
        words = tuple(word for text in texts for word in shlex.split(as_text(text)))
    except ValueError:
        raise InputError("a quote is not closed; close it") from None
    for before, word in zip(("", *words), words, strict=False):
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if name in _OURS:
            raise InputError(f"marea chooses {name} for each lease; {_OURS[name]}")
        takes_a_value = re.fullmatch(r"-\w|--[\w-]+", before)
        if not (word.startswith("-") or takes_a_value) or "\0" in word:
            raise InputError(f'{quoted(word)} is not an option; write it as in "--constraint=ib"')
    return words
