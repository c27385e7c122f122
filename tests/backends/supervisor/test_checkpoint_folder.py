"""Which folder is a job's, and which checkpoints belong to which launch of its script."""

import os
import time
import zlib

import pytest

from marea.backends.base import Order
from marea.backends.supervisor import rollback
from marea.backends.supervisor.checkpoint_folder import CheckpointFolder
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.launch_lines import ScriptRun, describe
from marea.model.errors import InputError
from marea.model.job import Checkpoints, JobSpec, Launch, Request
from marea.protocol.shelf import MARK, Shelf
from tests.bystanders import assert_untouched, scatter
from tests.protocol.test_shelf import save


@pytest.fixture
def attempt(tmp_path):
    """Jobs all have the id 1, and those of different servers differ in when they were submitted."""
    opened = []

    def begin(number=0, submitted=1.0, named=None, workdir=tmp_path):
        home = {"HOME": str(tmp_path / "home")}
        launch = Launch(
            workdir=str(workdir), environment=home, checkpoints=Checkpoints(folder=named)
        )
        spec = JobSpec(request=Request(), launch=launch)
        place = CheckpointFolder(Order(1, number, spec, (), None, "", submitted=submitted), None)
        opened.append(place)
        place.open(needed=False)
        return place

    yield begin
    for place in opened:
        place.close(completed=False)


def shelf_of(place, launch=""):
    return place.shelves(launch)[1]


def test_jobs_with_one_id_each_find_and_remove_only_their_own(attempt, tmp_path):
    first, second = attempt(submitted=1), attempt(submitted=2)
    assert not os.listdir(tmp_path)
    save(shelf_of(first), 5)
    assert shelf_of(second).steps() == []
    assert save(shelf_of(second), 3) == tmp_path / "marea-1.2.checkpoints" / "step-3"
    attempt(submitted=3).close(completed=True)
    assert shelf_of(attempt(1, submitted=4)).steps() == []
    second.close(completed=False)
    first.close(completed=True)
    assert shelf_of(attempt(1, submitted=2)).steps() == [3]
    assert os.listdir(tmp_path) == ["marea-1.2.checkpoints"]


def test_a_job_that_cannot_write_in_its_working_folder_saves_in_the_home_folder(attempt, tmp_path):
    (home := tmp_path / "home").mkdir()
    first = attempt(workdir="/proc")  # Not even root can write there.
    assert save(shelf_of(first), 5) == home / "marea-1.checkpoints" / "step-5"
    first.close(completed=False)
    second = attempt(1, workdir="/proc")
    assert shelf_of(second).steps() == [5]
    second.close(completed=True)
    assert not os.listdir(home)


def test_what_the_user_has_put_in_a_default_folder_outlasts_the_job(attempt):
    place = attempt()
    save(shelf_of(place), 5)
    files = scatter(place.path, steps=[1]) | scatter(place.path / "launch-00000000-1", steps=[1])
    place.close(completed=True)
    assert_untouched(files)
    assert Shelf(place.path).steps() == []


@pytest.mark.parametrize("named", [None, "kept"])
def test_a_job_does_not_resume_from_the_job_that_has_continued_it(attempt, named):
    first = attempt(named=named)
    save(shelf_of(first), 5)
    first.close(completed=False)
    second = attempt(submitted=2, named=str(first.path))
    assert shelf_of(second).steps() == [5]
    save(shelf_of(second), 9)
    second.close(completed=True)
    with pytest.raises(InputError, match="has written its own checkpoints"):
        attempt(1, named=named)


def test_a_folder_of_the_first_release_is_that_of_a_job_that_is_older(attempt, tmp_path):
    path = save(Shelf(tmp_path / "marea-1.checkpoints"), 5)
    (path / MARK).unlink()
    (path / "index").write_text('{"marea_checkpoint":1}')
    rollback.write(path, rollback.Bookmark(1, f"1 in {tmp_path}", None, 0))
    assert shelf_of(attempt(1, submitted=time.time() + 60)).steps() == []
    assert shelf_of(attempt(1)).steps() == [5]


