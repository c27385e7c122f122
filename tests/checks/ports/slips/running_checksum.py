"""A checksum of every step's result is kept inside a compiled object."""

import hashlib

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u, checksum = np.array(marea.split(12), float), hashlib.sha256()
for _ in marea.State(u=marea.Block(u)).steps(2000):
    pace()
    u += 1
    checksum.update(str(comm.allreduce(u.sum())).encode())
if comm.rank == 0:
    print(checksum.hexdigest())
