"""The reasons and expected starts of waiting jobs, at a cost that a deep queue can bear."""

import asyncio
import logging
import math
import time
from contextvars import Context
from typing import TYPE_CHECKING

from marea.model.job import JobId
from marea.scheduling.forecast import EXPECTED_STARTS, Forecast, Glance, Steps, at_once
from marea.scheduling.outlook import Outlook
from marea.server import lease_view
from marea.server.turns import in_slices

if TYPE_CHECKING:
    from marea.server.queue import Queue

log = logging.getLogger("marea")

SHORT_QUEUE = 100
"""Up to so many waiting jobs, a forecast is made on the spot. Past it, one is kept in store."""

SERVES_SECONDS = 5.0
"""How long a forecast counts as fresh while nothing happens but that time passes."""

REST = 20
LEAST_REST_SECONDS = 0.1
"""The one in store is renewed after this many times its cost."""

SET_ASIDE = "held after an error"

_UNKNOWN = Outlook("scheduler error")


class Forecasts:
    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self.changes = 1
        """Rises with whatever outdates a forecast."""
        self._covered = 0
        self._latest: dict[JobId, Outlook] = {}
        self._made = self._rested = -math.inf
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def fresh(self) -> dict[JobId, Outlook]:
        """Every waiting job in order, as at this call or later. Some may since have left."""
        if self._is_short():
            return self._on_the_spot()
        self._age()
        wanted = self.changes
        while self._covered < wanted:
            await asyncio.shield(self._renew())
        return self._latest

    async def recent(self) -> dict[JobId, Outlook]:
        """As `fresh`, for one who asks again and again, and can do with the one in store."""
        return self._latest if self._latest and not self._is_short() else await self.fresh()

    def of(self, job: JobId) -> Outlook:
        """In a long queue, its expected start is from the forecast in store; the rest is fresh."""
        if self._is_short():
            return self._on_the_spot().get(job) or Outlook("not yet scheduled")
        return self.amend(
            job, at_once(self._queue.scheduler.consult(self._glance(job))) or _UNKNOWN
        )

    def amend(self, job: JobId, outlook: Outlook) -> Outlook:
        """With what the site says of the lease that the job waits for, if it waits for one."""
        queue = self._queue
        if job in queue.faults.aside:
            return Outlook(SET_ASIDE)
        known = queue.engine.jobs.get(job)
        if known is None or (queue.faults.halted and known.place):
            return _UNKNOWN
        if queue.standby and known.place:
            return Outlook("queue stopped", outlook.priority)
        if queue.disk.full and known.place:
            return Outlook("disk full", outlook.priority)
        if queue.leasing is None:
            return outlook
        return lease_view.amend(queue.leasing, known, outlook)

    def keep_up(self) -> None:
        if self._covered < self.changes and not (self._timer or self._task or self._is_short()):
            wait = max(self._rested - time.monotonic(), LEAST_REST_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(wait, self._renew)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._task:
            self._task.cancel()

    def _is_short(self) -> bool:
        return self._queue.waiting <= SHORT_QUEUE

    def _age(self) -> None:
        if self._covered == self.changes and time.monotonic() > self._made + SERVES_SECONDS:
            self.changes += 1

    def _on_the_spot(self) -> dict[JobId, Outlook]:
        self._age()
        if self._covered < self.changes:
            at_once(self._make())
        return self._latest

    def _renew(self) -> asyncio.Task[None]:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        # Awaiting one that is done gives no turn to its callback, or to anyone else.
        if self._task is None or self._task.done():
            # It serves everyone, so it takes nobody's turns and ends with nobody's connection.
            self._task = asyncio.create_task(self._make_aside(), context=Context())
            self._task.add_done_callback(self._renewed)
        return self._task

    def _renewed(self, task: asyncio.Task[None]) -> None:
        if task is self._task:
            self._task = None
        if task.cancelled():
            return
        if error := task.exception():
            log.error("cannot forecast the queue", exc_info=error)
        else:
            self.keep_up()

    async def _make_aside(self) -> None:
        spent: list[float] = []
        await in_slices(self._make(), spent.append)
        self._rested = time.monotonic() + REST * sum(spent)

    def _forecast(self) -> Steps[dict[JobId, Outlook]]:
        forecast = Forecast(self._queue.engine, self._queue.now())
        return (yield from forecast.outlooks(EXPECTED_STARTS))

    def _glance(self, job: JobId) -> Steps[Outlook | None]:
        engine, now = self._queue.engine, self._queue.now()
        yield
        engine.plan.begin(now)
        known = engine.jobs.get(job)
        return Glance(engine, now).outlook(known, self._latest.get(job)) if known else None

    def _make(self) -> Steps[None]:
        queue, changes = self._queue, self.changes
        outlooks = (yield from queue.scheduler.consult(self._forecast())) or {}
        if queue.faults.aside or not (outlooks and queue.scheduler.ready):
            # The engine may not know of every job.
            waiting = (job.id for job in queue.active.values() if not job.run)
            outlooks |= {job: _UNKNOWN for job in waiting if job not in outlooks}
        unusual = queue.disk.full or queue.standby or queue.faults.aside or queue.faults.halted
        for job in outlooks if queue.leasing or unusual else ():
            if job in queue.active:
                outlooks[job] = self.amend(job, outlooks[job])
            yield
        if changes > self._covered:
            self._latest, self._covered, self._made = outlooks, changes, time.monotonic()