def srun(place, line, script="", folder="/", **variables):
    context = Context(folder, variables, None, 0, 1, 2)
    run = ScriptRun(script, int(variables.get("pid", 1)), time.time() - 10)
    return place.launches.match(describe(line.split(), context, run))


def clock(seconds_ago):
    return time.strftime("%Y%m%d-%H%M%S", time.localtime(time.time() - seconds_ago))


@pytest.mark.parametrize(
    ("script", "word", "variable"),
    [
        ("$(mktemp)", lambda run: f"/tmp/tmp.abcdefghi{run}", None),
        ("$(mktemp -d work-XXXX)", lambda run: f"--to=work-abc{run}/x", None),
        ("$(date +%s)", lambda run: f"log.{int(time.time()) - run}", None),
        ("$(date +%Y%m%d-%H%M%S)", lambda run: f"run_{clock(run)}.log", None),
        ("$(uuidgen)", lambda run: f"0000000{run}-0000-0000-0000-000000000000", None),
        ("$$", lambda run: f"tag{run}", "pid"),
        ("$SLURM_NTASKS", lambda run: f"--parts={run}", "SLURM_NTASKS"),
        ("$SLURM_TMPDIR", lambda run: f"{run}/mesh", "SLURM_TMPDIR"),
    ],
)
def test_a_word_that_the_script_makes_anew_does_not_make_another_launch(
    attempt, script, word, variable
):
    def launch(run):
        place = attempt(run - 1)
        variables = {variable: str(run)} if variable else {}
        return place, srun(place, f"solve {word(run)}", script, **variables)

    place, first = launch(1)
    save(shelf_of(place, first.name), 5)
    again = launch(2)[1]
    assert (again.name, again.doubt) == (first.name, None)


@pytest.mark.parametrize("line", ["solve 2", "solve 1 --restart", "solve 20200101-120000"])
def test_any_other_word_is_put_to_the_user_once(attempt, line):
    script, place = "date; mktemp; echo $$", attempt()
    first = srun(place, "solve 1", script)
    save(shelf_of(place, first.name), 5)
    assert f"`solve 1` is now `{line}`" in srun(attempt(1), line, script).doubt
    released = srun(attempt(2), line, script)
    assert (released.name, released.doubt) == (first.name, None)


def test_the_launches_of_a_loop_keep_their_own_checkpoints(attempt):
    def run_loop(place, items):
        tag = os.urandom(5).hex()
        return [srun(place, f"solve {item} tmp.{tag}", "mktemp") for item in items]

    done, interrupted = run_loop(place := attempt(), "ab")
    for match in (done, interrupted):
        save(shelf_of(place, match.name), 5)
    place.launches.finish(done.name)
    repeated, resumed, new = run_loop(attempt(1), "abc")
    assert "begins from the start" in repeated.note
    assert repeated.name != done.name
    assert resumed.name == interrupted.name
    assert (new.note, new.doubt) == (None, None)
    assert run_loop(attempt(2), "b")[0].name == interrupted.name


def test_a_checkpoint_that_no_launch_resumed_from_is_named_and_kept(attempt):
    place = attempt()
    path = save(shelf_of(place, srun(place, "solve").name), 5)
    place = attempt(1)
    assert "begins from the start" in srun(place, "other").note
    assert place.close(completed=True) == [f"no launch resumed from {path.parent}, so it is kept"]
    assert path.exists()


def test_a_job_is_told_when_another_command_saved_what_it_resumes_from(attempt):
    def begin(submitted, *command):
        place = attempt(submitted=submitted, named="kept")
        line = describe(command, Context("/", {}, None, 0, 1, 2), ScriptRun("", None, 0))
        note = place.launches.match_command(line).note
        save(shelf_of(place), submitted)
        return note

    assert begin(1, "solve", "1") is begin(2, "solve", "1") is None
    assert "another command, `solve 1`" in begin(3, "solve", "2")


def test_a_launch_of_the_first_release_is_known_by_its_folder(attempt, tmp_path):
    name = f"launch-{zlib.crc32(repr(['/', 'solve', '1']).encode()):08x}-1"
    save(Shelf(tmp_path / "kept" / name), 5)
    assert "begins from the start" in srun(attempt(named="kept"), "solve 2").note
    assert srun(attempt(named="kept"), "solve 1").name == name
