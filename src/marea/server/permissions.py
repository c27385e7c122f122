"""Who may ask what of a shared server. Every request passes `check`, and has a line in `RULES`.

On a private server every caller may do everything, and no job has an owner.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from marea.model.errors import InputError
from marea.model.job import JobSpec
from marea.protocol import requests as ask
from marea.server.caller import Caller
from marea.server.job import Job
from marea.server.lookup import find_ids, load
from marea.server.queue import Queue
from marea.server.turns import each


class Who(Enum):
    ANYONE = auto()
    """`privacy` says what they then see of others' jobs."""
    OWNER = auto()
    """Of each job that the request names; or an administrator."""
    ADMINISTRATOR = auto()
    ROOT = auto()


class Rule(NamedTuple):
    who: Who
    deed: str = ""
    """Completes "only so-and-so may"."""


_OPEN = Rule(Who.ANYONE)

RULES: dict[type[ask.Message], Rule] = {
    ask.Submit: _OPEN,
    ask.Preview: _OPEN,
    ask.ListQueue: _OPEN,
    ask.ListHistory: _OPEN,
    ask.Show: _OPEN,
    ask.Why: _OPEN,
    ask.ListNodes: _OPEN,
    ask.ListShares: _OPEN,
    ask.Wait: _OPEN,
    ask.AwaitSize: _OPEN,
    ask.GetEnergy: _OPEN,
    ask.GetStatus: _OPEN,
    ask.Survey: _OPEN,
    ask.Checkpoint: Rule(Who.OWNER, "checkpoint it"),
    ask.Migrate: Rule(Who.OWNER, "move it"),
    ask.Cancel: Rule(Who.OWNER, "cancel it"),
    ask.Hold: Rule(Who.OWNER, "hold it"),
    ask.Release: Rule(Who.OWNER, "release it"),
    ask.Requeue: Rule(Who.OWNER, "requeue it"),
    ask.Update: Rule(Who.OWNER, "change it"),
    ask.Narrow: Rule(Who.OWNER, "resize it"),
    ask.Drain: Rule(Who.ADMINISTRATOR, "drain or resume nodes"),
    ask.Reload: Rule(Who.ADMINISTRATOR, "reload the server or change its policy"),
    ask.Backup: Rule(Who.ROOT, "back the queue up, since it holds every job's environment"),
    ask.Stop: Rule(Who.ADMINISTRATOR, "stop the server"),
}

_UNLISTED = Rule(Who.ROOT, "ask that")


async def check(queue: Queue, request: ask.Request, caller: Caller) -> None:
    """Raises InputError, before anything has changed."""
    who, deed = RULES.get(type(request), _UNLISTED)
    if isinstance(request, ask.Submit | ask.Preview):
        _check_submission(request.spec, caller)
    if isinstance(request, ask.Reload) and _changes_file(queue, request):
        # The server would read it, and run the commands in it, as root.
        who, deed = Who.ROOT, "give the server another cluster file"
    if who is Who.ROOT and not caller.superuser:
        raise InputError(f"only root may {deed}")
    if who is Who.ADMINISTRATOR and not caller.administrator:
        raise InputError(f"only an administrator may {deed}")
    if who is Who.OWNER and not caller.superuser:
        async for job in each(_named(queue, request)):
            check_job(request, caller, job)


def check_job(request: ask.Request, caller: Caller, job: Job) -> None:
    """For a request that only a job's owner may make."""
    if caller.administrator:
        if not caller.superuser and job.spec.uid != caller.uid:
            _check_meddling(job, request)
        return
    if job.spec.uid != caller.uid:
        raise InputError(
            f"job {job.label} is {job.spec.user}'s, and only they or an administrator "
            f"may {RULES[type(request)].deed}"
        )
    if isinstance(request, ask.Update):
        _check_update(job, request)
    elif isinstance(request, ask.Release) and job.held_for_owner:
        raise InputError(f"an administrator has held job {job.label}, and must release it")


def _check_meddling(job: Job, request: ask.Request) -> None:
    """An administrator decides when and where others' jobs run, but has no use of their rights."""
    if isinstance(request, ask.Update) and request.name is not None:
        raise InputError(
            f"job {job.label} is {job.spec.user}'s, and only they may rename it, "
            "since its name can choose the files that it writes"
        )
    # One without an owner is from before the home was shared, and runs as root too.
    if isinstance(request, ask.Requeue) and not job.spec.uid:
        raise InputError(f"job {job.label} runs as root, and only root may have it run again")


def _check_submission(spec: JobSpec, caller: Caller) -> None:
    """The job will be the caller's in any case."""
    if caller.administrator:
        return
    if spec.user not in ("", caller.name) or spec.uid not in (None, caller.uid):
        raise InputError(f"you are {caller.name}, and cannot submit a job as anyone else")
    if spec.nice < 0:
        raise InputError("only an administrator may give a job a negative --nice")


def _check_update(job: Job, update: ask.Update) -> None:
    if update.nice is not None and update.nice < job.spec.nice:
        raise InputError(f"only an administrator may lower the nice value of job {job.label}")
    if job.run and (limit := job.run.time_limit):
        lifted = update.time_limit is not None and not 0 < update.time_limit <= limit
        if lifted or not (update.more_time or 0) <= 0:
            raise InputError(
                f"job {job.label} is running, and only an administrator may raise its time limit"
            )


def _changes_file(queue: Queue, request: ask.Reload) -> bool:
    in_force = queue.site.settings.cluster_file
    return (request.settings.cluster_file or (None if request.defaults else in_force)) != in_force


def _named(queue: Queue, request: ask.Request) -> Iterator[Job]:
    """An array has one owner, so its tasks that have ended need not all be read."""
    names = request.jobs if hasattr(request, "jobs") else (request.job,)  # type: ignore[union-attr]
    for name in dict.fromkeys(names):
        ids = find_ids(queue, name)
        yield load(queue, ids[0])
        yield from filter(None, map(queue.active.get, ids[1:]))
