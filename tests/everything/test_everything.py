"""Every feature of the engine at once, in seeded cases. `benchmarks/everything.py` runs 20,000."""

from collections import Counter

import pytest

from tests.everything.cases import ORDERS, run_case

QUICK = range(20)
RARE = [1448, 2045, 3084, 3375, 5178, 5347, 7028, 10269, 10969, 12174, 15255, 16702, 18195]
"""These seeds draw combinations that the first few hundred do not, and that were hard to get right.
They lose that meaning when the draws change."""
BATCH = 100


@pytest.mark.parametrize("seed", [*QUICK, *RARE])
def test_the_queue_keeps_its_promises(seed):
    assert run_case(seed)["passes"]


@pytest.mark.slow
@pytest.mark.parametrize("first", [100, 200, 300, 400])
def test_a_hundred_cases_hold_and_meet_every_order_and_action(first):
    seen = Counter()
    for seed in range(first, first + BATCH):
        try:
            seen += run_case(seed)
        except Exception as error:
            error.add_note(f"To see it alone, call run_case({seed}).")
            raise
    actions = ["Start", "Resize", "Suspend", "Search", "Sleep", "Wake", "Answer"]
    assert not [name for name in (*ORDERS, *actions, "claims", "replayed jobs") if not seen[name]]
