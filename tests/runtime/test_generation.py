"""Real MPI programs, taken through the protocol by hand."""

import textwrap

import pytest

from marea.protocol import runtime as protocol
from tests.runtime.stage import kill, run_plain

pytestmark = pytest.mark.slow

PROGRAM = """
import os, sys, time
import numpy as np
from mpi4py import MPI
import marea

comm = MPI.COMM_WORLD
rows = marea.split(7)
u = np.array(rows, float)
{setup}
for step in state.steps():
{body}
    state.u += 1
    time.sleep(0.005)
    if comm.bcast(os.path.exists("release")):
        break
assert (state.u == np.array(rows) + step + 1).all()
{end}
if comm.rank == 0:
    print("done on", comm.size)
"""


def write(stage, setup="state = marea.State(u=marea.Block(u))", body="", end=""):
    path = stage.folder / "program.py"
    body = textwrap.indent(textwrap.dedent(body), "    ")
    path.write_text(
        PROGRAM.format(setup=textwrap.dedent(setup), body=body, end=textwrap.dedent(end))
    )
    return path


def assert_ends_well(stage, generation, ranks):
    (stage.folder / "release").touch()
    generation.expect(protocol.Left)
    assert generation.finish() == (0, f"done on {ranks}\n")


@pytest.mark.parametrize("mechanism", ["handover", "restart"])
def test_every_kind_of_field_arrives_as_it_was_at_the_pause(stage, mechanism):
    program = write(
        stage,
        setup="""
        b = np.array(rows, "i2")
        history, origin, rng = [], [0], np.random.default_rng(1)
        columns = np.zeros((300, len(rows)), order="F" if comm.size == 2 else "C")
        words = set(["a", "bb", "ccc", "dddd", 8, 16, 24][:: 1 if comm.rank else -1])
        state = marea.State(
            u=marea.Block(u), p=marea.Block(b), r=marea.Block(b), c=marea.Block(columns, axis=-1),
            history=history, last=origin, rng=rng, words=words, nan=float("nan"), gone=1, self=2,
        )
        assert state.u is u and state.c is columns and marea.resumed() == (comm.size == 3)
        """,
        body="""
        history.append(rng.random())
        state.last = [step + 1]
        state.p, state.r = state.p + 2, state.r - 1
        state.c += rows
        if step == 0:
            state.late = "added"
            del state.gone
        """,
        end="""
        done = step + 1
        assert history == state.history == list(np.random.default_rng(1).random(done))
        assert (origin, state.last, state.late, state.self) == ([0], [done], "added", 2)
        assert not hasattr(state, "gone")
        assert (state.p == u + done).all() and (state.r == u - 2 * done).all()
        assert (state.c == np.array(rows) * done).all()
        """,
    )
    assert_ends_well(stage, stage.resize(stage.start(2, program), mechanism, 3, program), 3)


def test_a_handover_falls_back_on_sockets_where_memory_cannot_be_read(stage):
    program = write(
        stage,
        setup="""
        from marea.runtime import memory
        memory._libc.process_vm_readv = lambda *arguments: -1
        state = marea.State(u=marea.Block(u))
        """,
    )
    assert_ends_well(stage, stage.resize(stage.start(3, program), "handover", 2, program), 2)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("marea.Block(np.zeros(7 // comm.size))", "has the global shape (7,), but (6,) on 2 ranks"),
        (
            "marea.Block(u.astype('f8' if comm.size == 1 else 'f4'))",
            "has dtype float64, but float32 on 2 ranks",
        ),
        ("marea.Block(u + 0) if comm.size == 1 else 0", "is Block(axis=0, halo=0), but"),
    ],
    ids=["shape", "dtype", "layout"],
)
def test_a_size_at_which_a_field_does_not_fit_is_refused_and_the_job_goes_on(stage, field, words):
    program = write(stage, setup=f"state = marea.State(u=marea.Block(u), v={field})")
    old, new = stage.start(1, program), stage.prepare(2, program)
    paused = stage.pause(old)
    refused = stage.fetch(new, paused)
    assert (refused.step, refused.size_unfit) == (paused.step, True)
    assert f"state.v {words}" in refused.reason
    kill(new.process)
    old.tell(protocol.Continue(old.number))
    assert_ends_well(stage, old, 1)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("state.v = comm.rank", "state.v is 0 on rank 0 but 1 on rank 1"),
        ("state.v = lambda: 0", "state.v cannot be sent"),
        ("if comm.rank: state.v = 0", "state.v is missing"),
    ],
    ids=["differs", "unsendable", "one-sided"],
)
def test_a_plain_value_that_cannot_move_is_refused_by_name(stage, body, words):
    old = stage.start(2, write(stage, body=body))
    refused = stage.pause(old)
    assert words in refused.reason
    assert not refused.size_unfit
    assert_ends_well(stage, old, 2)


def test_a_checkpoint_that_one_size_refuses_serves_the_old_size(stage):
    setup = "state = marea.State(u=marea.Block(u), v=marea.Block(np.zeros(7 // comm.size)))"
    program = write(stage, setup=setup)
    old = stage.start(1, program)
    assert "cannot write a checkpoint" in stage.pause(old, "no/such/folder").reason
    paused = stage.pause(old, "checkpoint")
    old.tell(protocol.Retire(old.number))
    assert old.finish() == (0, "")
    assert stage.fetch(stage.prepare(2, program), paused).size_unfit
    again = stage.prepare(1, program)
    assert stage.fetch(again, paused) == protocol.Filled(again.number)
    again.tell(protocol.Go(again.number))
    assert again.expect(protocol.Entered).step == paused.step
    assert_ends_well(stage, again, 1)


