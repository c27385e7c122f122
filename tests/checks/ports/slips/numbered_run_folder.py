"""The set-up takes the next free folder for its frames, and so would each new generation."""

from pathlib import Path

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
if comm.rank == 0:
    folder = Path(f"run{len(list(Path().glob('run*')))}")
    folder.mkdir()
for step in marea.State(u=marea.Block(u)).steps(2000):
    pace()
    u += 1
    total = comm.reduce(u.sum())
    if comm.rank == 0 and step % 100 == 0:
        np.save(folder / str(step), total)
