"""The checks together with the other mechanisms, with checkpoints, and later in a job's life."""

import json
import textwrap

import pytest

from tests.checks.trying import HEAD, PORTS, Port, write_port
from tests.live import until

pytestmark = pytest.mark.slow

CLOCK_LEFT_OUT = """
    t, state = 0.0, marea.State(x=0)
    for step in state.steps(2000):
        state.x += 1
        t += 0.5
        if comm.bcast(os.path.exists("../crash")):
            os.remove("../crash")
            os._exit(3)
        pace()
    if comm.rank == 0:
        print(state.x, t)
"""
VELOCITY_LEFT_OUT = """
    x = np.array(marea.split(12), float)
    v = np.zeros_like(x)
    for step in marea.State(x=marea.Block(x)).steps(2000):
        v += marea.split(12)
        x += v
        if step == 3:
            marea.checkpoint()
        if comm.bcast(os.path.exists("../crash")):
            if comm.rank == 0:
                os.remove("../crash")
            os._exit(3)
        pace()
    total = comm.reduce(x.sum())
    if comm.rank == 0:
        print(total)
"""


def crash(port):
    (port.queue.folder.parent / "crash").touch()
    return port.queue.until(port.job, lambda record: record["recoveries"])["recoveries"][0]


def test_a_slip_is_reported_although_no_resize_is_ordered(queue):
    port = Port(queue, PORTS / "slips" / "swapped_buffers.py")
    until(lambda: "keeps its size" in port.errors(), port.errors)
    assert not port.finish_as_if_undisturbed()["failed_resizes"]


def test_an_expert_can_skip_the_checks(queue):
    port = Port(queue, PORTS / "slips" / "half_step_again.py", "--no-checks")
    assert port.resize(2)
    assert port.finish()["state"] == "completed"
    assert float(queue.output(port.job)) == 12 * 2001


def test_a_restart_carries_a_forgotten_variable(queue):
    port = Port(queue, write_port(queue, CLOCK_LEFT_OUT), "--resize-by", "restart")
    assert port.resize(2), port.errors()
    assert port.resize(1), port.errors()
    port.finish_as_if_undisturbed()


def test_a_sound_program_is_swapped_with_the_checks_on(queue):
    heat = PORTS.parents[2] / "examples" / "heat_swap.py"
    program = f"""
        import runpy
        steps, sys.argv[1:] = marea.State.steps, ["--size", "12", "--steps", "2000"]
        marea.State.steps = lambda *given: (step for step in steps(*given) if not pace())
        runpy.run_path({str(heat)!r}, run_name="__main__")
    """
    port = Port(queue, write_port(queue, program), "--resize-by", "swap")
    for ranks in (2, 3, 1):
        assert port.resize(ranks), port.errors()
    port.finish_as_if_undisturbed()


def test_a_swap_is_refused_if_the_spares_would_miss_a_variable(queue):
    program = """
        marea.on_resize(lambda comm: None)
        t = 0.0
        for step in marea.State().steps(2000):
            t += 0.5
            pace()
        print(t)
    """
    port = Port(queue, write_port(queue, program), "--resize-by", "swap")
    assert not port.resize(2)
    assert "t would be lost" in port.errors()
    port.finish_as_if_undisturbed()


@pytest.mark.parametrize("cells", [12, 1_000_000])
def test_a_variable_that_begins_to_change_after_the_check_is_found_too(queue, cells):
    program = f"""
        late, state = np.zeros(len(marea.split({cells}))), marea.State(x=0)
        for step in state.steps(2000):
            if comm.bcast(os.path.exists("../begin")):
                late[1] += 1 + comm.rank
                open("../begun", "w").close()
            pace()
        print(late.sum())
    """
    port = Port(queue, write_port(queue, program))
    assert port.resize(2), port.errors()
    (queue.folder.parent / "begin").touch()
    until((queue.folder.parent / "begun").exists)
    assert not port.resize(3)
    assert "late would be lost" in port.errors()
    assert port.finish()["state"] == "completed"


def test_a_layout_that_is_wrong_only_at_a_later_size_is_refused_there(queue):
    program = """
        cells = np.arange(12.0)
        u = (cells[comm.rank :: 3] if comm.size == 3 else cells[marea.split(12)]).copy()
        for step in marea.State(u=marea.Block(u)).steps(2000):
            u += 1
            pace()
    """
    port = Port(queue, write_port(queue, program))
    assert port.resize(2), port.errors()
    assert not port.resize(3)
    assert "the resize to 3 ranks was refused: state.u is not split as" in port.errors()
    assert "state.u is not split as" in queue.show(port.job)["reason"]
    assert port.resize(1), port.errors()
    assert queue.show(port.job)["reason"] is None
    port.finish_as_if_undisturbed()


