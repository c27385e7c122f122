"""A program's files and output end up as in an undisturbed run, however it writes them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import marea.backends.supervisor
from marea.protocol import runtime as protocol
from tests.runtime.stage import kill

pytestmark = pytest.mark.slow

SITE = Path(marea.backends.supervisor.__file__).with_name("pythonpath")
PROGRAM = """
import csv, gzip, io, logging, os, pathlib, shutil, sys, time
import numpy as np
from mpi4py import MPI
os.chdir(sys.argv[1])
first = MPI.COMM_WORLD.rank == 0
if first:
{early}
import marea
if first:
{setup}
state = marea.State(history=[])
if first:
{prologue}
for step in state.steps(int(sys.argv[2]) if sys.argv[2:] else None):
    state.history.append(step)
    if first:
{body}
    if not sys.argv[2:]:
        time.sleep(0.005)
        if MPI.COMM_WORLD.bcast(os.path.exists("../release")):
            break
if first:
{end}
"""


@pytest.fixture(autouse=True)
def launched_as_by_a_supervisor(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SITE))


def write(stage, **parts):
    """The words that run a program of these parts, each of which rank 0 alone runs."""
    indented = {
        name: textwrap.indent(textwrap.dedent(parts.get(name, "pass")), " " * depth)
        for name, depth in {"early": 4, "setup": 4, "prologue": 4, "body": 8, "end": 4}.items()
    }
    (stage.folder / "program.py").write_text(PROGRAM.format(**indented))
    (stage.folder / "job").mkdir()
    return "program.py", "job"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def finish(stage, generation):
    """Check the job's files against those of an undisturbed run, and give what that printed."""
    (stage.folder / "release").touch()
    steps = generation.expect(protocol.Left).step
    assert generation.finish()[0] == 0, generation.printed()
    (stage.folder / "plain").mkdir()
    command = [sys.executable, "program.py", "plain", str(steps)]
    printed = subprocess.check_output(command, cwd=stage.folder, text=True)
    assert contents(stage.folder / "job") == contents(stage.folder / "plain")
    return printed


def resume(stage, paused, ranks, words):
    new = stage.prepare(ranks, *words)
    assert stage.fetch(new, paused) == protocol.Filled(new.number)
    new.tell(protocol.Go(new.number))
    return new


def pass_step(stage, generation, step):
    """Let a generation run beyond `step`, and give the step that it has been seen to reach."""
    while True:
        reached = stage.pause(generation).step
        generation.tell(protocol.Continue(generation.number))
        if reached > step:
            return reached


EVERY_WAY = {
    "early": """
        early = open("early", "w")
        print("header", file=early)
        logging.basicConfig(filename="logged", level="INFO", format="%(message)s")
        logging.info("setting up")
        with open("started", "a") as file:
            print("once", file=file)
    """,
    "setup": """
        explicit = marea.open("explicit", "w")
        twin = os.dup(explicit.fileno())
        pathlib.Path("settings").write_text("g = 9.8")
        with open("table", "w") as file:
            print("step", file=file)
        assert open("table").read() == "step\\n"
    """,
    "prologue": """
        table = csv.writer(open("csv", "w", newline=""))
        table.writerow(["step", "square"])
        held = [open(mode, mode) for mode in ("a", "x", "w+")] + [pathlib.Path("path").open("w")]
        held += [io.open("wide", "w", encoding="utf-16"), io.TextIOWrapper(open("wrapped", "wb"))]
        for file in held:
            print("header", file=file)
        assert held[0].name == "a"
        again = open("again", "w")
        again.writelines(f"{each}\\n" for each in state.history)
        slots = open("slots", "wb")
        slots.truncate(100_000)
        np.savetxt("initial", [len(state.history)])
        np.savez("initial.npz", len(state.history))
        logging.info("starting")
        print("step  value")
        late = None
    """,
    "body": """
        if late is None:
            late = open("late", "w")
            print("# step", file=late)
        for file in early, explicit, again, late, *held:
            print(step, file=file)
        explicit.flush()
        os.write(twin, b".")
        table.writerow([step, step**2])
        slots.write(b"%d" % step)
        logging.info(step)
        with open("table", "a") as file:
            print(step, file=file)
        latest = open("latest", "w")
        print(step, file=latest, flush=True)
        print(step)
    """,
}


