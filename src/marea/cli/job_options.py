"""The flags that describe a job, which `submit` and `shell` share."""

from collections.abc import Collection

import click

from marea.formats.options import OPTIONS
from marea.formats.other_options import OTHER_OPTIONS


def job_options(without: Collection[str] = ()) -> list[click.Parameter]:
    return [
        click.Option(
            [f"--{option.long}", *([f"-{option.short}"] if option.short else [])],
            is_flag=option.metavar is None,
            metavar=option.metavar,
            help=option.help,
            hidden=hidden,
        )
        for table, hidden in ((OPTIONS, False), (OTHER_OPTIONS, True))
        for option in table
        if option.long not in without
    ]
