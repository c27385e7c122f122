"""The energy of each step goes into an array that is not in the state."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
history = np.zeros(2000)
for step in marea.State(u=marea.Block(u)).steps(2000):
    u += 1
    history[step] = comm.allreduce(u.sum())
    pace()
if comm.rank == 0:
    print(history.sum())
