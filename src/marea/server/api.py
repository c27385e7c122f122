"""The answer to each request."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from functools import partial
from itertools import chain
from typing import assert_never

from msgspec.structs import replace

from marea.backends.leased.backend import LeasedBackend
from marea.backends.local.backend import LocalBackend
from marea.model.errors import InputError
from marea.model.job import JobSpec
from marea.model.ranges import check_values
from marea.protocol import requests as ask
from marea.protocol.client import ServerError
from marea.protocol.home import Home
from marea.protocol.records import CheckpointOutcome, JobRecord, MoveOutcome, Outcome, Status
from marea.server import (
    admission,
    checkpoints,
    control,
    durability,
    overview,
    permissions,
    sharing,
    views,
)
from marea.server.caller import Caller, of_private_server, of_shared_server
from marea.server.containment.faults import is_fatal
from marea.server.containment.scheduler import vet_policy
from marea.server.database import Damaged
from marea.server.energy_view import energy_status
from marea.server.lookup import as_spans, find_all, find_ids, find_job, load
from marea.server.privacy import as_seen, viewer
from marea.server.queue import Queue
from marea.server.snapshot import Snapshot
from marea.server.survey import survey
from marea.server.turns import errand, uncut
from marea.server.verdict import explain

log = logging.getLogger("marea")

STOP_PATIENCE_SECONDS = 3.0
"""`cancel` answers when the processes are gone, or after this long at the latest."""


class Api:
    def __init__(self, queue: Queue, backend: LocalBackend | LeasedBackend, home: Home) -> None:
        self._queue = queue
        self._backend = backend
        self._home = home
        self._shared = home.shared
        self._snapshot = Snapshot(queue.store.file)
        self.stop_asked = asyncio.Event()

    def status(self) -> Status:
        return overview.status(self._queue, self._home, self._queue.timekeeper.began)

    def stop(self) -> None:
        """Stop on purpose, so that no command which only looks starts the queue again."""
        try:
            self._home.mark_stopped()
        except InputError as error:
            log.warning("any command may start the server again: %s", error)
        self.stop_asked.set()

    def admit(self, uid: int) -> Caller:
        """Before anything is read from the peer. Raises InputError for one who is not served."""
        if self._shared:
            return of_shared_server(uid, self._queue.site.cluster.administrators)
        return of_private_server(uid)

    async def answer(self, request: ask.Request, caller: Caller) -> object:
        """It returns only what is on disk. A list of jobs that may be long comes as a generator."""
        check_values(request)
        await self._queue.settled()
        viewer.set(caller)
        durability.check_room(self._queue, request)
        try:
            value = await self._dispatch(request, caller)
        except Exception as error:
            self._contain(request, error)
            raise
        await self._queue.settled()
        durability.check_stored(self._queue, request)
        return self._noting_damage(value) if isinstance(value, AsyncGenerator) else value

    def _contain(self, request: ask.Request, error: Exception) -> None:
        """A change that has met an error may be half done."""
        queue, is_change = self._queue, isinstance(request, durability.CHANGES)
        if is_change and is_fatal(error):
            queue.fail(error)
            return
        if isinstance(error, Damaged):
            queue.disk.damage = str(error)
        is_unforeseen = not isinstance(error, InputError | ServerError)
        if is_change and (is_unforeseen or isinstance(error, Damaged)):
            queue.scheduler.outdate()
        if is_unforeseen:
            queue.faults.note(f"answering the request {type(request).__name__}", error)
            raise ServerError(f"the server met an error, {error!r}; see {self._home.log}")

    async def _noting_damage(
        self, records: AsyncGenerator[JobRecord, None]
    ) -> AsyncGenerator[JobRecord, None]:
        try:
            async with contextlib.aclosing(records):
                async for record in records:
                    yield record
        except Damaged as error:
            self._queue.disk.damage = str(error)
            raise

    async def _dispatch(self, request: ask.Request, caller: Caller) -> object:
        queue = self._queue
        await permissions.check(queue, request, caller)
        # A change to many jobs takes a while, in which one of them may start or be held.
        still_allowed = partial(permissions.check_job, request, caller)
        match request:
            case ask.Submit():
                spec = await queue.searches.vet(self._owned(request.spec, caller))
                submit = partial(admission.submit, queue, spec, caller.name)
                async with uncut() if admission.may_be_large(spec) else contextlib.nullcontext():
                    return await durability.submit_once(queue, request.key, caller.name, submit)
            case ask.Preview():
                spec = await queue.searches.vet(self._owned(request.spec, caller))
                async with errand("forecast"):
                    return await admission.preview(queue, spec, caller.name)
            case ask.ListQueue():
                return views.list_queue(queue, request)
            case ask.ListHistory():
                return views.list_history(queue, request)
            case ask.Show():
                return views.describe_all(queue, [find_ids(queue, request.job)])
            case ask.Why():
                ids = find_ids(queue, request.job)
                waiting = (job for job in map(queue.active.get, ids) if job and not job.run)
                return await explain(queue, next(waiting, None) or load(queue, ids[0]))
            case ask.ListNodes():
                return overview.list_nodes(queue)
            case ask.ListShares():
                return overview.list_shares(queue)
            case ask.Wait():
                return await self._wait(request.jobs, caller)
            case ask.AwaitSize():
                return await self._await_size(request)
            case ask.Checkpoint():
                job = find_job(queue, request.job)
                failure = await checkpoints.take(queue, job, request.stop)
                return CheckpointOutcome(views.describe(queue, [job])[0], failure)
            case ask.Migrate():
                if queue.standby:
                    raise ServerError("no job is moved while the queue is stopped")
                job = find_job(queue, request.job)
                failure = await queue.rescheduling.migrate(job, request)
                return MoveOutcome(views.describe(queue, [job])[0], failure)
            case ask.Cancel():
                return await self._when_stopped(await control.cancel(queue, request.jobs))
            case ask.Requeue():
                saving = 0 if request.inside_job else checkpoints.REQUEUE_SECONDS
                outcome = await control.requeue(queue, request.jobs)
                return await self._when_stopped(outcome, STOP_PATIENCE_SECONDS + saving)
            case ask.Hold() | ask.Release():
                held = isinstance(request, ask.Hold)
                return await control.hold(queue, request.jobs, held, caller, still_allowed)
            case ask.Update():
                return await control.update(queue, request, still_allowed)
            case ask.Narrow():
                job = control.narrow(queue, request)
                await queue.settled()
                return views.describe(queue, [job])[0]
            case ask.Drain():
                control.drain(queue, request)
                return None
            case ask.GetEnergy():
                return energy_status(queue, caller)
            case ask.Survey():
                return await survey(queue, request.since, self.status(), caller.name)
            case ask.Backup():
                return self._snapshot.part(request)
            case ask.GetStatus():
                return self.status()
            case ask.Reload():
                site = sharing.choose_site(self._shared, request, queue.configured)
                if site.backend != queue.site.backend:
                    raise InputError(
                        f"the server runs on the {queue.site.backend} back end, and cannot change "
                        f"to {site.backend} while it runs; stop it first with `marea server stop`"
                    )
                vet_policy(site.cluster)
                queue.faults.clear()
                queue.reload(site)
                self._backend.reconfigure(queue.site.cluster)
                log.info("reloaded: %s", queue.site.settings)
                return self.status()
            case ask.Stop():
                self.stop()
                return self.status()
            case _:
                assert_never(request)

    def _owned(self, spec: JobSpec, caller: Caller) -> JobSpec:
        """A private server's workload may name its users, who are then only labels."""
        if self._shared:
            return replace(spec, user=caller.name, uid=caller.uid)
        return replace(spec, user=spec.user or caller.name, uid=None)

    async def _wait(
        self, names: tuple[str, ...], caller: Caller
    ) -> AsyncGenerator[JobRecord, None]:
        queue = self._queue
        named = chain.from_iterable(await find_all(queue, names))
        own = (job.id for job in queue.active.values() if job.spec.uid in (None, caller.uid))
        spans = as_spans(dict.fromkeys(named) if names else own)
        # One that has ended may be requeued while another still runs.
        while any(job in queue.active for job in chain.from_iterable(spans)):
            await queue.ended(chain.from_iterable(spans))
        return views.describe_all(queue, spans)

    async def _await_size(self, request: ask.AwaitSize) -> JobRecord:
        job = find_job(self._queue, request.job)
        while job.ended is None and job.failed_resize_count <= request.failures_seen:
            # A later `resize` overtakes this one.
            if job.sizes != (request.min_ranks, request.max_ranks):
                break
            waits_for = views.resize_waits_for(as_seen(job))
            if (job.run and not waits_for) or request.waits_for not in (None, waits_for):
                break
            await self._queue.changed(job.id)
        return views.describe(self._queue, [job])[0]

    async def _when_stopped(
        self, outcome: Outcome, patience: float = STOP_PATIENCE_SECONDS
    ) -> Outcome:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for number in outcome.changed:
                    job = self._queue.active.get(number)
                    while job and job.ended is None and job.run and job.run.stopping_to:
                        await self._queue.changed(number)
        return outcome
