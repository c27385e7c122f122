"""A resize never silently changes a result or destroys a file."""

import shutil
import socket
import struct

import pytest

from marea.protocol import runtime as protocol
from marea.runtime import sockets
from tests.native.toolchains import staged

pytestmark = pytest.mark.slow


def result_of(steps):
    """What cases.c prints."""
    rows = range(7)
    for step in range(steps):
        rows = [(3 * cell + step) % 1000003 for cell in rows]
    return f"{steps} steps give {sum(rows)}\n"


def assert_ends_well(stage, last):
    (stage.folder / "release").touch()
    steps = last.expect(protocol.Left).step
    code, printed = last.finish()
    assert (code, printed[-len(result_of(steps)) :]) == (0, result_of(steps))
    return steps


@pytest.mark.parametrize(
    ("quirk", "message"),
    [
        ("type", "u[step % 2] has type int64 on rank 0 but float64 on rank 1"),
        ("narrow", "u[step % 2] holds numbers of 8 bytes, but its MPI type has 4"),
        ("width", "u[step % 2] has the shape * x 1 on rank 0 but * x 2 on rank 1"),
        ("halo", "u[step % 2] is 4 long on rank 0, too short for a halo of 9"),
        ("overlap", "the parts of tile on ranks 0 and 1 overlap"),
        ("gap", "the parts of tile cover only 7 of its 8 cells"),
        ("two-loops", "a program has one marea_step loop"),
    ],
)
def test_a_misuse_is_named_at_once_even_outside_the_queue(wheel, cases, quirk, message):
    done = wheel.launch(2, cases, 3, quirk, check=False)
    assert done.returncode != 0
    assert f"marea: {message}" in done.stderr
    assert "steps give" not in done.stdout


def test_outside_the_queue_it_is_a_plain_loop(wheel, cases, tmp_path):
    done = wheel.launch(3, cases, 25, "checkpoints", "fopen", cwd=tmp_path)
    assert (done.stdout, done.stderr) == (result_of(25), "")
    assert [path.name for path in tmp_path.iterdir()] == ["plain.txt"]


@pytest.mark.parametrize(
    ("quirk", "variables", "message"),
    [
        ("none", {protocol.ACTIVE: "1"}, "swap needs a Python program"),
        ("none", {protocol.CHECKPOINT_SIGNAL: "KILL"}, "no signal that can be caught"),
    ],
)
def test_what_cannot_work_in_the_queue_stops_before_any_step(
    wheel, cases, tmp_path, quirk, variables, message
):
    env = protocol.environment(f"unix:{tmp_path}/none", "token", 0, 1, resumed=False) | variables
    done = wheel.launch(1, cases, 3, quirk, env=env, cwd=tmp_path, check=False)
    assert done.returncode == 2
    assert message in done.stderr


OPEN_FILE = "plain.txt is open for writing at the first marea_step"


def test_a_file_left_open_stops_a_run_that_keeps_its_own_checkpoints(wheel, cases, tmp_path):
    env = {protocol.CHECKPOINT_DIR: "saved"}
    done = wheel.launch(1, cases, 3, "fopen", env=env, cwd=tmp_path, check=False)
    assert done.returncode == 2
    assert OPEN_FILE in done.stderr


def test_in_the_queue_a_file_left_open_refuses_each_pause(stage, cases):
    old = stage.start(2, *staged(cases, 0, "fopen"))
    assert OPEN_FILE in stage.pause(old).reason
    assert OPEN_FILE in stage.pause(old, "checkpoint").reason
    assert_ends_well(stage, old)


def test_a_world_of_the_wrong_size_takes_no_step(stage, cases):
    alone = stage.launch(1, *staged(cases, 3), told_ranks=4)
    reason = alone.expect(protocol.WrongLauncher).reason
    assert "it started 4 ranks, but the program sees a world of 1" in reason
    assert alone.finish() == (1, f"marea: {reason}\n")


def test_a_plain_value_that_differs_refuses_the_resize(stage, cases):
    old = stage.start(2, *staged(cases, 0, "differs"))
    refused = stage.pause(old)
    assert refused.reason.startswith(f"at step {refused.step}, t is a plain value, but differs")
    (stage.folder / "release").touch()
    assert old.finish()[0] == 0


@pytest.mark.parametrize(
    ("quirk", "sizes", "message"),
    [
        ("drops-rows", (1, 2), "has the shape 7 x 1 in the running job but 6 x 1 on 2 ranks"),
        ("records", (2, 1), "records has room for 5 records on rank 0 of 1, which gets 8"),
    ],
)
def test_a_size_that_cannot_hold_the_state_is_refused(stage, cases, quirk, sizes, message):
    command = staged(cases, 0, quirk)
    old, new = stage.start(sizes[0], *command), stage.prepare(sizes[1], *command)
    refused = stage.fetch(new, stage.pause(old))
    assert message in refused.reason
    assert refused.size_unfit
    new.hang_up()
    assert new.finish()[0] == 1
    old.tell(protocol.Continue(old.number))
    assert_ends_well(stage, old)


