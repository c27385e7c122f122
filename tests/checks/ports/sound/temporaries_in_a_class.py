"""A solver keeps each step's temporaries as attributes, and rebinds its state."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


class Solver:
    def __init__(self):
        self.u, self.t = np.array(marea.split(12), float), 0

    def advance(self):
        self.k1 = np.floor(self.u / 1000) + 1
        self.local_largest = self.k1.max()
        self.largest = comm.allreduce(self.local_largest, MPI.MAX)
        self.u = self.u + self.k1 + self.largest % 2
        self.t += 1


def main():
    solver = Solver()
    for _ in marea.track(solver, u=marea.Block(solver.u), t=solver.t).steps(2000):
        solver.advance()
        pace()
    total = comm.reduce(solver.u.sum())
    if comm.rank == 0:
        print(total, solver.t, solver.largest)


main()
