"""Each rank has some columns, but they are given as a Block of rows."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
columns = marea.split(6)
u = (np.arange(6.0)[:, None] * 6 + columns).ravel()
weights = u.copy()
for _ in marea.State(u=marea.Block(u)).steps(2000):
    u += 1
    pace()
moment = comm.reduce(u @ weights)
if comm.rank == 0:
    print(moment)
