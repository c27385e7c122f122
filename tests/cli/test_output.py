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


def test_a_misspelt_command_is_answered_with_the_nearest():
    result = CliRunner().invoke(main, ["sumbit"])
    assert (result.exit_code, "did you mean submit?" in result.output) == (2, True)
