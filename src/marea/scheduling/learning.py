"""What outlives an engine: its users' usage, and what its policy has learnt."""

from collections.abc import Sequence
from typing import Any

import msgspec

from marea.model.errors import InputError
from marea.model.units import Seconds
from marea.scheduling.choices import Learner
from marea.scheduling.fair_share import FairShare

VERSION = 1


class Learning(msgspec.Struct):
    """As it is stored."""

    version: int
    time: Seconds = 0.0
    usage: list[tuple[str, str, float]] = []
    learners: dict[str, Any] = {}


def save(
    fair_share: FairShare, learners: Sequence[Learner], unclaimed: dict[str, Any], now: Seconds
) -> bytes:
    learnt = {learner.name: learner.save() for learner in learners}
    return msgspec.json.encode(Learning(VERSION, now, fair_share.save(now), unclaimed | learnt))


def redated(data: bytes, step: Seconds) -> bytes:
    """The same learning for a clock that has been set by `step`, which must age no usage."""
    learning = msgspec.json.decode(data, type=Learning)
    learning.time += step
    return msgspec.json.encode(learning)


def load(
    data: bytes, fair_share: FairShare, learners: Sequence[Learner], now: Seconds
) -> dict[str, Any]:
    """Returns what other policies learnt, to be kept for the day that they are chosen again."""
    if msgspec.json.decode(data)["version"] > VERSION:
        raise InputError("the stored usage was written by a newer marea; upgrade this one")
    learning = msgspec.json.decode(data, type=Learning)
    fair_share.load(learning.usage, learning.time, now)
    for learner in learners:
        if learner.name in learning.learners:
            learner.load(learning.learners.pop(learner.name))
    return learning.learners
