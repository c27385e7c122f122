from msgspec.structs import replace

from marea.energy.messages import Profiled
from marea.energy.routing import LEASE_PATIENCE
from marea.model.cluster import SchedulerSettings
from marea.model.energy import Profile, Trial
from marea.policies.assembly import build_engine
from tests.leasing import site as leasing
from tests.scheduling.bench import nodes, spec


def test_the_frugal_kind_is_leased_and_any_will_do_once_the_job_has_waited(monkeypatch):
    def by_energy(cluster, added):
        return build_engine(
            replace(cluster, scheduler=SchedulerSettings(placement="energy")), added=added
        )

    monkeypatch.setattr(leasing, "build_engine", by_energy)
    machines = nodes(2, 1, "a", features=("old",)) + nodes(2, 1, "b", features=("new",))
    site = leasing.Site(machines=machines)
    for kind, joules in (("1 core, old", 900), ("1 core, new", 300)):
        site.tell(Profiled(Profile("app", kind, None, (Trial(1, 1, 60, joules, "measured"),))))
    job = site.submit(spec(1, 600, name="app"))
    site.wait(5)
    assert [set(ask.nodes) for ask in site.asks] == [{"b1", "b2"}]
    site.wait(LEASE_PATIENCE + 5)
    assert site.engine.jobs[job].cohort.demand.request.only_nodes == ()
