"""The mistakes that people make when they port a program, and what `verify` says of each."""

import textwrap

import pytest

from tests.verify.running import verify

pytestmark = pytest.mark.slow

HEAD = """\
import numpy as np
from mpi4py import MPI
import marea
comm = MPI.COMM_WORLD
u = np.array(marea.split(12), float)
"""


def check(folder, body, *options, sizes="1", expect=1):
    (folder / "program.py").write_text(HEAD + textwrap.dedent(body))
    return verify(folder, "-n", sizes, *options, "--", "python", "program.py", expect=expect)


def test_a_variable_left_out_is_found_at_the_step_where_it_first_matters(tmp_path):
    body = """
        state, t = marea.State(u=marea.Block(u)), 0
        for step in state.steps(60):
            t += 1
            if step >= 22:
                u += t
    """
    verdict = check(tmp_path, body, "--json")
    (finding,) = verdict["findings"]
    assert (verdict["ok"], finding["about"], finding["step"]) == (False, "state", 22)
    assert finding["message"] == "state.u[0] is 8.0, but 23.0 undisturbed"
    assert "missing from the state" in finding["cause"]


def test_a_file_begun_again_is_named_and_the_original_is_left_alone(tmp_path):
    (tmp_path / "log.txt").write_text("precious")
    body = """
        state = marea.State(u=marea.Block(u))
        with open("log.txt", "w") as log:
            for step in state.steps(3):
                print("step", step, file=log)
    """
    assert "log.txt is begun again at the resize before step 1" in check(tmp_path, body)
    assert (tmp_path / "log.txt").read_text() == "precious"
    assert {path.name for path in tmp_path.iterdir()} == {"log.txt", "program.py"}


def test_a_heading_that_each_generation_prints_is_shown(tmp_path):
    body = """
        state = marea.State(u=marea.Block(u))
        print("heading")
        for step in state.steps(3):
            print(step)
    """
    said = check(tmp_path, body)
    assert "part in step 1:\n  line 3 of the output is 'heading', but '1' undisturbed" in said
    assert "marea.resumed()" in said


def test_rounding_that_depends_on_the_size_is_told_from_a_mistake(tmp_path):
    body = """
        state = marea.State(u=marea.Block(u), total=0.0)
        for step in state.steps():
            state.total = comm.allreduce(float(u.sum()) + 1e-12)
            if step == 1:
                break
        print(state.total) if comm.rank == 0 else None
    """
    (finding, *_) = check(tmp_path, body, "--json", sizes="1-2")["findings"]
    assert 0 < finding["relative_difference"] < 1e-12
    assert "--rtol" in finding["cause"]
    check(tmp_path, body, "--rtol", "1e-12", sizes="1-2", expect=0)


def test_an_offset_that_only_balancing_would_make_wrong_is_found(tmp_path):
    body = """
        state = marea.State(u=marea.Block(u))
        for step in state.steps(3):
            u += comm.rank * 12 // comm.size + np.arange(len(u))
    """
    assert "only when marea.split is uneven" in check(tmp_path, body, sizes="2")
    check(tmp_path, body, "--even", sizes="2", expect=0)


def test_chance_is_not_blamed_on_the_resize(tmp_path):
    body = """
        state = marea.State(u=marea.Block(u))
        for step in state.steps(2):
            u += np.random.random()
    """
    assert "Two undisturbed runs differ too" in check(tmp_path, body)


def test_a_refused_resize_is_passed_on(tmp_path):
    body = """
        state = marea.State(u=marea.Block(np.zeros(7 // comm.size)))
        for step in state.steps(2):
            pass
    """
    said = check(tmp_path, body, sizes="1-2")
    assert "the resize to 2 ranks before step 1 was refused" in said
    assert "state.u has the global shape" in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["true"], "made no marea.State"),
        (["sh", "-c", "echo no input >&2; exit 4"], "exited with code 4\n    no input"),
        (["no-such-program"], "is not found"),
        (["mpiexec", "true"], "leave out mpiexec"),
        (["--rtol", "nan", "true"], "from 0 up"),
        (["--ignore", "(", "true"], "no regular expression"),
        (["-n", "5-7", "--sizes", "pow2", "true"], "allows no size"),
    ],
)
def test_what_cannot_be_verified_is_bad_input(tmp_path, words, cause):
    assert cause in verify(tmp_path, *words, expect=2)
