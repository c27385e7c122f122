"""How commands print: JSON and plain tables on standard output, remarks on standard error."""

import json
import re
import shutil
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import click
import msgspec

from marea.model.text import harmless as harmless
from marea.model.units import Seconds

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document instead."
)

UNKNOWN = "-"


def print_json(document: object) -> None:
    """Records, lists and dicts alike. Infinity and NaN become null."""
    try:
        data = msgspec.json.encode(document)
    except UnicodeEncodeError:  # a file's name that is not UTF-8
        data = msgspec.json.encode(_as_text(msgspec.to_builtins(document)))
    data = msgspec.json.format(data)
    if not data.isascii() or b"\x7f" in data:
        # JSON lets C1 controls and changes of direction stand, and a terminal would obey them.
        data = re.sub(r"[^\n -~]+", _escaped, data.decode()).encode()
    click.echo(data)


def warn(message: str) -> None:
    click.echo(f"marea: warning: {harmless(message)}", err=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], spare: Sequence[str] = ()
) -> None:
    """Aligned columns. A heading that starts with `>` is right-aligned; None prints as a dash.

    On a terminal that is too narrow, `spare` columns are left out until the rest fit.
    """
    lines = [[name.removeprefix(">") for name in header]]
    lines += ([UNKNOWN if cell is None else str(cell) for cell in row] for row in rows)
    columns = [
        _column(cells, str.rjust if name.startswith(">") else str.ljust)
        for name, cells in zip(header, zip(*lines, strict=True), strict=True)
    ]
    if spare and sys.stdout.isatty():
        _narrow(columns, spare, shutil.get_terminal_size().columns)
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Labels beside their values, leaving out those that are None."""
    known = [(label, harmless(str(value))) for label, value in fields if value is not None]
    width = max(len(label) for label, _ in known)
    click.echo("\n".join(f"{label:<{width}}  {value}" for label, value in known))


def format_time(moment: Seconds | None) -> str | None:
    """Local time, without the date if that is today's."""
    if moment is None:
        return None
    local = time.localtime(moment)
    today = local[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", local)


def _escaped(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1]


def _as_text(value: object) -> object:
    if isinstance(value, dict):
        return {_as_text(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _narrow(columns: list[list[str]], spare: Sequence[str], width: int) -> None:
    """Columns that say the same in every row go first."""
    named = {column[0].strip(): column for column in columns}
    for name in sorted(spare, key=lambda name: len(set(named[name][1:])) > 1):
        if sum(len(column[0]) + 2 for column in columns) - 2 > width:
            columns.remove(named[name])


def _column(cells: Sequence[str], pad: Callable[[str, int], str]) -> list[str]:
    """Each distinct cell is measured once: a long queue's columns are mostly repeats."""
    shown = {cell: harmless(cell) for cell in set(cells)}
    widths = {cell: _width(text) for cell, text in shown.items()}
    widest = max(widths.values())
    padded = {cell: pad(text, widest + len(text) - widths[cell]) for cell, text in shown.items()}
    return [padded[cell] for cell in cells]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )
