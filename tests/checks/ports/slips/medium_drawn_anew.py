"""The set-up draws the problem itself from a generator without a seed."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
speed = np.random.random(len(marea.split(120))) + 1
x = np.zeros_like(speed)
for _ in marea.State(x=marea.Block(x)).steps(2000):
    x += speed
    pace()
right = comm.reduce(np.allclose(x, 2000 * speed), MPI.LAND)
if comm.rank == 0:
    print(right)