def test_a_job_that_turns_out_wrong_after_a_resize_fails(queue):
    program = """
        state = marea.State(events=0)
        for step in state.steps(2000):
            state.events += 1 + (step == 1999) * comm.rank
            pace()
    """
    port = Port(queue, write_port(queue, program), "--retries", 2)
    assert port.resize(2), port.errors()
    record = port.finish()
    assert (record["state"], record["recoveries"]) == ("failed", [])
    assert "its result cannot be trusted: state.events was copied to every rank" in record["reason"]


def test_a_program_that_has_passed_is_not_rehearsed_again_until_it_is_edited(queue):
    program = write_port(
        queue,
        """
        if "MAREA_REHEARSAL" in os.environ and os.path.exists("../forbidden"):
            sys.exit("RuntimeError: rehearsed")
        for step in marea.State().steps(2000):
            pace()
        """,
    )
    first = Port(queue, program)
    assert first.resize(2), first.errors()
    first.finish()
    (queue.folder.parent / "forbidden").touch()
    second = Port(queue, program)
    assert second.resize(2), second.errors()
    second.finish()
    program.write_text(program.read_text() + "# edited\n")
    third = Port(queue, program)
    assert not third.resize(2)
    assert "RuntimeError: rehearsed" in third.errors()


def test_a_rehearsal_submits_no_job(queue):
    program = """
        import subprocess
        for step in marea.State().steps(2000):
            if "MAREA_REHEARSAL" in os.environ:
                subprocess.run(["marea", "submit", "--wrap", "true"])
            pace()
    """
    port = Port(queue, write_port(queue, program))
    assert port.resize(2), port.errors()
    assert queue.submit("--wrap", "true") == port.job + 1


def test_a_checkpoint_carries_a_forgotten_variable(queue):
    port = Port(queue, write_port(queue, CLOCK_LEFT_OUT), "-n", 1, "--checkpoint-to", "../saved")
    queue.until(port.job, lambda record: record["step"])
    queue.run("checkpoint", port.job)
    assert crash(port)["step"] > 0
    port.finish_as_if_undisturbed()


def test_a_job_begins_again_rather_than_resume_without_an_array(queue):
    options = "-n", 2, "--checkpoint-to", "../saved", "--retries", 1
    port = Port(queue, write_port(queue, VELOCITY_LEFT_OUT), *options)
    until(lambda: "no checkpoint: v would be lost" in port.errors(), port.errors)
    assert crash(port)["step"] is None
    assert port.finish()["state"] == "completed"
    assert float(queue.output(port.job)) == 66 * (1 + 2000 * 2001 / 2)


def test_a_checkpoint_of_ranks_own_counts_resumes_only_at_its_own_size(queue):
    program = """
        state = marea.State(samples=0)
        for step in state.steps(2000):
            state.samples += len(marea.split(100))
            pace()
        total = comm.reduce(state.samples)
        if comm.rank == 0:
            print(total)
    """
    path, saving = write_port(queue, program), ("--checkpoint-to", "../saved")
    first = Port(queue, path, "-n", 1, *saving)
    queue.until(first.job, lambda record: record["step"])
    queue.run("checkpoint", first.job)
    queue.run("cancel", first.job)
    first.finish()
    options = *saving, "--", "python", path
    wider = queue.wait(queue.submit("-n", 2, *options, env={"PYTHONPATH": str(PORTS)}))
    assert wider["state"] == "failed"
    assert "might not give the right result: state.samples is given as a plain" in wider["reason"]
    same = queue.wait(queue.submit("-n", 1, *options, env={"PYTHONPATH": str(PORTS)}))
    assert queue.output(same["id"]).splitlines()[-1] == "200000"


def test_the_variables_of_an_installed_program_are_checked_too(queue):
    package = queue.folder.parent / "site-packages" / "solver"
    package.mkdir(parents=True)
    loop = textwrap.indent(textwrap.dedent(VELOCITY_LEFT_OUT), "    ")
    (package / "__init__.py").write_text(f"{HEAD}def main():{loop}".replace("== 3", "< 0"))
    program = f"sys.path.append({str(package.parent)!r}); import solver; solver.main()"
    port = Port(queue, write_port(queue, program))
    assert not port.resize(2)
    assert "main().v would be lost" in port.errors()


def test_a_key_that_a_step_has_removed_does_not_come_back(queue):
    program = """
        pending = {"first": 1, "last": 2}
        for step in marea.State().steps(2000):
            pending.pop("first" if step == 0 else "none", None)
            pace()
        if comm.rank == 0:
            print(pending)
    """
    port = Port(queue, write_port(queue, program))
    assert not port.resize(2)
    assert "pending['first'] would be lost" in port.errors()
    port.finish_as_if_undisturbed()


def await_check(port):
    port.queue.until(port.job, trust="known")


def test_a_set_up_that_clears_files_spares_those_that_came_after_its_check(queue):
    program = """
        if comm.rank == 0:
            os.system("rm -f frame-*")
        for step in marea.State().steps(2000):
            if comm.rank == 0 and os.path.exists("../begin"):
                os.rename("../begin", "frame-0")
            pace()
    """
    port = Port(queue, write_port(queue, program))
    await_check(port)
    (queue.folder.parent / "begin").touch()
    until((queue.folder / "frame-0").exists)
    assert port.resize(2), port.errors()
    assert (queue.folder / "frame-0").exists()


