import pytest

from marea.model.cluster import Cluster, Node, Partition
from marea.model.job import JobSpec, Request
from marea.model.units import GIB, MIB
from marea.model.workload import Arrival, Workload
from marea.simulation.fitting import fit_log, peak_cores

CLUSTER = Cluster(
    (Node("a", 8, 8 * GIB), Node("b", 8, 8 * GIB), Node("g", 4, 8 * GIB, (("V100", 2),))),
    (
        Partition("cpu", ("a", "b"), default=True),
        Partition("gpu", ("g",)),
        Partition("old", ("a",), up=False),
    ),
    licenses={"Ansys": 2},
)


def on(nodes, cpus, **more):
    return Request(cpus, cpus, 60, min_nodes=nodes, max_nodes=nodes, **more)


def fit(request, cluster=CLUSTER, from_site=True):
    log = Workload("log", [Arrival(1, 0, JobSpec(request), 10)], from_site=from_site)
    fitted = fit_log(log, cluster)
    assert log.arrivals[0].spec.request is request
    return fitted.arrivals[0].spec.request, sum(fitted.repaired.values())


CPU, GPU = {"partitions": ("cpu",)}, {"partitions": ("gpu",)}


@pytest.mark.parametrize(
    ("logged", "fitted", "repairs"),
    [
        (on(2, 16), on(2, 16, **CPU), 0),
        (on(2, 32), on(2, 16, **CPU), 1),
        (on(1, 12), Request(12, 12, 60, **CPU), 1),
        (on(9, 72), on(9, 72, **CPU), 0),
        (on(1, 1, partitions=("old",)), on(1, 1, **CPU), 1),
        (
            on(1, 1, gpus_per_node=1, gpu_type="v100"),
            on(1, 1, gpus_per_node=1, gpu_type="V100", **GPU),
            0,
        ),
        (on(1, 1, gpus_per_node=1, gpu_type="k20"), on(1, 1, gpus_per_node=1, **GPU), 1),
        (on(1, 1, memory_per_node=8 * GIB + MIB), on(1, 1, memory_per_node=8 * GIB, **CPU), 0),
        (on(1, 1, licenses=(("ansys", 1), ("x", 1))), on(1, 1, licenses=(("Ansys", 1),), **CPU), 1),
    ],
)
def test_a_logged_request_is_fitted_to_the_cluster(logged, fitted, repairs):
    assert fit(logged) == (fitted, repairs)


def test_a_bare_machine_has_cores_alone():
    logged = on(2, 16, gpus_per_node=1, memory_per_node=GIB, **GPU)
    assert fit(logged, Cluster.of_cores(64)) == (Request(16, 16, 60), 0)


def test_a_workload_that_a_user_wrote_is_left_alone():
    assert fit(on(2, 32), from_site=False) == (on(2, 32), 0)


def test_the_peak_counts_an_end_before_a_start_at_the_same_instant():
    jobs = [Arrival(n, 0, JobSpec(on(1, 4)), 10, start) for n, start in enumerate((0, 5, 10, None))]
    assert peak_cores(Workload("log", jobs)) == 8
    assert peak_cores(Workload("log", jobs[3:])) is None
