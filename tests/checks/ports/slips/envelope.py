"""Each cell's largest value so far is left out, and looks like scratch while it rises."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
envelope = u.copy()
for step in marea.State(u=marea.Block(u)).steps(2000):
    u += 1 if step < 300 else -1
    np.maximum(envelope, u, out=envelope)
    pace()
total = comm.reduce(envelope.sum())
if comm.rank == 0:
    print(total)
