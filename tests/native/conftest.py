from functools import cache

import pytest

from tests.native.toolchains import Toolchain
from tests.runtime.stage import open_stage


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    """A function from an MPI's name, which builds each library once."""
    return cache(lambda name: Toolchain(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def wheel(toolchain):
    return toolchain("wheel")


@pytest.fixture
def cases(wheel):
    return wheel.link("cases.c")


@pytest.fixture
def stage():
    with open_stage() as opened:
        yield opened
