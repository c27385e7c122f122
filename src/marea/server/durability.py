"""What a reply promises: the change is on disk, was made once, or the reply says otherwise."""

from collections.abc import Callable

from marea.model.errors import InputError
from marea.model.job import JobState
from marea.protocol import requests as ask
from marea.protocol.client import ServerError
from marea.protocol.records import Receipt
from marea.server.queue import Queue

MAX_KEY_LENGTH = 64

CHANGES = (
    *(ask.Submit, ask.Cancel, ask.Requeue, ask.Hold, ask.Release, ask.Update, ask.Narrow),
    *(ask.Drain, ask.Reload, ask.Checkpoint, ask.Migrate),
)
"""The requests that change the store."""


def check_room(queue: Queue, request: ask.Request) -> None:
    """Cancelling always works, since it may be a job that fills the disk."""
    if isinstance(request, ask.Submit | ask.Cancel) or not isinstance(request, CHANGES):
        return
    needs_a_pass = isinstance(request, ask.Requeue | ask.Checkpoint | ask.Migrate)
    if queue.disk.refusal or (needs_a_pass and queue.disk.look()):
        raise ServerError(f"{queue.disk.trouble}, so nothing was changed; free some space")


def check_stored(queue: Queue, request: ask.Request) -> None:
    if queue.disk.refusal and isinstance(request, CHANGES) and not isinstance(request, ask.Submit):
        raise ServerError(
            f"that is done but not stored, since {queue.disk.trouble}; it is lost if the server "
            "ends before there is room"
        )


async def submit_once(queue: Queue, key: str, user: str, submit: Callable[[], Receipt]) -> Receipt:
    """A submission that is repeated with its key gets the first one's receipt."""
    if len(key) > MAX_KEY_LENGTH:
        raise InputError(f"the key of a submission may have {MAX_KEY_LENGTH} characters at most")
    key = key and f"{user} {key}"
    if key and (known := queue.store.receipt(key)):
        return known
    if not queue.disk.look():
        receipt = submit()
        if key:
            queue.store.add_receipt(key, receipt)
        await queue.settled()
        if queue.store.file.stored_id >= receipt.id:
            return receipt
        queue.store.drop_receipt(key)
        for number in range(receipt.id, receipt.id + (receipt.tasks or 1)):
            if job := queue.active.get(number):
                queue.finish(job, JobState.CANCELLED, queue.now(), "refused: the disk was full")
    raise ServerError(
        f"{queue.disk.trouble}, so the job was not accepted; free some space, and submit it again"
    )
