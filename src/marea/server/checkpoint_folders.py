"""Refuses a job that names the checkpoint folder of another job that is still in the queue.

A job goes on from whatever it finds in a folder that it is given. That is meant if the earlier job
has ended, or if the new one waits for it. Otherwise whichever started second would take the other's
state for its own. Paths are compared as text, since `submit` has followed their links.
The supervisor's lock covers the rest.
"""

import os
from collections.abc import Sequence

from marea.backends.base import Order
from marea.backends.patterns import expand
from marea.model.errors import InputError
from marea.model.job import JobId
from marea.server.job import Job
from marea.server.roster import Roster


def check_folders(roster: Roster, jobs: Sequence[Job]) -> None:
    """`jobs` are those of one submission."""
    spec = jobs[0].spec
    if not (spec.launch and spec.launch.checkpoints.folder):
        return
    wanted: dict[str, Job] = {}
    for job in jobs:
        if wanted.setdefault(folder := _folder(job), job) is not job:
            raise InputError(
                f"--checkpoint-to: several tasks of the array would share {folder}; give each a "
                "folder of its own, with %a in its name"
            )
    awaited = _awaited(roster, jobs)
    names_a_default = any(folder.endswith(".checkpoints") for folder in wanted)
    for other in roster.by_user[spec.user].values():
        launch = other.spec.launch
        is_candidate = launch and (launch.checkpoints.folder or names_a_default)
        if is_candidate and other.id not in awaited and (folder := _folder(other)) in wanted:
            raise InputError(
                f"--checkpoint-to: job {other.label} keeps its checkpoints in {folder}, and has "
                "not ended, so one job would resume from the other's state. Name another folder; "
                f"or, to go on where that job stops, add --dependency afterany:{other.id}"
            )


def _awaited(roster: Roster, jobs: Sequence[Job]) -> set[JobId]:
    """The jobs in the queue whose end these wait for, directly or through others."""
    found: set[JobId] = set()
    seen: set[int] = set()
    waiting = list(jobs)
    while waiting:
        job = waiting.pop()
        # The tasks of an array share their terms, which may be long.
        for term in (*job.spec.dependencies, *job.own_dependencies):
            if term.kind != "after" and id(term) not in seen:
                seen.add(id(term))
                new = {other for other in term.jobs if other in roster.active} - found
                found |= new
                waiting += (roster.active[other] for other in new)
    return found


def _folder(job: Job) -> str:
    assert job.spec.launch is not None
    array = None if job.array is None or job.index is None else (job.array, job.index)
    pattern = job.spec.launch.checkpoints.folder or "marea-%j.checkpoints"
    return os.path.normpath(expand(pattern, Order(job.id, 0, job.spec, (), None, "", array)))
