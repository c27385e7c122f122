import tomllib
from pathlib import Path

import pytest

from tests.studies import marea_json, toml

EXAMPLE = Path(__file__).parents[2] / "examples/own-policy"


@pytest.fixture
def installed(tmp_path):
    """The folders that make the example importable and announce it, as pip would leave them."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (info := tmp_path / "site/marea_selective-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, points in project["entry-points"].items()
            for name, target in points.items()
        )
    )
    return [str(EXAMPLE), str(info.parent)]


@pytest.mark.parametrize(("arrives", "longest_wait"), [(10, 1010), (500, 600)])
def test_simulated_a_job_is_protected_only_once_it_has_suffered(
    installed, tmp_path, monkeypatch, arrives, longest_wait
):
    for folder in installed:
        monkeypatch.syspath_prepend(folder)
    jobs = [
        {"ntasks": 1, "runtime": 600, "time": "10:00"},
        {"ntasks": 2, "runtime": 10, "time": "1:00"},
        {"ntasks": 1, "runtime": 1000, "time": "20:00", "at": arrives},
    ]
    workload = toml(tmp_path / "w.toml", jobs, cores=2)
    assert marea_json("simulate", workload, "--policy", "selective")["max_wait"] == longest_wait


@pytest.mark.slow
def test_live_it_lets_a_long_job_past_one_that_easy_would_protect(installed, queue):
    queue.env["PYTHONPATH"] = ":".join(installed)
    queue.start(2, policy="selective")
    queue.until(queue.submit_gated("gate", "-t", "10:00"), state="running")
    wide = queue.submit("-n", 2, "-t", "10:00", "--wrap", "true")
    long = queue.submit("-t", "60:00", "--wrap", "true")
    assert queue.wait(long)["state"] == "completed"
    assert queue.show(wide)["state"] == "pending"
    assert "core" in queue.run("why", wide).stdout
    queue.open_gate("gate")
    assert queue.wait(wide)["state"] == "completed"
