"""The recipes for GROMACS and LAMMPS in a live queue, and the energies that they record."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.examples.mpis import variables

EXAMPLES = Path(__file__).parents[2] / "examples"


class Gromacs:
    name, program = "gromacs", "gmx_mpi"
    resumes = "continuing from step"

    def shorten(self, folder, steps):
        path = folder / "argon.mdp"
        path.write_text(re.sub(r"(?m)^nsteps.*", f"nsteps = {steps}", path.read_text()))

    def potential(self, folder):
        """For each step that it has recorded, in the order of its file."""
        command = ["gmx", "-quiet", "energy", "-f", "argon.edr", "-o", "out.xvg", "-xvg", "none"]
        subprocess.run(command, cwd=folder, input=b"Potential\n", capture_output=True, check=True)
        return [(round(time / 0.005), energy) for time, energy in np.loadtxt(folder / "out.xvg")]


class Lammps:
    name, program = "lammps", "lmp"
    resumes = "Reading restart file"

    def shorten(self, folder, steps):
        path = folder / "melt.lmp"
        path.write_text(path.read_text().replace("index 20000", f"index {steps}"))

    def potential(self, folder):
        """A resumed run prints its first step again."""
        rows = re.findall(r"(?m)^ +(\d+) +\S+ +(\S+)(?: +\S+){3} *$", (folder / "out").read_text())
        return list({int(step): float(energy) for step, energy in rows}.items())


def run(queue, recipe, steps, sizes):
    """Its record and its energies, after it has been on as many of `sizes` as it had time for."""
    if not shutil.which(recipe.program):
        pytest.skip(f"Debian's {recipe.name} is not installed")
    folder = queue.folder / f"{recipe.name}-{steps}-{'-'.join(map(str, sizes))}"
    shutil.copytree(EXAMPLES / recipe.name, folder)
    recipe.shorten(folder, steps)
    env = variables("Open MPI", queue.folder)
    job = queue.submit("--hold", "-D", folder, "-o", "out", folder / "job.sh", env=env)
    queue.run("resize", job, sizes[0])
    queue.run("release", job)
    queue.until(job, state="running")
    for size in sizes[1:]:
        queue.run("resize", job, size, "--wait", expect=None)
    record = queue.wait(job)
    assert record["state"] == "completed", queue.output(job)
    return record, recipe.potential(folder)


def compare(queue, recipe, steps, sizes=(1, 2, 1)):
    """A resized run's record, its number of steps, and the energies of it and of two others."""
    record, resized = run(queue, recipe, steps, sizes)
    # Nothing can hold an unmodified program back, so on a fast machine it gets more to do.
    while len(record["resizes"]) < len(sizes) - 1:
        assert all("ended" in each["reason"] for each in record["failed_resizes"]), record
        steps *= 2
        record, resized = run(queue, recipe, steps, sizes)
    one, other = (run(queue, recipe, steps, [size])[1] for size in sizes[:2])
    return record, steps, resized, one, other


def distance(one, other):
    """The root mean square of the differences between two runs' energies."""
    assert [step for step, _ in one] == [step for step, _ in other]
    return float(np.sqrt(np.mean((np.array(one)[:, 1] - np.array(other)[:, 1]) ** 2)))
