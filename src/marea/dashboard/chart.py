"""What the page draws of the lanes: a bounded number of shapes, however busy the cluster is."""

import heapq
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from marea.dashboard.lanes import Lanes, Stay
from marea.model.job import JobId
from marea.model.units import HOUR, MINUTE, Seconds

SPANS = (
    *(minutes * MINUTE for minutes in (1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30, 45, 60, 90)),
    *(hours * HOUR for hours in (2, 3, 4, 6, 9, 12, 18, 24)),
)
MOST_BOXES = 3000
MOST_SPELLS = 1000
MOST_BANDS = 20
"""Labels down the side. With more nodes than this, each stands for several."""
SHADE_ROWS, SHADE_COLUMNS = 96, 120
RECENT_STAYS = 100
"""A fitting span shows this many, and all that are open."""
NAME_LENGTH = 80


class Box(NamedTuple):
    job: JobId
    start: Seconds
    end: Seconds | None
    low: int
    high: int
    ranks: int
    ranks_before: int | None


class Outage(NamedTuple):
    state: str
    start: Seconds
    end: Seconds | None
    low: int
    high: int


class Band(NamedTuple):
    """Nodes under one label."""

    first: str
    last: str
    low: int
    high: int


class Chart(Struct):
    span: Seconds
    known_since: Seconds
    bands: list[Band]
    zoomed: bool
    boxes: list[Box]
    jobs: dict[JobId, tuple[str, str, str]]
    """Label, name and user."""
    outages: list[Outage]
    shade: list[str]
    """Rows of digits: how much of each cell, in ninths, is held by boxes that were left out."""


def fitting_span(lanes: Lanes, now: Seconds, present: Seconds = 0) -> Seconds:
    """The `present` one for as long as it fits at all, so that the chart does not jump about."""
    stays = lanes.stays
    starts = heapq.nlargest(RECENT_STAYS, (stay.start for stay in stays))
    starts += (stay.start for stay in stays if stay.end is None)
    age = now - min(starts, default=now)
    if present / 3 <= age <= present:
        return present or SPANS[0]
    return next((span for span in SPANS if span >= age), SPANS[-1])


def chart(
    lanes: Lanes, now: Seconds, span: Seconds, first: str, last: str, chosen: JobId | None
) -> Chart:
    """From node `first` to `last`, or of all if either is unknown. `chosen` is drawn first."""
    names = list(lanes.nodes)
    if first in lanes.nodes and last in lanes.nodes:
        names = names[names.index(first) : names.index(last) + 1] or names
    bands = _bands(names, lanes.nodes)
    top, bottom, since = bands[0].low if bands else 0, bands[-1].high if bands else 0, now - span
    pieces = [
        (stay, max(low, top), min(high, bottom))
        for stay in lanes.stays
        if stay.end is None or stay.end > since
        for low, high in stay.runs
        if low < bottom and high > top
    ]

    def weight(piece: tuple[Stay, int, int]) -> tuple[bool, float]:
        stay, low, high = piece
        return stay.job.id == chosen, ((stay.end or now) - max(stay.start, since)) * (high - low)

    if len(pieces) > MOST_BOXES:
        pieces.sort(key=weight, reverse=True)
    drawn, rest = pieces[:MOST_BOXES], pieces[MOST_BOXES:]
    return Chart(
        span=span,
        known_since=lanes.known_since,
        bands=bands,
        zoomed=len(names) < len(lanes.nodes),
        boxes=[_box(*piece) for piece in drawn],
        jobs={s.job.id: (s.job.label, s.job.name[:NAME_LENGTH], s.job.user) for s, _, _ in drawn},
        outages=_outages(lanes, since, now, range(top, bottom)),
        shade=_shade(rest, since, now, range(top, bottom)) if rest else [],
    )


def _box(stay: Stay, low: int, high: int) -> Box:
    start, end = round(stay.start, 2), stay.end and round(stay.end, 2)
    return Box(stay.job.id, start, end, low, high, stay.ranks, stay.ranks_before)


def _bands(names: list[str], nodes: dict[str, range]) -> list[Band]:
    size = 1 << ((len(names) - 1) // MOST_BANDS).bit_length() if names else 1
    groups = (names[at : at + size] for at in range(0, len(names), size))
    return [Band(g[0], g[-1], nodes[g[0]].start, nodes[g[-1]].stop) for g in groups]


def _outages(lanes: Lanes, since: Seconds, now: Seconds, shown: range) -> list[Outage]:
    merged: list[Outage] = []
    each = (
        Outage(spell.state, spell.start, spell.end, rows.start, rows.stop)
        for spell in lanes.spells
        if (spell.end or now) > since and (rows := lanes.nodes.get(spell.node)) and rows[0] in shown
    )
    for one in sorted(each, key=lambda one: (one.state, one.start, one.end or now, one.low)):
        joins = merged and merged[-1][:3] == one[:3] and merged[-1].high == one.low
        merged.append(one._replace(low=merged.pop().low) if joins else one)
    return heapq.nlargest(
        MOST_SPELLS, merged, lambda one: ((one.end or now) - one.start) * (one.high - one.low)
    )


def _shade(
    pieces: list[tuple[Stay, int, int]], since: Seconds, now: Seconds, shown: range
) -> list[str]:
    """Each box marks its four corners, split among the cells around; summing then fills it in."""
    table = np.array([(stay.start, stay.end or now, low, high) for stay, low, high in pieces])
    rows = min(SHADE_ROWS, len(shown))
    xs = np.clip((table[:, :2].T - since) / (now - since), 0, 1) * SHADE_COLUMNS
    ys = (table[:, 2:].T - shown.start) / len(shown) * rows
    marks = np.zeros((rows + 2, SHADE_COLUMNS + 2))
    for x, x_sign in zip(xs, (1, -1), strict=True):
        for y, y_sign in zip(ys, (1, -1), strict=True):
            for right, across in enumerate((1 - x % 1, x % 1)):
                for below, down in enumerate((1 - y % 1, y % 1)):
                    cells = y.astype(int) + below, x.astype(int) + right
                    np.add.at(marks, cells, x_sign * y_sign * across * down)
    cover = marks.cumsum(0).cumsum(1)[:rows, :SHADE_COLUMNS]
    # Rounded up, so that a cell with any job in it never looks idle.
    digits = np.ceil(np.clip(cover * 9 - 1e-6, 0, 9)).astype(int)
    return ["".join(map(str, row)) for row in digits]
