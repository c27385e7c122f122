"""Which checkpoint a job resumes from, and what happens when its input has changed."""

import pytest

from tests.live import until

pytestmark = pytest.mark.slow

SOLVER = """
import os, time, marea
mesh = open("mesh.dat").read()
state = marea.State(n=0)
for step in state.steps():
    print("step", step, flush=True)
    time.sleep(0.02)
    if os.path.exists("enough"):
        break
"""


def stop_after_some_steps(queue, job, meanwhile=lambda: None):
    until(lambda: "step 5\n" in queue.output(job))
    queue.run("drain", "node")
    queue.run("checkpoint", "--stop", job)
    queue.until(job, state="pending")
    meanwhile()
    queue.write("enough", "")
    queue.run("resume", "node")


def test_a_script_that_makes_the_same_input_again_resumes(queue):
    queue.start(1)
    queue.write("p.py", SOLVER)
    job = queue.submit(queue.write("job.sh", "#!/bin/sh\nseq 30000 >mesh.dat\nsrun python p.py\n"))
    stop_after_some_steps(queue, job)
    assert queue.wait(job)["state"] == "completed"
    assert queue.output(job).count("step 0\n") == 1


def test_a_job_whose_input_has_changed_is_held_until_the_file_is_put_back(queue):
    queue.start(1)
    queue.write("p.py", SOLVER)
    queue.write("mesh.dat", "fine")
    job = queue.submit("--wrap", "srun python p.py; touch after")
    stop_after_some_steps(queue, job, lambda: queue.write("mesh.dat", "coarse"))
    queue.until(job, lambda record: "changed" in (record["reason"] or ""), state="pending")
    queue.run("server", "stop")
    queue.start(1)
    for command in (["queue"], ["show", job], ["why", job]):
        said = " ".join(queue.run(*command).stdout.split())
        assert "mesh.dat has changed" in said
        assert f"marea release {job}" in said
    assert not (queue.folder / "after").exists()
    assert "it will go on" not in queue.output(job).partition("cannot resume")[2]
    queue.write("mesh.dat", "fine")
    queue.run("release", job)
    assert queue.wait(job)["state"] == "completed"
    assert queue.output(job).count("step 0\n") == 1


def test_a_script_whose_line_has_a_temporary_name_resumes(queue):
    queue.start(1)
    queue.write("p.py", SOLVER)
    queue.write("mesh.dat", "fine")
    job = queue.submit("--wrap", 'srun true; srun python p.py --scratch "$(mktemp -u)"')
    stop_after_some_steps(queue, job)
    assert queue.wait(job)["state"] == "completed"
    assert queue.output(job).count("step 0\n") == 1
    assert not list(queue.folder.glob("*.checkpoints"))


def test_a_script_whose_line_has_another_argument_is_held_until_it_is_released(queue):
    queue.start(1)
    queue.write("p.py", SOLVER)
    queue.write("mesh.dat", "fine")
    job = queue.submit("--wrap", "echo >>runs; srun python p.py $(wc -l <runs); touch after")
    stop_after_some_steps(queue, job)
    queue.until(job, lambda record: "is now `python p.py 2`" in (record["reason"] or ""))
    assert not (queue.folder / "after").exists()
    queue.run("release", job)
    assert queue.wait(job)["state"] == "completed"
    assert queue.output(job).count("step 0\n") == 1
