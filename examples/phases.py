"""An evolving job: it relaxes a rod on a coarse mesh, then a fine one, then a coarse one again.

The fine mesh is most of the work, so the program asks for more ranks while it lasts.
"""

import argparse
import hashlib
import sys

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=20_000, help="coarse cells (default: 20000)")
parser.add_argument("--steps", type=int, default=30_000, help="time steps (default: 30000)")
parser.add_argument("--ranks", type=int, default=4, help="for the fine mesh (default: 4)")
args = parser.parse_args()
if args.size < 1 or args.steps < 3:
    parser.error("--size must be at least 1, and --steps at least 3")

FINE = 8
"""Fine cells in a coarse one."""
PHASES = [("coarse", 1, 1), ("fine", FINE, args.ranks), ("coarse again", 1, 1)]

comm = MPI.COMM_WORLD
rows = marea.split(args.size)
left = comm.rank - 1 if rows and rows.start > 0 else MPI.PROC_NULL
right = comm.rank + 1 if rows.stop < args.size else MPI.PROC_NULL
# A row for each coarse cell, with room for its fine ones, and a ghost row at each end.
u = np.zeros((len(rows) + 2, FINE))
u[1:-1] = (np.array(rows) % 97)[:, None]

state = marea.State(u=marea.Block(u, halo=1), phase=None, told=None)
for step in state.steps(args.steps):
    name, cells, wanted = PHASES[3 * step // args.steps]
    if name != state.phase:
        u[:] = u[:, :1] if cells == FINE else u.mean(axis=1, keepdims=True)
        state.phase = name
        if comm.rank == 0:
            print(f"step {step}: {name}", flush=True)
    answer = marea.request(wanted)
    if answer.outcome not in ("pending", "ignored") and answer != state.told:
        state.told = answer
        if comm.rank == 0:
            print(f"asked for {wanted}: {answer.outcome}, {answer.ranks}", file=sys.stderr)

    comm.Sendrecv(u[1], left, recvbuf=u[-1], source=right)
    comm.Sendrecv(u[-2], right, recvbuf=u[0], source=left)
    rod = u[:, :cells].reshape(-1)
    inner = rod[cells:-cells]
    relaxed = 0.5 * inner + 0.25 * (rod[cells - 1 : -cells - 1] + rod[cells + 1 :][: len(inner)])
    u[1:-1, :cells] = relaxed.reshape(-1, cells)

parts = comm.gather(u[1:-1, 0])
if comm.rank == 0:
    rod = np.concatenate(parts)
    digest = hashlib.sha256(rod.tobytes()).hexdigest()[:16]
    print(f"mean {rod.mean():.6f} after {args.steps} steps, digest {digest}")
