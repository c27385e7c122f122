"""Groundwater flow: a SciPy sparse system, solved by preconditioned conjugate gradients.

The solver is a class that knows nothing of marea; `marea.track` names what it must keep. Only the
first generation assembles the matrix. The result is the same on any number of ranks.
"""

import argparse
import hashlib

import numpy as np
from mpi4py import MPI
from scipy import sparse

import marea

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=80, help="cells along each edge (default: 80)")
parser.add_argument("--steps", type=int, default=5000, help="most iterations (default: 5000)")
parser.add_argument("--tolerance", type=float, default=1e-10, help="of the relative residual")
parser.add_argument("--output", metavar="FILE.npy", help="where to save the solution")
args = parser.parse_args()
if args.size < 1:
    parser.error("--size must be at least 1")

comm = MPI.COMM_WORLD
n = args.size**3
rows = marea.split(n)
counts = comm.allgather(len(rows))


def assemble():
    """These rows of steady flow through a cube of layered rock, drained on every face."""
    cells = np.arange(rows.start, rows.stop)
    matrix = sparse.csr_array((len(rows), n))
    for stride in (1, args.size, args.size**2):
        for side in (-1, 1):
            inside = np.isin(cells // stride % args.size + side, range(args.size))
            others = np.where(inside, cells + side * stride, cells)
            conductance = 2 / (resistance(cells) + resistance(others))
            for values, columns in ((conductance, cells), (-conductance * inside, others)):
                matrix += sparse.csr_array((values, (cells - rows.start, columns)), matrix.shape)
    return matrix


def resistance(cells):
    return 10.0 ** (cells // args.size**2 // 4 % 4)


def gathered(part):
    whole = np.empty(n)
    comm.Allgatherv(part, [whole, counts])
    return whole


def dot(a, b):
    """Summed whole, so that no split changes a rounding."""
    return float(gathered(a * b).sum())


class Solver:
    def __init__(self, matrix):
        self.matrix = matrix
        self.x, self.r, self.p = np.zeros(len(rows)), np.ones(len(rows)), np.zeros(len(rows))
        self.rho, self.residual, self.iterations = 1.0, 1.0, 0

    def iterate(self, diagonal):
        z = self.r / diagonal
        previous, self.rho = self.rho, dot(self.r, z)
        self.p = z + self.rho / previous * self.p
        q = self.matrix @ gathered(self.p)
        alpha = self.rho / dot(self.p, q)
        self.x += alpha * self.p
        self.r -= alpha * q
        self.residual = (dot(self.r, self.r) / n) ** 0.5
        self.iterations += 1


solver = Solver(sparse.csr_array((len(rows), n)) if marea.resumed() else assemble())
state = marea.track(
    solver,
    matrix=marea.SparseRows(solver.matrix),
    x=marea.Block(solver.x),
    r=marea.Block(solver.r),
    p=marea.Block(solver.p),
    rho=solver.rho,
    residual=solver.residual,
    iterations=solver.iterations,
)
diagonal = solver.matrix.diagonal(rows.start)  # Derived from the state, so made after it.
for _ in state.steps(args.steps):
    solver.iterate(diagonal)
    if solver.residual <= args.tolerance:
        break

x = gathered(solver.x)
if comm.rank == 0:
    digest = hashlib.sha256(x.tobytes()).hexdigest()[:16]
    print(
        f"relative residual {solver.residual:.3e} after {solver.iterations} iterations, "
        f"digest {digest}"
    )
    if args.output:
        np.save(args.output, x)
