"""Carries out what the lease rule decides, and tells it what the site and the keepers say."""

import asyncio
import logging
import secrets
import shutil
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import msgpack

from marea.backends.leased import keeper, wire
from marea.backends.leased.backend import LeasedBackend
from marea.backends.leased.lessor import Forbidden, SiteError
from marea.backends.lessors import SITES
from marea.formats.values import expand_hosts
from marea.leasing import notices
from marea.leasing.book import VERSION, Book
from marea.leasing.needs import Rules
from marea.leasing.rule import LeaseRule
from marea.model.errors import InputError
from marea.model.leases import TAG_PREFIX, Lease, LeaseState, Sighting, Survey
from marea.protocol import clock
from marea.protocol.home import Home
from marea.protocol.supervisor import Host
from marea.scheduling.actions import Command
from marea.server.claim import Claim
from marea.server.site import Site
from marea.server.store import Store

if TYPE_CHECKING:
    from marea.server.queue import Queue

log = logging.getLogger("marea")

GREETING_SECONDS = 3.0
LOOK_SECONDS = 0.05
CLOSING_SECONDS = 20.0
"""How long a server that stops waits for the site to take its leases back."""


def stored_book(store: Store) -> Book | None:
    if (store.note("leases", dict[str, Any]) or {}).get("version", 0) > VERSION:
        raise InputError("the stored leases were written by a newer marea; upgrade this one")
    return store.note("leases", Book)


