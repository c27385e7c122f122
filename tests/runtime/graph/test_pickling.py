import numpy as np

from marea.runtime.graph.pickling import is_bulk


def test_a_history_is_bulk_until_something_else_holds_a_part_that_can_change():
    point = (1, 2)
    history = [{"step": step, "losses": [np.float64(step)]} for step in range(100)]
    assert is_bulk(history)
    assert is_bulk([point] * 100)
    assert not is_bulk([*range(100), np.zeros(1)])
    losses = history[5]["losses"]
    assert not is_bulk(history)
    del losses
    assert is_bulk(history)
