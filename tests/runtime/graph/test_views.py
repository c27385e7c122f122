"""Finding the arrays that share memory with another, without comparing every pair."""

import random

import numpy as np

from marea.runtime.graph.views import Regions, lies_within


def random_view(chance, whole):
    def axis(size):
        start = chance.randrange(size)
        return slice(start, start + chance.choice([1, 1, 2, size]), chance.choice([1, 1, 2, 3]))

    host = chance.choice([whole, whole.reshape(12, 60), whole.reshape(6, 10, 12), whole[5:]])
    view = host[tuple(map(axis, host.shape))]
    return chance.choice([view, view.T, view[::-1]])


def test_it_finds_what_a_comparison_of_every_pair_does():
    chance, wholes = random.Random(0), [np.zeros(720), np.zeros(720, np.int16)]
    arrays = [random_view(chance, chance.choice(wholes)) for _ in range(300)]
    regions = Regions(dict(enumerate(arrays[:200])))
    for array in arrays:
        shared = [key for key, other in enumerate(arrays[:200]) if np.shares_memory(array, other)]
        assert sorted(regions.sharing(array)) == shared
        assert regions.encloses(array) == any(lies_within(array, other) for other in arrays[:200])


def test_each_column_of_a_matrix_is_compared_with_few_others(monkeypatch):
    columns, compared = list(np.zeros((8, 500)).T), []
    regions = Regions(dict(enumerate(columns)))
    monkeypatch.setattr(np, "shares_memory", lambda one, other: compared.append(1) or one is other)
    assert [list(regions.sharing(each)) for each in columns] == [[key] for key in range(500)]
    assert len(compared) <= 2 * len(columns)
