"""`marea simulate`."""

from typing import Any

import click

from marea.cli.output import print_json
from marea.cli.study_options import StudyOptions, study_options
from marea.model.errors import InputError


@click.command()
@click.option(
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    help="By default, the cluster file's own; without one, elastic.",
)
@study_options
def simulate(policies: tuple[str, ...], **given: Any) -> None:
    """Replay a log or a workload under a policy.

    LOG is a dump of sacct, an SWF log, a Batsim workload, or marea's own workload or history.

    \b
    marea simulate jobs.txt --cluster /etc/slurm/slurm.conf
    marea simulate jobs.swf --policy easy --report easy.html
    """
    from marea.cli.study_results import document, print_results
    from marea.cli.study_run import run_study

    options = StudyOptions(**given)
    for flag, names in (("--policy", policies), ("--placement", options.placements)):
        if len(names) > 1:
            raise InputError(f"simulate takes one {flag}; `marea compare` takes several")
    outcomes, written = run_study(policies or [None], options)
    if options.as_json:
        print_json(document(outcomes[0]))
    else:
        print_results(outcomes, written)
