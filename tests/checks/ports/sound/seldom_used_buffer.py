"""A buffer is filled and written in every twentieth step only."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u, whole = np.array(marea.split(12), float), np.empty(12)
counts = comm.allgather(len(u))
for step in marea.State(u=marea.Block(u)).steps(2000):
    u += 1
    if step % 20 == 0:
        comm.Gatherv(u, [whole, counts])
        if comm.rank == 0:
            np.savetxt("latest.txt", whole)
    pace()
