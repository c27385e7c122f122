"""Sharing out a lease's joules. `sacct` is a script here, since it needs a site's database."""

import asyncio
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from marea.model.allocation import Share
from marea.model.cluster import Cluster, Node
from marea.model.job import JobSpec, JobState
from marea.model.leases import Ask, Lease
from marea.server import lease_energy
from marea.server.job import Job, Run
from marea.server.metering import Metering
from marea.server.store import Store


def account(tmp_path, monkeypatch, sacct):
    """A lease of two nodes, of which one goes back half way, and one job on the other."""
    (tmp_path / "sacct").write_text(f"#!/bin/sh\n{sacct}\n")
    (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(lease_energy, "WAITS", (0, 0))
    store, spec = Store(tmp_path / "store"), JobSpec(program="app")
    allocation = (Share("n1", 2, 2),)
    job = Job(1, store.add_spec(spec), 0, 0, spec, state=JobState.COMPLETED, ended=160)
    job.run = Run(100, "all", None, allocation)
    job.take(allocation, 100)
    job.let_go(160)
    store.save(job)
    lease = Lease("tag", Ask("all", (), 2, 2, 60, 60), 0, id="7", nodes=("n1", "n2"), started=100)
    queue = SimpleNamespace(
        store=store,
        optional_note=store.note,
        faults=SimpleNamespace(contained=nullcontext),
        active={},
        engine=SimpleNamespace(cluster=Cluster((Node("n1", 4), Node("n2", 4)))),
        leasing=SimpleNamespace(book=SimpleNamespace(leases={"tag": lease})),
        now=lambda: 200,
        running=list,
        save=store.save,
        tell=lambda event: None,
        call_pass=lambda: None,
    )

    async def run():
        metering = queue.metering = Metering(queue)
        metering.adopt()
        metering.before_actions(150)
        lease.nodes, lease.ended = ("n1",), 200
        metering.before_actions(200)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(run())
    return store.job(1).energy, queue.metering


def test_a_job_is_charged_its_core_seconds_of_the_lease_and_teaches_a_profile(
    tmp_path, monkeypatch
):
    listing = "JobID|ReqCPUFreq|ElapsedRaw|ConsumedEnergyRaw\n7|Unknown|100|6000\n7.0|0|99|5900"
    energy, metering = account(tmp_path, monkeypatch, f"echo '{listing}'")
    assert (energy.joules, energy.source, energy.detail) == (1200, "measured", "by Slurm")
    assert metering.books.measured_rest == 4800
    assert metering.profiles.get("app", "4 cores", None).joules == 1200


@pytest.mark.parametrize(
    ("sacct", "cause"),
    [
        ("echo 'JobID|ConsumedEnergyRaw\n7|0'", "Slurm recorded no energy"),
        ("echo 'Slurm accounting storage is disabled' >&2; exit 1", "storage is disabled"),
    ],
)
def test_without_a_figure_the_energy_is_unknown_with_the_cause(tmp_path, monkeypatch, sacct, cause):
    energy, metering = account(tmp_path, monkeypatch, sacct)
    assert energy.joules is None
    assert cause in energy.detail
    assert not list(metering.profiles)
