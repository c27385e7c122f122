"""The frames are collected in a temporary folder, and put together when the loop has ended."""

import os
import tempfile

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
with tempfile.TemporaryDirectory() as folder:
    for step in marea.State(u=marea.Block(u)).steps(2000):
        pace()
        u += 1
        total = comm.reduce(u.sum())
        if comm.rank == 0 and step % 10 == 0:
            np.save(f"{folder}/{step}", total)
    if comm.rank == 0:
        print(sum(np.load(f"{folder}/{name}") for name in os.listdir(folder)))
