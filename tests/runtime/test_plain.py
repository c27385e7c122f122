from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from marea.runtime.plain import same


@dataclass
class Settings:
    weights: np.ndarray
    names: dict


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1.5, np.float64(1.5)),
        ({8, 16, 24}, {24, 16, 8}),
        ({"a": np.nan, "b": np.ones(2)}, {"b": np.ones(2), "a": np.nan}),
        (np.array([[np.nan, 1], [2, 3]]), np.array([[np.nan, 1], [2, 3]], order="F")),
        (Settings(np.ones(2), {"a": 1, "b": 2}), Settings(np.ones(2), {"b": 2, "a": 1})),
    ],
)
def test_equal_values_are_the_same_though_their_pickles_differ(one, other):
    assert same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (0.1 + 0.2, 0.3),
        (None, np.ones(2)),
        ([1], [1, 2]),
        ({"a": [np.ones(2)]}, {"a": [np.zeros(2)]}),
        (SimpleNamespace(a=1), SimpleNamespace(a=2)),
        (np.random.default_rng(1), np.random.default_rng(2)),
    ],
)
def test_values_that_differ_anywhere_are_not_the_same(one, other):
    assert not same(one, other)
