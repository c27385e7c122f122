"""The `swap` mechanism: one generation of the job's largest size, whose last ranks are spares."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from marea.backends import processes
from marea.backends.supervisor import ranks, seats
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.seats import Seat
from marea.model.errors import InputError
from marea.model.job import Mechanism
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Abandoned, Committed, Placement, Resize

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

NO_STATE = (
    "marea: warning: the program made no marea.State, so the spare ranks of --resize-by swap "
    "never slept, and shared the job's cores\n"
)


def with_spares(
    job: "Job", launch: "Launch", placement: Placement
) -> tuple[list[Seat], dict[str, str]]:
    """The seats of all the ranks to start, and what they must be told of it."""
    request, active = job.charter.order.spec.request, launch.seats
    if not (job.resizable and launch.follows_job and request.resize_by is Mechanism.SWAP):
        return active, {}
    # A spare needs a core only for the set-up.
    spares = [active[spare % len(active)] for spare in range(request.max_ranks - len(active))]
    variables = {runtime.ACTIVE: str(len(active))}
    if placement.cpus:
        variables["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "0"  # It would slow all the steps.
    return active + spares, variables


async def swap(job: "Job", launch: "Launch", request: Resize) -> Committed | Abandoned:
    """It cannot be called off, so it waits for as long as the program's step lasts."""
    generation, number, began = launch.current, request.generation, clock.awake()
    assert generation is not None
    try:
        seated = seats.choose(request.placement, request.placement.ranks, launch.options)
    except InputError as error:
        return Abandoned(job.id, number, str(error))

    def answer() -> runtime.Swapped | runtime.Refused | None:
        said = (generation.swapped, generation.refused)
        return next((each for each in said if each and each.resize == number), None)

    _bind(generation, request.placement, seated)
    generation.send(runtime.Swap, number, len(seated), launch.steering.weights(request.placement))
    await job.changes.until(lambda: answer() or job.ending or not generation.stepping)
    job.runtimes.drain()
    outcome = answer()
    if not isinstance(outcome, runtime.Swapped):
        _bind(generation, job.record.placement, launch.seats)
        if outcome:
            return Abandoned(job.id, number, outcome.reason, outcome.size_unfit)
        reason = "the job is ending" if job.ending else "the program had left its steps"
        return Abandoned(job.id, number, reason)
    generation.size, launch.seats = len(seated), seated
    job.limits.pause(outcome.stopped)
    job.limits.resume(outcome.time)
    job.commit(request)
    pause, preparation = outcome.time - outcome.stopped, max(0.0, outcome.stopped - began)
    return Committed(job.id, number, time.time(), Mechanism.SWAP, pause, preparation)


def _bind(generation: Generation, placement: Placement, seated: Sequence[Seat]) -> None:
    """A rank that is about to sleep stays where it is, to hand its data over."""
    family = set(generation.child.family())
    for rank, pid in ranks.read_roll(generation.roll):
        if rank.isdecimal() and int(rank) < len(seated) and pid in family:
            cpus = ranks.cpus_of(placement, [seated[int(rank)]]) or os.sched_getaffinity(0)
            processes.bind([pid, *processes.descendants(pid)], cpus)
