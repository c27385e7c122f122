"""A class times the phases of each step, and counts how often it has."""

import sys
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


class Stopwatch:
    def __init__(self):
        self.seconds, self.laps, self.slowest = defaultdict(float), [], 0.0

    @contextmanager
    def timing(self, name):
        began = time.perf_counter()
        yield
        self.laps.append(time.perf_counter() - began)
        self.seconds[name] += self.laps[-1]
        self.slowest = max(self.slowest, self.laps[-1])


watch, u = Stopwatch(), np.array(marea.split(12), float)
for _ in marea.State(u=marea.Block(u)).steps(2000):
    with watch.timing("compute"):
        u += 1
    with watch.timing("wait"):
        pace()
total = comm.reduce(u.sum())
if comm.rank == 0:
    print(total)
    print(dict(watch.seconds), watch.slowest, len(watch.laps), file=sys.stderr)
