import sys

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from marea.cli.main import COMMANDS, main
from marea.cli.output import harmless, print_table


@given(st.text())
def test_no_text_reaches_a_terminal_as_a_control_character(text):
    assert harmless(text).isprintable()


def test_columns_line_up_under_wide_and_escaped_characters(capsys):
    print_table(["NAME", ">N"], [("熱", 1), ("\x1b", None), ("é", 100)])
    assert capsys.readouterr().out == "NAME    N\n熱      1\n\\x1b    -\né     100\n"


def test_every_command_is_listed_and_has_help():
    listing = CliRunner().invoke(main, ["--help"]).output
    for name in COMMANDS:
        assert f"\n  {name} " in listing
        assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


@pytest.mark.parametrize(
    ("terminal", "width", "kept"),
    [
        (True, 20, "ID NODES USER WHY"),
        (True, 19, "ID NODES WHY"),
        (True, 5, "ID WHY"),
        (False, 5, "ID NODES USER WHY"),
    ],
)
def test_a_narrow_terminal_loses_spare_columns_and_first_those_that_say_nothing(
    capsys, monkeypatch, terminal, width, kept
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [(1, "a", "ana", "x"), (2, "b", "ana", "y")]
    print_table(["ID", "NODES", "USER", "WHY"], rows, spare=("NODES", "USER"))
    assert capsys.readouterr().out.split("\n")[0].split() == kept.split()
