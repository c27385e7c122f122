"""A stencil with a second array, and buffers for the edges that it sends."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
rows = marea.split(24)
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
u = np.pad(np.array(rows, float) ** 2, 1)
new, outgoing, incoming = np.empty_like(u), np.empty(2), np.empty(2)
for _ in marea.State(u=marea.Block(u, halo=1)).steps(2000):
    outgoing[:] = u[1], u[-2]
    comm.Sendrecv(outgoing[:1], left, recvbuf=incoming[1:], source=right)
    comm.Sendrecv(outgoing[1:], right, recvbuf=incoming[:1], source=left)
    u[0], u[-1] = incoming
    new[1:-1] = 0.999 * u[1:-1] + 0.0005 * (u[:-2] + u[2:])
    u[1:-1] = new[1:-1]
    pace()
parts = comm.gather(u[1:-1])
if comm.rank == 0:
    print(np.concatenate(parts))
