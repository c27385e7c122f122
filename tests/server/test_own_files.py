"""A job spares the files and the lines of other jobs."""

import shutil

import pytest

pytestmark = pytest.mark.slow


def test_a_default_name_that_is_taken_is_left_alone(queue):
    queue.start(1)
    queue.wait(queue.submit("--", "echo", "first"))
    queue.run("server", "stop")
    shutil.rmtree(queue.home.folder)
    (queue.folder / "marea-1.2.out").symlink_to("nowhere")
    queue.start(1)
    job = queue.submit("--hold", "--", "echo", "second")
    assert (job, queue.show(job)["has_output"]) == (1, False)
    with queue.spawn("logs", "--follow", job) as follower:
        queue.run("release", job)
        assert follower.communicate()[0] == "second\n"
    queue.run("server", "stop")
    queue.start(1)
    queue.run("requeue", job)
    assert queue.wait(job)["output"] == str(queue.folder / "marea-1.3.out")
    assert queue.run("logs", job).stdout == "second\nsecond\n"
    assert (queue.folder / "marea-1.out").read_text() == "first\n"
    assert not (queue.folder / "nowhere").exists()

    named = queue.write("marea-2.out", "old\n")
    queue.wait(queue.submit("-o", "marea-%j.out", "--", "echo", "new"))
    assert named.read_text() == "new\n"
