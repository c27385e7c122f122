"""The `signal` mechanism, with a program that knows nothing of marea."""

import pytest

from marea.backends.base import Abandoned, Committed, Exited, Saved
from marea.model.job import Checkpoints, JobState, Kind, Mechanism, Request

pytestmark = pytest.mark.slow

BY_SIGNAL = Request(1, 4, kind=Kind.MALLEABLE, resize_by=Mechanism.SIGNAL)
PROGRAM = """
import os, signal, sys, time
size, told = os.environ["SLURM_NTASKS"], []
if size == "3":
    sys.exit("no decomposition for 3")
open(f"waiting-{size}", "w").close()
while os.path.exists("slow-set-up"):
    time.sleep(0.01)
if os.environ["SLURM_PROCID"] == "0":
    print("on", size, "resumed", os.environ["MAREA_RESUMED"], flush=True)
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
while not (told or os.path.exists("halt") or os.path.exists("done")):
    time.sleep(0.01)
"""


def start(site, **settings):
    site.write("program.py", PROGRAM)
    script = "#!/bin/sh\nsrun sh -c 'python program.py; true'\necho after\n"
    return site.start(script=script, request=BY_SIGNAL, checkpoints=Checkpoints(**settings))


def test_no_signal_is_sent_before_the_program_catches_it(site):
    gate = site.write("slow-set-up")
    job = start(site)
    site.until((site.folder / "waiting-1").exists)
    assert "not yet ready" in site.resize(job, 2, Mechanism.SIGNAL).reason
    gate.unlink()
    site.until_resizable(job)
    assert isinstance(site.resize(job, 2, Mechanism.SIGNAL), Committed)
    site.write("done")
    assert site.wait(Exited, job).state is JobState.COMPLETED
    assert site.output(job) == "on 1 resumed 0\non 2 resumed 1\nafter\n"


def test_a_size_that_the_program_rejects_is_given_up(site):
    site.write("program.py", PROGRAM)
    job = site.start("python", "program.py", request=BY_SIGNAL)
    site.until_resizable(job)
    outcome = site.resize(job, 3, Mechanism.SIGNAL)
    assert isinstance(outcome, Abandoned)
    assert outcome.size_unfit
    site.write("done")
    assert site.wait(Exited, job).state is JobState.COMPLETED
    assert site.output(job).endswith("going back to the old size\non 1 resumed 1\n")


def test_a_job_is_suspended_by_its_stop_file_which_is_then_removed(site):
    site.write("halt")
    job = start(site, stop_file="halt")
    site.until_resizable(job)
    site.call(site.backend.checkpoint, job, 1, False)
    assert "add --stop" in site.wait(Saved, job).failure
    site.call(site.backend.checkpoint, job, 2, True)
    assert site.wait(Exited, job).state is JobState.PENDING
    assert "after" not in site.output(job)
    assert not (site.folder / "halt").exists()
