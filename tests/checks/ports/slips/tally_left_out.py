"""A Monte Carlo count is left out, and its random steps might pass for a timer's."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rng, darts, hits = marea.rng(3), len(marea.split(600)), 0
for _ in marea.State().steps(2000):
    hits += int((rng.random(darts) < 0.5).sum())
    pace()
hits = comm.reduce(hits)
if comm.rank == 0:
    print(hits)
