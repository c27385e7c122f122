"""Each step takes the next line of an input file, whose first lines are all alike."""

import tempfile

from mpi4py import MPI
from pace import pace

import marea

with tempfile.TemporaryFile("w+") as rainfall:
    rainfall.write("0\n" * 1000 + "1\n" * 1000)
    rainfall.seek(0)
    state = marea.State(total=0)
    for _ in state.steps(2000):
        state.total += int(next(rainfall))
        pace()
if MPI.COMM_WORLD.rank == 0:
    print(state.total)
