"""Energy through a live server."""

import os

import pytest

from tests.backends.meters.tree import make_zone, set_counter

pytestmark = pytest.mark.slow


def node(name="node", cores=1, **figures):
    lines = [f"{key} = {value}" for key, value in figures.items()]
    return "\n".join(["[[nodes]]", f'names = "{name}"', f"cores = {cores}", *lines, ""])


def metered(root, cores):
    return node(cores=cores) + f'[energy]\npowercap = "{root}"\n'


def test_a_job_is_charged_what_the_counters_read_across_a_wrap(queue, tmp_path):
    package = make_zone(tmp_path, "intel-rapl:0", "package-0", 990)
    dram = make_zone(tmp_path, "intel-rapl:0:0", "dram", 100)
    cores = os.cpu_count()
    queue.start(metered(tmp_path, cores))
    job = queue.submit_gated("go", "-n", cores)
    queue.until(job, state="running")
    set_counter(package, 20)
    set_counter(dram, 105)
    queue.open_gate("go")
    record = queue.until(job, state="completed")
    report = queue.json("energy", "report")
    assert (record["energy_source"], record["energy_detail"]) == ("measured", "by RAPL")
    assert record["energy_joules"] == pytest.approx(35)
    assert report["total_joules"] == pytest.approx(35)
    assert report["jobs_joules"] + report["idle_joules"] == pytest.approx(35)
    assert "measured by RAPL" in queue.run("show", job).stdout


def test_a_counter_that_cannot_be_read_leaves_the_energy_unknown(queue, tmp_path):
    package = make_zone(tmp_path, "intel-rapl:0", "package-0", 1)
    queue.start(metered(tmp_path, 1))
    still = queue.until(queue.submit("--wrap", "true"), state="completed")
    (package / "energy_uj").unlink()
    lost = queue.until(queue.submit("--wrap", "true"), state="completed")
    assert still["energy_joules"] is lost["energy_joules"] is lost["energy_source"] is None
    assert "stood still" in still["energy_detail"]
    assert f"cannot read {package}/energy_uj" in lost["energy_detail"]
    report = queue.json("energy", "report")
    assert (report["jobs_joules"], report["unknown_jobs"]) == (None, 2)


def test_without_a_meter_energy_is_estimated_and_outlasts_the_server(queue):
    queue.start(node(cores=4, idle_watts=40, busy_watts=120) + '[energy]\nmeter = "none"\n')
    job = queue.until(queue.submit("-n", 2, "-J", "nap", "--wrap", "sleep 0.2"), state="completed")
    seconds = job["ended"] - job["started"]
    assert job["energy_source"] == "estimated"
    assert job["energy_joules"] == pytest.approx(20 * seconds + 20 * job["cpu_seconds"])
    queue.run("server", "stop")
    report = queue.json("energy", "report")
    assert report["by_application"][0] == {
        "name": "nap",
        "jobs": 1,
        "joules": pytest.approx(job["energy_joules"]),
        "source": "estimated",
        "unknown_jobs": 0,
    }
    assert report["total_joules"] > 40 * (job["ended"] - report["since"])
    [profile] = queue.json("energy", "profile")
    assert (profile["runs"], profile["joules"]) == (1, pytest.approx(job["energy_joules"]))
    assert "estimated" in queue.run("history").stdout


def test_profile_runs_an_application_on_every_kind_that_can_take_it(queue):
    queue.start(
        node("a[1-2]", 2, idle_watts=10, busy_watts=20, kind='"small"')
        + node("b1", 2, idle_watts=100, busy_watts=200)
        + node("c1", 1, idle_watts=1, busy_watts=2)
        + '[energy]\nmeter = "none"\n'
    )
    done = queue.run("energy", "profile", "-c", 2, "--runs", 2, "--wrap", "true")
    assert "cannot run on the kind '1 core, 1-2 W'" in done.stderr
    profiles = {one["kind"]: one for one in queue.json("energy", "profile")}
    assert {kind: one["runs"] for kind, one in profiles.items()} == {
        "small": 2,
        "2 cores, 100-200 W": 2,
    }
    assert 10 <= profiles["small"]["watts"] <= 20
