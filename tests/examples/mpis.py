"""The variables that put a Python program under the wheel's MPICH, or under Debian's Open MPI."""

import os
import shutil
import sys
from pathlib import Path

import pytest

MPIS = ("MPICH", "Open MPI")


def variables(mpi, scratch):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if mpi == "MPICH":
        return {"PATH": path}
    if not (launcher := shutil.which("mpiexec.openmpi")):
        pytest.skip("Debian's openmpi-bin is not installed")
    front = scratch / "open-mpi"
    front.mkdir(exist_ok=True)
    if not (front / "mpiexec").exists():
        (front / "mpiexec").symlink_to(launcher)
    # Whoever has two MPIs installed must tell mpi4py which of them to load.
    return {"PATH": f"{front}{os.pathsep}{path}", "MPI4PY_LIBMPI": "libmpi.so.40"}
