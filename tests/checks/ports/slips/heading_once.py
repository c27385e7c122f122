"""A flag that is left out has the heading printed once, and a class counts calls."""

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD


class Report:
    calls = 0

    def __init__(self):
        self.has_heading = False

    def line(self, step):
        type(self).calls += 1
        if comm.rank == 0 and not self.has_heading:
            print("step calls")
        self.has_heading = True
        if comm.rank == 0 and step % 500 == 0:
            print(step, self.calls)


report = Report()
for step in marea.State().steps(2000):
    report.line(step)
    pace()
