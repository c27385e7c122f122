"""A dictionary remembers an array of each rank's for every phase."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rows, factors = marea.split(12), {}


def factor(phase):
    if phase not in factors:
        factors[phase] = np.array(rows) % (phase + 1)
    return factors[phase]


u = np.zeros(len(rows))
for step in marea.State(u=marea.Block(u)).steps(2000):
    u += factor(step // 3)
    pace()
total = comm.reduce(u.sum())
if comm.rank == 0:
    print(total)
