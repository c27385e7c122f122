import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marea.checks.comparison import added, agree, same_numbers
from marea.protocol.evidence import Role
from marea.runtime.checks import objects
from marea.runtime.checks.tally import PERIOD, Tally


def fingerprint(array, *axes):
    tally = Tally()
    tally.add_array(array, axes)
    return tally.fingerprint("u", Role.SPREAD)


@settings(max_examples=30)
@given(
    shape=st.sampled_from([(7,), (3 * PERIOD + 5,), (9, 11), (3, PERIOD + 1), (40, 30, 35)]),
    dtype=st.sampled_from(["f8", "f4", "i2", "c16", "?", "i4,f8"]),
    order=st.sampled_from("CF"),
    data=st.data(),
)
def test_the_parts_of_any_split_add_up_to_the_whole(shape, dtype, order, data):
    whole = np.random.default_rng(1).normal(3, 9, shape).astype(dtype, order=order)
    axis = data.draw(st.integers(0, len(shape) - 1))
    cut = data.draw(st.integers(0, shape[axis]))
    halves = [slice(cut), slice(cut, None)]
    parts = []
    for half in data.draw(st.sampled_from([halves, [slice(0, None, 2), slice(1, None, 2)]])):
        axes = [*map(range, shape[:axis]), range(shape[axis])[half]]
        parts.append(fingerprint(whole[(slice(None),) * axis + (half,)], *axes))
    assert agree(added(parts), fingerprint(whole))
    assert added(parts).cells == fingerprint(whole).cells


def test_another_order_has_the_same_numbers_but_does_not_agree():
    u = np.arange(36.0).reshape(6, 6)
    assert same_numbers(fingerprint(u), fingerprint(u.T))
    assert not agree(fingerprint(u), fingerprint(u.T))
    assert agree(fingerprint(u, None), fingerprint(u[::-1], None))


def test_rounding_agrees_and_one_wrong_cell_in_a_million_does_not():
    u = np.random.default_rng(2).random(1_000_000)
    assert agree(fingerprint(u), fingerprint(u * (1 + 1e-13)))
    wrong = u.copy()
    wrong[123_456] += 1e-3
    assert not agree(fingerprint(u), fingerprint(wrong))


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e300])
def test_a_number_that_cannot_be_added_is_counted(odd):
    with_it = fingerprint(np.array([1.0, odd]))
    assert with_it.square == 1
    assert not agree(with_it, fingerprint(np.array([1.0, 0.0])))


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n


def advanced(iterator, count):
    for _ in range(count):
        next(iterator)
    return iterator


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [1, {"a": (2.5, n)}],
        lambda n: {frozenset("ab"), n},
        lambda n: "text" * n,
        lambda n: 2**200 + n,
        lambda n: list(range(100 + n)),
        lambda n: np.array([None, n], object),
        Slotted,
        lambda n: advanced(iter([0] * 9), n),
        lambda n: advanced((0 for _ in range(9)), n),
        lambda n: advanced(zip(range(9), "same" * 9, strict=False), n),
        np.random.default_rng,
    ],
)
def test_a_value_of_any_kind_is_told_from_one_that_has_changed(make):
    one, same, other = (objects.fingerprint("x", Role.OUTSIDE, make(n)) for n in (1, 1, 2))
    assert one == same
    assert not agree(one, other)


def test_a_structure_that_is_deep_or_holds_itself_can_be_fingerprinted():
    chain = first = []
    for _ in range(20_000):
        chain = [chain, 1]
    first.append(chain)
    assert objects.fingerprint("x", Role.OUTSIDE, chain).cells == 20_000
