"""A malleable program that notes in the file `journal` what it does, and on which cores."""

import os
import sys
import time

import numpy as np
from mpi4py import MPI

import marea

steps, code = map(int, sys.argv[1:])
comm = MPI.COMM_WORLD
generation = comm.bcast(os.getpid())


def say(word, value=0):
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    line = f"{word} {os.environ['MAREA_JOB_ID']} {value} {generation} {comm.size} {cpus}\n"
    journal = os.open("journal", os.O_WRONLY | os.O_APPEND)
    os.write(journal, line.encode())
    os.close(journal)


if not marea.resumed():
    say("beat" if comm.rank else "start")
state = marea.State(u=marea.Block(np.zeros(len(marea.split(12)))))
for step in state.steps(steps):
    state.u += 1
    say("beat" if comm.rank else "step", step)
    comm.barrier()
    time.sleep(0.2 if os.path.exists("truce") else 0.04)
whole = comm.allreduce(state.u.sum()) == 12 * steps
if comm.rank == 0:
    say("exit" if whole else "spoilt", code)
comm.barrier()
sys.exit(code)
