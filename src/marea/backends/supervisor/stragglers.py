"""Finds a generation in which only some ranks will ever reach `State`.

The ranks that have reached it wait there for the rest. That may rightly take hours, so time alone
proves nothing. But if each of the rest has ended, or does nothing but wait inside MPI, then no rank
is left that could send what they wait for.
"""

import time
from collections.abc import Callable, Collection, Sequence

from marea.backends import processes
from marea.backends.mpi_waits import Sampler
from marea.backends.supervisor import ranks
from marea.backends.supervisor.changes import Changes
from marea.backends.supervisor.generation import Generation
from marea.model.units import Seconds
from marea.protocol import evidence

LOOK_SECONDS = 5.0
"""The ranks are looked at this often, for as long as one of them is found at work."""
PROOF_SECONDS = 15.0
PROOF_SAMPLES = 500
"""Ranks are stuck once they have been found waiting in this many samples over that long a time."""
SAMPLE_SECONDS = 0.01
HELPERS_SHARE = 0.05
"""If other threads and processes of the ranks use more of a core, they may yet end the wait."""
NOTICE_SECONDS = 120.0
"""After this long a wait, the user is told which ranks are awaited."""


async def watch(
    generation: Generation, changes: Changes, tell: Callable[[str], None]
) -> str | None:
    """Why the generation can never begin its steps, or None once it has begun them or ended."""
    folder, first_seen, has_told = generation.evidence, None, False

    def is_settled() -> bool:
        return bool(
            generation.ready or generation.entered or generation.ended or generation.mismatch
        )

    while folder and generation.launcher and not await changes.until(is_settled, LOOK_SECONDS):
        heads = {int(rank): pid for rank, pid in ranks.read_roll(generation.roll) if rank.isdigit()}
        everyone = range(max(generation.size, len(heads)))
        arrived = [rank for rank in everyone if evidence.arrival(folder, rank).exists()]
        missing = sorted(set(everyone).difference(arrived))
        if not missing:
            break
        if not arrived:
            continue
        first_seen = first_seen or time.monotonic()
        # The roll has only the ranks of this host, and no others can be looked at.
        if heads.keys() >= set(missing):
            alive = [rank for rank in missing if processes.is_alive(heads[rank])]
            stuck = await _are_stuck([heads[r] for r in alive], heads.values(), changes, is_settled)
            if stuck and not any(evidence.arrival(folder, rank).exists() for rank in missing):
                return _reason(arrived, missing, alive)
        if not has_told and time.monotonic() - first_seen >= NOTICE_SECONDS:
            has_told = True
            tell(
                f"marea: the job is waiting for {_name(missing)} to reach marea.State or "
                f"marea_step, as {_name(arrived)} did some minutes ago\n"
            )
    return None


async def _are_stuck(
    heads: Sequence[int], all_heads: Collection[int], changes: Changes, is_over: Callable[[], bool]
) -> bool:
    """It takes long only for as long as every sample finds a rank waiting inside MPI."""
    programs = list(map(_program, heads))
    if None in programs:
        return False
    samplers = [Sampler(pid) for pid in programs if pid]
    began, helped, samples = time.monotonic(), _helpers_seconds(all_heads), 0
    while time.monotonic() - began < PROOF_SECONDS or (samplers and samples < PROOF_SAMPLES):
        for sampler in samplers:
            if not await sampler.is_waiting():
                return False
        samples += len(samplers)
        if await changes.until(is_over, SAMPLE_SECONDS):
            return False
    return abs(_helpers_seconds(all_heads) - helped) < HELPERS_SHARE * (time.monotonic() - began)


def _program(head: int) -> int | None:
    """The process of a rank that calls MPI, which may lie inside wrappers."""
    return next(filter(processes.uses_mpi, [head, *processes.descendants(head)]), None)


def _helpers_seconds(heads: Collection[int]) -> Seconds:
    """The CPU time of the ranks, without that of their programs' main threads."""
    family = [pid for head in heads for pid in (head, *processes.descendants(head))]
    programs = filter(None, map(_program, heads))
    return sum(map(processes.cpu_seconds, family)) - sum(
        map(processes.main_thread_seconds, programs)
    )


def _reason(arrived: Sequence[int], missing: Sequence[int], alive: Sequence[int]) -> str:
    fates = []
    if ended := [rank for rank in missing if rank not in alive]:
        fates.append(f"{_name(ended)} ended without it")
    if alive:
        fates.append(f"{_name(alive)} went on to wait in another MPI call, or in MPI_Finalize")
    return (
        f"only {_name(arrived)} reached marea.State or marea_step, and {' and '.join(fates)}, so "
        "the job would wait for ever; have every rank make the State and run the loop, outside "
        "any `if rank == 0`"
    )


def _name(numbers: Sequence[int]) -> str:
    """As in `ranks 1-3, 7`."""
    known = set(numbers)
    firsts = [number for number in numbers if number - 1 not in known]
    lasts = [number for number in numbers if number + 1 not in known]
    runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True)]
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(runs)}"
