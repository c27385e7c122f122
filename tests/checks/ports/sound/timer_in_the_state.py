"""A careful author has put the timers in the state too."""

import sys
import time

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(x=0, busy=marea.Sum(0.0), times=marea.Root([]))
for _ in state.steps(2000):
    began = time.perf_counter()
    state.x += 1
    pace()
    state.busy += time.perf_counter() - began
    state.times.append(time.perf_counter() - began)
if comm.rank == 0:
    print(state.x, len(state.times))
    print(state.busy, file=sys.stderr)
