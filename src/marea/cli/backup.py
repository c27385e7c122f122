"""`marea server backup` and `marea server restore`."""

from pathlib import Path

import click

from marea.cli.output import harmless, json_option, print_json, warn
from marea.model.units import format_bytes, plural
from marea.protocol.home import Home

MAX_NEXT_ID = 10**15


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def backup(file: Path, as_json: bool) -> None:
    """Write a consistent copy of the queue and its history.

    The server may run or be stopped. FILE has every job's script and environment, so only you can
    read it. An earlier backup of that name is replaced.
    """
    from marea.server.backup import back_up

    size = back_up(Home.default(), file)
    if as_json:
        print_json({"file": str(file.absolute()), "bytes": size})
    else:
        click.echo(harmless(f"Wrote {file} ({format_bytes(size)})."))


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--next-id",
    type=click.IntRange(1, MAX_NEXT_ID),
    metavar="ID",
    help="Give no id below this. Needed only where the whole home was lost.",
)
@json_option
def restore(file: Path, next_id: int | None, as_json: bool) -> None:
    """Put a backup in the place of a stopped server's store.

    The old store is kept. Jobs that run now go on. Jobs that were waiting in the backup are held,
    since they may have run since.
    """
    from marea.server.restore import restore

    done = restore(file, next_id)
    if not done.ids_certain:
        warn(
            f"nothing here tells the last id that was given, so ids from {done.next_id} on may be "
            "given twice; to rule that out, restore again with --next-id"
        )
    if as_json:
        print_json(done)
        return
    lines = [f"Restored {file}. The next job is number {done.next_id}."]
    if done.replaced:
        lines.append(f"The old store is in {done.replaced}.")
    if done.adopted:
        jobs = plural(len(done.adopted), "job")
        lines.append(f"Adopted {jobs}, running now or ended while no server ran.")
    if done.lost_from:
        unless = ", unless adopted" if done.adopted and done.adopted[-1] >= done.lost_from else ""
        lines.append(
            f"Jobs from number {done.lost_from} on came after the backup, and are lost{unless}."
        )
    if done.unknown:
        lines.append(f"Ended since, with exit codes unknown: {' '.join(map(str, done.unknown))}")
    if done.held:
        lines.append("Held, since they may have run since. Release those that have not:")
        lines.append(f"  marea release {' '.join(map(str, done.held))}")
    click.echo("\n".join(map(harmless, lines)))