def test_files_go_on_through_every_kind_of_resize(stage):
    words = write(stage, **EVERY_WAY)
    generations = [stage.start(2, *words)]
    for mechanism, ranks in ("handover", 1), ("restart", 2):
        pass_step(stage, generations[-1], 1)
        generations.append(stage.resize(generations[-1], mechanism, ranks, *words))
    printed = finish(stage, generations[-1])
    assert "".join(each.finish()[1] for each in generations) == printed


def test_after_a_crash_no_line_comes_twice_and_what_was_cut_is_kept(stage, monkeypatch):
    (shelf := stage.folder / "shelf").mkdir()
    monkeypatch.setenv(protocol.SHELF, str(shelf))
    words = write(stage, **EVERY_WAY)
    old = stage.start(1, *words)
    pass_step(stage, old, 1)
    paused = stage.pause(old, "shelf/step-1")
    old.tell(protocol.Continue(old.number))
    crashed = stage.pause(old).step
    kill(old.process)
    with open(stage.folder / "job" / "table", "a") as table:
        table.write("another job's line\n")
    new = resume(stage, paused, 2, words)
    new.expect(protocol.Entered)
    pass_step(stage, new, crashed)
    finish(stage, new)
    [kept] = shelf.glob("cut/table.*")
    assert kept.read_text().endswith("another job's line\n")
    assert f"they are kept in {kept}" in new.printed()


@pytest.mark.parametrize("mechanism", ["handover", "restart"])
def test_a_resize_cuts_no_line_that_another_job_has_appended(stage, mechanism):
    words = write(stage, prologue="log = open('log', 'a')", body="print(step, file=log)")
    old = stage.start(1, *words)
    paused = stage.pause(old, "checkpoint" if mechanism == "restart" else None)
    with open(stage.folder / "job" / "log", "a") as log:
        log.write("theirs\n")
    resume(stage, paused, 1, words).expect(protocol.Entered)
    assert "theirs" in (stage.folder / "job" / "log").read_text()


def test_what_only_a_resumed_prologue_writes_or_prints_stays(stage):
    prologue = """
        log = open("log", "w")
        print("the same")
        print("on", MPI.COMM_WORLD.size)
        if marea.resumed():
            print("resumed", file=log, flush=True)
    """
    words = write(stage, prologue=prologue, body="print(step, file=log)")
    new = stage.resize(stage.start(1, *words), "handover", 2, *words)
    (stage.folder / "release").touch()
    assert new.finish() == (0, "on 2\n")
    lines = (stage.folder / "job" / "log").read_text().split()
    lines.remove("resumed")
    assert lines == list(map(str, range(len(lines))))


def test_a_rehearsal_cuts_nothing_back(stage, monkeypatch):
    words = write(stage, prologue="log = open('log', 'a')", body="print(step, file=log)")
    old = stage.start(1, *words)
    paused = stage.pause(old, "step-1")
    old.tell(protocol.Continue(old.number))
    stage.pause(old)
    written = (stage.folder / "job" / "log").read_text()
    monkeypatch.setenv(protocol.REHEARSAL, "1")
    (stage.folder / "release").touch()
    assert resume(stage, paused, 1, words).finish() == (0, "")
    assert (stage.folder / "job" / "log").read_text() == f"{written}{paused.step}\n"


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("pathlib.Path('out').write_text(str(MPI.COMM_WORLD.size))", "with other contents"),
        ("out = open('out', 'w'); os.fork() or os.read(os.pipe()[0], 1)", "starts a process"),
    ],
)
def test_a_setup_whose_writing_cannot_go_on_is_refused_and_harms_nothing(stage, setup, words):
    program = write(stage, setup=setup)
    old = stage.start(1, *program)
    before = contents(stage.folder / "job")
    reason = stage.fetch(stage.prepare(2, *program), stage.pause(old)).reason
    assert f"{stage.folder}/job/out" in reason
    assert words in reason
    assert contents(stage.folder / "job") == before


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"setup": "import h5py; out = h5py.File('out', 'w')"}, "is open for writing when State"),
        ({"setup": "out = gzip.open('out', 'wt')"}, "is open for writing when State"),
        ({"early": "out = os.open('out', os.O_WRONLY | os.O_CREAT)"}, "is open for writing when"),
        ({"prologue": "out = gzip.open('out', 'wt')"}, "is written through a compressed stream"),
        ({"prologue": "out = gzip.open(open('out', 'wb'), 'wt')"}, "is written through a compr"),
    ],
)
def test_a_file_that_cannot_go_on_lets_the_job_run_but_refuses_each_pause(stage, parts, words):
    old = stage.start(1, *write(stage, **parts))
    for checkpoint in None, "checkpoint":
        assert f"{stage.folder}/job/out {words}" in stage.pause(old, checkpoint).reason
    (stage.folder / "release").touch()
    assert old.finish() == (0, "")


