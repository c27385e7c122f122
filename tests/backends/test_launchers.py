import sys

import pytest

from marea.backends import launchers
from marea.backends.launchers import Family
from marea.backends.standins.install import install


def test_the_launcher_is_sought_on_the_path_then_beside_each_python(tmp_path, monkeypatch):
    order = [tmp_path / name / "mpiexec" for name in ("path", "job", "marea")]
    for launcher in order:
        launcher.parent.mkdir()
        launcher.touch(0o755)
    install(tmp_path / "standins")
    monkeypatch.setattr(sys, "executable", f"{tmp_path}/marea/python")

    def find():
        path = f"{tmp_path}/standins:{tmp_path}/path"
        return launchers.find(f"{tmp_path}/job/python3", path)

    for launcher in order:
        assert find() == str(launcher)
        launcher.unlink()
    assert find() is None


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("HYDRA build details:", Family.MPICH),
        ("Intel(R) MPI Library for Linux* OS", Family.MPICH),
        ("mpiexec (OpenRTE) 4.1.4", Family.OPEN_MPI),
        ("mpiexec (Open MPI) 5.0.11", Family.OPEN_MPI),
        ("unknown option", None),
    ],
)
def test_a_launcher_is_known_by_its_version_text(text, family):
    assert launchers.family_of_launcher(text.encode()) == family


@pytest.mark.parametrize(
    ("names", "family"),
    [
        (b"/usr/lib/libmpich.so.12.2.2", Family.MPICH),
        (b"/venv/lib/libmpi.so.12\n", Family.MPICH),
        (b"/usr/lib/libmpi.so.40.30.4", Family.OPEN_MPI),
        (b"/usr/lib/libmpfr.so.12", None),
    ],
)
def test_a_library_is_known_by_its_name(names, family):
    assert launchers.family_of_library(names) == family
