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


def test_a_compiled_program_gets_the_first_launcher_of_its_own_family(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", f"{tmp_path}/python")

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    def find(library):
        program = write("program", b"\x7fELF " + library)
        return launchers.find(program, f"{tmp_path}/venv:{tmp_path}/usr")

    mpich = write("venv/mpiexec", b"\x7fELF HYDRA")
    assert find(b"libmpi.so.40") == mpich
    open_mpi = write("usr/mpiexec.openmpi", b"\x7fELF libopen-pal.so.40")
    assert find(b"libmpi.so.40") == find(b"libmpi_usempif08.so.40") == open_mpi
    assert find(b"libmpi.so.12") == find(b"libm.so.6") == mpich
    sites_own = write("venv/mpiexec", b"#!/bin/sh")
    assert find(b"libmpi.so.40") == sites_own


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
