"""The long campaign of tests/fuzz: every reader, the server's socket and a supervisor's.

`python -m benchmarks.fuzz [SEED]`. Another seed tries other inputs.
"""

import sys

from benchmarks.figures import figure
from tests.fuzz import jobs, readers, sockets
from tests.fuzz.targets import TARGETS

ROUNDS, BATCHES, JOBS = 40, 15, 5


def main(seed=0):
    inputs = accepted = found = 0
    for name, count, results, finds in readers.campaign(TARGETS, ROUNDS, seed, every=1):
        readers.print_finds(name, finds)
        inputs, accepted, found = inputs + count, accepted + results, found + len(finds)
    detail = f"{inputs:,} inputs, of which {accepted:,} were accepted"
    figure("crashes and hangs of readers", found, at_most=0, detail=detail)

    done, finds = sockets.campaign(sockets.fuzz_requests, range(BATCHES), seed)
    detail = f"{BATCHES * sockets.BATCH:,} requests, of which {done:,} were carried out"
    figure("failures of the server", len(finds), at_most=0, detail=detail)

    resizes, finds = sockets.campaign(jobs.fuzz_job, range(JOBS), seed)
    detail = f"{JOBS * jobs.MESSAGES:,} messages, across {resizes} resizes"
    figure("failures by what a program says", len(finds), at_most=0, detail=detail)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
