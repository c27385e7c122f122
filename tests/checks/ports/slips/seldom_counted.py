"""Each rank counts its own samples in a plain field, but only in every 25th step."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(samples=0)
for step in state.steps(2000):
    if step % 25 == 0:
        state.samples += len(marea.split(100))
    pace()
total = comm.reduce(state.samples)
if comm.rank == 0:
    print(total)
