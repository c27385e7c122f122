"""The set-up makes a folder with a fixed name for the frames, and a temporary one for scratch."""

import os
import tempfile

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u, folder = np.array(marea.split(12), float), "frames"
os.makedirs(folder, exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    for step in marea.State(u=marea.Block(u)).steps(2000):
        pace()
        np.save(f"{scratch}/u.npy", u + 1)
        u[:] = np.load(f"{scratch}/u.npy")
        total = comm.reduce(u.sum())
        if comm.rank == 0 and step % 100 == 0:
            np.save(f"{folder}/{step}", total)
