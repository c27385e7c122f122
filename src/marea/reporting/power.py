"""The charts of energy: power over time, and each policy's energy against its turnaround."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import HoverTool

from marea.model.energy import PowerCap, format_joules
from marea.model.units import DAY, HOUR, MINUTE, format_duration
from marea.reporting.canvas import canvas, colour, time_canvas
from marea.reporting.clock import Clock
from marea.reporting.columns import Array
from marea.simulation.experiment import Outcome
from marea.simulation.power import PowerTrace

CAP_COLOUR = "#24292f"
MAX_CAP_STEPS = 400
"""Past it the cap's changes would be a blur, and its highest and lowest are drawn."""


def power_charts(
    outcomes: Sequence[Outcome], edges: Array, clock: Clock, x_range: Any
) -> dict[str, Any]:
    """None where the cluster has no watts."""
    traces = [trace for outcome in outcomes if (trace := outcome.replay.power)]
    if len(traces) < len(outcomes):
        return {}
    means = [mean_watts(trace, edges) for trace in traces]
    scale, unit = (1000, "kW") if max(watts.max() for watts in means) > 5000 else (1, "W")
    chart = time_canvas(clock, 260, f"Power, {unit}", x_range=x_range, tools="xbox_zoom,xpan,reset")
    chart.y_range.start, chart.toolbar.active_drag = 0, chart.tools[0]
    for place, (outcome, watts) in enumerate(zip(outcomes, means, strict=True)):
        # Each ends with its last job, as its joules do. Steps, since slopes would cross the cap.
        end = max(run.end for run in outcome.replay.runs)
        times = np.append(edges[edges < end], end)
        y = (
            watts[np.arange(len(times)).clip(0, max(0, min(len(times) - 2, len(watts) - 1)))]
            / scale
        )
        width = 1.2 + 1.4 * (len(means) - 1 - place) / max(1, len(means) - 1)
        chart.step(clock.place(times), y, mode="after", color=colour(place), line_width=width)
    for changes, limits in _cap_lines(traces[0].cap, float(edges[0]), float(edges[-1])):
        y = np.array(limits) / scale
        chart.step(
            clock.place(np.array(changes)), y, mode="after", color=CAP_COLOUR, line_dash="dashed"
        )
    chart.min_border_bottom = 48
    return {"power": chart} | ({"joules": _trade_chart(outcomes)} if len(outcomes) > 1 else {})


def mean_watts(trace: PowerTrace, edges: Array) -> Array:
    times = np.append(trace.times, max(trace.times[-1], edges[-1]))
    joules = np.concatenate(([0.0], np.cumsum(np.diff(times) * np.asarray(trace.watts))))
    means: Array = np.diff(np.interp(edges, times, joules)) / np.diff(edges)
    return means


def _cap_lines(
    cap: PowerCap | None, first: float, last: float
) -> list[tuple[list[float], list[float]]]:
    if cap is None:
        return []
    if len(cap.steps) * (last - first) / DAY > MAX_CAP_STEPS:
        return [([first, last], [watts, watts]) for watts in {cap.lowest, cap.highest}]
    times = [first]
    while times[-1] < last:
        times.append(min(cap.next_change(times[-1]), last))
    return [(times, [cap.at(time) for time in times])]


def _trade_chart(outcomes: Sequence[Outcome]) -> Any:
    joules = [outcome.replay.summary.energy_joules or 0.0 for outcome in outcomes]
    seconds = [outcome.replay.summary.mean_turnaround or 0.0 for outcome in outcomes]
    per_joule, energy = (1 / 3.6e6, "kWh") if max(joules) >= 3.6e6 else (1, "J")
    size, time = next(
        u for u in ((HOUR, "h"), (MINUTE, "min"), (1, "s")) if max(seconds) >= 2 * u[0] or u[0] == 1
    )
    chart = canvas(300, f"Energy, {energy}", x_axis_label=f"Mean turnaround, {time}")
    chart.x_range.start, chart.x_range.end = 0, 1.15 * max(seconds) / size or 1
    chart.y_range.range_padding, chart.min_border_top = 0.5, 12
    points = {
        "x": [value / size for value in seconds],
        "y": [value * per_joule for value in joules],
        "colour": [colour(place) for place in range(len(outcomes))],
        "policy": [outcome.name for outcome in outcomes],
        "energy": list(map(format_joules, joules)),
        "turnaround": list(map(format_duration, seconds)),
    }
    # Each is smaller than the one before, so that equal results all show.
    points["size"] = np.linspace(16, 11, len(outcomes)).tolist()
    chart.scatter("x", "y", source=points, fill_color="colour", line_color="white", size="size")
    tips = [("Policy", "@policy"), ("Energy", "@energy"), ("Turnaround", "@turnaround")]
    chart.add_tools(HoverTool(tooltips=tips))
    return chart
