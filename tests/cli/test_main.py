import pytest
from click.testing import CliRunner

from marea.cli.main import main


@pytest.mark.parametrize(
    ("typed", "cure"),
    [
        ("sumbit", "`marea submit`"),
        ("scancel", "`marea cancel`"),
        ("sinfo", "`marea nodes`"),
        ("status", "`marea server status`"),
        ("version", "`marea --version`"),
        ("xyzzy", "lists them"),
    ],
)
def test_a_command_that_does_not_exist_leads_to_the_one_that_was_meant(typed, cure):
    result = CliRunner().invoke(main, [typed])
    assert result.exit_code == 2
    assert cure in result.stderr
