"""`signal_ranks NUMBER ROLL`, which a supervisor runs on another host to signal the ranks there."""

import sys
from pathlib import Path

from marea.backends import processes
from marea.backends.supervisor.ranks import read_roll

if __name__ == "__main__":
    number = int(sys.argv[1])
    heads = [pid for _, pid in read_roll(Path(sys.argv[2]))]
    processes.send([processes.catcher(head, number) or head for head in heads], number)
