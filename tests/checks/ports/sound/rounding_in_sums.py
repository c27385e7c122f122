"""Sums over the ranks round otherwise at each size, and one of them cancels."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.sin(np.array(marea.split(999), float))
mass = comm.allreduce(u.sum())
state = marea.State(u=marea.Block(u), norm=0.0, drift=0.0)
for _ in state.steps(2000):
    state.norm = comm.allreduce(u @ u) ** 0.5
    u += 1e-3 * (mass / 999 - u) * (state.norm / state.norm)
    state.drift = comm.allreduce(u.sum()) - mass
    pace()
if comm.rank == 0:
    print(f"{state.norm:.6f}", abs(state.drift) < 1e-9)
