"""Each step reads the next line of an input file."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(total=0)
with open(__file__) as text:
    for _ in state.steps(2000):
        state.total = (state.total * 31 + len(text.read(1) or "ab") + text.tell()) % 1_000_003
        pace()
if comm.rank == 0:
    print(state.total)
