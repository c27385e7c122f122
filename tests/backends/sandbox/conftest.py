import pytest

from tests.backends.sandbox.box import Box


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)
