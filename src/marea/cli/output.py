"""How commands print: JSON and plain tables on standard output, remarks on standard error."""

import shutil
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import click
import msgspec

from marea.model.units import Seconds

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document instead."
)

UNKNOWN = "-"


def print_json(document: object) -> None:
    """Records, lists and dicts alike. Infinity and NaN become null."""
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def warn(message: str) -> None:
    click.echo(f"marea: warning: {harmless(message)}", err=True)


def harmless(text: str) -> str:
    """Users' text, with all that a terminal would obey written as an escape such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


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
