"""From the names that users give to jobs: `12` is a job or a whole array, `12_3` one task."""

import re
from collections.abc import Iterable, Sequence

from marea.model.errors import InputError
from marea.model.job import JobId
from marea.server.job import Job
from marea.server.queue import Queue
from marea.server.turns import each

_NAME = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,18}))?")


def find_ids(queue: Queue, name: str) -> Sequence[JobId]:
    match = _NAME.fullmatch(name.strip())
    if not match:
        raise InputError(
            f"{name!r} is not a job's id; write a number such as 12, or 12_3 for a task"
        )
    number = int(match[1])
    active = queue.active.get(number)
    if match[2] and (task := queue.store.task(number, int(match[2]))):
        return (task,)
    tasks = () if active and active.array != number else queue.store.task_ids(number)
    if not (active or tasks or queue.store.states([number])):
        raise InputError(
            f"there is no job {number}; `marea queue` and `marea history` list the jobs"
        )
    if match[2]:
        raise InputError(f"job {number} has no task {match[2]}; see `marea show {number}`")
    return tasks or (number,)


def find_job(queue: Queue, name: str) -> Job:
    ids = find_ids(queue, name)
    job = load(queue, ids[0])
    if len(ids) > 1:
        raise InputError(f"job {name} is an array; name one of its tasks, such as {job.label}")
    return job


def load(queue: Queue, number: JobId) -> Job:
    job = queue.active.get(number) or queue.store.job(number)
    assert job
    return job


async def find_all(queue: Queue, names: Iterable[str]) -> list[Sequence[JobId]]:
    """Each once. An array and one of its tasks still overlap."""
    return list({find_ids(queue, name): None async for name in each(names)})


def as_spans(ids: Iterable[JobId]) -> list[range]:
    """Which take little memory for as long as a client waits."""
    spans = []
    first = stop = 0
    for number in ids:
        if number != stop:
            spans.append(range(first, stop))
            first = number
        stop = number + 1
    return [*spans, range(first, stop)][1:]
