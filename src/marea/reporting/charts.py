"""The line charts: load over time, the spread of waits, and the gain from malleability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import FixedTicker, HoverTool, NumeralTickFormatter, Range1d

from marea.model.units import DAY, HOUR, MINUTE, format_duration
from marea.reporting.canvas import LOGGED_COLOUR, canvas, colour, time_canvas
from marea.reporting.clock import Clock
from marea.reporting.columns import Array, Columns, Load
from marea.reporting.groups import paired_waits
from marea.reporting.sweep import Sweep

_ROUND_WAITS = (1, 10, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)


def load_charts(
    loads: Sequence[Load], logged: Load | None, edges: Array, clock: Clock, cores: int
) -> dict[str, Any]:
    x = clock.place((edges[:-1] + edges[1:]) / 2)
    first, last = map(float, clock.place(edges[[0, -1]]))
    shared = {
        "x_range": Range1d(start=first, end=last, bounds="auto"),
        "tools": "xbox_zoom,xpan,reset",
    }
    use = time_canvas(clock, 240, "Cores in use", y_format="0%", y_range=(0, 1.02), **shared)
    queue = time_canvas(clock, 260, "Jobs waiting", **shared)
    for chart, field, scale in ((use, "busy_cores", cores), (queue, "waiting_jobs", 1)):
        chart.y_range.start = 0
        chart.toolbar.active_drag = chart.tools[0]
        if logged:
            real = getattr(logged, field) / scale
            chart.varea(x, np.zeros_like(x), real, fill_color=LOGGED_COLOUR, fill_alpha=0.25)
        for place, load in enumerate(loads):
            y = getattr(load, field) / scale
            chart.line(x, y, color=colour(place), line_width=_width(place, len(loads)))
    return {"use": use, "queue": queue}


def wait_chart(every: Sequence[Columns]) -> Any:
    """The share of jobs that had started after each wait, for those whose real wait is known."""
    waits = [paired_waits(every[0])[0], *(paired_waits(jobs)[1] for jobs in every)]
    x = np.geomspace(1, max(MINUTE, *(float(each.max()) for each in waits)), 200)
    chart = canvas(
        300,
        "Jobs started",
        "0%",
        x_axis_type="log",
        x_axis_label="Time since submission",
        x_range=(1, x[-1]),
        y_range=(0, 1.02),
    )
    chart.xaxis.ticker = FixedTicker(ticks=list(_ROUND_WAITS))
    chart.xaxis.major_label_overrides = {wait: format_duration(wait) for wait in _ROUND_WAITS}
    real, *simulated = (np.searchsorted(np.sort(each), x, "right") / len(each) for each in waits)
    chart.varea(x, np.zeros_like(x), real, fill_color=LOGGED_COLOUR, fill_alpha=0.25)
    for place, shares in enumerate(simulated):
        chart.line(x, shares, color=colour(place), line_width=_width(place, len(every)) + 0.5)
    return chart


def sweep_chart(sweep: Sweep, assumed: float) -> Any:
    chart = canvas(
        300,
        "Mean turnaround saved",
        "0.[0]%",
        x_axis_label="Share of parallel jobs that are malleable",
        x_range=(-0.02, 1.02),
    )
    chart.xaxis.ticker = FixedTicker(ticks=sweep.shares)
    chart.xaxis.formatter = NumeralTickFormatter(format="0%")
    chart.vspan([assumed], line_color=LOGGED_COLOUR)
    points = []
    for place, gains in enumerate(sweep.gains):
        chart.line(sweep.shares, gains, color=colour(place), line_width=2)
        points.append(chart.scatter(sweep.shares, gains, color=colour(place), size=8))
    tips = [("Malleable", "@x{0%}"), ("Saved", "@y{0.0%}")]
    chart.add_tools(HoverTool(renderers=points, tooltips=tips))
    return chart


def _width(place: int, count: int) -> float:
    """Each line is thinner than those under it, so that equal ones all show."""
    return 1.2 + 1.4 * (count - 1 - place) / max(1, count - 1)
