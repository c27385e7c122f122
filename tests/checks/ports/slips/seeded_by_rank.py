"""Each rank seeds a generator of its own, which would draw its first numbers again."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rng = np.random.default_rng(5 + comm.rank)
u = np.zeros(len(marea.split(12)))
for _ in marea.State(u=marea.Block(u)).steps(2000):
    u += rng.integers(10, size=len(u))
    pace()
total = comm.reduce(u.sum())
if comm.rank == 0:
    print(total)
