"""The simulator against ../shared/reference.py: the same start times, in less CPU time.

Usage: python -m benchmarks.replay [LOG:POLICY ...]
"""

import compileall
import csv
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import marea
from benchmarks.figures import figure, shared_folder

# The most CPU time allowed, against the reference's; None where only the starts are checked.
CASES = {
    "KTH-SP2:easy": 2.0,
    "SDSC-BLUE:easy": 1.0,
    "RICC:easy": 0.5,
    "SDSC-BLUE:conservative": 0.5,
    "SDSC-BLUE:fcfs": None,
    "KTH-SP2:fcfs": None,
    "KTH-SP2:conservative": None,
    "SDSC-SP2:fcfs": None,
    "SDSC-SP2:easy": None,
    "SDSC-SP2:conservative": None,
}
REPEAT_UNDER = 15
"""CPU seconds. A case this quick is run three times, in turn, and the least of each is taken."""


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def find_log(name):
    return next((shared_folder() / "data" / "swf").glob(f"{name}.swf*"))


def simulate(log, policy, *more):
    return cpu_seconds("-m", "marea", "simulate", log, "--policy", policy, "--json", *more)


def compare(name, policy, most, scratch):
    log, reference = find_log(name), shared_folder() / "reference.py"
    theirs = [cpu_seconds(reference, log, policy, scratch / "reference.csv")]
    ours = [simulate(log, policy, "--jobs-csv", scratch / "marea.csv")]
    with (scratch / "reference.csv").open() as left, (scratch / "marea.csv").open() as right:
        expected = {job: float(start) for job, start in csv.reader(left)}
        found = {row["job_id"]: float(row["start"]) for row in csv.DictReader(right)}
    wrong = sum(expected.get(job) != found.get(job) for job in expected | found)
    detail = f"of {len(expected):,}"
    figure(f"{name}, {policy}: start times that differ", wrong, at_most=0, detail=detail)
    if most is None:
        return
    # A long case is timed once, as above, when both sides also write a row for each job.
    if theirs[0] < REPEAT_UNDER:
        pairs = [(cpu_seconds(reference, log, policy), simulate(log, policy)) for _ in range(3)]
        theirs, ours = zip(*pairs, strict=True)
    figure(
        f"{name}, {policy}: CPU time against the reference",
        min(ours) / min(theirs),
        "×",
        at_most=most,
        detail=f"{min(ours):.2f} s against {min(theirs):.2f} s",
    )


def main():
    compileall.compile_dir(Path(marea.__file__).parent, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as scratch:
        for case in sys.argv[1:] or CASES:
            compare(*case.split(":"), CASES.get(case), Path(scratch))


if __name__ == "__main__":
    main()
