"""`marea compare`."""

from typing import Any

import click

from marea.cli.output import print_json
from marea.cli.study_options import StudyOptions, study_options


@click.command()
@click.option(
    "--policy",
    "policies",
    metavar="NAME",
    multiple=True,
    required=True,
    help="Repeat it. The first is the baseline; `site` is the cluster file's own.",
)
@study_options
def compare(policies: tuple[str, ...], **given: Any) -> None:
    """Replay a log under several policies, side by side.

    LOG is a dump of sacct, an SWF log, a Batsim workload, or marea's own workload or history.

    \b
    marea compare jobs.swf --policy easy --policy elastic --malleable 0.25
    marea compare jobs.txt --cluster slurm.conf --policy site --policy throughput \\
        --report report.html
    """
    from marea.cli.study_results import document, print_results
    from marea.cli.study_run import run_study

    options = StudyOptions(**given)
    outcomes, written = run_study([*dict.fromkeys(policies)], options)
    if options.as_json:
        print_json({"policies": [document(outcome) for outcome in outcomes]})
    else:
        print_results(outcomes, written)
