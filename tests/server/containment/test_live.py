"""Faulty policies and files, met by a real server with real jobs."""

import time

import pytest

from marea.server.containment import watchdog
from marea.server.containment.watchdog import Stalled

POLICY = """
import sys
from marea import study
from marea.server.containment import watchdog

watchdog.OWN_POLICY_SECONDS = 3


def rank(job):
    if job.spec.name == "raises":
        return 1 / 0
    if job.spec.name == "exits":
        sys.exit(3)
    while job.spec.name == "loops":
        try:
            pass
        except Exception:
            pass
    return "text" if job.spec.name == "mixes" else 0


class Mine(study.Order):
    def key(self, plan):
        return rank


def mine(cluster):
    return study.derive(cluster, "easy", order=Mine())
"""


@pytest.fixture
def policy_file(queue, tmp_path):
    (info := tmp_path / "site/mine-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[marea.policies]\nmine = mine:mine\n")
    (file := info.parent / "mine.py").write_text(POLICY)
    queue.env["PYTHONPATH"] = str(info.parent)
    yield file
    forgive_tracebacks(queue)


def forgive_tracebacks(queue):
    """The fixture `queue` fails a test whose server has logged one."""
    queue.server_log = lambda: ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("raises", "ZeroDivisionError"),
        ("exits", "SystemExit"),
        ("loops", "did not return within"),
        ("mixes", "TypeError"),
    ],
)
def test_the_built_in_policy_takes_over_from_a_faulty_one(queue, policy_file, name, error):
    queue.start(1, policy="mine")
    queue.until(queue.submit_gated("gate"), state="running")
    jobs = [queue.submit("-J", name, "-t", 1, "--wrap", "true"), queue.submit("--wrap", "true")]
    queue.open_gate("gate")
    assert [queue.wait(job)["state"] for job in jobs] == ["completed"] * 2
    status = queue.json("server", "status")
    assert status["policy"] == "elastic"
    assert any('"mine" is switched off' in one and error in one for one in status["warnings"])
    assert "Traceback" in queue.home.log.read_text()
    assert queue.json("server", "reload")["policy"] == "mine"


@pytest.mark.slow
def test_a_policy_that_has_broken_since_the_last_start_strands_no_job(queue, policy_file):
    queue.start(1, policy="mine")
    job = queue.submit("--hold", "--wrap", "true")
    queue.kill_server()
    policy_file.write_text("def mine(cluster): raise OSError('no such table')")
    assert "no such table" in queue.refusal("server", "start")
    queue.run("release", job)
    assert queue.wait(job)["state"] == "completed"
    assert '"mine" is switched off' in " ".join(queue.json("server", "status")["warnings"])


@pytest.mark.slow
def test_a_job_folder_that_cannot_be_opened_stops_no_server(queue):
    queue.start(2)
    job = queue.submit_gated("gate")
    queue.until(job, lambda record: record["has_output"])
    queue.kill_server()
    folder = queue.home.folder / "jobs" / f"{job}.0"
    folder.rename(away := queue.folder / "away")
    for loop in (folder, folder.with_name("stray")):
        loop.symlink_to(loop)
    assert queue.wait(queue.submit("--wrap", "true"))["state"] == "completed"
    assert queue.show(job)["state"] == "running"
    folder.unlink()
    away.rename(folder)
    queue.open_gate("gate")
    assert queue.wait(job)["state"] == "completed"


@pytest.mark.slow
def test_an_application_runs_on_a_cluster_whose_nodes_sleep(queue):
    watts = "idle_watts = 50\nbusy_watts = 200\nsleep_watts = 5\nboot_seconds = 1\n"
    energy = '[energy]\nsleep_idle_nodes = true\nsleep_command = "true"\nwake_command = "true"\n'
    queue.start(f'[[nodes]]\nnames = "n[1-2]"\ncores = 1\n{watts}{energy}')
    queue.write("app.toml", 'rank = "Speed"\n')
    first = queue.submit_gated("gate")
    job = queue.submit("--application", "app.toml", "-d", f"afterany:{first}", "--", "true")
    queue.open_gate("gate")
    assert queue.wait(job)["state"] == "completed"


def test_the_watchdog_also_interrupts_a_call_that_blocks(monkeypatch):
    monkeypatch.setattr(watchdog, "TICK_SECONDS", 0.01)
    with watchdog.watchdog.installed(), pytest.raises(Stalled):
        watchdog.watchdog.call(0.05, time.sleep, 100)
