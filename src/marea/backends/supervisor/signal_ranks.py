"""`signal_ranks NUMBER ROLL [stop]`, which a supervisor runs to signal the ranks of another host.

With `stop`, the signal is held back until every rank on the host has set its handler.
"""

import sys
import time
from pathlib import Path

from marea.backends import catchers, processes
from marea.backends.supervisor.ranks import read_roll

LOOK_SECONDS = 0.2


def _await_catchers(roll: Path, number: int) -> list[int]:
    while True:
        heads = [pid for _, pid in read_roll(roll)]
        found = [catchers.of_stop(head, number) for head in heads if processes.is_alive(head)]
        if heads and all(found):
            return [pid for pids in found for pid in pids]
        time.sleep(LOOK_SECONDS)


if __name__ == "__main__":
    number, roll = int(sys.argv[1]), Path(sys.argv[2])
    if sys.argv[3:]:
        processes.send(_await_catchers(roll, number), number)
    else:
        for _, head in read_roll(roll):
            processes.send(catchers.of_warning(head, number), number)
