"""Who holds which cores over time: a chart with a row for each core and a letter for each job."""

import math
import string
import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from marea.cli.live_run import LiveJob, LiveRun
from marea.cli.output import harmless
from marea.model.job import JobState
from marea.model.units import Seconds, format_duration, plural

MAX_ROWS = 16
MAX_COLUMNS = 100

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_COLOURS = (75, 215, 114, 176, 221, 80, 210, 147, 150, 180, 117)


def watch(run: LiveRun, span: Seconds) -> None:
    """Plays `run`, showing it on standard error. The time axis covers at least `span`."""
    console = Console(stderr=True, highlight=False)
    if not console.is_interactive:
        told: dict[str, int] = {}
        for seen in run.play():
            for moment, news in sorted(_news(seen, told), key=lambda item: item[0]):
                console.out(f"{run.policy} {moment - run.epoch:7.1f} s  {harmless(news)}")
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for _ in run.play():
            live.update(_frame(run, span, console.width, console.height), refresh=True)


def badge(job: LiveJob) -> Text:
    """The jobs of an array share a letter."""
    number = int(job.arrival.label) - 1
    style = f"color(16) on color({_COLOURS[number % len(_COLOURS)]})"
    return Text(_LETTERS[number % len(_LETTERS)], style)


def chart(run: LiveRun, until: Seconds, span: Seconds, width: int, height: int = MAX_ROWS) -> Text:
    """From the run's start to `until`, on an axis `span` long."""
    cores = [(node, core) for node, count in run.nodes.items() for core in range(count)]
    count = min(len(cores), height)
    shown = [cores[row * len(cores) // count] for row in range(count)]
    labels = [f"{node if len(run.nodes) > 1 else 'core'} {core + 1}" for node, core in shown]
    margin = max(map(len, labels)) + 1
    columns = max(10, min(width - margin, MAX_COLUMNS))
    rows = [Text.assemble((label.ljust(margin), "dim")) for label in labels]
    for holders in _holders(run, span / columns, min(columns, round(until / span * columns))):
        for row, (node, core) in zip(rows, shown, strict=True):
            job = holders[node][core]
            row.append(badge(run.jobs[job]) if job else Text("·", "dim"))
    end = format_duration(span)
    rows.append(Text(" " * margin + "0".ljust(columns - len(end)) + end, "dim"))
    if count < len(cores):
        rows.append(Text(f"{' ' * margin}{count} of {len(cores):,} cores are shown", "dim"))
    return Text("\n", no_wrap=True, overflow="crop").join(rows)


def _holders(run: LiveRun, step: Seconds, columns: int) -> Iterator[dict[str, list[str | None]]]:
    """Each node's cores in the middle of each column.

    The server reports counts, so the cores are numbered here: a job keeps those it has, and takes
    the first that are free.
    """
    held: list[dict[tuple[str, str], int]] = [{} for _ in range(columns)]
    for name, job in run.jobs.items():
        for holding in job.record.allocations:
            first = math.ceil((holding.start - run.epoch) / step - 0.5)
            last = math.ceil((holding.end - run.epoch) / step - 0.5) if holding.end else columns
            for column in held[max(first, 0) : max(last, 0)]:
                column.update({(node, name): count for node, count in holding.nodes.items()})
    holders: dict[str, list[str | None]] = {node: [None] * n for node, n in run.nodes.items()}
    for wanted in held:
        for node, cores in holders.items():
            for core, holder in enumerate(cores):
                if holder and wanted.get((node, holder)):
                    wanted[node, holder] -= 1
                else:
                    cores[core] = None
        for (node, name), count in wanted.items():
            free = (core for core, holder in enumerate(holders[node]) if holder is None)
            for _, core in zip(range(count), free, strict=False):
                holders[node][core] = name
        yield holders


def _frame(run: LiveRun, span: Seconds, width: int, height: int) -> RenderableType:
    elapsed = time.time() - run.epoch
    if elapsed > span:
        span = 30 * 2 ** max(0, math.ceil(math.log2(elapsed / 30)))
    jobs = list(run.jobs.values())
    running = [job for job in jobs if job.record.state is JobState.RUNNING]
    waiting = [job for job in jobs if job.record.state is JobState.PENDING]
    ended = [job for job in jobs if job.record.over]
    heading = Text.assemble(
        (run.policy, "bold"),
        f"  {elapsed:.0f} s   {len(running)} running, {len(waiting)} waiting, {len(ended)} ended",
        f", {len(run.to_come)} to come" if run.to_come else "",
    )
    picture = chart(run, elapsed, span, width, max(1, min(MAX_ROWS, height // 2 - 3)))
    room = max(1, height - len(picture.split()) - 5)
    table = Table.grid(padding=(0, 1))
    for job in sorted([*running, *waiting, *ended[::-1]][:room], key=lambda job: job.record.id):
        cells = (f"{job.label} {job.record.name[:24]}", _standing(job))
        table.add_row(badge(job), *(_one_line(cell, job.record.over) for cell in cells))
    return Group(heading, "", picture, "", table)


def _one_line(text: str, dim: bool) -> Text:
    return Text(harmless(text), "dim" if dim else "", no_wrap=True, overflow="ellipsis")


def _standing(job: LiveJob) -> str:
    record = job.record
    if record.state is JobState.PENDING:
        return f"waiting: {job.reason}" if job.reason else "waiting"
    if record.over:
        return _ending(job)
    words = f"running on {plural(record.ranks or 0, 'rank')}"
    if record.resizing_to:
        words += f", going to {record.resizing_to}"
    if record.step is not None and record.total_steps:
        words += f", at step {record.step:,} of {record.total_steps:,}"
    return words


def _ending(job: LiveJob) -> str:
    state = job.record.state
    return f"{state}: {job.reason}" if job.reason and state is not JobState.COMPLETED else state


def _news(seen: list[LiveJob], told: dict[str, int]) -> Iterator[tuple[Seconds, str]]:
    """What has happened to these jobs beyond the count of events in `told`, which it updates."""
    for job in seen:
        record = job.record
        events = [(record.submitted, "submitted")]
        if record.started is not None and record.allocations:
            events.append(
                (record.started, f"started on {plural(record.allocations[0].ranks, 'rank')}")
            )
        changes = [
            (r.time, f"resized from {r.from_ranks} to {plural(r.to_ranks, 'rank')}: {r.reason}")
            for r in record.resizes
        ]
        changes += [(r.time, f"could not be resized: {r.reason}") for r in record.failed_resizes]
        events += sorted(changes)
        if record.ended is not None:
            events.append((record.ended, _ending(job)))
        for moment, event in events[told.get(record.label, 0) :]:
            yield moment, f"job {job.label} ({record.name}) {event}"
        told[record.label] = len(events)
