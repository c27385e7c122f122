"""Draws the Gantt charts, one for each policy, which zoom together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource, CustomJSHover, HoverTool, LinearColorMapper, Range1d

from marea.model.workload import Arrival
from marea.report.canvas import time_canvas
from marea.report.clock import Clock
from marea.report.gantt import Gantt, Phase, Window

PHASES = {
    Phase.RIGID: ("#b7c3d0", "rigid job"),
    Phase.MALLEABLE: ("#6fb1e4", "malleable job, at its first size"),
    Phase.GROWN: ("#2fa583", "after it grew"),
    Phase.SHRUNK: ("#f2a93b", "after it shrank"),
}
MAX_NAME = 40

_DURATION = """
for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "min"]])
  if (value >= size) return `${(value / size).toFixed(1)} ${unit}`
return `${+value.toFixed(1)} s`
"""


def gantt_charts(
    gantts: Sequence[Gantt], window: Window, clock: Clock, cores: int
) -> dict[str, Any]:
    begin, end, *view = map(
        float, clock.place(np.array([window.begin, window.end, *window.first_view]))
    )
    times = Range1d(*view, bounds=(begin, end), name="gantt-times")
    rows = Range1d(0, cores, bounds="auto")
    # A job has many boxes and appears in every chart, so its words are stored once.
    captions: dict[str, int] = {}
    sources = [_source(gantt, clock, captions) for gantt in gantts]
    formatters: dict[str, Any] = {
        "@job": CustomJSHover(args={"captions": list(captions)}, code="return captions[value]"),
        "@phase": CustomJSHover(
            args={"words": [words for _, words in PHASES.values()]}, code="return words[value]"
        ),
        "@wait": CustomJSHover(code=_DURATION),
        "@length": CustomJSHover(code=_DURATION),
    }
    tips = [
        ("Job", "@job{custom}"),
        ("Cores", "@cores{0,0} (@phase{custom})"),
        ("Waited", "@wait{custom}"),
        ("Ran for", "@length{custom}"),
    ]
    fills = LinearColorMapper([fill for fill, _ in PHASES.values()], low=0, high=len(PHASES))
    charts = {}
    for place, source in enumerate(sources):
        tools = "box_zoom,xpan,xwheel_zoom,xzoom_out,reset"
        chart = time_canvas(clock, 300, "Cores", x_range=times, y_range=rows, tools=tools)
        chart.toolbar.active_drag = chart.tools[0]
        chart.ygrid.grid_line_color = None
        chart.quad(
            "left",
            "right",
            "top",
            "bottom",
            source=source,
            fill_color={"field": "phase", "transform": fills},
            line_color="#33404d",
            line_alpha=0.45,
            line_width=0.4,
        )
        chart.add_tools(HoverTool(tooltips=tips, formatters=formatters, limit=3, visible=False))
        charts[f"gantt-{place}"] = chart
    return charts


def _source(gantt: Gantt, clock: Clock, captions: dict[str, int]) -> ColumnDataSource:
    boxes = gantt.boxes
    jobs = [captions.setdefault(_caption(box.run.arrival), len(captions)) for box in boxes]
    columns: dict[str, Any] = {
        "left": clock.place(np.array([box.begin for box in boxes], float)),
        "right": clock.place(np.array([box.end for box in boxes], float)),
        "bottom": np.array([box.low for box in boxes], np.int32),
        "top": np.array([box.high for box in boxes], np.int32),
        "cores": np.array([box.cores for box in boxes], np.int32),
        "phase": np.array([box.phase for box in boxes], np.uint8),
        "wait": np.array([box.run.wait for box in boxes], np.float32),
        "length": np.array([box.run.end - box.run.start for box in boxes], np.float32),
        "job": np.array(jobs, np.int32),
    }
    return ColumnDataSource(columns)


def _caption(job: Arrival) -> str:
    label, name, user = (
        text if len(text) <= MAX_NAME else text[: MAX_NAME - 1] + "…"
        for text in (str(job.label), job.spec.name, job.spec.user)
    )
    return f"{label} {name}".rstrip() + (f", user {user}" if user else "")
