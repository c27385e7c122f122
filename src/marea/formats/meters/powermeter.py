"""The output of `likwid-powermeter`: for each run and socket, the joules of each domain."""

import re
from collections import Counter

from marea.formats.meters.reading import (
    Part,
    Reading,
    UnknownEnergyError,
    add_domains,
    cut_short,
    domain,
    number,
    total,
)

METER = "likwid-powermeter"
SIGN = re.compile(r"^[ \t]*Measure for socket [0-9]", re.MULTILINE | re.IGNORECASE)


def parse(lines: list[str]) -> Reading:
    rows = [(at, line.strip().lower()) for at, line in enumerate(lines, 1) if line.strip()]
    starts = [
        place
        for place, (_, line) in enumerate(rows[:-1])
        if line.startswith("runtime:") and rows[place + 1][1].startswith("measure for socket")
    ]
    if not starts:
        raise UnknownEnergyError("the line `Runtime:` is missing, so its beginning is cut off")
    parts: list[Part] = []
    for first, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        ruled = first > 0 and rows[first - 1][1].startswith("-----")
        parts.append(_run(f"run {len(parts) + 1}", rows[first:stop], ruled))
    return total(METER, parts)


def _run(name: str, rows: list[tuple[int, str]], ruled: bool) -> Part:
    """A run that opens with a rule of dashes also closes with one."""
    at, line = rows[0]
    seconds = number(line.removeprefix("runtime:").removesuffix("s"), at)
    joules: dict[str, float] = {}
    seen: Counter[str] = Counter()
    current = ""
    for at, line in rows[1:]:
        if line.startswith("-----"):
            ruled = False
            break
        if found := re.fullmatch(r"domain (\w+):", line):
            current = domain(found[1])
            seen["domains"] += 1
        elif found := re.fullmatch(r"energy consumed:(.*)joules", line):
            joules[current] = joules.get(current, 0.0) + number(found[1], at)
            seen[current] += 1
        elif line.startswith("power consumed:"):
            seen["powers"] += 1
        elif line.startswith("measure for socket"):
            seen["sockets"] += 1
    each_socket_has_all = {seen[one] for one in joules} == {seen["sockets"]}
    whole = seen["domains"] == seen["powers"] == len(joules) * seen["sockets"]
    if ruled or not (whole and each_socket_has_all):
        lacking = "" if "package" in joules else ", before the package's domain, PKG"
        raise UnknownEnergyError(f"{cut_short(at)}{lacking}")
    return Part(name, add_domains(joules), seconds)
