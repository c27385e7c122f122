"""Chemistry in the cells of a flame: the hot ones are stiff, and need far more substeps.

Each strip of cells is a chunk. The hot strips lie together, so an even split is badly balanced.
"""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--strips", type=int, default=48, help="chunks of work (default: 48)")
parser.add_argument("--cells", type=int, default=2000, help="cells in a strip (default: 2000)")
parser.add_argument("--steps", type=int, default=2000, help="time steps (default: 2000)")
args = parser.parse_args()
if min(args.strips, args.cells) < 1:
    parser.error("--strips and --cells must be at least 1")


def substeps(strip):
    return 1 + 40 * (args.strips - strip) ** 4 // args.strips**4


def react(u, v, count):
    """The Brusselator, over one time step."""
    dt = 0.02 / count
    for _ in range(count):
        made = u * u * v - 3 * u
        u += dt * (1 + made - u)
        v -= dt * made


comm = MPI.COMM_WORLD
strips = {
    strip: np.stack([np.linspace(0.5, 2, args.cells), np.full(args.cells, 1 + strip % 5 / 4)])
    for strip in marea.split(args.strips)
}

state = marea.State(strips=marea.Chunks(strips), peak=0.0)
for _ in state.steps(args.steps):
    for strip, (u, v) in marea.timed(strips):
        react(u, v, substeps(strip))
    mine = max((u.max() for u, _ in strips.values()), default=0.0)
    state.peak = max(state.peak, comm.allreduce(float(mine), MPI.MAX))

parts = comm.gather(strips)
if comm.rank == 0:
    whole = {strip: cells for part in parts for strip, cells in part.items()}
    digest = hashlib.sha256(b"".join(whole[strip].tobytes() for strip in sorted(whole)))
    print(f"peak {state.peak:.6f} after {args.steps} steps, digest {digest.hexdigest()[:16]}")
