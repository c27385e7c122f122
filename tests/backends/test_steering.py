from types import SimpleNamespace as Fields
from unittest.mock import Mock

from marea.backends.supervisor.steering import Steering
from marea.model.job import Kind
from marea.protocol import runtime


def wish_of_a_supervisor(since, last=None):
    job = Mock(id=1, record=Fields(wish=last))
    job.charter.order.since, job.charter.order.spec.request.kind = since, Kind.EVOLVING
    Steering(job, Mock()).hear(Mock(size=1), runtime.Asked(generation=since, ranks=2))
    return job.publish.call_args.kwargs["wish"]


def test_an_heirs_first_request_is_not_taken_for_one_that_was_heard_before():
    second = wish_of_a_supervisor(0, last=wish_of_a_supervisor(0))
    assert wish_of_a_supervisor(since=1).number > second.number == 2
