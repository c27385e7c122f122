"""A counter in a closure is left out, and so is the time, which only the last line reads."""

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


count, t, state = counter(), 0.0, marea.State(x=0)
for _ in state.steps(2000):
    state.x += count()
    t += 0.25
    pace()
if comm.rank == 0:
    print(state.x, t)
