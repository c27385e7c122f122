"""Unmodified GROMACS and LAMMPS, grown and shrunk by the real queue."""

import pytest

from tests.examples import recipes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("recipe", "steps"), [(recipes.Gromacs(), 5000), (recipes.Lammps(), 5000)], ids=["gmx", "lmp"]
)
def test_a_resized_run_is_as_near_to_an_undisturbed_one_as_another_size_is(queue, recipe, steps):
    queue.start(4)
    record, steps, resized, one, other = recipes.compare(queue, recipe, steps)
    assert [(each["to_ranks"], each["mechanism"]) for each in record["resizes"]] == [
        (2, "signal"),
        (1, "signal"),
    ]
    assert queue.output(record["id"]).count(recipe.resumes) == 2
    assert [step for step, _ in resized] == list(range(0, steps + 1, 100))
    # The motion is chaotic, so both distances are samples of the same thermal noise.
    assert recipes.distance(resized, one) <= 2 * recipes.distance(other, one)
