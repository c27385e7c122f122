"""`marea run`: a workload file, run to its end on a private server under each policy named."""

import os
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import replace

from marea.cli.job_options import check_launch
from marea.cli.output import json_option, warn
from marea.formats.workload_file import read_workload
from marea.model.errors import InputError
from marea.model.job import JobState
from marea.model.workload import Workload
from marea.protocol.records import Status
from marea.protocol.requests import GetStatus, Reload, Settings
from marea.protocol.startup import private_server

INTERRUPTED = 130


@click.command()
@click.argument("workload_file", metavar="WORKLOAD", type=click.Path(path_type=Path))
@click.option(
    "--cluster",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A cluster file. By default, this machine, or as many cores as the workload names.",
)
@click.option(
    "--policy", "policies", metavar="NAME", multiple=True, help="Repeat it to compare policies."
)
@click.option("--order", metavar="NAME", help="Override the policy's order.")
@click.option("--backfill", metavar="NAME", help="Override the policy's backfill.")
@click.option("--resizing", metavar="NAME", help="Override the policy's resizing.")
@click.option("--placement", metavar="NAME", help="Override the policy's placement.")
@json_option
def run(
    workload_file: Path,
    cluster: Path | None,
    policies: tuple[str, ...],
    as_json: bool,
    **choices: str | None,
) -> None:
    """Run a workload file to its end, and measure it.

    The jobs run on a private server, which ends with this command; your own queue is not touched.
    Exits 1 if a job did not complete.

    \b
    Try:  marea run examples/demo.toml --policy easy --policy elastic
    """
    # Imported here, so that `marea --help` need not load Rich.
    from marea.cli.live_run import LiveRun
    from marea.cli.live_view import watch
    from marea.cli.run_results import Result, collect, print_document, print_results

    workload = _read(workload_file)
    folder = Path(tempfile.mkdtemp(prefix="marea-run-"))
    results: list[Result] = []
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as own_cluster:
            if cluster is None and workload.cores:
                own_cluster.write(f'[[nodes]]\nnames = "node"\ncores = {workload.cores}\n')
                own_cluster.flush()
                cluster = Path(own_cluster.name)
            base = Settings(str(cluster.absolute()) if cluster else None, **choices)
            every = [replace(base, policy=policy) for policy in dict.fromkeys(policies)] or [base]
            for settings in every:
                with private_server(settings) as client:
                    status = client.ask(GetStatus(), Status)
                    if not results:
                        for warning in status.warnings:
                            warn(warning)
                        # Trying each now finds a misspelt policy before the first has run.
                        for other in [*every[1:], settings] if every[1:] else ():
                            client.ask(Reload(other, defaults=True), Status)
                    name = settings.policy or status.policy
                    output = folder / name.replace("/", "_") if every[1:] else folder
                    live = LiveRun(workload, client, name, output)
                    output.mkdir(exist_ok=True)
                    watch(live, span=max((result.seconds for result in results), default=0.0))
                results.append(collect(live))
    except KeyboardInterrupt:
        click.echo(f"\nmarea: interrupted; the jobs were ended. Output: {folder}", err=True)
        sys.exit(INTERRUPTED)
    except InputError:
        with suppress(OSError):  # It is kept if any job has written to it.
            folder.rmdir()
        raise
    (print_document if as_json else print_results)(results, folder)
    if any(job.state is not JobState.COMPLETED for result in results for job in result.jobs):
        sys.exit(1)


def _read(path: Path) -> Workload:
    with warnings.catch_warnings(record=True, action="always") as doubts:
        workload = read_workload(path, environment=_environment())
    for doubt in doubts or ():
        warn(str(doubt.message))
    for arrival in workload.arrivals:
        job = f"{path}, job {arrival.label}"
        if arrival.spec.launch is None:
            raise InputError(f"{job} has no command; add one, or use `marea simulate`")
        if arrival.spec.hold:
            raise InputError(f"{job} is held, and nobody could release it; remove hold")
        try:
            check_launch(arrival.spec)
        except InputError as error:
            raise InputError(f"{job}: {error}") from None
    if any(arrival.spec.user for arrival in workload.arrivals):
        warn(f"{path}: `user` counts only in simulation; here every job is yours")
        for arrival in workload.arrivals:
            arrival.spec = replace(arrival.spec, user="")
    return workload


def _environment() -> dict[str, str]:
    """Unless an environment is active, a job's `python` is this one, which can import marea."""
    environment = dict(os.environ)
    if sys.prefix != sys.base_prefix and not environment.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}:
        path = environment.get("PATH", os.defpath)
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{path}"
    return environment
