"""A class keeps each rank's momentum beside the tracked position."""

import numpy as np
from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


class Descent:
    def __init__(self):
        self.x = np.array(marea.split(12), float)
        self.momentum = np.zeros_like(self.x)

    def advance(self):
        self.momentum = np.floor(self.momentum / 2) + 8
        self.x += self.momentum


def main():
    descent = Descent()
    for _ in marea.track(descent, x=marea.Block(descent.x)).steps(2000):
        descent.advance()
        pace()
    total = comm.reduce(descent.x.sum())
    if comm.rank == 0:
        print(total)


main()
