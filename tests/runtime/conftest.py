import pytest

from tests.runtime.stage import open_stage


@pytest.fixture
def stage():
    with open_stage() as stage:
        yield stage
