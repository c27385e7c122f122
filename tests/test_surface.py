"""`surface.txt` is what releases have promised. Names are added to it, and never taken out."""

import pkgutil
from pathlib import Path

import pytest

import marea
from tests.surface import surface

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def promised():
    lines = Path(__file__).with_name("surface.txt").read_text().splitlines()
    return {line.partition(":")[0]: line.partition(":")[2].split() for line in lines}


def names(lines):
    return {(subject, name) for subject, listed in lines.items() for name in ("", *listed)}


def test_no_promised_name_is_gone_and_no_argument_has_moved(promised):
    today = surface()
    assert names(promised) - names(today) == set()
    for subject, arguments in promised.items():
        if subject.startswith("call "):
            assert today[subject][: len(arguments)] == arguments, subject


def test_nothing_becomes_public_unnoticed(promised):
    new = names(surface()) - names(promised)
    assert not new, "if these are meant to last, run python -m tests.surface > tests/surface.txt"


def test_no_module_would_take_the_place_of_a_public_name_once_it_is_imported():
    assert not {module.name for module in pkgutil.iter_modules(marea.__path__)} & {*marea.__all__}
