"""What the checks know of well-known libraries."""

import sys
from types import ModuleType

from marea.runtime.checks import objects, ownership


def test_a_progress_bar_is_no_code_of_the_user_wherever_it_is_installed(tmp_path, monkeypatch):
    tqdm = ModuleType("tqdm")
    tqdm.__path__ = [str(tmp_path / "tqdm")]
    monkeypatch.setitem(sys.modules, "tqdm", tqdm)
    assert not ownership.is_users_code(compile("", tmp_path / "tqdm" / "std.py", "exec"))
    assert ownership.is_users_code(compile("", tmp_path / "solver.py", "exec"))


def test_the_clock_of_a_petsc_time_stepper_is_a_variable():
    clock = {"time": 1.5, "time_step": 0.5, "step_number": 3}
    stepper = type("TS", (), {"__module__": "petsc4py.PETSc", **clock})()
    assert objects.named_parts(stepper) == [(f".{name}", it) for name, it in clock.items()]
