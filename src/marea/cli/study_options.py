"""The options that `simulate` and `compare` share."""

from collections.abc import Callable
from typing import TypeVar

import click
from msgspec import Struct

from marea.cli.output import json_option

F = TypeVar("F", bound=Callable[..., object])


class StudyOptions(Struct, frozen=True):
    log: str
    cluster: str | None
    cores: int | None
    order: str | None
    backfill: str | None
    resizing: str | None
    placements: tuple[str, ...]
    malleable: float
    seed: int
    efficiency: float
    resize_pause: float
    report: str | None
    jobs_csv: str | None
    swf: str | None
    as_json: bool


def study_options(command: F) -> F:
    path = click.Path(readable=False)
    options = (
        click.argument("log", type=path),
        click.option("--cluster", type=path, metavar="FILE", help="A slurm.conf or cluster file."),
        click.option(
            "--cores", type=int, metavar="N", help="Or one pool of cores.  [default: the log's]"
        ),
        *(
            click.option(f"--{choice}", metavar="NAME", help=f"Override the policy's {choice}.")
            for choice in ("order", "backfill", "resizing")
        ),
        click.option(
            "--placement",
            "placements",
            metavar="NAME",
            multiple=True,
            help="Override the policy's placement; compare takes several.",
        ),
        click.option(
            "--malleable",
            default=0.0,
            metavar="FRACTION",
            help="Suppose that this share of the jobs, from 0 to 1, could be resized.",
        ),
        click.option("--seed", default=0, metavar="N", help="Chooses those jobs.  [default: 0]"),
        click.option(
            "--efficiency",
            default=0.8,
            metavar="FRACTION",
            help="Their parallel efficiency at their logged size.  [default: 0.8]",
        ),
        click.option(
            "--resize-pause",
            default=10.0,
            metavar="SECONDS",
            help="How long a resize stops a job.  [default: 10]",
        ),
        click.option("--report", type=path, metavar="FILE", help="Write an HTML report."),
        click.option("--jobs-csv", type=path, metavar="FILE", help="Write a row for each job."),
        click.option("--swf", type=path, metavar="FILE", help="Write the replay as an SWF log."),
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command
