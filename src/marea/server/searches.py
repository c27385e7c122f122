"""Running the engine's searches in child processes, and bringing it their answers."""

import asyncio
import os
import pwd
from typing import TYPE_CHECKING

from marea.model.application import Question
from marea.model.job import JobSpec, JobState, Launch
from marea.planner import child
from marea.planner.vetting import confine, vetting
from marea.scheduling.planning.records import Search, Searched
from marea.selection.answer import Answer

if TYPE_CHECKING:
    from marea.server.queue import Queue


class Searches:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def vet(self, spec: JobSpec, caller: str) -> JobSpec:
        """Raises InputError if the job's application suits no machine."""
        if not spec.application:
            return spec
        cluster = self._queue.site.cluster
        question = vetting(spec, cluster)
        answer = await _ask(question, spec.user or caller, spec.launch) if question else None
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
        try:
            if not (job := queue.active.get(search.job)):
                return
            launch = queue.store.whole_spec(job).launch
            answer = await _ask(search.question, job.spec.user, launch)
            del self._tasks[job.id]
            if not answer.error:
                queue.tell(Searched(search, answer.best))
            elif job.state is JobState.PENDING:
                queue.finish(job, JobState.FAILED, queue.now(), answer.error)
        except Exception as error:
            queue.fail(error)


async def _ask(question: Question, user: str, launch: Launch | None) -> Answer:
    environment = launch.environment if launch else None
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    try:
        search = child.Search(question, environment=environment, owner=_other_account(user))
    except (OSError, ValueError) as error:
        return Answer(error=f"the search could not be started as {user}: {error}")
    loop.add_reader(search, ended.set)
    overdue = loop.call_later(search.patience, ended.set)
    try:
        await ended.wait()
    finally:
        overdue.cancel()
        loop.remove_reader(search)
        answer = search.finish()
    return answer


def _other_account(user: str) -> pwd.struct_passwd | None:
    """Only root can become another user, and must. A workload's made-up users have no account."""
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        return None
    return account if os.geteuid() == 0 and account.pw_uid != 0 else None
