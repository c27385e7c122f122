"""Each rank's largest value so far is given as a plain one."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
state = marea.State(u=marea.Block(u), largest=0.0)
for _ in state.steps(2000):
    u += 1
    state.largest = max(state.largest, u.max())
    pace()
largest = comm.gather(state.largest)
if comm.rank == 0:
    print(largest)
