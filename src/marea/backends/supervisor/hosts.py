"""Ranks on other hosts than their supervisor's.

The MPI launcher reaches those through what it takes for ssh: a script that hands its line to each
host's `Host.shell`. So one world can span allocations that know nothing of each other.
"""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from marea.backends.launchers import Reach
from marea.backends.standins.install import SHELL
from marea.backends.supervisor.seats import Seat
from marea.protocol import runtime
from marea.protocol.supervisor import Placement


def elsewhere(placement: Placement, seats: Sequence[Seat]) -> list[int]:
    """The places in the allocation, other than the supervisor's own node, that have a rank."""
    used = dict.fromkeys(seat.node for seat in seats)
    return [node for node in used if placement.hosts and placement.hosts[node].shell]


def reach(placement: Placement, seats: Sequence[Seat], path: Path) -> Reach | None:
    """Writes the stand-in for ssh to `path`. None if all the ranks are here."""
    if not elsewhere(placement, seats):
        return None
    counts = Counter(seat.node for seat in seats)
    lines = [
        f"#!{' '.join(SHELL)}",
        'while [ "${1#-}" != "$1" ]; do shift; done',
        "host=$1; shift",
        "case $host in",
    ]
    for node in counts:
        name = placement.allocation[node].node
        names = "|".join(map(shlex.quote, dict.fromkeys((name, name.partition(".")[0]))))
        shell = placement.hosts[node].shell or (*SHELL, "-c")
        lines.append(f'{names}) exec {shlex.join(shell)} "$*" ;;')
    lines += ["esac", 'echo "marea: $host is not a node of this job" >&2; exit 255', ""]
    path.write_bytes(os.fsencode("\n".join(lines)))
    path.chmod(0o700)
    return Reach(str(path), [(placement.allocation[node].node, n) for node, n in counts.items()])


def variables(placement: Placement, node: int, door: str | None) -> dict[str, str]:
    """What a rank must be told of its node. `door` is the supervisor's address on the network."""
    if not placement.hosts:
        return {}
    host, part = placement.hosts[node], placement.on(placement.allocation[node].node)
    assert part is not None
    told = {runtime.NETWORK: host.network}
    if door:
        told["CUDA_VISIBLE_DEVICES"] = ",".join(part.gpus)
    if door and host.shell:
        told[runtime.ADDRESS] = door
    return told


def roll_on(roll: Path, node: int) -> Path:
    """Each host has its own, since appends to one file from several are not safe on NFS."""
    return roll.with_name(f"{roll.name}.host{node}")


def signalling(
    placement: Placement, seats: Sequence[Seat], roll: Path, number: int, to_stop: bool
) -> list[list[str]]:
    """Commands that send a signal to the ranks on the other hosts."""
    program = [sys.executable, "-P", "-m", "marea.backends.supervisor.signal_ranks", str(number)]
    purpose = ["stop"] if to_stop else []
    return [
        [*placement.hosts[node].shell, shlex.join([*program, str(roll_on(roll, node)), *purpose])]
        for node in elsewhere(placement, seats)
    ]
