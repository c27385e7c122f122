"""Work space is made in the first step that needs it, and constants after State."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rows = marea.split(12)
u = np.array(rows, float)
state = marea.State(u=marea.Block(u))
count, weights, unused = len(rows), np.array(rows) % 3, np.empty(len(rows))
table, work, cells = np.arange(200_000.0), None, None
for step in state.steps(2000):
    if work is None:
        work, cells = np.empty(count), len(u)
    work[:cells] = weights + table[step]
    u += work
    if step == 1999:
        unused[:] = u
    pace()
total = comm.reduce(unused.sum())
if comm.rank == 0:
    print(total)
