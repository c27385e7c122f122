import pytest

from marea.protocol import runtime as protocol
from marea.verify.process import _surroundings

pytestmark = pytest.mark.slow

PROGRAM = """
import time
import numpy as np
from mpi4py import MPI
import marea

ring = MPI.COMM_WORLD.Create_cart([2], [True])
rows = marea.split(10)
print("rows", ring.allgather(len(rows)), flush=True)
records = marea.Records(np.zeros(1), lambda records: np.zeros(len(records), int))
for step in marea.State(r=records).steps(5):
    time.sleep(0.3 * ring.rank)
    other = 1 - ring.rank
    MPI.Request.Waitall([ring.Isend(b"x", other), ring.Irecv(bytearray(1), other)])
"""


def test_waiting_for_a_request_on_a_derived_communicator_is_not_compute(stage, monkeypatch):
    monkeypatch.setenv(protocol.BALANCE, "refine")
    monkeypatch.setenv(protocol.WEIGHTS, "7,3")
    generation = stage.start(2, "-c", PROGRAM)
    measured = generation.expect(protocol.Measured)
    waiter, worker = measured.compute_seconds
    assert waiter < worker / 2
    assert worker >= 0.3
    assert measured.rows == 10
    assert "rows [7, 3]" in generation.finish()[1]


def test_unasked_no_rows_move_under_a_program_with_an_owner_function(stage, monkeypatch):
    monkeypatch.setenv(protocol.BALANCE, "auto")
    assert stage.start(2, "-c", PROGRAM).expect(protocol.Left).step == 5


def test_verify_passes_a_users_weights_on(monkeypatch):
    monkeypatch.setenv(protocol.WEIGHTS, "1,3")
    assert _surroundings()[protocol.WEIGHTS] == "1,3"
