"""Particles change owner, and a histogram of them is kept as a sum."""

from collections import Counter

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
ids = np.array(marea.split(30))


def owner(records):
    return records["x"] % 7 * comm.size // 7


def migrate(records):
    parts = [{k: v[owner(records) == r] for k, v in records.items()} for r in range(comm.size)]
    arrived = comm.alltoall(parts)
    return {name: np.concatenate([part[name] for part in arrived]) for name in records}


state = marea.State(
    particles=marea.Records({"id": ids, "x": ids * 3}, owner), seen=marea.Sum(Counter())
)
for _ in state.steps(2000):
    state.particles["x"] = (state.particles["x"] + state.particles["id"]) % 101
    state.particles = migrate(state.particles)
    state.seen.update((state.particles["x"] % 3).tolist())
    pace()
seen = comm.reduce(state.seen)
if comm.rank == 0:
    print(sorted(seen.items()))