def test_a_file_opened_before_marea_cannot_go_on_if_a_new_setup_would_be_unguarded(stage):
    old = stage.start(1, "-E", *write(stage, early="out = open('out', 'w')"))
    assert "job/out is open for writing when State" in stage.pause(old).reason


@pytest.mark.parametrize(
    "opening",
    ["h5py.File('out', 'w')", "np.memmap('out', mode='w+', shape=9)"],
)
def test_a_library_is_stopped_before_it_empties_a_file_that_the_job_was_writing(stage, opening):
    words = write(stage, setup="import h5py", prologue=f"out = {opening}")
    old = stage.start(1, *words)
    paused = stage.pause(old, "checkpoint")
    old.tell(protocol.Retire(old.number))
    old.finish()
    before = contents(stage.folder / "job")
    code, printed = resume(stage, paused, 1, words).finish()
    assert code != 0
    assert f"{stage.folder}/job/out would be emptied" in printed
    assert contents(stage.folder / "job") == before


def test_an_hdf5_file_is_whole_at_a_pause_and_one_that_the_prologue_closes_goes_on(stage):
    import h5py

    prologue = """
        held = h5py.File("held.h5", "r+" if marea.resumed() else "w")
        with h5py.File("closed.h5", "w") as file:
            file["start"] = len(state.history)
    """
    body = """
        held[str(step)] = step
        with h5py.File("closed.h5", "a") as file:
            file[str(step)] = step
    """
    words = write(stage, setup="import h5py", prologue=prologue, body=body)
    old = stage.start(1, *words)
    paused = stage.pause(old)
    with h5py.File(stage.folder / "job" / "held.h5", locking=False) as file:
        assert len(file) == paused.step
    old.tell(protocol.Continue(old.number))
    new = stage.resize(old, "handover", 1, *words)
    (stage.folder / "release").touch()
    steps = new.expect(protocol.Left).step
    assert new.finish() == (0, "")
    with h5py.File(stage.folder / "job" / "closed.h5") as file:
        assert (file["start"][()], len(file)) == (0, steps + 1)


def test_outside_the_queue_a_run_that_resumes_repeats_no_line(tmp_path):
    program = """
import os, sys, marea
log = open("log", "w")
print("header", file=log)
for step in marea.State().steps(9):
    print(step, file=log, flush=True)
    if step > 4:
        with open("late", "a") as late:
            print(step, file=late)
    if step == 2:
        marea.checkpoint()
    if step == 6 and not marea.resumed():
        os._exit(1)
"""
    environment = os.environ | {protocol.CHECKPOINT_DIR: "saved"}
    for code in 1, 0:
        run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment)
        assert run.returncode == code
    assert (tmp_path / "log").read_text().split() == ["header", *"012345678"]
    assert (tmp_path / "late").read_text().split() == [*"5678"]
    assert [kept.read_text() for kept in tmp_path.glob("saved/cut/late.*")] == ["5\n6\n"]


def test_the_guard_is_silent_while_python_tears_its_modules_down(tmp_path):
    program = """
import io, marea
class Late:
    def __del__(self, open=io.open, id=id):
        open("late", "w").write(str(id(self) > 0))
import sys, h5py
sys.late = Late()
"""
    environment = os.environ | {protocol.CHECKPOINT_DIR: "saved"}
    command = [sys.executable, "-c", program]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr, (tmp_path / "late").read_text()) == (0, "", "True")
