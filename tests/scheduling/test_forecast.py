import random
from contextlib import suppress

import pytest

from marea.model.errors import InputError
from marea.scheduling.node_timeline import NodeTimeline
from tests.scheduling.bench import Bench
from tests.scheduling.random_jobs import random_cluster, random_spec


@pytest.mark.parametrize("seed", range(30))
def test_like_jobs_that_are_booked_as_one_expect_the_starts_that_each_would(seed, monkeypatch):
    rng = random.Random(seed)
    bench = Bench(random_cluster(rng), rng.choice(["fcfs", "easy", "multifactor"]))
    for _ in range(12):
        job_spec = random_spec(rng)
        with suppress(InputError):
            for _ in range(rng.randint(1, 9)):
                bench.queue(job_spec)
    bench.run_pass()
    limit = rng.choice([7, 1000])
    together = bench.engine.forecast(0, limit)
    monkeypatch.setattr(NodeTimeline, "repeat", lambda *_: 0)
    assert together == bench.engine.forecast(0, limit)
