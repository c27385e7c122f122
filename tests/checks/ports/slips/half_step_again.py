"""A first half-step stands between State and the loop, so each generation takes it."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(v=marea.Block(np.zeros(len(marea.split(12)))))
state.v += 0.5
for _ in state.steps(2000):
    state.v += 1
    pace()
total = comm.reduce(state.v.sum())
if comm.rank == 0:
    print(total)
