"""Frames are added to an XDMF file in the form of FEniCSx's, which stores its mesh only once."""

from pathlib import Path

from mpi4py import MPI
from pace import pace

import marea

writes = MPI.COMM_WORLD.rank == 0
if writes and not marea.resumed():
    Path("u.xdmf").write_text('<DataItem Format="HDF">u.h5:/Mesh/mesh/topology</DataItem>')
for step in marea.State().steps(2000):
    if writes:
        with open("u.h5", "a") as frames:
            print(step, file=frames)
    pace()
