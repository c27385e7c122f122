from pathlib import Path

import pytest

import marea.backends.supervisor

SITE = Path(marea.backends.supervisor.__file__).with_name("pythonpath")


@pytest.fixture(autouse=True)
def launched_as_by_a_supervisor(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SITE))
