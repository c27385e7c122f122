"""Whether a job should start on what is free, call in loans, or wait for better machines."""

import math
from collections.abc import Iterable
from typing import get_args

from marea.model.application import Choice
from marea.model.units import Seconds
from marea.scheduling.demand import Shape
from marea.scheduling.job import Job
from marea.scheduling.planning.offers import When
from marea.scheduling.planning.records import Entry, Offers

WORTH_WAITING = 0.75
WORTH_RECALLING = 0.5
"""A job waits for busy machines, or has loans called in, if it would then finish within this part
of the time. Neither is sure to pay, and others bear the cost."""

OVERRUN: Seconds = 10
"""How long past its predicted end a job is still expected to end."""


def pick(
    found: dict[tuple[Shape, When], Choice], offers: Offers, ends: dict[str, Seconds], now: Seconds
) -> tuple[tuple[Shape, When], Seconds]:
    """The plan that should finish first, and when it can start."""

    def start(key: tuple[Shape, When]) -> Seconds:
        free = {one.node: one.ranks for one in offers[key[0], "lent"]}
        busy = (seat.node for seat in found[key].seats if seat.ranks > free.get(seat.node, 0))
        return max((ends.get(name, now) for name in busy), default=now)

    def cost(key: tuple[Shape, When]) -> tuple[float, int]:
        when, seconds = key[1], found[key].seconds
        order, wait = get_args(When).index(when), start(key) - now
        if seconds is None or when == "drained":
            return math.inf, order
        worth = 1 if when == "idle" else WORTH_WAITING if wait else WORTH_RECALLING
        return (wait + seconds) / worth, order

    key = min(found, key=cost)
    return key, start(key)


def expected_ends(
    admitted: Iterable[Job], plans: Iterable[Entry], now: Seconds
) -> dict[str, Seconds]:
    """When each node should be free: by its jobs' plans until they overrun, else by limits."""
    ends: dict[str, Seconds] = {}

    def hold(names: Iterable[str], until: Seconds) -> None:
        ends.update({name: max(ends.get(name, now), until) for name in names})

    predicted: dict[Job, Seconds | None] = {}
    for entry in plans:
        assert entry.choice
        seconds = predicted[entry.job] = entry.choice.seconds
        if not entry.job.base:
            end = max(now, entry.start) + (seconds or entry.job.cohort.duration)
            hold((seat.node for seat in entry.choice.seats), end)
    for job in admitted:
        assert job.base
        end = (now if job.started is None else job.started) + (predicted.get(job) or math.inf)
        end = min(end, job.due) if end + OVERRUN > now else job.due
        hold((share.node for share in (job.spot or job.base).allocation), end)
    return ends
