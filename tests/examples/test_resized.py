"""The examples, resized by the real queue."""

from pathlib import Path

import pytest

from tests.runtime.stage import run_plain

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
HELD = ROOT / "tests" / "runtime" / "held.py"


@pytest.mark.parametrize(
    ("example", "size", "mechanism"),
    [
        ("heat.py", 37, "handover"),
        ("heat.py", 37, "restart"),
        ("heat.py", 2, "handover"),
        ("heat.py", 2, "restart"),
        ("cg.py", 150, "handover"),
    ],
)
def test_resizes_change_no_bit_of_the_result(queue, example, size, mechanism):
    program = [ROOT / "examples" / example, "--size", size, "--steps", 400]
    queue.start(4)
    options = ["-n", "1-4", "--malleable", "--resize-by", mechanism, "--hold", "--balance=off"]
    job = queue.submit(*options, "--", "python", HELD, *program)
    queue.run("resize", job, 1)
    queue.run("release", job)
    queue.until(job, state="running")
    for ranks in (2, 4, 3, 1):
        queue.run("resize", job, ranks, "--wait")
    queue.write("release", "")
    record = queue.wait(job)
    assert record["state"] == "completed"
    assert [(each["from_ranks"], each["to_ranks"]) for each in record["resizes"]] == [
        (1, 2),
        (2, 4),
        (4, 3),
        (3, 1),
    ]
    assert {each["mechanism"] for each in record["resizes"]} == {mechanism}
    assert queue.output(job) == run_plain(*program).stdout != ""
