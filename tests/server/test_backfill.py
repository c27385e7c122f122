"""Cases recorded from Slurm 22.05, on a live server."""

import pytest

pytestmark = pytest.mark.slow

SIX_NODES = '[[nodes]]\nnames = "cn[1-6]"\ncores = 4\n'


def three_jobs(queue, minutes):
    queue.start(SIX_NODES, "multifactor")
    return (
        queue.submit_gated("first", "-N4", "--exclusive", "-t5"),
        queue.submit("-N6", "--exclusive", "-t5", "--wrap", "true"),
        queue.submit("-N2", "--exclusive", f"-t{minutes}", "--nice=2000", "--wrap", "true"),
    )


def test_a_short_job_jumps_the_one_that_is_blocked(queue):
    first, wide, short = three_jobs(queue, minutes=2)
    assert queue.wait(short)["nodes"] == ["cn5", "cn6"]
    blocked = queue.show(wide)
    assert blocked["reason"] == "resources"
    assert blocked["expected_start"] == pytest.approx(queue.show(first)["started"] + 300, abs=1)


def test_a_job_that_would_delay_the_blocked_one_waits_beside_idle_nodes(queue):
    first, wide, long = three_jobs(queue, minutes=10)
    waiting = queue.show(long)
    assert waiting["reason"] == "priority"
    assert waiting["expected_start"] == pytest.approx(queue.show(first)["started"] + 600, abs=1)
    queue.open_gate("first")
    assert queue.wait(long)["started"] >= queue.wait(wide)["ended"]


def test_three_hour_long_jobs_behind_a_fourth_expect_one_two_and_three_hours(queue):
    queue.start(1)
    holder = queue.submit_gated("go", "-t", "1:00:00")
    for _ in range(3):
        queue.submit("-t", "1:00:00", "--", "true")
    running, *waiting = queue.json("queue")
    hours = [(job["expected_start"] - running["started"]) / 3600 for job in waiting]
    assert hours == pytest.approx([1, 2, 3], abs=0.001)
    trial = queue.json("submit", "--test-only", "-t", 1, "--", "true")
    assert trial["expected_start"] == pytest.approx(running["started"] + 4 * 3600, abs=1)
    assert len(queue.json("queue")) == 4
    assert f"job {holder}" in queue.run("why", waiting[0]["id"]).stdout
