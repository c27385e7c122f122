"""An application file: requirements, a performance model, a mapper and a search."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from marea.formats.expressions import as_expression
from marea.formats.measured_runs import read_runs
from marea.formats.network import read_attributes
from marea.formats.text_file import read_text
from marea.formats.toml_file import Table, as_count, as_list, as_number, as_text, read_toml
from marea.formats.values import expand_hosts, parse_duration, parse_memory, quoted
from marea.model.application import (
    Analytic,
    Application,
    BlockLu,
    Expression,
    Fitted,
    MapperName,
    Own,
    Pattern,
    SearchName,
)
from marea.model.errors import InputError, suggest
from marea.model.sizes import MAX_RANKS
from marea.model.units import MIB, MINUTE, Bytes, Seconds

MAX_APPLICATION_BYTES = 1 * MIB
MAX_TIMEOUT = 10 * MINUTE
MAX_SIZES = 200
"""Distinct rank counts among a fitted model's runs."""

SEARCHES: tuple[str, ...] = get_args(SearchName)

_Converters = dict[str, Callable[[object], object]]
_TABLES = ("attributes", "data", "model")


def read_application(path: Path, name: str | None = None) -> Application:
    """Messages call it `name`. The files that it names lie relative to it."""
    converters: _Converters = {
        "name": as_text,
        "requirements": as_expression,
        "rank": as_expression,
        "rank_tolerance": as_number,
        "rows": _rows,
        "memory_per_row": _size,
        "memory_per_rank": _size,
        "mapper": partial(_choice, get_args(MapperName)),
        "order": lambda value: expand_hosts(as_list(value)),
        "search": partial(_choice, SEARCHES),
        "seed": partial(as_count, least=0),
        "timeout": _timeout,
    }
    shown = Path(name or path)
    text = read_text(path, str(shown), MAX_APPLICATION_BYTES)
    file = read_toml(shown, MAX_APPLICATION_BYTES, (*converters, *_TABLES), text)
    fields = {key: file.get(key, convert) for key, convert in converters.items()}
    given: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    for key in ("requirements", "rank"):
        if key in given:
            given[key] = Expression(given[key], file.line(key))
    model = _read_model(file.table("model"), path.absolute().parent, tuple(converters))
    data = _read_data(file.table("data"))
    implied = "order" if "order" in given else "data-locality" if data else "time-balancing"
    if isinstance(model, BlockLu):
        implied = "order" if "order" in given else "none"
        given.setdefault("memory_per_row", 8 * given.get("rows", 0))
    application = Application(
        **{"name": path.stem, "mapper": implied, **given},
        attributes=read_attributes(file.table("attributes")),
        model=model,
        data=data,
    )
    _check(application, file)
    return application


def _check(application: Application, file: Table) -> None:
    model, mapper = application.model, application.mapper
    if application.rows is None:
        if isinstance(model, Analytic | BlockLu):
            raise file.error("model", "it needs the problem's size; add rows = … above [model]")
        if application.memory_per_row:
            raise file.error("memory_per_row", "it needs the number of rows; add rows = …")
    if isinstance(model, BlockLu) and mapper not in ("none", "order"):
        raise file.error("mapper", "a block-cyclic LU splits itself; write none or order")
    for key, value, user in (
        ("order", application.order, "order"),
        ("data", application.data, "data-locality"),
    ):
        if value and mapper != user:
            raise file.error(key, f"only the mapper {user} reads it; choose that, or remove this")
        if mapper == user and not value:
            example = 'order = "a[1-4],b1"' if key == "order" else "data = { campus = 3, b1 = 1 }"
            raise file.error("mapper", f"it needs {key}; add it, as in {example}")
    if application.data and not (
        application.memory_per_row and isinstance(model, Analytic | Fitted)
    ):
        raise file.error(
            "data",
            "to weigh fetching against computing, give memory_per_row and an analytic or fitted "
            "model",
        )


