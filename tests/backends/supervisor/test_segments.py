"""MPI's files in /dev/shm go with the ranks that are killed, and no others do."""

import os
import re
import signal
from pathlib import Path

import pytest

from marea.backends.base import Exited
from marea.backends.supervisor import segments

pytestmark = pytest.mark.slow

PROGRAM = """
import os, signal, time
from pathlib import Path
from mpi4py import MPI

signal.signal(signal.SIGTERM, signal.SIG_DFL)
MPI.COMM_WORLD.Barrier()
Path(f"maps.{os.getpid()}").write_text(Path("/proc/self/maps").read_text())
print("ready", flush=True)
time.sleep(600)
"""


def start(site, ranks, script="srun python rank.py"):
    """The job, the ids of its ranks, and the files in /dev/shm that they have mapped."""
    site.write("rank.py", PROGRAM)
    before = set(site.folder.glob("maps.*"))
    job = site.start(script=script, ranks=ranks)
    site.until(lambda: site.output(job).count("ready") == ranks)
    notes = set(site.folder.glob("maps.*")) - before
    files = {Path(p) for n in notes for p in re.findall(r"/dev/shm/\S+$", n.read_text(), re.M)}
    assert files
    return job, [int(note.suffix[1:]) for note in notes], files


def left(files):
    return {file for file in files if file.exists()}


@pytest.mark.parametrize(
    ("ranks", "script"),
    [(1, "srun python rank.py"), (2, "srun python rank.py"), (1, "python rank.py; true")],
)
def test_a_cancelled_job_takes_its_own_along(site, ranks, script):
    job, _, files = start(site, ranks, script)
    _, _, others = start(site, 1)
    site.call(site.backend.cancel, job)
    site.wait(Exited, job)
    assert (left(files), left(others)) == (set(), others)


@pytest.mark.parametrize("number", ["TERM", "KILL"])
def test_so_does_a_launch_that_its_script_kills(site, number):
    script = f"srun python rank.py & until [ -e go ]; do sleep 0.01; done; kill -{number} $!"
    _, _, files = start(site, 2, f"{script}; sleep 600")
    site.write("go")
    site.until(lambda: not left(files))


def test_so_does_a_lone_rank_that_crashes(site):
    job, (rank,), files = start(site, 1)
    os.kill(rank, signal.SIGKILL)
    site.wait(Exited, job)
    assert not left(files)


def test_a_name_that_has_passed_to_another_file_is_left(tmp_path):
    path = tmp_path / "segment"
    path.touch()
    segments.remove([(bytes(path), path.stat().st_ino + 1)])
    assert path.exists()
    segments.remove([(bytes(path), path.stat().st_ino)])
    assert not path.exists()
