"""Which of a job's cores and GPUs each rank of a launch gets."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from msgspec import Struct

from marea.backends.standins.options import LaunchOptions
from marea.model.errors import InputError
from marea.model.units import plural
from marea.protocol.supervisor import Placement

MAX_RANKS_PER_CORE = 64
"""Even with --oversubscribe."""


class Seat(Struct, frozen=True):
    node: int
    """A place in the allocation."""
    cores: tuple[int, ...]
    """Places among the job's cores."""


def follows_job(options: LaunchOptions, sizes: Sequence[int], script: str) -> bool:
    """Whether a launch means "all of the job's ranks". `sizes` are all that the job has had.

    A running script's $SLURM_NTASKS cannot be changed, so an earlier size means all ranks too,
    unless the script spells out that very number.
    """
    if options.ranks is None:
        return options.ranks_per_node is None
    if options.ranks not in sizes:
        return False
    return options.ranks >= sizes[-1] or not _is_spelt_out(options, script)


def _is_spelt_out(options: LaunchOptions, script: str) -> bool:
    """Whether a line with that literal count may be this launch's. In doubt it is, since fewer
    ranks are only slower, but copies of a serial program would spoil each other's files.
    """
    count = rf"\s(-np?|--np?|--ntasks)[\s=]*[\"']?{options.ranks}\b"
    line = rf"(srun|mpiexec|mpirun|\$\S+)[^\n;|&]*?{count}(?P<rest>[^\n;|&<>#)]*)"
    for match in re.finditer(line, script.replace("\\\n", " ")):
        words = ["", *match["rest"].split()]
        plain = [
            word
            for before, word in pairwise(words)
            if re.fullmatch(r"[a-zA-Z./][\w./-]*", word) and not before.startswith("-")
        ]
        if all(word in " ".join(options.command) for word in plain):
            return True
    return False


def choose(
    placement: Placement, ranks: int | None, options: LaunchOptions, busy: Collection[Seat] = ()
) -> list[Seat]:
    """Seats for `ranks`, or for all of the job's, on the cores that other launches use least."""
    shares = placement.allocation
    per_node = options.ranks_per_node
    if ranks is None:
        ranks = (
            per_node * min(options.nodes or len(shares), len(shares))
            if per_node
            else placement.ranks
        )
    width = options.cores_per_rank
    if options.cores_per_rank is None and ranks > placement.ranks:
        width = max(1, placement.cores // ranks)
    seats, first = [], 0
    for node, share in enumerate(shares):
        size = width or max(1, share.cores // share.ranks)
        count = share.cores // size if width else share.ranks
        # A count for each node cannot hold once a resize has changed the nodes.
        if per_node and per_node * len(shares) >= ranks:
            count = min(count, per_node)
        starts = range(first, first + count * size, size)
        seats += [Seat(node, tuple(range(start, start + size))) for start in starts]
        first += share.cores
    if len(seats) < ranks:
        if not options.oversubscribe or ranks > MAX_RANKS_PER_CORE * placement.cores:
            raise InputError(
                f"cannot start {plural(ranks, 'rank')} of {plural(width or 1, 'core')} each, since "
                f"the job holds {plural(placement.cores, 'core')}; ask for more when you submit it"
            )
        return [Seat(0, tuple(range(placement.cores)))] * ranks
    load = Counter(core for seat in busy for core in seat.cores)
    seats.sort(key=lambda seat: sum(load[core] for core in seat.cores))
    return sorted(seats[:ranks], key=lambda seat: seat.cores)


def choose_gpus(
    placement: Placement, ranks: int, options: LaunchOptions, busy: Collection[str] = ()
) -> list[str] | None:
    """None where the launch asks for none in particular, and so sees all of the job's."""
    if options.gpus is None and options.gpus_per_rank is None:
        return None
    wanted = max(options.gpus or 0, (options.gpus_per_rank or 0) * ranks)
    if wanted > len(placement.gpus):
        raise InputError(
            f"cannot use {plural(wanted, 'GPU')}, since the job holds {len(placement.gpus)}"
        )
    return sorted(placement.gpus, key=Counter(busy).__getitem__)[:wanted]
