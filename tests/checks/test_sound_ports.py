"""A sound port is resized, whatever scratch, caches and timers it keeps outside its state."""

import pytest

from tests.checks.trying import PORTS, Port

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("program", sorted(PORTS.glob("sound/*.py")), ids=lambda path: path.stem)
def test_a_sound_port_is_resized_and_gives_the_undisturbed_result(queue, program):
    port = Port(queue, program)
    assert port.resize(2), port.errors()
    assert port.resize(3), port.errors()
    record = port.finish_as_if_undisturbed()
    assert not record["failed_resizes"]
    assert "marea:" not in port.errors()
