"""A star cluster under its own gravity, by direct summation and the leapfrog scheme.

Each rank has the stars in one slab of space, so their number changes as they move. The result is
the same, bit for bit, on any number of ranks.
"""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stars", type=int, default=2000, help="of equal mass (default: 2000)")
parser.add_argument("--steps", type=int, default=500, help="time steps (default: 500)")
parser.add_argument("--log", default="energy.csv", help="a line each step (default: energy.csv)")
args = parser.parse_args()
if args.stars < 2:
    parser.error("--stars must be at least 2")

STAR = np.dtype([("id", int), ("x", float, 3), ("v", float, 3), ("a", float, 3)])
DT, SOFTENING, MASS = 0.01, 0.1, 1 / args.stars
comm = MPI.COMM_WORLD

# Every rank draws the whole cluster from one seed, so that it does not depend on the rank count.
rng = np.random.default_rng(1)
cluster = np.zeros(args.stars, STAR)
cluster["id"] = range(args.stars)
cluster["x"] = rng.normal(0, 0.6, (args.stars, 3))
cluster["v"] = rng.normal(0, 0.4, (args.stars, 3))
walls = np.quantile(cluster["x"][:, 0], np.arange(1, comm.size) / comm.size)


def owner(stars):
    return np.searchsorted(walls, stars["x"][:, 0])


def migrate(stars):
    owners = owner(stars)
    return np.concatenate(comm.alltoall([stars[owners == rank] for rank in range(comm.size)]))


def in_order(stars, values):
    """All ranks' values in the order of the stars, in which every sum then rounds alike."""
    whole = np.empty((args.stars, *values.shape[1:]))
    for ids, part in comm.allgather((stars["id"], values)):
        whole[ids] = part
    return whole


def pull(stars):
    """Set each star's acceleration, and give its potential."""
    others, potential = in_order(stars, stars["x"]).T.copy(), np.empty(len(stars))
    for at in range(0, len(stars), 32):
        some = stars[at : at + 32]
        apart = others - some["x"][:, :, None]
        nearness = 1 / np.sqrt((apart**2).sum(axis=1) + SOFTENING**2)
        some["a"] = MASS * (apart * (nearness * nearness * nearness)[:, None]).sum(axis=2)
        potential[at : at + 32] = -MASS * (nearness.sum(axis=1) - 1 / SOFTENING)
    return potential


def energy(stars, potential):
    return MASS / 2 * in_order(stars, (stars["v"] ** 2).sum(axis=1) + potential).sum()


mine = cluster[owner(cluster) == comm.rank]
first_energy = None if marea.resumed() else energy(mine, pull(mine))

state = marea.State(stars=marea.Records(mine, owner), first_energy=first_energy, drift=0.0)
log = marea.open(args.log, "w") if comm.rank == 0 else None
if log and not marea.resumed():
    print("time,energy", file=log)
for step in state.steps(args.steps):
    stars = state.stars
    stars["v"] += DT / 2 * stars["a"]
    stars["x"] += DT * stars["v"]
    state.stars = stars = migrate(stars)
    potential = pull(stars)
    stars["v"] += DT / 2 * stars["a"]
    total = energy(stars, potential)
    state.drift = max(state.drift, abs(total / state.first_energy - 1))
    if log:
        print(f"{(step + 1) * DT:.2f},{total:.12f}", file=log)

positions = in_order(state.stars, state.stars["x"])
if log:
    log.close()
    digest = hashlib.sha256(positions.tobytes()).hexdigest()[:16]
    print(f"energy kept within {state.drift:.1e} over {args.steps} steps, digest {digest}")
