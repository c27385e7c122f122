"""The look that every chart shares.

Bokeh reads `$$…$$` in titles, legends and ticks as mathematics, so no user's text goes there.
Legends are part of the page, and names appear only in tooltips, which show values as text.
"""

from typing import Any

from bokeh.models import DatetimeTickFormatter, NumeralTickFormatter, PrintfTickFormatter
from bokeh.plotting import figure

from marea.reporting.clock import Clock

LOGGED_COLOUR = "#8b949e"
_COLOURS = ("#1f5fa8", "#e07b00", "#00916e", "#b5469b", "#56a8dc", "#c4372b", "#8a7500", "#4b3c9e")
_FONT = "system-ui, sans-serif"


def colour(place: int) -> str:
    """Of the policy at this place."""
    return _COLOURS[place % len(_COLOURS)]


def canvas(height: int, y_label: str, y_format: str = "0,0.[00]", **options: Any) -> Any:
    chart: Any = figure(
        **{"tools": "", "toolbar_location": None, **options},
        height=height,
        sizing_mode="stretch_width",
        y_axis_label=y_label,
        outline_line_color=None,
        min_border_left=76,
        min_border_right=24,
    )
    chart.toolbar.logo = None
    chart.yaxis.formatter = NumeralTickFormatter(format=y_format)
    chart.xgrid.grid_line_color = chart.yaxis.axis_line_color = None
    chart.axis.minor_tick_line_color = chart.yaxis.major_tick_line_color = None
    chart.ygrid.grid_line_color = "#e8ebef"
    chart.xaxis.axis_line_color = chart.xaxis.major_tick_line_color = "#aab2bc"
    chart.axis.axis_label_text_font = chart.axis.major_label_text_font = _FONT
    chart.axis.axis_label_text_color = chart.axis.major_label_text_color = "#56606b"
    chart.axis.axis_label_text_font_size = chart.axis.major_label_text_font_size = "12px"
    chart.axis.axis_label_text_font_style = "normal"
    return chart


def time_canvas(clock: Clock, height: int, y_label: str, **options: Any) -> Any:
    dated = clock.epoch is not None
    chart = canvas(
        height,
        y_label,
        x_axis_type="datetime" if dated else "linear",
        toolbar_location="right",
        **options,
    )
    if dated:
        chart.xaxis.formatter = DatetimeTickFormatter(
            seconds="%H:%M:%S",
            minsec="%H:%M:%S",
            minutes="%e %b %H:%M",
            hourmin="%e %b %H:%M",
            hours="%e %b %H:%M",
            days="%e %b",
            months="%b %Y",
        )
    else:
        chart.xaxis.formatter = PrintfTickFormatter(format=f"%.7g {clock.unit}")
    return chart
