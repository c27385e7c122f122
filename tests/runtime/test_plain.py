import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from marea.runtime.plain import dump, load, refill, same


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


def through_pickle(value):
    return load(dump(value))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: deque([n], maxlen=3),
        lambda n: defaultdict(list, {n: [n]}),
        lambda n: Counter({n: -n}),
        lambda n: SimpleNamespace(**{f"a{n}": n}),
        lambda n: Settings(np.full(2, n), {}),
        random.Random,
        np.random.RandomState,
        np.random.default_rng,
    ],
)
def test_the_programs_own_name_for_a_value_stays_right(make):
    made = make(1)
    assert refill(made, through_pickle(make(2))) is made
    assert dump(through_pickle(made)) == dump(through_pickle(make(2)))


def test_an_object_that_its_own_parts_point_to_arrives_whole():
    tree = Settings(np.ones(1), {})
    tree.names["parent"] = tree
    arrived = refill(Settings(np.ones(1), {}), through_pickle(tree))
    assert arrived.names["parent"] is arrived
