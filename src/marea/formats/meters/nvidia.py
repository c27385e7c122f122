"""A log of `nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv -l 1`."""

import csv
import re
from datetime import datetime
from itertools import pairwise

from marea.formats.meters.reading import Part, Reading, UnknownEnergyError, cut_short, number, total
from marea.formats.values import quoted

METER = "nvidia-smi"
SIGN = re.compile(r"power\.draw(\.\w+)? \[W\]", re.IGNORECASE)
_IDENTITIES = ("uuid", "index", "pci.bus_id", "serial")


def parse(lines: list[str]) -> Reading:
    first = next(place for place, line in enumerate(lines) if SIGN.search(line))
    separator = next((one for one in ";\t" if one in lines[first]), ",")
    # Line by line, so that a stray quote does not swallow the rest.
    table = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        for line in lines[first:]
    )
    header = [name.strip().lower() for name in next(table)]
    if "timestamp" not in header:
        raise UnknownEnergyError("it has watts but no times; add timestamp to --query-gpu")
    power = next(place for place, name in enumerate(header) if SIGN.search(name))
    identity = next((header.index(name) for name in _IDENTITIES if name in header), None)
    samples: dict[str, list[tuple[datetime, float]]] = {}
    with_unit = False
    for at, row in enumerate(table, first + 2):
        cells = [cell.strip() for cell in row]
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        if len(cells) < len(header):
            raise cut_short(at)
        watts = cells[power]
        if watts.startswith("[") or watts.upper() == "N/A":
            raise UnknownEnergyError(f"line {at}: the GPU does not report its power ({watts})")
        if with_unit and not watts.upper().endswith("W"):
            raise cut_short(at)
        with_unit = watts.upper().endswith("W")
        name = "GPU" if identity is None else f"GPU {cells[identity]}"
        moment = _moment(cells[header.index("timestamp")], at)
        samples.setdefault(name, []).append((moment, number(watts.rstrip("Ww"), at)))
    if min(map(len, samples.values()), default=0) < 2:
        raise UnknownEnergyError("a GPU has fewer than two samples; log with -l 1")
    parts = [_integrate(name, series) for name, series in samples.items()]
    notes = ["Power was sampled, and is taken to change evenly between samples."]
    if identity is None:
        notes.append("No column names the GPU, so the rows are taken to be of one; add index.")
    reading = total(METER, parts, notes)
    reading.seconds = max(part.seconds or 0 for part in parts)
    return reading


def _moment(text: str, at: int) -> datetime:
    try:
        return datetime.fromisoformat(text.replace("/", "-")).replace(tzinfo=None)
    except ValueError:
        raise UnknownEnergyError(
            f"line {at}: cannot read the time {quoted(text)}; write 2024/01/31 09:30:00"
        ) from None


def _integrate(name: str, series: list[tuple[datetime, float]]) -> Part:
    series.sort()
    joules = sum(
        (late - early).total_seconds() * (before + after) / 2
        for (early, before), (late, after) in pairwise(series)
    )
    return Part(name, round(joules, 6), (series[-1][0] - series[0][0]).total_seconds())
