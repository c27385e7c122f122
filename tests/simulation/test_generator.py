from collections import Counter
from statistics import fmean

import pytest

from marea.model.errors import InputError
from marea.model.units import DAY, HOUR
from marea.simulation.generator import generate


@pytest.fixture(scope="module")
def jobs():
    return generate(10_000, 128, load=0.7, seed=1).arrivals


def size(job):
    return job.spec.request.min_ranks


def test_the_seed_alone_decides():
    assert generate(50, 64, seed=3) == generate(50, 64, seed=3)
    assert generate(50, 64, seed=3).arrivals != generate(50, 64, seed=4).arrivals


@pytest.mark.parametrize(("cores", "largest"), [(1, 1), (2, 2), (3, 3), (100, 100), (100_000, 900)])
def test_every_job_fits_and_the_load_is_as_asked(cores, largest):
    jobs = generate(500, cores, load=0.6, largest=largest).arrivals
    assert all(1 <= size(job) <= largest for job in jobs)
    assert all(1 <= job.runtime <= job.spec.request.time_limit for job in jobs)
    assert [job.submit for job in jobs] == sorted(job.submit for job in jobs)
    work = sum(size(job) * job.runtime for job in jobs)
    assert work / (cores * jobs[-1].submit) == pytest.approx(0.6, rel=0.001)


def test_sizes_follow_the_model(jobs):
    assert fmean(size(job) == 1 for job in jobs) == pytest.approx(0.244, abs=0.015)
    assert 0.82 < fmean(size(job).bit_count() == 1 for job in jobs) < 0.9


def test_wide_jobs_are_seldom_short(jobs):
    # Nearly all of the model's short class, and none of its long one, runs under 2,000 s.
    serial = fmean(job.runtime < 2000 for job in jobs if size(job) == 1)
    assert serial == pytest.approx(0.775 * 0.955, abs=0.03)
    assert fmean(job.runtime < 2000 for job in jobs if size(job) > 100) < 0.25


def test_days_are_busier_than_nights_and_a_few_users_submit_most(jobs):
    hours = Counter(job.submit % DAY // HOUR for job in jobs)
    assert sum(hours[h] for h in range(12, 16)) > 4 * sum(hours[h] for h in range(2, 6))
    users = Counter(job.spec.user for job in jobs)
    assert users["1"] / users["4"] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("wrong", [{"jobs": 0}, {"load": float("nan")}, {"largest": 9}])
def test_a_figure_out_of_range_is_refused_by_name(wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))} is"):
        generate(**{"jobs": 5, "cores": 8} | wrong)
