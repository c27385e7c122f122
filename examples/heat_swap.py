"""The heat solver of heat.py, written so that it can be rebalanced, and resized by `swap`."""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=512, help="cells along each side (default: 512)")
parser.add_argument("--steps", type=int, default=5000, help="time steps (default: 5000)")
args = parser.parse_args()
if args.size < 1:
    parser.error("--size must be at least 1")


@marea.on_resize
def derive():
    """All that depends on the rank or on the number of ranks."""
    global comm, rows, above, below, around
    comm, rows = marea.comm(), marea.split(args.size)
    above = comm.rank - 1 if rows and rows.start > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if rows.stop < args.size else MPI.PROC_NULL
    around = np.empty((len(rows), args.size))


derive()
u = np.full((len(rows) + 2, args.size + 2), 20.0)
i, j = np.ogrid[rows.start : rows.stop, : args.size]
u[1:-1, 1:-1] += i * j % 61
if rows.start == 0:
    u[0] = 100.0

state = marea.State(u=marea.Block(u, halo=1))
for _ in state.steps(args.steps):
    u = state.u  # A swap puts a new array there.
    comm.Sendrecv(u[1], above, recvbuf=u[-1], source=below)
    comm.Sendrecv(u[-2], below, recvbuf=u[0], source=above)
    np.add(u[:-2, 1:-1], u[2:, 1:-1], out=around)
    around += u[1:-1, :-2]
    around += u[1:-1, 2:]
    np.multiply(around, 0.25, out=u[1:-1, 1:-1])

bands = comm.gather(state.u[1:-1, 1:-1])
if comm.rank == 0:
    plate = np.concatenate(bands)
    digest = hashlib.sha256(plate.tobytes()).hexdigest()[:16]
    print(f"mean temperature {plate.mean():.6f} after {args.steps} steps, digest {digest}")
