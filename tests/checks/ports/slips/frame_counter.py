"""A counter that names the output files changes only in every twentieth step."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


def main():
    frame, state = 0, marea.State(x=0)
    for step in state.steps(2000):
        state.x += step
        if step % 20 == 0:
            if comm.rank == 0 and frame < 30:
                with open(f"frame-{frame}.txt", "w") as file:
                    print(state.x, file=file)
            frame += 1
        pace()


main()
