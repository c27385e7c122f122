"""Real logs, against the plain scheduler in ../shared. benchmarks/replay.py has the long ones."""

import csv
import subprocess
import sys

import pytest

from marea import study

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("log", "policy"),
    [
        *((log, policy) for log in ("KTH-SP2", "SDSC-SP2") for policy in ("fcfs", "easy")),
        ("KTH-SP2", "conservative"),
        ("SDSC-SP2", "conservative"),
        ("SDSC-BLUE", "fcfs"),
        ("SDSC-BLUE", "easy"),
    ],
)
def test_every_job_starts_when_the_reference_starts_it(shared, tmp_path, log, policy):
    (path,) = (shared / "data/swf").glob(f"{log}.swf*")
    starts = tmp_path / "starts.csv"
    command = [sys.executable, shared / "reference.py", path, policy, starts]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as reference:
        ours = {job["job_id"]: job["start"] for job in study.simulate(path, policy).jobs()}
    assert reference.returncode == 0
    rows = csv.reader(starts.read_text().splitlines())
    theirs = {int(job): int(start) for job, start in rows}
    assert len(ours) == len(theirs) > 28_000
    assert [job for job, start in theirs.items() if ours.get(job) != start][:10] == []
