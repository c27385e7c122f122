"""How a workload's moments are shown: as dates where the log has them, else as time elapsed."""

from datetime import UTC, datetime

from msgspec import Struct

from marea.model.units import DAY, HOUR, MINUTE, Seconds, format_duration
from marea.reporting.columns import Array

_YEAR_3000 = 32_503_680_000


class Clock(Struct, frozen=True):
    first: Seconds
    epoch: Seconds | None
    unit: str
    unit_seconds: Seconds

    @classmethod
    def spanning(cls, first: Seconds, last: Seconds, epoch: Seconds | None) -> "Clock":
        if epoch is not None and not 0 <= epoch + first <= epoch + last < _YEAR_3000:
            epoch = None
        units = (("d", DAY), ("h", HOUR), ("min", MINUTE))
        unit = next((unit for unit in units if last - first > 4 * unit[1]), ("s", 1))
        return cls(first, epoch, *unit)

    def place(self, moments: Array) -> Array:
        """On a chart's axis, where dates are epoch milliseconds."""
        if self.epoch is None:
            return (moments - self.first) / self.unit_seconds
        return (moments + self.epoch) * 1000

    def period(self, begin: Seconds, end: Seconds) -> str:
        if self.epoch is None:
            if begin <= self.first:
                return f"{format_duration(end - self.first)} from the first submission"
            since = format_duration(begin - self.first)
            return f"{format_duration(end - begin)}, from {since} after the first submission"
        form = "%-d %b %Y" if end - begin > 5 * DAY else "%-d %b %Y %H:%M"
        dates = (datetime.fromtimestamp(self.epoch + moment, UTC) for moment in (begin, end))
        return " to ".join(date.strftime(form) for date in dates)
