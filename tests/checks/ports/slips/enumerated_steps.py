"""The loop counts its steps with enumerate, which begins again at 0."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(x=0)
for number, _ in enumerate(state.steps(2000)):
    state.x += 1
    last = number
    pace()
if comm.rank == 0:
    print(state.x, last)
