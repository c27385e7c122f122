import pytest

from marea.model.cluster import Cluster
from marea.model.units import GIB, HOUR
from tests.scheduling.bench import Bench, nodes, spec

CLUSTER = Cluster(nodes(2, 4, memory=8 * GIB, gpus=(("k20m", 2),)), licenses={"ansys": 2})


@pytest.mark.parametrize(
    ("held", "asked", "need", "cure"),
    [
        ({"ranks": 6}, {"ranks": 4}, "4 cores", "-n 2"),
        (
            {"ranks": 2, "ranks_per_node": 1, "memory_per_node": 6 * GIB},
            {"memory_per_node": 4 * GIB},
            "4G of memory",
            "--mem 2048M",
        ),
        (
            {"ranks": 2, "ranks_per_node": 1, "gpus_per_node": 1},
            {"gpus_per_node": 2},
            "2 GPUs",
            "--gres gpu:1",
        ),
        (
            {"ranks": 2, "ranks_per_node": 1},
            {"cores_per_rank": 4},
            "its cores together on 1 node",
            "-c 3",
        ),
        ({"ranks": 1}, {"ranks": 8, "min_nodes": 2}, "8 cores", "-N 1 -n 4"),
        ({"licenses": (("ansys", 2),)}, {"licenses": (("ansys", 1),)}, "1 ansys licence", None),
    ],
)
def test_why_names_what_is_short_who_holds_it_and_what_would_start_now(held, asked, need, cure):
    bench = Bench(CLUSTER, "elastic")
    bench.submit(limit=HOUR, user="bo", **held)
    why = bench.why(bench.submit(limit=HOUR, **asked))
    assert need in why
    assert "held by job 1 (bo, 1 h left)" in why
    assert "expected to start in 1 h" in why
    assert f"would start now with {cure}." in why if cure else "would start now" not in why


def test_why_names_the_job_that_a_start_would_delay_and_the_limit_that_would_not():
    bench = Bench(CLUSTER)
    bench.submit(6, HOUR), bench.submit(8, HOUR)
    job = bench.submit(2, 2 * HOUR)
    why = bench.why(job)
    assert "job 2 is ahead of it" in why
    assert "would delay job 2" in why
    assert "would start now with -t 01:00:00" in why
    assert bench.submit(2, HOUR) in bench.starts


def test_why_gives_the_parts_of_the_priority():
    bench = Bench(4, "multifactor", max_age=100)
    bench.submit(4, user="bo")
    job = bench.submit(1)
    bench.advance(10)
    assert "Its priority is 11.25: 0.75 for size + 0.5 for age + 10 for fair-share." in bench.why(
        job
    )


def test_every_waiting_job_has_a_reason_and_the_first_thousand_an_expected_start():
    bench = Bench(1, "multifactor")
    for _ in range(1200):
        bench.queue(spec(1, 60))
    bench.run_pass()
    outlooks = list(bench.engine.forecast(0).values())
    assert [one.reason for one in outlooks] == ["resources"] + ["priority"] * 1198
    assert [one.expected_start for one in outlooks] == [*range(60, 60_001, 60)] + [None] * 199
