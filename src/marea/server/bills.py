"""A job's energy: what meters read while it ran, and the nodes' power model for any other time."""

from collections.abc import Mapping

from marea.energy.accounts import draw
from marea.energy.profiles import modelled_effect
from marea.model.cluster import Node
from marea.model.energy import Source
from marea.model.units import Seconds
from marea.server.job import Bill, Job, Tally

SLIVER = 0.02
"""The part of a job's time that may go unmetered, at its edges, in a figure called measured."""


def bill(job: Job, nodes: Mapping[str, Node], now: Seconds, fault: str | None) -> Bill:
    """`fault` is why there is no meter, if there is none."""
    tally = job.tally or Tally()
    seconds = sum((now if held.end is None else held.end) - held.start for held in job.allocations)
    metered = min(1.0, tally.seconds / seconds) if tally.joules and seconds else 0.0
    meters = [tally.meter] * bool(metered) + ["NVML"] * bool(tally.gpu_joules)
    joules = tally.joules + tally.gpu_joules
    if metered >= 1 - SLIVER:
        unmetered_gpus = not tally.gpu_joules and any(held.gpus for held in job.allocations)
        if unmetered_gpus:
            return Bill(joules, "partly measured", f"by {tally.meter}; its GPUs were not measured")
        return Bill(joules, "measured", f"by {' and '.join(meters)}")
    stood_still = tally.seconds and not tally.joules and f"the {tally.meter} counters stood still"
    cause = tally.fault or fault or stood_still or "no server ran to read the meter"
    modelled = estimate(job, nodes, now)
    if modelled is None and tally.gpu_joules and not metered:
        return Bill(joules, "partly measured", f"its GPUs alone, by NVML; {cause}")
    if modelled is None:
        return Bill(None, None, f"{cause}, and its nodes have no idle_watts and busy_watts")
    source: Source = "partly measured" if meters else "estimated"
    by = f"by {' and '.join(meters)}, and otherwise " if meters else ""
    used = "the CPU time used" if job.cpu_seconds is not None else "the cores held"
    return Bill(joules + modelled * (1 - metered), source, f"{by}from its nodes' watts and {used}")


def estimate(job: Job, nodes: Mapping[str, Node], now: Seconds) -> float | None:
    """Until its CPU time is known, the job is taken to keep its cores busy."""
    idle_joules = busy_joules = core_seconds = 0.0
    for held in job.allocations:
        if (watts := draw(held.nodes, nodes)) is None:
            return None
        seconds = (now if held.end is None else held.end) - held.start
        idle_joules += seconds * watts[0]
        busy_joules += seconds * watts[1]
        core_seconds += seconds * held.cores
    if job.cpu_seconds is not None and job.ended is not None and core_seconds:
        busy_joules *= min(1.0, job.cpu_seconds / core_seconds)
    if job.run and job.run.gigahertz and (top := nodes[job.run.allocation[0].node].top_frequency):
        busy_joules *= modelled_effect(job.run.gigahertz, top)[1]
    return idle_joules + busy_joules
