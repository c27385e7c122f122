"""How commands print: JSON and plain tables on standard output, remarks on standard error."""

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


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. A heading that starts with `>` is right-aligned; None prints as a dash."""
    lines = [[name.removeprefix(">") for name in header]]
    lines += ([UNKNOWN if cell is None else str(cell) for cell in row] for row in rows)
    columns = [
        _column(cells, str.rjust if name.startswith(">") else str.ljust)
        for name, cells in zip(header, zip(*lines, strict=True), strict=True)
    ]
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
