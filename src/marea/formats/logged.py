"""What the readers of every kind of log do last, and the words that they share."""

from collections import Counter
from operator import attrgetter
from pathlib import Path

from marea.model.errors import InputError
from marea.model.units import Seconds
from marea.model.workload import Arrival, Workload

NO_LIMIT = "no time limit: the run time stands in"
OVERRAN = "ran past its limit: cut to it"


def finish(
    name: str,
    arrivals: list[Arrival],
    skipped: Counter[str],
    repaired: Counter[str],
    notes: list[str],
    cores: int | None = None,
    epoch: Seconds | None = None,
    from_site: bool = False,
) -> Workload:
    """Jobs submitted at one instant keep the order in which they are given."""
    if not arrivals:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in (+skipped).items())
        raise InputError(
            f"{name}: there is no job to replay ({reasons or 'the log has no rows'}); "
            "give a log with jobs that ran to their end"
        )
    arrivals.sort(key=attrgetter("submit"))
    if repaired[NO_LIMIT]:
        notes.append(
            "Where the log has no time limit, the run time stands in. Such exact limits make "
            "backfill work better than it would with users' own."
        )
    if not any(arrival.spec.user for arrival in arrivals):
        notes.append("The log names no users, so fair-share cannot tell jobs apart.")
    return Workload(
        source=Path(name).name,
        arrivals=arrivals,
        cores=cores,
        epoch=epoch,
        skipped=dict(+skipped),
        repaired=dict(+repaired),
        notes=notes,
        from_site=from_site,
    )
