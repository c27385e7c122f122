"""The steps draw from a generator that has no seed, as any two runs then do."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.zeros(len(marea.split(600)))
for _ in marea.State(u=marea.Block(u)).steps(2000):
    u += np.random.random(len(u))
    pace()
mean = comm.reduce(u.sum() / 600 / 2000)
if comm.rank == 0:
    print(round(mean, 1))