def test_stale_and_withdrawn_orders_change_nothing_and_progress_is_reported(stage):
    old = stage.start(2, write(stage))
    old.tell(protocol.Pause(0, 1), protocol.Continue(0), protocol.Retire(0), protocol.Pause(7, 8))
    first, second = old.expect(protocol.Advanced), old.expect(protocol.Advanced)
    assert second.step > first.step > 0
    assert second.step_seconds >= 0.005
    assert second.total_steps is None
    assert_ends_well(stage, old, 2)


def test_without_its_supervisor_the_old_generation_goes_on_and_the_new_one_ends(stage):
    program = write(stage)
    old, new = stage.start(2, program), stage.prepare(1, program)
    assert stage.fetch(new, stage.pause(old)) == protocol.Filled(new.number)
    old.hang_up()
    new.hang_up()
    assert new.finish()[0] != 0
    (stage.folder / "release").touch()
    assert old.finish() == (0, "done on 2\n")


def test_a_new_generation_refuses_when_the_old_one_has_died(stage):
    program = write(stage)
    old, new = stage.start(1, program), stage.prepare(1, program)
    paused = stage.pause(old)
    kill(old.process)
    old.connection.recv(1)  # Returns when the rank has closed its sockets.
    assert not stage.fetch(new, paused).size_unfit


def test_every_rank_marks_the_end_of_its_setup_on_both_streams(stage):
    setup = """
        print("buffered, and with no newline", end="")
        print("warning", file=sys.stderr)
        state = marea.State(u=marea.Block(u))
    """
    program = write(stage, setup=setup)
    new = stage.resize(stage.start(1, program), "handover", 3, program)
    assert_ends_well(stage, new, 3)
    assert new.printed().count(protocol.MARK.decode()) == new.ready.marks == 6
    assert new.printed().count("buffered") == 3


def test_files_are_reported_open_and_are_closed_by_retiring(stage):
    body = """
        if comm.rank == 1 and os.path.exists("write") and "log" not in globals():
            log = open("log", "w")
            log.write("buffered")
    """
    old = stage.start(2, write(stage, body=body))
    assert not stage.pause(old).files_open
    (stage.folder / "write").touch()
    old.tell(protocol.Continue(old.number))
    assert stage.pause(old).files_open
    old.tell(protocol.Retire(old.number))
    assert old.finish() == (0, "")
    assert (stage.folder / "log").read_text() == "buffered"


def test_the_programs_own_wildcard_receive_meets_none_of_our_messages(stage):
    setup = """
        pending = comm.irecv()
        state = marea.State(u=marea.Block(u))
    """
    end = """
        comm.send("mine", 1 - comm.rank)
        assert pending.wait() == "mine"
    """
    old = stage.start(2, write(stage, setup=setup, end=end))
    stage.pause(old)
    old.tell(protocol.Continue(old.number))
    assert_ends_well(stage, old, 2)


def test_a_world_of_the_wrong_size_takes_no_step(stage):
    alone = stage.launch(1, write(stage, body="print('stepped')"), told_ranks=4)
    reason = alone.expect(protocol.WrongLauncher).reason
    assert "launcher does not match the MPI library" in reason
    code, printed = alone.finish()
    assert code == 1
    assert reason in printed
    assert "stepped" not in printed


def test_an_exception_on_one_rank_ends_all_with_its_traceback(stage):
    body = """
        if comm.rank == 1 and step == 3:
            import threading
            threading.Thread(target=threading.Event().wait).start()
            1 / 0
    """
    code, printed = stage.start(3, write(stage, body=body)).finish()
    assert code != 0
    assert "ZeroDivisionError" in printed
    assert "1 / 0" in printed


def test_slabs_that_differ_between_ranks_are_reported_when_the_state_is_made(stage):
    setup = "state = marea.State(u=marea.Block(u.astype('f4' if comm.rank else 'f8')))"
    result = run_plain(write(stage, setup=setup), ranks=2)
    assert result.returncode != 0
    assert "state.u has dtype float64 on rank 0 but float32 on rank 1" in result.stderr


def test_the_first_generations_count_of_steps_holds_with_a_warning(stage):
    program = write(stage)
    program.write_text(
        program.read_text().replace("steps()", "steps(10**6 if comm.size == 1 else 1)")
    )
    new = stage.resize(stage.start(1, program), "handover", 2, program)
    assert new.expect(protocol.Advanced).total_steps == 10**6
    (stage.folder / "release").touch()
    code, printed = new.finish()
    assert code == 0
    assert "began with steps(1000000), which still holds" in printed


def test_ranks_that_count_different_steps_fail_instead_of_hanging(stage):
    program = write(stage)
    program.write_text(program.read_text().replace("steps()", "steps(len(rows))"))
    code, printed = stage.launch(2, program).finish()
    assert code != 0
    assert "rank 0 calls steps(4) but rank 1 calls steps(3)" in printed
