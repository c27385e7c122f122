"""A site's priority and backfill settings, as the nearest policy of ours."""

import math

from marea.formats.slurm_conf.syntax import Settings
from marea.formats.values import parse_duration, quoted
from marea.model.cluster import Billing, SchedulerSettings, Weights
from marea.model.errors import InputError
from marea.model.units import DAY, MINUTE, Seconds

_JOBS_TESTED = 500
"""Slurm's default for bf_max_job_test."""


def read_scheduler(site: Settings) -> SchedulerSettings:
    backfill = _backfill(site)
    size, age, fair_share = (
        site.read(f"priorityweight{factor}", _whole) or 0
        for factor in ("jobsize", "age", "fairshare")
    )
    if "basic" in site.text("prioritytype").lower() or not (size or age or fair_share):
        if backfill == "none":
            return SchedulerSettings(policy="fcfs")
        return SchedulerSettings(policy="easy", backfill=backfill)
    flags = set(site.words("priorityflags"))
    max_age = site.read("prioritymaxage", _period)
    half_life = site.read("prioritydecayhalflife", _period)
    return SchedulerSettings(
        policy="multifactor",
        backfill=backfill,
        weights=Weights(size, age, fair_share),
        size_factor="slurm-small" if site.yes("priorityfavorsmall") else "slurm-large",
        max_age=7 * DAY if max_age is None else max(max_age, MINUTE),
        fair_share="classic" if flags & {"no_fair_tree", "depth_oblivious"} else "tree",
        half_life=7 * DAY if half_life is None else half_life,
        billing=Billing(),  # unless a partition has weights, Slurm bills only CPUs
    )


def _backfill(site: Settings) -> str:
    """Slurm's backfill reserves for every job that it gets to examine."""
    parameters = dict(word.partition("=")[::2] for word in site.words("schedulerparameters"))
    plugin = site.text("schedulertype", "backfill").lower()
    if "backfill" not in plugin or parameters.get("bf_interval") == "-1":
        return "none"
    try:
        reserved = _whole(parameters.get("bf_job_part_count_reserve", "0"))
        tested = _whole(parameters.get("bf_max_job_test", "0")) or _JOBS_TESTED
    except InputError as error:
        raise site.error("schedulerparameters", str(error)) from None
    return f"first:{min(reserved or tested, tested)}"


def _whole(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 10):
        raise InputError(f"cannot read {quoted(text)}; write a whole number of up to ten digits")
    return int(text)


def _period(text: str) -> Seconds:
    seconds = parse_duration(text)
    if math.isinf(seconds):
        raise InputError("this cannot be unlimited; write a time such as 7-0, for seven days")
    return seconds
