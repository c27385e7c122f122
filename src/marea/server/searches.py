"""Running the engine's searches in child processes, and bringing it their answers."""

import asyncio
import os
import pwd
from typing import TYPE_CHECKING

from marea.model.application import Question
from marea.model.job import JobSpec, JobState
from marea.planner import child
from marea.planner.soundness import sound
from marea.planner.vetting import confine, vetting
from marea.protocol import clock
from marea.scheduling.planning.records import Search, Searched
from marea.selection.answer import Answer
from marea.server.turns import errand

if TYPE_CHECKING:
    from marea.server.queue import Queue


class Searches:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def vet(self, spec: JobSpec) -> JobSpec:
        """Raises InputError if the job's application suits no machine."""
        if not spec.application:
            return spec
        cluster = self._queue.site.cluster
        question = vetting(spec, cluster)
        async with errand("search"):
            answer = await _ask(question, spec) if question else None
        return confine(spec, cluster, answer)

    def start(self, search: Search) -> None:
        self.stop(search.job)
        self._tasks[search.job] = asyncio.create_task(self._answer(search))

    def stop(self, job: int) -> None:
        if task := self._tasks.pop(job, None):
            task.cancel()

    def close(self) -> None:
        for job in list(self._tasks):
            self.stop(job)

    async def _answer(self, search: Search) -> None:
        queue = self._queue
        if not (job := queue.active.get(search.job)):
            return
        with queue.concerning(job, "a search for machines"):
            answer = await _ask(search.question, queue.store.whole_spec(job))
            del self._tasks[job.id]
            if not answer.error:
                queue.tell(Searched(search, answer.best))
            elif job.state is JobState.PENDING:
                queue.finish(job, JobState.FAILED, queue.now(), answer.error)


async def _ask(question: Question, spec: JobSpec) -> Answer:
    """The child's own timer runs on during a freeze, so a search that then fails is made again."""
    while True:
        frozen = clock.frozen()
        answer = await _ask_once(question, spec)
        if not answer.error or clock.frozen() == frozen:
            return answer


async def _ask_once(question: Question, spec: JobSpec) -> Answer:
    environment = spec.launch.environment if spec.launch else {}
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    try:
        search = child.Search(question, environment=environment, owner=_owner(spec))
    except (OSError, ValueError, KeyError) as error:
        return Answer(error=f"the search could not be started as {spec.user}: {error}")
    loop.add_reader(search, ended.set)
    overdue = loop.call_later(search.patience, ended.set)
    try:
        await ended.wait()
    finally:
        overdue.cancel()
        loop.remove_reader(search)
        answer = search.finish()
    return sound(question, answer)


def _owner(spec: JobSpec) -> pwd.struct_passwd | None:
    """Raises KeyError if the job's owner on a shared server has lost their account."""
    if spec.uid is not None:
        return pwd.getpwuid(spec.uid)
    # Root's own server may be given a workload's users. Those that are made up have no account.
    try:
        account = pwd.getpwnam(spec.user)
    except (KeyError, ValueError):
        return None
    return account if os.geteuid() == 0 and account.pw_uid != 0 else None
