"""The short shell script that each rank runs first.

It binds the rank, and gives it the SLURM_ and PBS_ variables that the launcher must not see. It
works alike under every launcher, and no launcher gets to read the program's arguments.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from marea.backends import scratch
from marea.backends.launchers import RANK_VARIABLES
from marea.backends.supervisor import hosts
from marea.backends.supervisor.seats import Seat
from marea.protocol.supervisor import Placement

UNKNOWN_RANK = "?"


def rank_variables(
    placement: Placement, seats: Sequence[Seat], door: str | None = None
) -> list[dict[str, str]]:
    seen: Counter[int] = Counter()
    variables = []
    for rank, seat in enumerate(seats):
        variables.append(
            {
                "SLURM_PROCID": str(rank),
                "SLURM_LOCALID": str(seen[seat.node]),
                "SLURM_NODEID": str(seat.node),
                "SLURMD_NODENAME": placement.allocation[seat.node].node,
                **hosts.variables(placement, seat.node, door),
            }
        )
        seen[seat.node] += 1
    return variables


def cpus_of(placement: Placement, seats: Sequence[Seat]) -> list[int]:
    cores = sorted({core for seat in seats for core in seat.cores})
    return [placement.cpus[core] for core in cores] if placement.cpus else []


def script(
    command: Sequence[str],
    hidden: Mapping[str, str],
    placement: Placement,
    seats: Sequence[Seat],
    roll: Path,
    taskset: str | None,
    door: str | None = None,
    withheld: Collection[str] = (),
    scratch_folder: str | None = None,
) -> bytes:
    """Each rank adds a line to `roll`: its rank, and its process id.

    The variables named in `withheld` are left as the launcher has them.
    """
    rank = f"'{UNKNOWN_RANK}'"
    for name in reversed(RANK_VARIABLES):
        rank = f"${{{name}:-{rank}}}"
    lines = [
        f"marea_rank={rank}",
        f"marea_roll={shlex.quote(str(roll))}",
        _export(hidden),
        "case $marea_rank in",
    ]
    far = hosts.elsewhere(placement, seats)
    for number, own in enumerate(rank_variables(placement, seats, door)):
        cpus = ",".join(map(str, cpus_of(placement, [seats[number]])))
        binding = shlex.join([taskset, "-c", cpus]) if taskset and cpus else ""
        if (node := seats[number].node) in far:
            binding += f"; marea_roll={shlex.quote(str(hosts.roll_on(roll, node)))}"
        told = {name: value for name, value in own.items() if name not in withheld}
        lines.append(f"{number}) {_export(told)}; set -- {binding} ;;")
    lines.append("esac")
    if far and scratch_folder:
        own_roll = shlex.quote(str(roll))
        lines.append(
            f'[ "$marea_roll" = {own_roll} ] || {{ {scratch.shell_line(scratch_folder)}; }}'
        )
    lines += [
        'echo "$marea_rank $$" >>"$marea_roll"',
        f'exec "$@" {shlex.join(command)}',
        "",
    ]
    return os.fsencode("\n".join(lines))


def read_roll(roll: Path) -> list[tuple[str, int]]:
    """Whole lines only: on NFS, appends from several nodes may overlap or leave holes."""
    try:
        text = roll.read_text(errors="replace")
    except FileNotFoundError:
        return []
    lines = re.findall(r"^(\S*) ([1-9][0-9]{0,6})\n", text, re.MULTILINE)
    return [(rank, int(pid)) for rank, pid in lines]


def _export(variables: Mapping[str, str]) -> str:
    return shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
