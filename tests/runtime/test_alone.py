"""Checkpoints under plain `mpiexec`."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from marea.protocol.folder_lock import FolderLock
from tests.backends import walks
from tests.bystanders import assert_untouched, scatter
from tests.live import until
from tests.runtime.stage import CROWDED, MPIEXEC

pytestmark = pytest.mark.slow

ENV = os.environ | CROWDED | {"MAREA_CHECKPOINT_DIR": "saved"}


def run(folder, ranks, steps, **variables):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, walks.WALKER, str(steps)]
    return subprocess.run(command, cwd=folder, env=ENV | variables, capture_output=True, text=True)


def test_a_run_resumes_on_any_rank_count_and_passes_over_a_damaged_checkpoint(tmp_path):
    run(tmp_path, 3, 12, CHECKPOINT_AT="4")
    assert "resuming at step 5" in run(tmp_path, 1, 20, CHECKPOINT_AT="14").stderr
    (tmp_path / "saved" / "step-15" / "rank-0").unlink()
    said = run(tmp_path, 2, 30).stderr
    assert "step-15/rank-0 is damaged: it is missing" in said
    assert "resuming at step 5" in said
    assert walks.results(tmp_path) == walks.undisturbed(30)[1]
    (tmp_path / "saved" / "step-5" / "index").write_text("")
    for _ in range(2):
        assert "remove it to begin again" in run(tmp_path, 1, 30).stderr


def test_a_run_that_goes_on_in_a_copy_of_its_folder_spares_the_original(tmp_path):
    (original := tmp_path / "original").mkdir()
    run(original, 1, 12, CHECKPOINT_AT="4")
    before = walks.results(original)
    shutil.copytree(original / "saved", tmp_path / "copy" / "saved")
    assert "copy/log.txt; copy that file too" in run(tmp_path / "copy", 1, 20).stderr
    shutil.copytree(original, tmp_path / "copy", dirs_exist_ok=True)
    assert "resuming at step 5" in run(tmp_path / "copy", 1, 20).stderr
    assert walks.results(original) == before
    assert walks.results(tmp_path / "copy") == walks.undisturbed(20)[1]


def test_a_run_keeps_out_of_a_folder_in_use_and_spares_the_users_files(tmp_path):
    files = scatter(tmp_path / "saved", steps=(5, 99))
    lock = FolderLock(tmp_path / "saved", "other", "job 7")
    lock.hold()
    assert "job 7 is using it" in run(tmp_path, 1, 12).stderr
    lock.release()
    run(tmp_path, 1, 12, CHECKPOINT_AT="4")
    said = run(tmp_path, 2, 30).stderr
    assert "resuming at step 5" in said
    assert "warning" not in said
    assert walks.results(tmp_path) == walks.undisturbed(30)[1]
    assert_untouched(files)


def test_ranks_that_ask_for_a_checkpoint_in_different_steps_are_told_and_save_none(tmp_path):
    program = """
import time, marea, marea.runtime.pace, marea.runtime.saving
from mpi4py import MPI
marea.runtime.saving.PATIENCE_SECONDS = 0
marea.runtime.pace.Pace.steps_to_next_check = lambda *_: 32
rank = MPI.COMM_WORLD.rank
for step in marea.State().steps(9):
    if step == 0:
        continue
    while rank and "still waits" not in open("errors").read():
        time.sleep(0.01)
    if step == 1 + rank:
        marea.checkpoint()
"""
    with open(tmp_path / "errors", "w") as errors:
        command = [MPIEXEC, "-n", "2", sys.executable, "-m", "mpi4py", "-c", program]
        subprocess.run(command, cwd=tmp_path, env=ENV, stderr=errors, timeout=120)
    assert ", but rank " in (tmp_path / "errors").read_text()
    assert not list(tmp_path.glob("saved/step-*"))


@pytest.mark.parametrize("cause", [{"EVERY": "0.05"}, {"SIGNAL": "sigusr1"}], ids=str)
def test_a_killed_run_resumes_from_a_checkpoint_that_time_or_a_signal_caused(tmp_path, cause):
    env = ENV | {f"MAREA_CHECKPOINT_{name}": value for name, value in cause.items()}
    command = [sys.executable, walks.WALKER]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL) as program:
        try:
            until(lambda: walks.lines_logged(tmp_path))
            if "SIGNAL" in cause:
                program.send_signal(signal.SIGUSR1)
            until(lambda: list(tmp_path.glob("saved/step-*")))
        finally:
            program.kill()
    steps = walks.lines_logged(tmp_path) + 20
    assert "resuming at step" in run(tmp_path, 1, steps).stderr
    assert walks.results(tmp_path) == walks.undisturbed(steps)[1]
