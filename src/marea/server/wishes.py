"""An evolving program's requests for a size, between the back end, the engine and the store."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends.base import Wish
from marea.protocol.records import RequestRecord
from marea.scheduling.actions import Answer
from marea.scheduling.events import Requested
from marea.server.job import Job, Run

if TYPE_CHECKING:
    from marea.server.queue import Queue

REMEMBERED = 100
"""Of a job's requests, the latest."""


def on_wish(queue: "Queue", job: Job, run: Run, wish: Wish) -> None:
    if wish.number > run.wishes:
        run.wishes = wish.number
        record = RequestRecord(queue.now(), wish.ranks, "pending", None)
        job.requests = (*job.requests, record)[-REMEMBERED:]
        queue.tell(Requested(job.id, wish.ranks))
        queue.save(job)
    elif run.wishes:
        _reply(queue, job, run)  # The server before may have died between its commit and its reply.


def on_answer(queue: "Queue", answer: Answer) -> None:
    job = queue.active.get(answer.job)
    if job is None or job.run is None or not job.run.wishes:
        return
    last = job.requests[-1]
    if last.asked == answer.asked and last.outcome in ("pending", "deferred"):
        job.requests = (
            *job.requests[:-1],
            replace(last, outcome=answer.outcome, ranks=answer.ranks),
        )
        queue.save(job)
        _reply(queue, job, job.run)


def standing_request(job: Job) -> Requested | None:
    """What a new engine must be told. A request that was cut down is not made in full again."""
    if job.run is None or not job.run.wishes:
        return None
    last = job.requests[-1]
    settled = last.ranks if last.outcome in ("granted", "cut down") else None
    return Requested(job.id, settled or last.asked)


def _reply(queue: "Queue", job: Job, run: Run) -> None:
    last = job.requests[-1]
    if last.ranks is not None:
        queue.after_commit(
            partial(queue.backend.reply, job.id, run.wishes, last.outcome, last.ranks)
        )
