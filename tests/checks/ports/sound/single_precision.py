"""A gradient in single precision is summed over the ranks."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
data = np.cos(np.arange(3000, dtype=np.float32)).reshape(600, 5) + np.arange(5, dtype=np.float32)
rows = marea.split(600)
state = marea.State(w=np.zeros(5, np.float32), losses=[])
for _ in state.steps(2000):
    error = data[rows.start : rows.stop] - state.w
    state.w += np.float32(0.01 / 600) * comm.allreduce(error.sum(0))
    state.losses.append(comm.allreduce(float((error**2).sum())))
    pace()
if comm.rank == 0:
    print(state.w.round(1) + 0, len(state.losses))
