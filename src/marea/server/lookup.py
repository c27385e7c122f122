"""From the names that users give to jobs: `12` is a job or a whole array, `12_3` one task."""

import re
from collections.abc import Iterable

from marea.model.errors import InputError
from marea.model.job import JobId
from marea.server.job import Job
from marea.server.queue import Queue

_NAME = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,18}))?")


def find_ids(queue: Queue, name: str) -> list[JobId]:
    match = _NAME.fullmatch(name.strip())
    if not match:
        raise InputError(
            f"{name!r} is not a job's id; write a number such as 12, or 12_3 for a task"
        )
    number, store = int(match[1]), queue.store
    if number not in queue.active and not (store.states([number]) or store.tasks(number)):
        raise InputError(
            f"there is no job {number}; `marea queue` and `marea history` list the jobs"
        )
    if match[2] is None:
        return list(queue.store.tasks(number).values()) or [number]
    if (task := queue.store.task(number, int(match[2]))) is None:
        raise InputError(f"job {number} has no task {match[2]}; see `marea show {number}`")
    return [task]


def find_jobs(queue: Queue, name: str) -> list[Job]:
    return load(queue, find_ids(queue, name))


def find_job(queue: Queue, name: str) -> Job:
    first, *rest = find_ids(queue, name)
    (job,) = load(queue, [first])
    if rest:
        raise InputError(f"job {name} is an array; name one of its tasks, such as {job.label}")
    return job


def load(queue: Queue, ids: Iterable[JobId]) -> list[Job]:
    return [job for number in ids if (job := queue.active.get(number) or queue.store.job(number))]
