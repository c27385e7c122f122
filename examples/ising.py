"""The 2-D Ising model by Metropolis Monte Carlo, with each sweep's measurements saved as HDF5.

Each rank has a tile of a periodic lattice. Random numbers belong to a sweep and a row, not to a
rank, so the result is the same, bit for bit, on any number of ranks. Needs h5py.
"""

import argparse
import hashlib
from contextlib import nullcontext

import h5py
import numpy as np
from mpi4py import MPI

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=512, help="spins along each side (default: 512)")
parser.add_argument("--steps", type=int, default=2000, help="sweeps (default: 2000)")
parser.add_argument("--temperature", type=float, default=2.0, help="critical at 2.269 (default: 2)")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--output", default="ising.h5", help="default: ising.h5")
args = parser.parse_args()

grid = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 2), periods=[True, True])
if args.size % 2 or args.size < max(grid.dims):
    parser.error(f"--size must be even, and at least {max(grid.dims)} on {grid.size} ranks")
if args.steps < 1 or args.temperature <= 0:
    parser.error("--steps and --temperature must be positive")
rows, columns = (
    range(args.size * at // places, args.size * (at + 1) // places)
    for at, places in zip(grid.coords, grid.dims, strict=True)
)
spins = np.ones((len(rows) + 2, len(columns) + 2), np.int8)
own = spins[1:-1, 1:-1]
black = np.add.outer(rows, columns) % 2 == 0
chance = np.exp(-2 * np.arange(5) / args.temperature)


def exchange_ghosts():
    for axis, lines in enumerate([spins, spins.T]):
        before, after = grid.Shift(axis, 1)
        lines[-1] = grid.sendrecv(lines[1], before, source=after)
        lines[0] = grid.sendrecv(lines[-2], after, source=before)


def alignment():
    """Each spin times the sum of its four neighbours."""
    return own * (spins[:-2, 1:-1] + spins[2:, 1:-1] + spins[1:-1, :-2] + spins[1:-1, 2:])


def uniforms(sweep):
    """This tile's part of one stream that covers the lattice row by row, sweep after sweep."""
    bits, numbers = np.random.PCG64(args.seed), np.empty(own.shape)
    bits.advance((sweep * args.size + rows.start) * args.size + columns.start)
    generator = np.random.Generator(bits)
    for row in numbers:
        generator.random(out=row)
        bits.advance(args.size - len(row))
    return numbers


state = marea.State(
    spins=marea.Tile(spins, (rows, columns), halo=1, periodic=True),
    flips=marea.Sum(0),
)
mode = "r+" if marea.resumed() else "w"
with h5py.File(args.output, mode) if grid.rank == 0 else nullcontext() as file:
    if file and not marea.resumed():
        file.attrs["temperature"] = args.temperature
        for name in ("energy", "magnetization"):
            file[name] = np.full(args.steps, np.nan)
    for sweep in state.steps(args.steps):
        numbers = uniforms(sweep)
        for colour in (black, ~black):
            flipped = colour & (numbers < chance[alignment().clip(0)])
            own[flipped] *= -1
            state.flips += int(flipped.sum())
            exchange_ghosts()
        totals = grid.reduce(np.array([-alignment().sum() / 2, own.sum()]))
        if file:
            # By index, so that a sweep that is repeated after a crash replaces its own entry.
            file["energy"][sweep], file["magnetization"][sweep] = totals / args.size**2
            file.flush()

    flips = grid.reduce(state.flips)
    if file:
        energy, order = (file[name][args.steps // 2 :] for name in ("energy", "magnetization"))
        digest = hashlib.sha256(energy.tobytes() + order.tobytes()).hexdigest()[:16]
        print(
            f"energy {energy.mean():.4f} and magnetization {abs(order).mean():.4f} a spin, "
            f"{flips} flips, digest {digest}"
        )
