"""A server's life: take the home, adopt its jobs, serve, and let go."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from marea.backends import event_loop
from marea.backends.cgroups import take_delegated
from marea.backends.local.backend import LocalBackend
from marea.model.errors import InputError
from marea.protocol.client import ServerError
from marea.protocol.home import Home
from marea.protocol.records import Status
from marea.protocol.requests import Reload, Reply, Settings, Startup
from marea.server import control, sharing
from marea.server.api import Api
from marea.server.claim import Claim
from marea.server.containment.scheduler import vet_policy
from marea.server.containment.watchdog import watchdog
from marea.server.leasing import Leasing, stored_book
from marea.server.listener import Listener
from marea.server.lock import holding
from marea.server.logs import start_logging
from marea.server.queue import Queue
from marea.server.reports import on_report
from marea.server.site import Site
from marea.server.store import Store

log = logging.getLogger("marea")

STANDBY_SECONDS = 2.0
"""A standby server stays this long after its last client, so that a few commands share one."""


def serve(startup: Startup, on_ready: Callable[[Status], None]) -> None:
    """Return when told to stop. Jobs go on, unless the server is private."""
    home = Home(Path(startup.home))
    if shared := startup.shared or home.shared:
        sharing.prepare(home)
    start_logging(home)
    with holding(home) as claim:
        # A home gets a store only with a server that starts, since a store makes others start.
        site = None if home.used else _choose_site(shared, startup, None)
        if site and site.backend != "local":
            claim.take()
        with closing(Store(home.store)) as store:
            if site is None:
                last = store.note("site", Site)
                site = _choose_site(shared, startup, last)
                if last and last.backend != site.backend:
                    _check_nothing_runs(store, last.backend)
            if site.backend != "local":
                claim.take()
            if shared:
                sharing.share(home, store)
            with (
                asyncio.Runner(loop_factory=event_loop.new_event_loop) as runner,
                watchdog.installed(),
            ):
                runner.run(_run(home, claim, store, site, startup, on_ready))


def _choose_site(shared: bool, startup: Startup, last: Site | None) -> Site:
    """Settings that someone asks for must work. Those that the server last ran with may have broken
    since, and then it does without them, so that its jobs are not stranded."""
    change = startup.change
    try:
        site = sharing.choose_site(shared, change, last)
        if change or not last:
            with watchdog.installed():
                vet_policy(site.cluster)
    except InputError:
        if not (shared and last and change and _is_service_start(change, last)):
            raise
        return sharing.choose_site(shared, None, last)
    return site


def _is_service_start(change: Reload, last: Site) -> bool:
    """The system's service repeats its settings at each boot, when nobody reads a refusal."""
    files = (None, last.settings.cluster_file)
    return any(change == Reload(Settings(file, backend="local")) for file in files)


def _check_nothing_runs(store: Store, backend: str) -> None:
    book = stored_book(store)
    if any(job.run for job in store.active()) or (book and book.live()):
        raise InputError(
            f"jobs or leases are left from the {backend} back end, and no other could look after "
            f"them; start it with --backend {backend}, and let them end or cancel them"
        )


async def _run(
    home: Home,
    claim: Claim,
    store: Store,
    site: Site,
    startup: Startup,
    on_ready: Callable[[Status], None],
) -> None:
    loop, private, standby = asyncio.get_running_loop(), startup.private, startup.standby
    leasing = Leasing(home, claim, store, site) if site.cluster.leasing else None
    cgroup = None if leasing else take_delegated()
    backend = leasing.backend if leasing else LocalBackend(home.folder, site.cluster, cgroup)
    queue = Queue(store, site, backend, leasing, standby, home.shared)
    queue.on_report = partial(on_report, queue)
    loop.set_exception_handler(partial(_note_stray_error, queue))
    api = Api(queue, backend, home)
    listener = Listener(home, api, standby)
    # After a shutdown or a closed terminal, the next command starts a server again.
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, api.stop_asked.set)
    loop.add_signal_handler(signal.SIGINT, api.stop)
    if not standby:
        home.stop_mark.unlink(missing_ok=True)
    if private:

        def owner_left() -> None:
            loop.remove_reader(sys.stdin)
            api.stop_asked.set()

        loop.add_reader(sys.stdin, owner_left)

    await backend.open([queue.order(job) for job in queue.running()], queue.on_report)
    try:
        if leasing:
            await leasing.open(queue)
        queue.open()
        await _unless_broken(queue, queue.settled())
        await listener.open()
        if standby:
            unused = asyncio.create_task(listener.unused_for(STANDBY_SECONDS))
            unused.add_done_callback(lambda _: api.stop_asked.set())
        else:
            log.info("serving %s with %s", home.folder, site.settings)
        # Collections would otherwise walk every module each time that a listing makes records.
        gc.freeze()
        on_ready(api.status())
        try:
            await _unless_broken(queue, api.stop_asked.wait())
            if standby:
                await listener.finish()
            if private:
                await control.cancel(queue, [str(job) for job in queue.active])
                await _unless_broken(queue, queue.ended(list(queue.active)))
            await _unless_broken(queue, queue.settled())
        except ServerError as error:
            await listener.close(Reply(failure=str(error)))
            raise
        await listener.close(Reply(stopping=True))
        if leasing:
            await _unless_broken(queue, leasing.wind_down())
        await _unless_broken(queue, queue.settled())
    finally:
        if leasing:
            leasing.close()
        queue.close()
        await backend.close()
    if not standby:
        log.info("stopped")


def _note_stray_error(queue: Queue, loop: asyncio.AbstractEventLoop, about: dict[str, Any]) -> None:
    """A timer, a callback or a task has raised an exception that nothing has caught."""
    if isinstance(error := about.get("exception"), Exception):
        queue.faults.note("a background task", error)
    else:
        loop.default_exception_handler(about)


async def _unless_broken(queue: Queue, work: Coroutine[None, None, object]) -> None:
    task = asyncio.create_task(work)
    await asyncio.wait((task, queue.broken), return_when="FIRST_COMPLETED")
    if queue.broken.done():
        task.cancel()
        error = queue.broken.result()
        raise ServerError(
            f"the server had to end: {error if isinstance(error, ServerError) else repr(error)}. "
            "Running jobs go on, and no accepted job is lost; see with `marea queue` whether it "
            "did as you asked"
        )
