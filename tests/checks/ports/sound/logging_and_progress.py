"""It logs to a file and to standard error, and reports progress by the clock."""

import logging
import sys
import time

from mpi4py import MPI
from pace import pace

import marea

comm = MPI.COMM_WORLD
state = marea.State(x=0)
log = logging.getLogger("run")
if comm.rank == 0:
    log.addHandler(logging.FileHandler("run.log", "w"))
    log.setLevel(logging.INFO)
    log.info("beginning")
began = reported = time.time()
for step in state.steps(2000):
    state.x += step
    log.info("step %d", step)
    if time.time() - reported > 0.3:
        reported = time.time()
        print(f"{reported - began:.0f} s", file=sys.stderr)
    pace()
