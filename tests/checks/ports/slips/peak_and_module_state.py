"""The largest value so far, and a counter in a closure, are left out."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


count, peak, state = counter(), 0, marea.State(x=0)
for step in state.steps(2000):
    state.x += count()
    peak = max(peak, step * (150 - step))
    pace()
if comm.rank == 0:
    print(state.x, peak)
