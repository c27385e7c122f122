"""The set-up has a shell empty the log."""

import subprocess

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
if comm.rank == 0:
    subprocess.run("echo step > log.txt", shell=True, check=True)
for step in marea.State().steps(2000):
    if comm.rank == 0:
        with open("log.txt", "a") as log:
            print(step, file=log)
    pace()
