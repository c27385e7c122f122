"""Solve Poisson's equation on a square by conjugate gradients (Hestenes and Stiefel).

Each rank has a band of rows. The result is the same, bit for bit, on any number of ranks.
"""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=512, help="cells along each side (default: 512)")
parser.add_argument("--steps", type=int, default=5000, help="most iterations (default: 5000)")
parser.add_argument("--tolerance", type=float, default=1e-10, help="of the relative residual")
parser.add_argument("--output", metavar="FILE.npy", help="where to save the solution")
args = parser.parse_args()
if args.size < 1:
    parser.error("--size must be at least 1")

comm = MPI.COMM_WORLD
rows = marea.split(args.size)
counts = comm.allgather(len(rows))
above = comm.rank - 1 if rows and rows.start > 0 else MPI.PROC_NULL
below = comm.rank + 1 if rows.stop < args.size else MPI.PROC_NULL
scratch = np.empty((len(rows), args.size))


def dot(a, b):
    """Sum each row, and then all the rows' sums in order, so that no split changes a rounding."""
    sums = np.empty(args.size)
    comm.Allgatherv(np.multiply(a, b, out=scratch).sum(axis=1), [sums, counts])
    return float(sums.sum())


def apply_laplacian(v, out):
    """The five-point stencil on `v`, which has a frame of ghost cells."""
    comm.Sendrecv(v[1], above, recvbuf=v[-1], source=below)
    comm.Sendrecv(v[-2], below, recvbuf=v[0], source=above)
    np.multiply(v[1:-1, 1:-1], 4.0, out=out)
    for neighbour in (v[:-2, 1:-1], v[2:, 1:-1], v[1:-1, :-2], v[1:-1, 2:]):
        out -= neighbour


i, j = np.ogrid[rows.start : rows.stop, : args.size]
b = (1.0 + i * j % 7) / (args.size + 1) ** 2
b_squared = dot(b, b)
q = np.empty_like(b)

state = marea.State(
    x=marea.Block(np.zeros_like(b)),
    r=marea.Block(b.copy()),
    p=marea.Block(np.pad(b, 1), halo=1),
    r_squared=b_squared,
    iterations=0,
)
for step in state.steps(args.steps):
    p = state.p[1:-1, 1:-1]
    apply_laplacian(state.p, out=q)
    alpha = state.r_squared / dot(p, q)
    state.x += np.multiply(p, alpha, out=scratch)
    state.r -= np.multiply(q, alpha, out=scratch)
    previous, state.r_squared = state.r_squared, dot(state.r, state.r)
    state.iterations = step + 1
    if state.r_squared <= args.tolerance**2 * b_squared:
        break
    p *= state.r_squared / previous
    p += state.r

bands = comm.gather(state.x)
if comm.rank == 0:
    x = np.concatenate(bands)
    residual = (state.r_squared / b_squared) ** 0.5
    digest = hashlib.sha256(x.tobytes()).hexdigest()[:16]
    print(f"relative residual {residual:.3e} after {state.iterations} iterations, digest {digest}")
    if args.output:
        np.save(args.output, x)
