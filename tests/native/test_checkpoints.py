"""Checkpoints, in the queue and outside it."""

import os
import shutil

import pytest

from marea.protocol import folder_lock, receipts
from marea.protocol import runtime as protocol
from tests.bystanders import assert_untouched, scatter
from tests.native.test_guards import assert_ends_well, assert_files_are_whole, result_of
from tests.native.toolchains import staged

pytestmark = pytest.mark.slow


@pytest.fixture
def alone(wheel, cases, tmp_path):
    def run(ranks, *arguments, folder=tmp_path, **variables):
        env = {protocol.CHECKPOINT_DIR: "kept/here", **variables}
        return wheel.launch(ranks, cases, *arguments, env=env, cwd=folder, check=False)

    run.shelf = tmp_path / "kept" / "here"
    return run


def listed(shelf):
    return sorted(set(os.listdir(shelf)) - {folder_lock.RECORD, receipts.file_in(shelf).name})


def flip(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


def test_a_run_that_died_goes_on_at_another_size_and_to_a_higher_limit(alone, tmp_path):
    assert alone(2, 50, "checkpoints", "writes", "dies").returncode != 0
    assert listed(alone.shelf) == ["step-20", "step-30"]
    done = alone(3, 60, "writes")
    assert (done.stdout, done.returncode) == (result_of(60), 0)
    assert "resuming at step 30" in done.stderr
    assert_files_are_whole(tmp_path, 60)


def test_a_run_that_goes_on_in_a_copy_of_its_folder_spares_the_original(alone, tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    alone(1, 37, "checkpoints", "writes", folder=original)
    shutil.copytree(original / "kept", copy / "kept")
    assert "copy that file too" in alone(1, 45, "writes", folder=copy).stderr
    shutil.copytree(original, copy, dirs_exist_ok=True)
    flip(copy / "kept" / "here" / "step-30" / "index", 0)
    assert "resuming at step 20" in alone(1, 45, "writes", folder=copy).stderr
    assert_files_are_whole(original, 37)
    assert_files_are_whole(copy, 45)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(alone, tmp_path):
    alone(2, 35, "checkpoints")
    shutil.copytree(alone.shelf, tmp_path / "whole")
    for name, damage in [
        ("rank-1", lambda path: flip(path, 3)),
        ("rank-0", lambda path: os.truncate(path, 8)),
        ("rank-1", os.remove),
        ("index", lambda path: flip(path, 200)),
        ("index", lambda path: os.truncate(path, 0)),
    ]:
        shutil.copytree(tmp_path / "whole", alone.shelf, dirs_exist_ok=True)
        damage(alone.shelf / "step-30" / name)
        done = alone(1, 25)
        assert f"step-30/{name}" in done.stderr
        assert done.stdout == result_of(25)
        assert listed(alone.shelf) == ["step-20", "step-30.damaged"]
    flip(alone.shelf / "step-20" / "index", 0)
    done = alone(1, 25)
    assert (done.returncode, done.stdout) == (2, "")
    assert "remove it to begin again" in done.stderr


def test_the_users_own_files_in_the_folder_are_neither_read_nor_moved_nor_removed(alone):
    files = scatter(alone.shelf, steps=(10, 30, 99))
    assert alone(1, 35, "checkpoints").stdout == result_of(35)
    assert {"marea-step-20", "marea-step-30"} == {each.name for each in alone.shelf.glob("marea-*")}
    for name in ("marea-step-20/plot", "marea-step-30/plot", "marea-step-30.damaged/plot"):
        (alone.shelf / name).parent.mkdir(exist_ok=True)
        (alone.shelf / name).write_text(name)
        files[alone.shelf / name] = name
    flip(alone.shelf / "marea-step-30" / "index", 0)
    assert "resuming at step 20" in alone(1, 21).stderr
    assert (alone.shelf / "marea-step-30.damaged.2" / "rank-0").exists()
    done = alone(1, 55, "checkpoints")
    assert done.stdout == result_of(55)
    assert os.listdir(alone.shelf / "marea-step-20") == ["plot"]
    assert_untouched(files)


def test_a_folder_that_another_run_is_using_is_refused(alone):
    lock = folder_lock.FolderLock(alone.shelf, "other", "job 7")
    lock.hold()
    assert "job 7 is using it" in alone(1, 15, "checkpoints").stderr
    lock.release()
    assert alone(1, 15, "checkpoints").stdout == result_of(15)
    assert [owner.description.split()[0] for owner in lock.owners()] == ["job", "process"]


def test_a_failed_write_warns_and_costs_no_checkpoint(alone):
    alone(1, 15, "checkpoints")
    done = alone(2, 35, "checkpoints", "full")
    assert "no checkpoint was written at step 20: cannot write" in done.stderr
    assert (done.stdout, listed(alone.shelf)) == (result_of(35), ["step-10"])


def test_a_signal_or_a_period_asks_for_one(alone):
    alone(2, 5, "signals", **{protocol.CHECKPOINT_SIGNAL: "sigusr1"})
    assert listed(alone.shelf) == ["step-1"]
    alone(1, 3, **{protocol.CHECKPOINT_EVERY: "1e-9"})
    assert listed(alone.shelf) == ["step-1", "step-2"]
    assert "give seconds" in alone(1, 3, **{protocol.CHECKPOINT_EVERY: "10m"}).stderr


def test_in_the_queue_the_program_asks_and_the_supervisor_says_where(stage, cases):
    old = stage.start(2, *staged(cases, 0, "checkpoints"))
    assert old.expect(protocol.Due).step == 10
    folder = stage.folder / 'a "b"\t\\ñ'
    old.tell(protocol.Pause(old.number, -1, str(folder), mark=True, goes_on=True))
    paused = old.expect(protocol.Paused)
    assert (paused.resize, paused.step, paused.source, paused.marks) == (-1, 10, str(folder), 4)
    old.tell(protocol.Retire(old.number))
    flip(folder / "rank-1", 0)
    refused = stage.fetch(stage.prepare(1, *staged(cases, 0)), paused)
    assert refused.damaged
    assert refused.reason == f"the checkpoint file {folder}/rank-1 is damaged"
    flip(folder / "rank-1", 0)
    new = stage.prepare(3, *staged(cases, 0))
    assert stage.fetch(new, paused) == protocol.Filled(new.number)
    new.tell(protocol.Go(new.number))
    assert new.expect(protocol.Entered).step == 10
    assert_ends_well(stage, new)


def test_the_queue_resumes_a_job_whose_rank_died(queue, cases):
    queue.start(2)
    quirks = "checkpoints", "writes", "dies"
    job = queue.submit("-n", 2, "--checkpoint-every", "1:00:00", "--", cases, 50, *quirks)
    assert queue.wait(job)["state"] == "completed", queue.output(job)
    assert queue.output(job).endswith(result_of(50))
    assert_files_are_whole(queue.folder, 50)


def test_a_program_that_a_script_calls_directly_says_that_it_will_not_be_saved(alone):
    in_a_job = {"MAREA_JOB_LAUNCHES": "somewhere", "PBS_WALLTIME": "60"}
    assert "will not be saved" not in alone(1, 5, **in_a_job).stderr
    assert "will not be saved" in alone(1, 5, **in_a_job, MAREA_CHECKPOINT_DIR="").stderr
