"""The files that a compiled program opens with its language's own calls."""

import pytest

from marea.protocol import runtime as protocol
from tests.native.toolchains import PROGRAMS, run

pytestmark = pytest.mark.slow


@pytest.fixture(params=["c", "f90"])
def resume(request, toolchain, tmp_path):
    """The program has died once, and this function runs it again."""
    tools = toolchain("wheel" if request.param == "c" else "mpich")
    program = tools.link(PROGRAMS / f"plain_files.{request.param}")
    (tmp_path / "input").write_text("1\n")
    (tmp_path / "progress").write_text("none\n")
    options = {"env": {protocol.CHECKPOINT_DIR: "saved"}, "cwd": tmp_path}
    assert run(program, check=False, **options).returncode == 1
    return lambda: run(program, **options).stderr


def test_what_the_steps_have_appended_does_not_come_twice(resume, tmp_path):
    (tmp_path / "input").write_text("1\n")
    assert "warning" not in resume()
    assert (tmp_path / "log").read_text().split() == list("123456789")


def test_an_edit_of_the_input_is_noticed(resume, tmp_path):
    (tmp_path / "input").write_text("2\n")
    assert f"{tmp_path / 'input'} has changed since the checkpoint" in resume()
