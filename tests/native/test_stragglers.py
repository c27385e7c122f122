"""A C program in which only one rank reaches `marea_step`."""

import pytest

pytestmark = pytest.mark.slow


def test_ranks_that_pass_the_loop_by_fail_the_job(queue, toolchain):
    programs = [
        [toolchain("wheel").link("only_first.c")],
        [toolchain("openmpi").link("only_first.c"), "finalize"],
    ]
    queue.start(4)
    for job in [queue.submit("-n", 2, "--", *program) for program in programs]:
        record = queue.wait(job)
        assert record["state"] == "failed"
        assert "only rank 0 reached" in record["reason"]
        assert "rank 1 went on to wait" in queue.output(job)