def test_the_best_so_far_is_carried_although_it_looks_like_scratch(queue):
    program = """
        state = marea.State(w=np.zeros(2000), best=1e9, turned=False)
        best_w = None
        for step in state.steps(2000):
            state.turned = state.turned or comm.bcast(os.path.exists("../turn"))
            state.w += -1 if state.turned else 1
            if -state.w[0] < state.best:
                state.best, best_w = -state.w[0], state.w.copy()
            if state.turned:
                open("../turned", "w").close()
            pace()
        assert best_w[0] == -state.best
    """
    port = Port(queue, write_port(queue, program))
    await_check(port)
    (queue.folder.parent / "turn").touch()
    until((queue.folder.parent / "turned").exists)
    assert port.resize(2), port.errors()
    assert port.finish()["state"] == "completed", port.errors()


def test_a_checkpoint_does_not_clear_a_late_count_of_each_ranks_own_for_resizing(queue):
    program = """
        mine, hits = len(marea.split(600)), 0
        for step in marea.State().steps(2000):
            if comm.bcast(os.path.exists("../begin")):
                hits += mine
                open("../begun", "w").close()
            pace()
        print(hits)
    """
    port = Port(queue, write_port(queue, program))
    await_check(port)
    (queue.folder.parent / "begin").touch()
    until((queue.folder.parent / "begun").exists)
    queue.run("checkpoint", port.job)
    assert not port.resize(2)
    assert "hits would be lost" in port.errors()


def test_a_fault_that_two_ranks_hide_is_found_on_the_way_to_three(queue):
    program = """
        u = np.array(marea.split(12), float) ** 2
        right, left = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        for step in marea.State(u=marea.Block(u)).steps(2000):
            u[:] = np.r_[comm.sendrecv(u[-1], right, source=left), u[:-1]]
            pace()
        parts = comm.gather(u)
        if comm.rank == 0:
            print(np.concatenate(parts))
    """
    port = Port(queue, write_port(queue, program))
    assert port.resize(2), port.errors()
    assert not port.resize(3)
    assert "state.u comes out otherwise on 3 ranks than on 2" in port.errors()
    assert port.resize(1), port.errors()
    port.finish_as_if_undisturbed()


def test_a_checkpoint_whose_check_was_cut_short_resumes_under_cover(queue):
    program = """
        if "MAREA_REHEARSAL" in os.environ:
            time.sleep(600)
        os.system("echo head > log.txt")
        busy = 0.0
        for step in marea.State().steps(30):
            began = time.perf_counter()
            os.system(f"echo {step} >> log.txt")
            busy += time.perf_counter() - began
            if step == 2:
                marea.checkpoint()
            while step == 3 and os.path.exists(os.environ.get("SLOW", "")):
                pace()
    """
    path, options = write_port(queue, program), ("-n", 1, "--checkpoint-to", "../saved")
    first = Port(queue, path, *options)
    until((queue.folder.parent / "saved" / "step-3").exists)
    queue.run("cancel", first.job)
    queue.wait(first.job)
    again = queue.submit(*options, "--", "python", path, env={"PYTHONPATH": str(PORTS)})
    assert queue.wait(again)["state"] == "completed", queue.output(again)
    assert "resuming at step 3" in queue.output(again)
    assert (queue.folder / "log.txt").read_text().split()[:4] == ["head", "0", "1", "2"]


def test_a_long_check_gives_way_to_a_checkpoint(queue):
    program = """
        state = marea.State(history=[])
        for step in state.steps():
            if step == 0:
                state.history.append(1)
            pace()
    """
    port = Port(queue, write_port(queue, program))
    queue.until(port.job, trust="checking")
    queue.run("checkpoint", port.job)
    # Had the early check waited to its end, the history would count as watched from then on.
    record = json.loads((queue.home.folder / "jobs" / f"{port.job}.0" / "record.json").read_text())
    assert json.loads(record["clearances"][0]["findings"])["counted"] == []


def test_a_library_that_asks_whether_its_cache_has_a_file_gets_the_true_answer(queue):
    """The form compiler of FEniCSx does so, and compiles only what it has just created."""
    library = queue.folder.parent / "site-packages"
    library.mkdir()
    (library / "compiler.py").write_text(
        "import os\n"
        "def compile_once(path):\n"
        "    try:\n"
        "        open(path, 'x').close()\n"
        "    except FileExistsError:\n"
        "        return\n"
        "    open(path + '~', 'w').close()\n"
        "    os.replace(path + '~', path)\n"
    )
    text = f"""
    sys.path.append({str(library)!r})
    import compiler
    if comm.rank == 0:
        compiler.compile_once("form.c")
    for _ in marea.State(n=0).steps(2000):
        pace()
    """
    port = Port(queue, write_port(queue, text))
    assert port.resize(2), port.errors()
    port.finish_as_if_undisturbed()
