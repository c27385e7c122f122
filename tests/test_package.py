"""The source package, and the wheel that is built from it, away from the checkout."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest

from tests.installing import ROOT, Environment, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_carries_every_file_of_the_package_and_the_examples(wheel):
    kept = run("git", "ls-files", "src/marea", "examples", cwd=ROOT).split()
    wanted = {name[4:] if name.startswith("src/") else f"marea/{name}" for name in kept}
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())
        assert not [name for name in archive.namelist() if name.endswith((".pyc", ".out"))]
    assert {Path(name).suffix for name in wanted} >= {".c", ".f90", ".js", ".html", ".service"}


def test_installed_from_the_wheel_it_runs_the_demo_and_hands_out_the_examples(wheel, tmp_path):
    home = tmp_path / "environment"
    environment = Environment(home)
    environment.install(wheel, "--no-compile")
    python, marea, packages = environment.python, environment.bin / "marea", environment.packages
    away = {"cwd": tmp_path, "env": {"PATH": os.defpath, "TMPDIR": str(tmp_path)}}
    assert run(python, "-c", "import marea; print(marea.__file__)", **away).startswith(str(home))

    run(marea, "examples", **away)
    assert (tmp_path / "examples" / "heat.f90").exists()

    demo = packages / "marea" / "examples" / "demo.toml"
    demo.write_text(re.sub(r"--(size|steps) \d+", r"--\1 40", demo.read_text()))  # to be brief
    results = json.loads(run(marea, "demo", "--json", **away))
    assert [(one["policy"], one["jobs"]) for one in results["policies"]] == [
        ("easy", 5),
        ("elastic", 5),
    ]
    assert results["same_output"]
