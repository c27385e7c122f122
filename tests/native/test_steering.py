"""Weights, timing and requests."""

import pytest

from marea.protocol import runtime as protocol
from marea.runtime.shares import weighted_starts
from tests.native.toolchains import staged

pytestmark = pytest.mark.slow

BALANCE = {protocol.BALANCE: "refine"}


@pytest.mark.parametrize("weights", [[3, 1, 2], [1, 10**6, 1], [10**6, 1, 1]])
def test_split_follows_the_weights_as_in_python(wheel, cases, weights):
    env = {protocol.WEIGHTS: ",".join(map(str, weights))}
    lines = wheel.launch(3, cases, 1, "split", env=env).stdout.splitlines()
    starts = weighted_starts(1000, weights)
    assert sorted(line for line in lines if line.startswith("rows")) == [
        f"rows {rank} {starts[rank]} {starts[rank + 1] - starts[rank]}" for rank in range(3)
    ]


def assert_rank_0_waits_for_rank_1(measured):
    """Rank 1 sleeps for 20 ms in each step."""
    waiting, sleeping = measured.compute_seconds
    assert 0.02 <= sleeping <= measured.step_seconds * 1.5
    assert waiting < 0.75 * measured.step_seconds


def test_time_in_mpi_is_not_compute_time(stage, cases):
    measured = stage.start(2, *staged(cases, 0, "slow-rank", **BALANCE)).expect(protocol.Measured)
    assert_rank_0_waits_for_rank_1(measured)
    assert measured.rows == 7


@pytest.mark.parametrize("binding", ["-DF08", "-UF08"])
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_nor_is_it_in_fortran(stage, toolchain, monkeypatch, mpi, binding):
    monkeypatch.setattr("tests.runtime.stage.MPIEXEC", toolchain(mpi).mpiexec)
    first = stage.start(2, *staged(toolchain(mpi).link("waits.F90", binding), **BALANCE))
    assert first.expect(protocol.Asked).ranks == 2
    assert_rank_0_waits_for_rank_1(first.expect(protocol.Measured))


def test_every_rank_hears_the_answer_to_a_request(stage, cases):
    first = stage.start(2, *staged(cases, 0, "asks", "once"))
    assert first.expect(protocol.Asked).ranks == 3
    first.tell(protocol.Answered(first.number, 3, "cut down", 2))
    first.expect(protocol.Left)
    assert {"rank 0 hears 2 2", "rank 1 hears 2 2"} < set(first.finish()[1].splitlines())


def test_outside_the_queue_a_request_is_ignored(wheel, cases):
    assert "rank 0 hears 4 1\n" in wheel.launch(1, cases, 9, "asks", "once").stdout


def test_the_queue_grows_an_evolving_job_that_asks(queue, cases):
    queue.start(4)
    job = queue.submit("-n", "1-4", "--evolving", "--", cases, 0, "asks")
    queue.until(job, lambda _: "rank 2 hears 1 3" in queue.output(job))
    queue.write("release", "")
    assert queue.wait(job)["resizes"][-1]["to_ranks"] == 3


def test_seeds_differ_between_ranks_and_generations_but_not_between_runs(stage, wheel, cases):
    def seeds(printed):
        return {line for line in printed.splitlines() if line.startswith("seed")}

    first = stage.start(2, *staged(cases, 0, "seed"))
    second = stage.resize(first, "handover", 2, *staged(cases, 0, "seed"))
    (stage.folder / "release").touch()
    second.finish()
    assert len(seeds(first.printed()) | seeds(second.printed().replace("\x1e", "\n"))) == 4
    assert seeds(first.printed()) == seeds(wheel.launch(2, cases, 1, "seed").stdout)
