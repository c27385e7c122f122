"""Heat spreads over a square plate, whose top edge is kept hot. Each rank has a band of rows."""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=512, help="cells along each side (default: 512)")
parser.add_argument("--steps", type=int, default=5000, help="time steps (default: 5000)")
parser.add_argument("--output", metavar="FILE.npy", help="where to save the final temperatures")
args = parser.parse_args()
if args.size < 1:
    parser.error("--size must be at least 1")

comm = MPI.COMM_WORLD
each, extra = divmod(args.size, comm.size)
first = comm.rank * each + min(comm.rank, extra)
rows = each + (comm.rank < extra)
above = comm.rank - 1 if rows and first > 0 else MPI.PROC_NULL
below = comm.rank + 1 if first + rows < args.size else MPI.PROC_NULL

# This rank's band, inside a frame of ghost cells. It starts with warm spots all over.
u = np.full((rows + 2, args.size + 2), 20.0)
i, j = np.ogrid[first : first + rows, : args.size]
u[1:-1, 1:-1] += i * j % 61
if first == 0:
    u[0] = 100.0
around = np.empty((rows, args.size))

state = marea.State(u=marea.Block(u, halo=1))
for _ in state.steps(args.steps):
    comm.Sendrecv(u[1], above, recvbuf=u[-1], source=below)
    comm.Sendrecv(u[-2], below, recvbuf=u[0], source=above)
    np.add(u[:-2, 1:-1], u[2:, 1:-1], out=around)
    around += u[1:-1, :-2]
    around += u[1:-1, 2:]
    np.multiply(around, 0.25, out=u[1:-1, 1:-1])

bands = comm.gather(u[1:-1, 1:-1])
if comm.rank == 0:
    plate = np.concatenate(bands)
    digest = hashlib.sha256(plate.tobytes()).hexdigest()[:16]
    print(f"mean temperature {plate.mean():.6f} after {args.steps} steps, digest {digest}")
    if args.output:
        np.save(args.output, plate)
