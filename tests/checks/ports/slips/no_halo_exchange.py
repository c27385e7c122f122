"""The ranks never exchange their edges, which does no harm on one rank."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float) ** 2
for _ in marea.State(u=marea.Block(u)).steps(2000):
    u[:] = np.roll(u, 1)
    pace()
parts = comm.gather(u)
if comm.rank == 0:
    print(np.concatenate(parts))