def _read_model(
    table: Table, folder: Path, outer: tuple[str, ...]
) -> Analytic | Fitted | BlockLu | Own | None:
    if not table.items:
        return None
    kinds: dict[str, _Converters] = {
        "analytic": {
            "seconds_per_row": _positive,
            "steps": as_count,
            "serial_seconds": as_number,
            "pattern": partial(_choice, get_args(Pattern)),
            "message_size": _size,
            "messages": as_count,
            "reductions": partial(as_count, least=0),
        },
        "fitted": {"runs": partial(_runs, folder), "speed": _positive},
        "lu": {"gflops": _positive, "block": as_count, "process_rows": as_count},
        "own": {"file": partial(_code, folder), "function": as_text, "parameters": bool},
    }
    for key in table.items:
        if key.lower().replace("-", "_") in outer:
            raise table.error(key, "it does not belong to the model; move it above [model]")
    keys = table.expect(("kind", *(key for converters in kinds.values() for key in converters)))
    kind = table.require("kind", partial(_choice, tuple(kinds)), '"analytic"')
    converters = kinds[kind]
    for key in keys:
        if key != "kind" and key not in converters:
            raise table.error(key, f"the model {kind} takes only {', '.join(converters)}")
    needed, example = {
        "analytic": ("seconds_per_row", "2e-5"),
        "fitted": ("runs", "[[1, 950], [2, 490], [4, 260]]"),
        "lu": ("gflops", "20"),
        "own": ("file", '"model.py"'),
    }[kind]
    table.require(needed, bool, example)
    fields: dict[str, Any] = {key: table.get(key, converters[key]) for key in keys if key != "kind"}
    if kind == "fitted":
        return Fitted(tuple((ranks, t * fields.get("speed", 1)) for ranks, t in fields["runs"]))
    if kind == "own":
        usual = "predict" if fields["file"].endswith(".py") else "marea_predict"
        parameters = read_attributes(table.table("parameters"))
        return Own(fields["file"], fields.get("function", usual), parameters)
    return Analytic(**fields) if kind == "analytic" else BlockLu(**fields)


def _read_data(table: Table) -> tuple[tuple[str, float], ...]:
    """A host list's part is shared evenly among its machines."""
    parts = []
    for key in table.items:
        part = table.require(key, _positive, "")
        names = table.require(key, lambda _, key=key: _places(key), "")  # type: ignore[misc]
        parts += [(name, part / len(names)) for name in names]
    if len(dict(parts)) < len(parts):
        raise InputError(f"{table.line()}: data: a machine is named twice; give each one part")
    return tuple(parts)


def _places(text: str) -> tuple[str, ...]:
    return expand_hosts(text) if "[" in text or "," in text else (text,)


def _runs(folder: Path, value: object) -> list[tuple[int, Seconds]]:
    """The fastest repeat of each size."""
    if isinstance(value, str):
        runs = read_runs(folder / as_text(value))
    elif isinstance(value, list) and all(isinstance(v, list) and len(v) == 2 for v in value):
        runs = [(as_count(ranks), _positive(seconds)) for ranks, seconds in value]
    else:
        raise InputError("write [[ranks, seconds], …], or the name of a CSV file")
    fastest = dict(sorted(runs, reverse=True))
    if not 2 <= len(fastest) <= MAX_SIZES or max(fastest) > MAX_RANKS:
        raise InputError(f"give runs at 2 to {MAX_SIZES} sizes, of up to {MAX_RANKS:,} ranks")
    return sorted(fastest.items())


def _code(folder: Path, value: object) -> str:
    path = folder / as_text(value)
    if not (path.suffix == ".py" or ".so" in path.suffixes):
        raise InputError(f"{quoted(path.name)} is neither a Python file nor a library (.so)")
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path}; its name is relative to the application file")
    return str(path)


def _choice(choices: tuple[str, ...], value: object) -> str:
    word = as_text(value).lower().replace("_", "-").replace(" ", "-")
    if word not in choices:
        raise InputError(f"{quoted(word)} is not a choice; {suggest(word, choices)}")
    return word


def _positive(value: object) -> float:
    if (number := as_number(value)) < 1e-18:
        raise InputError("it must be more than 0")
    return number


def _rows(value: object) -> int:
    if not ((number := as_number(value)).is_integer() and 1 <= number <= 1e12):
        raise InputError("write a whole number from 1 to 1e12")
    return int(number)


def _size(value: object) -> Bytes:
    """A bare number is bytes."""
    if isinstance(value, str):
        return parse_memory(value, bare_unit=1)
    return int(-(-as_number(value) // 1))


def _timeout(value: object) -> Seconds:
    seconds = parse_duration(value, bare_unit=1) if isinstance(value, str) else as_number(value)
    if not 0 < seconds <= MAX_TIMEOUT:
        raise InputError('write a time of up to 10 minutes, as in "30s"')
    return seconds
