"""Two buffers swap roles, and the state knows only the first."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
new = np.empty_like(u)
for _ in marea.State(u=marea.Block(u)).steps(2000):
    np.add(u, 1, out=new)
    u, new = new, u
    pace()
total = comm.reduce(u.sum())
if comm.rank == 0:
    print(total)
