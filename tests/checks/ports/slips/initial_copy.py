"""The first values are copied after State, where a new generation has later ones."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.zeros(len(marea.split(12)))
state = marea.State(u=marea.Block(u))
first = u.copy()
for _ in state.steps(2000):
    u += 1
    pace()
change = comm.reduce((u - first).sum())
if comm.rank == 0:
    print(change)
