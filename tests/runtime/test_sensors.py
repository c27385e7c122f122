import numpy as np
import pytest

from marea.model.errors import InputError
from marea.runtime import sensors


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(sensors._Process, "values", {})


def test_the_latest_value_of_each_name_is_kept():
    sensors.report(residual=1, energy=np.float32(2))
    sensors.report(residual=np.inf)
    assert sensors.read(1) == ({"residual": None, "energy": 2.0}, None)


@pytest.mark.parametrize("value", ["1.5", np.zeros(3), None])
def test_what_is_no_single_number_is_refused(value):
    with pytest.raises(InputError, match="single numbers, but u is"):
        sensors.report(u=value)


def test_a_new_name_in_every_step_is_refused():
    sensors.report(**{f"step{step}": 0 for step in range(32)})
    with pytest.raises(InputError, match="at most 32 names"):
        sensors.report(step32=0)
