import pytest

from marea import study
from tests.studies import marea_json, swf


@pytest.fixture
def log(tmp_path):
    return swf(tmp_path / "log.swf")


def test_a_result_agrees_with_the_command(log):
    result = study.simulate(log, "fcfs", cores=5, backfill="easy")
    assert marea_json("simulate", log, "--policy", "fcfs", "--cores", 5, "--backfill", "easy") == {
        **result.summary,
        "skipped_reasons": result.skipped_reasons,
        "repairs": result.repairs,
        "notes": result.notes,
    }


def test_results_go_straight_into_data_frames(log):
    pandas = pytest.importorskip("pandas")
    results = study.compare(log, ["fcfs", "easy"])
    summary = pandas.DataFrame(result.summary for result in results).set_index("policy")
    jobs = pandas.DataFrame(results[1].jobs())
    assert summary.max_wait.to_dict() == {"fcfs": 130, "easy": 90}
    assert jobs.start.tolist() == [0, 100, 20]
    assert jobs.wait.mean() == summary.mean_wait["easy"]


def test_a_generated_workload_can_be_replayed_again_and_again():
    workload = study.generate(60, cores=16, seed=3)
    first, again = (study.simulate(workload, malleable=0.5, seed=1) for _ in range(2))
    assert first.jobs() == again.jobs()
    assert first.notes == again.notes == workload.notes
    assert first.summary["resizes"]


def test_a_function_is_a_policy_and_sees_what_authors_are_promised(log):
    seen = {}

    class NarrowestFirst(study.Order):
        def key(self, plan):
            def cores(job):
                facts = job.since, job.cores, job.time_limit, job.spec.user, plan.total_cores
                seen[job.id] = facts
                return job.cores

            return cores

    def narrowest(cluster):
        return study.derive(cluster, "fcfs", order=NarrowestFirst())

    result = study.simulate(log, narrowest)
    assert result.summary["policy"] == "narrowest"
    assert [job["start"] for job in result.jobs()] == [0, 100, 20]
    assert seen[2] == (10, 4, 60, "8", 4)


def test_mistakes_are_named(log, tmp_path):
    with pytest.raises(TypeError, match="did you mean malleable"):
        study.simulate(log, maleable=1)
    with pytest.raises(TypeError, match="a list of names"):
        study.compare(log, "easy")
    with pytest.raises(study.InputError, match="gave a NoneType"):
        study.simulate(log, lambda cluster: None)
    with pytest.raises(study.InputError, match="set it in your function"):
        study.simulate(log, lambda cluster: study.derive(cluster, "easy"), order="arrival")
    with pytest.raises(study.InputError, match="one `compare`"):
        study.write_report([study.simulate(log), study.simulate(log)], tmp_path / "r.html")


class ById(study.Order):
    def key(self, plan):
        return lambda job: job.id


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ({"policy": ById()}, "a function that returns"),
        ({"policy": ById}, "a function that returns"),
        ({"policy": ["easy"]}, "a policy is a name"),
        ({"order": ById()}, "goes into `derive`"),
        ({"policy": lambda cluster: study.derive(cluster, "easy", order=ById)}, r"write ById\(\)"),
    ],
)
def test_an_own_order_in_the_wrong_place_is_told_the_right_one(arguments, cure):
    with pytest.raises(TypeError, match=cure):
        study.simulate(study.generate(5, cores=4), **arguments)
