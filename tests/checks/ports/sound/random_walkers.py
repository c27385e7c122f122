"""Walkers take random steps from marea.rng, with a scratch array and a plain mean."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rng, x = marea.rng(1), np.zeros(len(marea.split(6000)))
kicks = np.empty_like(x)
state = marea.State(x=marea.Block(x), spread=0.0)
for step in state.steps(2000):
    rng.standard_normal(out=kicks)
    x += kicks
    state.spread = comm.allreduce(x @ x) / 6000 / (step + 1)
    pace()
if comm.rank == 0:
    print(abs(state.spread - 1) < 0.2)
