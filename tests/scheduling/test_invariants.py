"""Random lives of a queue. The bench checks after every event that nothing is given twice and that
no job leaves its range; here every job must also end, and leave the books as it found them."""

import contextlib
import os
import random

import pytest
from msgspec.structs import replace

from marea.model.errors import InputError
from marea.model.job import JobState
from marea.policies.registry import PRESETS
from marea.scheduling import events
from marea.scheduling.actions import Motive
from tests.scheduling.bench import Bench, spec
from tests.scheduling.random_jobs import random_cluster, random_spec

SEEDS = int(os.environ.get("MAREA_TEST_SEEDS", "4"))


def disturb(bench, rng):
    """One thing that can happen to a live queue."""
    jobs = list(bench.engine.jobs)
    job, names = rng.choice(jobs or [0]), tuple(node.name for node in bench.cluster.nodes)
    running = rng.choice(list(bench.held) or [0])
    resizing = rng.choice(list(bench.resizing) or [0])
    low = rng.choice([1, 2, 3, 4, 8])
    happenings = [
        (25 if len(jobs) < 6 else 5, lambda: bench.queue(random_spec(rng, ranged=0.6))),
        (12, lambda: bench.tell(events.Ended(running))),
        (2, lambda: bench.tell(events.Ended(job, JobState.CANCELLED))),
        (20, lambda: bench.tell(events.Resizable(running))),
        (2, lambda: bench.tell(events.Resizable(running, ready=False))),
        (20, lambda: resizing and bench.tell(events.Resized(resizing, rng.choice([0, 1.5])))),
        (
            4,
            lambda: (
                resizing and bench.tell(events.ResizeFailed(resizing, "no", rng.random() < 0.4))
            ),
        ),
        (8, lambda: running and bench.report(running, rng.uniform(1, 2), rng.choice([None, 500]))),
        (8, lambda: bench.tell(events.Narrowed(job, low, low * rng.choice([1, 1, 4])))),
        (8, lambda: bench.tell(events.Requested(running, low))),
        (3, lambda: bench.tell(events.Unbalanced(running, 0, 0.5))),
        (6, lambda: running and move(bench, running, rng)),
        (2, lambda: bench.tell(events.Held(job))),
        (3, lambda: bench.tell(events.Released(job))),
        (2, lambda: bench.tell(events.Drained((rng.choice(names),), rng.random() < 0.5))),
        (2, lambda: job and bench.tell(events.Updated(job, longer(bench.specs[job], rng)))),
        (12, lambda: bench.advance(rng.choice([0.5, 5, 30, 400]))),
        (2, lambda: job and bench.why(job)),
        (1, lambda: bench.engine.forecast(bench.now)),
        (1, lambda: bench.engine.preview(random_spec(rng), bench.now)),
    ]
    with contextlib.suppress(InputError):
        rng.choices([act for _, act in happenings], [weight for weight, _ in happenings])[0]()


def move(bench, job, rng):
    """As a rule would, once the pass is over."""
    names = [node.name for node in bench.cluster.nodes]
    onto = rng.choice([None, rng.sample(names, rng.randint(1, len(names)))])
    bench.run_pass()
    bench.engine.plan.begin(bench.now)
    bench.engine.plan.move(bench.engine.jobs[job], Motive("a rule says so"), onto)


def longer(job_spec, rng):
    request = replace(job_spec.request, time_limit=rng.choice([30, 5000]))
    return replace(job_spec, request=request, nice=rng.choice([0, 1]))


def finish(bench):
    bench.send(events.Drained(tuple(node.name for node in bench.cluster.nodes), drained=False))
    for job in list(bench.engine.jobs):
        bench.send(events.Released(job))
    while bench.held:
        bench.end(next(iter(bench.held)))


@pytest.mark.parametrize("policy", [*PRESETS, "elastic reshape", "easy dmr", "conservative gain"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_whatever_happens_nothing_is_given_twice_and_every_job_ends(policy, seed):
    rng = random.Random(f"{policy} {seed}")
    policy, _, resizing = policy.partition(" ")
    max_age = rng.choice([300, 86400])
    bench = Bench(random_cluster(rng), policy, resizing=resizing or None, max_age=max_age)
    for _ in range(150):
        disturb(bench, rng)
        if rng.random() < 0.7:
            bench.run_pass()
    finish(bench)
    assert not bench.engine.jobs
    whole = bench.queue(spec(bench.cluster.cores, 60, memory_per_node=0))
    bench.run_pass()
    assert bench.ranks(whole) == bench.cluster.cores