class Leasing:
    def __init__(self, home: Home, claim: Claim, store: Store, site: Site) -> None:
        self.book = stored_book(store) or Book(f"{TAG_PREFIX}{secrets.token_hex(4)}-")
        self.backend = LeasedBackend(home, site.cluster, self)
        self.rule = LeaseRule(self.book, site.cluster, self.backend.anchor)
        self.poll_failure: str | None = None
        self.polls = 0
        self._home, self._claim, self._store = home, claim, store
        self.folders = self.backend.keepers.folders
        self._saved = b""
        self._tasks: set[asyncio.Task[None]] = set()
        self._chores: set[asyncio.Task[None]] = set()

    def adopt(self, site: Site) -> LeaseRule:
        """Before the queue builds an engine for this site."""
        self._lessor = SITES[site.backend].lessor(site.cluster)
        self.rule.rules = Rules(site.cluster)
        return self.rule

    async def open(self, queue: "Queue") -> None:
        """Return when the leases that ran have called, or it is known that they have ended.

        So the first pass asks for no lease in place of one that is there.
        """
        self._queue, keepers = queue, self.backend.keepers
        keepers.open()
        self._run(self._poll(), self._chores)
        deadline = clock.awake() + GREETING_SECONDS
        while clock.awake() < deadline and any(
            (lease.tag, node) not in keepers.present
            for lease in self.book.live()
            for node in lease.nodes
        ):
            await asyncio.sleep(LOOK_SECONDS)
        self.backend.launch_leftovers()
        self._settle_jobs()

    async def wind_down(self) -> None:
        """Give back all that no job is using."""
        self._queue.tell(notices.Closing())
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await self._queue.settled()
                while self._tasks:
                    await asyncio.wait(self._tasks)
                    await self._queue.settled()

    def stand_still(self) -> None:
        """In place of the lease rule, in a pass that schedules nothing.

        The jobs of leases that have ended are settled, and each lease that no job uses goes back,
        since its keepers would otherwise hold it for as long as they hear from this server.
        """
        self._settle_jobs()
        busy: set[str] = set()
        for job in self._queue.running():
            assert job.run
            coming = job.run.resizing.allocation if job.run.resizing else ()
            busy.update(share.node for share in job.run.allocation + coming)
            if anchor := self.backend.anchor(job.id):
                busy.add(anchor[0])
        for lease in self.book.live():
            settled = lease.state in (LeaseState.PENDING, LeaseState.RUNNING)
            if settled and busy.isdisjoint(lease.nodes):
                lease.state = LeaseState.RETURNING
                self._queue.after_commit(partial(self.carry_out, notices.Return(lease.tag)))

    def close(self) -> None:
        for task in (*self._tasks, *self._chores):
            task.cancel()

    def save(self) -> None:
        """Before each commit, so that no lease is asked for that the store does not know."""
        self._claim.check()
        if (encoded := msgpack.encode(self.book)) != self._saved:
            self._store.set_note("leases", self.book)
            self._saved = encoded
            running = [lease for lease in self.book.live() if lease.confirmed and lease.expires]
            deadlines = {lease.tag: self.rule.rules.retires(lease) for lease in running}
            if deadlines != self.backend.keepers.deadlines:
                self.backend.keepers.deadlines = deadlines
                self.backend.keepers.ping()

    def carry_out(self, command: Command) -> None:
        match command:
            case notices.Acquire():
                self._run(self._acquire(command), self._tasks)
            case notices.Amend():
                self._run(self._amend(command), self._tasks)
            case notices.Trim():
                self._run(self._trim(command), self._tasks)
            case notices.Return(tag):
                self._run(self._return(tag), self._tasks)
            case notices.Lost():
                self._settle_jobs()
                self._run(self._tidy(), self._tasks)

    def host(self, node: str) -> Host | None:
        for lease in self.book.live():
            present = self.backend.keepers.present.get((lease.tag, node))
            if present and lease.id and node in lease.nodes:
                address = present.hello.address
                network = self.rule.rules.terms.network or f"{address}/32"
                return Host(lease.tag, address, network, tuple(self._lessor.shell(lease.id, node)))
        return None

    def knows(self, hello: wire.Hello) -> bool:
        lease = self.book.leases.get(hello.tag)
        if lease is None or lease.state in (LeaseState.RETURNING, LeaseState.ENDED):
            return False
        return lease.state is not LeaseState.RUNNING or lease.id == hello.id

    def keeper_changed(self, hello: wire.Hello, present: bool) -> None:
        if not present:
            self._queue.tell(notices.KeeperLeft(hello.tag, hello.node))
            return
        nodes = expand_hosts(hello.nodes) if hello.nodes else None
        self._queue.tell(notices.KeeperCame(hello.tag, hello.id, hello.node, nodes, hello.started))
        if nodes:
            self._staff(self.book.leases[hello.tag])

    def _staff(self, lease: Lease) -> None:
        """Have the head start each keeper that is missing."""
        present = self.backend.keepers.present
        if lease.id and lease.head and (head := present.get((lease.tag, lease.head))):
            for node in lease.nodes:
                if (lease.tag, node) not in present and node not in self.rule.leaving:
                    head.channel.send(wire.Staff(node, self._lessor.shell(lease.id, node)))

    def _settle_jobs(self) -> None:
        def fate(tag: str, node: str) -> tuple[str, bool] | None:
            lease = self.book.leases.get(tag)
            if lease is None:
                return "its lease has ended", False
            if lease.ended is None:
                return None if node in lease.nodes else (f"lease {lease.id} lost {node}", False)
            return f"lease {lease.id} ended ({lease.reason})", lease.reason == "TIMEOUT"

        self.backend.lose(fate)

    async def _poll(self) -> None:
        """At one pace, however many jobs and leases there are; and not at all with no lease."""
        while True:
            if self.book.live() or time.time() < self.book.vigil_until:
                with self._queue.faults.contained("polling the leases"):
                    await self._poll_once()
            await asyncio.sleep(self.rule.rules.terms.poll_interval)

    async def _poll_once(self) -> None:
        self.polls += 1
        try:
            survey = await self._lessor.survey(self.book.prefix, self.rule.wants_rivals)
        except SiteError as error:
            if str(error) != self.poll_failure:
                log.warning("cannot poll the leases: %s", error)
            self.poll_failure = str(error)
        else:
            self.poll_failure = None
            self._queue.tell(notices.Surveyed(self._with_farewells(survey)))
            for lease in self.book.live():
                if lease.state is LeaseState.RUNNING:
                    self._staff(lease)

    def _with_farewells(self, survey: Survey) -> Survey:
        """A site soon forgets a job that has ended, but one that freed itself has left the time."""
        for lease in self.book.live():
            if lease.id and lease.tag not in survey.leases:
                with suppress(OSError, ValueError):
                    end = float(self.folders.farewell(lease.tag).read_text())
                    freed = Sighting(lease.id, LeaseState.ENDED, end=end, reason="freed itself")
                    survey.leases[lease.tag] = freed
        return survey

    async def _acquire(self, command: notices.Acquire) -> None:
        tag, line = command.tag, keeper.command(self._home.folder, command.tag)
        try:
            self.folders.node(tag, "any").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            id = await self._lessor.request(tag, command.ask, line, self.folders.log(tag))
        except (SiteError, OSError) as error:
            log.warning("the request for lease %s failed: %s", tag, error)
            self._queue.tell(notices.Unconfirmed(tag, str(error)))
        else:
            log.info("asked for lease %s, as job %s", tag, id)
            self._queue.tell(notices.Accepted(tag, id))

    async def _amend(self, command: notices.Amend) -> None:
        try:
            await self._lessor.amend(command.id, command.min_time)
        except SiteError as error:
            log.warning("cannot change the least time of lease %s: %s", command.tag, error)

    async def _trim(self, command: notices.Trim) -> None:
        try:
            await self._lessor.shrink(command.id, command.keep)
        except SiteError as error:
            log.warning("cannot shrink lease %s: %s", command.tag, error)
            self._queue.tell(notices.Trimmed(command.tag, str(error), isinstance(error, Forbidden)))
        else:
            log.info("shrank lease %s to %s", command.tag, ",".join(command.keep))
            self._queue.tell(notices.Trimmed(command.tag))

    async def _return(self, tag: str) -> None:
        try:
            await self._lessor.cancel(tag)
        except SiteError as error:
            log.warning("cannot return lease %s: %s", tag, error)
        else:
            log.info("returned lease %s", tag)
            self._queue.tell(notices.Returned(tag))

    async def _tidy(self) -> None:
        """A lease's folder goes when the book forgets it, long after its jobs' ends are stored."""
        for folder in self.folders.root.glob(f"{self.book.prefix}*"):
            if folder.name not in self.book.leases:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _run(self, work: Coroutine[Any, Any, None], among: set[asyncio.Task[None]]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            among.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._queue.faults.note("looking after the leases", error)

        among.add(task := asyncio.create_task(work))
        task.add_done_callback(done)