def test_an_edited_executable_refuses_resizes_until_it_is_put_back(stage, cases):
    program = stage.folder / 'my "prógram"'

    def install(tail):
        program.unlink(missing_ok=True)
        shutil.copy(cases, program)
        with open(program, "ab") as file:
            file.write(tail)

    install(b"a")
    command = staged(program, 0)
    old = stage.start(1, *command)
    install(b"b")
    new = stage.prepare(1, *command)
    assert f"{program} was edited" in stage.pause(old, "checkpoint").reason
    install(b"a")
    assert f"{program} was edited" in stage.fetch(new, stage.pause(old)).reason
    old.tell(protocol.Continue(old.number))
    assert_ends_well(stage, stage.resize(old, "handover", 2, *command))


@pytest.mark.parametrize("variables", [{}, {protocol.NETWORK: "127.0.0.1/32"}])
def test_only_a_caller_with_the_token_gets_any_data(stage, cases, variables):
    old = stage.start(1, *staged(cases, 0, **variables))
    paused = stage.pause(old)
    with sockets.connect(paused.source) as silent, sockets.connect(paused.source) as caller:
        assert len(caller.recv(16, socket.MSG_WAITALL)) == 16
        caller.sendall(struct.pack("3Q", 1, 2, 3))
        assert caller.recv(1) == b""
        # Nor does one who says nothing hold the others up.
        new = stage.prepare(2, *staged(cases, 0))
        assert stage.fetch(new, paused) == protocol.Filled(new.number)
        old.tell(protocol.Retire(old.number))
        assert old.finish()[0] == 0
        assert len(silent.recv(99, socket.MSG_WAITALL)) == 16
    new.tell(protocol.Go(new.number))
    new.expect(protocol.Entered)
    assert_ends_well(stage, new)


def test_a_host_outside_the_network_refuses(stage, cases):
    old = stage.start(1, *staged(cases, 0, **{protocol.NETWORK: "255.255.255.255/32"}))
    assert "has no address in the network" in stage.pause(old).reason
    assert_ends_well(stage, old)


def test_without_its_supervisor_the_old_generation_goes_on_and_the_new_exits(stage, cases):
    old, new = stage.start(2, *staged(cases, 0)), stage.prepare(1, *staged(cases, 0))
    assert stage.fetch(new, stage.pause(old)) == protocol.Filled(new.number)
    old.hang_up()
    new.hang_up()
    (stage.folder / "release").touch()
    assert new.finish() == (1, "")
    code, printed = old.finish()
    assert (code, printed) == (0, result_of(int(printed.split()[0])))


def test_the_first_limit_holds_and_a_field_may_depend_on_the_step(stage, cases):
    current = stage.start(1, *staged(cases, 10**6, "limit", **{protocol.LOCKSTEP: 1}))
    assert current.expect(protocol.Due).step == 1
    new = stage.prepare(2, *staged(cases, 10**6, "limit"))
    assert stage.fetch(new, stage.pause(current)) == protocol.Filled(new.number)
    new.tell(protocol.Go(new.number))
    entered = new.expect(protocol.Entered)
    assert (entered.step, entered.total_steps) == (1, 10**6 + 1)
    assert_ends_well(stage, new)
    assert "a limit of 1000001 steps, which still holds" in new.printed()


@pytest.mark.parametrize("mechanism", ["handover", "restart"])
def test_output_files_go_on(stage, cases, mechanism):
    command = staged(cases, 0, "writes")
    current = stage.start(1, *command)
    for ranks in (2, 3):
        current = stage.resize(current, mechanism, ranks, *command)
    assert_files_are_whole(stage.folder, assert_ends_well(stage, current))
    # The set-up of the first generation to have a file is the one that writes it.
    assert [int((stage.folder / f"rank-{r}.txt").read_text()) for r in range(3)] == [1, 2, 3]


def assert_files_are_whole(folder, steps):
    lines = list(map(str, range(steps)))
    assert (folder / "log.txt").read_text().split() == ["steps", *lines]
    assert (folder / "appended.txt").read_text().split() == ["-1", *lines]
    assert (folder / "lazy.txt").read_text().split() == lines
    assert (folder / "latest.txt").read_text().split() == lines[-1:]
    if steps > 33:
        assert (folder / "late.txt").read_text().split() == lines[33:]
