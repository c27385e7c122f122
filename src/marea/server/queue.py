"""The live queue: the engine on the real clock, between the store and the back end.

Requests and reports change jobs in memory and call for a pass. A pass schedules, commits once, and
only then acts and lets replies go. If the disk refuses the commit, it acts later; see `disk`. If
the store fails in any other way, the server ends: jobs go on, and the next server starts from what
was committed. No other error ends it; see `containment`.
"""

import asyncio
import logging
import math
import pwd
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from marea.backends import event_loop
from marea.backends.base import Backend, Exited, Listener, Order
from marea.backends.boot import this_boot
from marea.contracts.messages import Reseat, Stay
from marea.energy.messages import Sleep, Wake
from marea.model.job import JobId, JobSpec, JobState, Trust
from marea.model.units import Seconds
from marea.scheduling.actions import Action, Answer, Resize, Start, Suspend
from marea.scheduling.engine import Engine
from marea.scheduling.events import Ended, Event
from marea.scheduling.planning.records import Search
from marea.server import checkpoints
from marea.server.clearances import Clearances
from marea.server.containment.fallbacks import SLEEP
from marea.server.containment.faults import Faults, is_fatal
from marea.server.containment.scheduler import Scheduler
from marea.server.database import Unreadable
from marea.server.disk import RETRY_SECONDS, Disk
from marea.server.forecasts import Forecasts
from marea.server.job import Job, Resizing, Run
from marea.server.leasing import Leasing
from marea.server.metering import Metering
from marea.server.outputs import NamedOutputs
from marea.server.pacing import Pacing
from marea.server.replay import reintroduce
from marea.server.rescheduling import Rescheduling
from marea.server.roster import Roster
from marea.server.searches import Searches
from marea.server.site import Site
from marea.server.store import Store
from marea.server.switches import Switches
from marea.server.timekeeping import Reading, Timekeeper, redate
from marea.server.wishes import on_answer

log = logging.getLogger("marea")

T = TypeVar("T")

LEARNING_AFTER_END = 2.0
LEARNING_WHILE_RUNNING = 180.0
"""Seconds within which usage and what the policy has learnt reach the store."""


class Queue:
    def __init__(
        self,
        store: Store,
        site: Site,
        backend: Backend,
        leasing: Leasing | None = None,
        standby: bool = False,
        shared: bool = False,
    ) -> None:
        self.standby = standby
        """The queue was stopped on purpose. It follows its running jobs, and schedules nothing."""
        self.store = store
        self.faults = Faults(shared, self.fail)
        self.disk = Disk(store)
        self.backend = backend
        self.leasing = leasing
        self.roster = Roster(store.active(partial(self._in_place_of_unreadable, shared)))
        self.active = self.roster.active
        """Waiting and running. `save` enters a job here, and takes it out."""
        self._outputs = NamedOutputs(self.roster)
        self.drained: dict[str, str | None] = store.note("drained", dict[str, str | None]) or {}
        """With the reasons."""
        self.endings: Counter[JobState] = Counter()
        self.resizes: Counter[str] = Counter()
        """These two since this server started, for metrics."""
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[BaseException] = self._loop.create_future()
        self.on_report: Listener = lambda report: None
        """Handles the back end's reports. The daemon sets it."""
        self.timekeeper = Timekeeper(store, self.optional_note("clock", Reading))
        self._open = False
        self._pass: asyncio.Event | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._effects: list[Callable[[], None]] = []
        self._starting: list[tuple[Job, Order]] = []
        self._woken: list[asyncio.Event] = []
        self._watchers: dict[JobId, asyncio.Event] = {}
        self.pacing = Pacing(self.call_pass)
        self.forecasts = Forecasts(self)
        self._last_spec: tuple[JobSpec, int] | None = None
        self._learning_due = math.inf
        self.scheduler = Scheduler(
            self.active, self.drained, store, self.faults, self.now, self.call_pass
        )
        self.scheduler.load_learning(site.cluster)
        self.metering = Metering(self)
        self.switches = Switches(self)
        self.searches = Searches(self)
        self.rescheduling = Rescheduling(self)
        self.clearances = Clearances(self)
        self.reload(site)
        self.keep_time()

    @property
    def engine(self) -> Engine:
        """To read only. Any pass may replace it, and after an error it may lack jobs."""
        return self.scheduler.engine

    def now(self) -> Seconds:
        """The date, which jumps only in `keep_time`."""
        return self.timekeeper.now()

    def keep_time(self) -> None:
        """If the machine's date has been set, move the queue's dates along with it."""
        if not (step := self.timekeeper.step_to_date()):
            return
        log.warning("the machine's date has been set by %+.1f s", step)
        with self.faults.contained("following the machine's date"):
            self.scheduler.redate(step)
            self.timekeeper.redate(step)
            for job in self.active.values():
                redate(job, step)
                self.save(job)
            self.metering.redate(step)
            if self.leasing:
                self.leasing.rule.redate(step)
            self.scheduler.renew()
            self._adopt_engine()
            self._save_learning()

    def open(self) -> None:
        """Begin scheduling, once the back end has told what happened while no server ran."""
        self._open = True
        event_loop.call_on_jump(self._ring)
        with self.faults.contained("the energy accounts"):
            self.metering.open()
        for job in self.running():
            assert job.run
            self._outputs.note(job)
            self._effects.append(partial(self.backend.set_time_limit, job.id, job.run.time_limit))
            if job.run.is_to_be_cancelled:
                self._effects.append(partial(self.backend.cancel, job.id))
            elif job.run.resizing and not job.run.stopping_to:
                self._order_resize(job)
            if job.run.saving:
                checkpoints.order(self, job)
        self._learning_due = self.now()
        self.call_pass()

    def close(self) -> None:
        self._open = False
        if self._alarm:
            self._alarm.cancel()
        self.scheduler.close()
        if not self.broken.done():
            self._save_learning()
            self.disk.commit(last=True)
        self.forecasts.close()
        self.metering.close()
        self.switches.close()
        self.searches.close()
        self.rescheduling.close()

    def reload(self, site: Site) -> None:
        self.configured = site
        """The site as its settings describe it. `site` lacks whatever is switched off."""
        self.store.set_note("site", site)
        self.scheduler.configure(site.cluster, self.leasing.adopt(site) if self.leasing else None)
        self._adopt_engine()

    def _adopt_engine(self) -> None:
        """Tell a new engine what the jobs' records do not."""
        self.site = replace(self.configured, cluster=self.scheduler.cluster)
        with self.faults.contained("the energy accounts"):
            self.metering.adopt()
        try:
            self.switches.adopt()
        except Exception as error:
            self.stop_sleeping(error)
        self.forecasts.changes += 1
        self.call_pass()

    def running(self) -> list[Job]:
        return [job for _, job in sorted(self.roster.running.items()) if job.run]

    @property
    def waiting(self) -> int:
        return len(self.active) - len(self.roster.running)

    def tell(self, event: Event) -> None:
        self.scheduler.handle(event, self.now())
        self.forecasts.changes += 1
        self.call_pass()

    def save(self, job: Job) -> None:
        self.store.save(job)
        self.roster.note(job)
        self.forecasts.changes += 1
        if watcher := self._watchers.pop(job.id, None):
            self._woken.append(watcher)
        self.call_pass()

    def respecify(self, job: Job, spec: JobSpec) -> None:
        """Tasks that shared a spec, and are changed alike, still share one."""
        if self._last_spec is None or self._last_spec[0] != spec:
            self._last_spec = (spec, self.store.add_spec(spec))
        job.spec, job.spec_id = self._last_spec
        self.save(job)

    def finish(self, job: Job, state: JobState, when: Seconds, reason: str | None) -> None:
        job.state, job.ended, job.reason = state, when, reason
        self.roster.note(job)
        self.endings[state] += 1
        self.tell(Ended(job.id, state, when))
        self.faults.forget(job.id)
        with self.faults.contained("stopping a search"):
            self.searches.stop(job.id)
        with self.faults.contained("the energy accounts"):
            self.metering.settle(job)
        self.save(job)
        self._learning_due = min(self._learning_due, self.now() + LEARNING_AFTER_END)

    def after_commit(self, effect: Callable[[], None]) -> None:
        self._effects.append(effect)
        self.call_pass()

    def order(self, job: Job) -> Order:
        assert job.run
        return Order(
            job=job.id,
            attempt=job.attempt,
            spec=self.store.whole_spec(job),
            allocation=job.run.allocation,
            time_limit=job.run.time_limit,
            partition=job.run.partition,
            boot=job.run.boot,
            array=None if job.array is None or job.index is None else (job.array, job.index),
            clearances=self.clearances.of(job),
            output_number=job.output_number,
            submitted=job.first_submitted or job.submitted,
        )

    def check(self, spec: JobSpec) -> None:
        """Raises InputError for a job that no lease could ever hold."""
        if self.leasing:
            self.leasing.rule.rules.check(spec, self.engine.catalogue.resolve(spec.request))

    async def settled(self) -> None:
        """Return when all changes so far are on disk and, unless the queue is deep, scheduled."""
        if self._pass:
            await self._pass.wait()

    async def scheduled(self) -> None:
        await self.settled()
        if self.pacing.put_off:
            await self.pacing.put_off.wait()

    async def changed(self, job: JobId) -> None:
        await self._watchers.setdefault(job, asyncio.Event()).wait()

    async def ended(self, jobs: Iterable[JobId]) -> None:
        for job in jobs:
            while job in self.active:
                await self.changed(job)

    def call_pass(self) -> None:
        if self._open and self._pass is None:
            self._pass = asyncio.Event()
            self._loop.call_soon(self._run_pass, self._pass)

    @contextmanager
    def concerning(self, job: Job, activity: str) -> Iterator[None]:
        """An exception in this block sets the job aside, and goes no further."""
        try:
            yield
        except Exception as error:
            self.set_aside(job, activity, error)

    def set_aside(self, job: Job, activity: str, error: Exception) -> None:
        self.faults.note(activity, error)
        if job.ended is None and job.id not in self.faults.aside and not is_fatal(error):
            self.faults.set_aside([job.id], error)
            self.scheduler.outdate()

    def take_back(self, job: Job) -> None:
        """If the job is set aside, let the scheduler try it again."""
        if self.faults.aside.pop(job.id, None):
            self.scheduler.outdate()

    def stop_sleeping(self, error: BaseException) -> None:
        """A node may be down that the engine counts on, so every node is woken."""
        self.faults.note("switching a node off or on", error)
        if SLEEP not in self.faults.off and not is_fatal(error):
            self.faults.switch_off(SLEEP, error)
            self.scheduler.outdate()

    def optional_note(self, key: str, kind: type[T]) -> T | None:
        """A note of the store's that the queue can run without, should it be unreadable."""
        try:
            return self.store.note(key, kind)
        except Unreadable as error:
            self.faults.note(f"reading the stored {key}", error)
            return None

    def _in_place_of_unreadable(self, shared: bool, job: Job, error: Unreadable) -> Job:
        """A waiting job whose row cannot be read stays in the queue, where it can be cancelled."""
        if shared:
            with suppress(KeyError):
                job.spec = replace(job.spec, uid=pwd.getpwnam(job.spec.user).pw_uid)
        job.spec_id = self.store.add_spec(job.spec)
        self.faults.log(f"reading job {job.id}", error)
        self.faults.set_aside([job.id], error)
        self.faults.unreadable[job.id] = self.faults.aside[job.id]
        return job

    def fail(self, error: BaseException) -> None:
        """End the server. This is only for a store that can no longer be trusted."""
        log.critical("ending, since memory and the store may now differ", exc_info=error)
        self._open = False
        # A pass that never comes, so that no reply takes its change for stored.
        self._pass = asyncio.Event()
        if not self.broken.done():
            self.broken.set_result(error)

    def _run_pass(self, done: asyncio.Event) -> None:
        if not self._open:
            return
        with self.faults.contained("a pass"):
            self._decide()
        try:
            if self.leasing:
                self.leasing.save()
            if self.now() >= self._learning_due:
                self._save_learning()
            stored = self._open and self.disk.commit()
        except Exception as error:
            self.fail(error)
        if not self._open:
            return
        if not stored:
            with self.faults.contained("holding back what is not stored"):
                self._hold_back()
        self._pass = None
        if stored:
            self._act()
        while self._woken:
            self._woken.pop().set()
        done.set()
        if self.scheduler.outdated:
            self.call_pass()
        self._set_alarm()
        self.forecasts.keep_up()

    def _decide(self) -> None:
        """Schedule, and enter the actions in the jobs' records."""
        self.keep_time()
        if self.scheduler.outdated:
            self.scheduler.renew()
            self._adopt_engine()
        now = self.now()
        idle = self.disk.look() or self.standby
        actions = [] if idle else self.scheduler.schedule(partial(self.pacing.schedule, now=now))
        if self.leasing and (self.standby or self.faults.halted):
            self.leasing.stand_still()
        if actions:
            with self.faults.contained("the energy accounts"):
                self.metering.before_actions(now)
        for action in actions:
            try:
                self._enter(action, now)
            except Exception as error:
                activity = f"carrying out {type(action).__name__}"
                if isinstance(action, Sleep | Wake):
                    self.stop_sleeping(error)
                elif job := self.active.get(getattr(action, "job", 0)):
                    self.set_aside(job, activity, error)
                else:
                    self.faults.note(activity, error)

    def _enter(self, action: Action, now: Seconds) -> None:
        if isinstance(action, Start):
            self._start(action, now)
        elif isinstance(action, Resize):
            self._resize(action)
        elif isinstance(action, Answer):
            on_answer(self, action)
        elif isinstance(action, Suspend):
            # One that cannot save itself goes on, so that no work is lost.
            job = self.active[action.job]
            checkpoints.suspend(self, job, str(action.motive))
            self.rescheduling.note(job, f"it was told to save and stop: {action.motive}")
        elif isinstance(action, Reseat | Stay):
            self.rescheduling.carry_out(action)
        elif isinstance(action, Sleep | Wake):
            self.switches.order(action)
        elif isinstance(action, Search):
            self._order_for(self.active[action.job], "a search", self.searches.start, action)
        elif self.leasing:
            self._effects.append(partial(self.leasing.carry_out, action))

    def _act(self) -> None:
        effects, self._effects = self._effects, []
        starting, self._starting = self._starting, []
        for effect in effects:
            with self.faults.contained("an order to the back end"):
                effect()
        for job, order in starting:
            self._launch(job, order)

    def _launch(self, job: Job, order: Order) -> None:
        try:
            # Only now are all of the jobs known that start in the same pass.
            since = self._outputs.shared_since(job)
            self.backend.start(replace(order, shared_outputs=since))
        except Exception as error:
            self.faults.log(f"starting job {job.id}", error)
            reason = f"the server could not start it ({self.faults.describe(error)})"
            end = Exited(job.id, self.now(), JobState.PENDING, None, reason, hold=True)
            self._loop.call_soon(self.on_report, end)
            self.after_commit(partial(self.backend.cancel, job.id))  # in case it has begun
            return
        with self.faults.contained("the energy accounts"):
            self.metering.launched(job.id)
            self.switches.tune(job)

    def _hold_back(self) -> None:
        """A start that is not stored is undone. A cancel need not wait: the job records its end."""
        starting, self._starting = self._starting, []
        for job, _ in starting:
            job.state, job.run, job.allocations = JobState.PENDING, None, job.allocations[:-1]
            self.save(job)
            with self.concerning(job, "undoing a start"):
                self._put_back(job)
        for job in self.running():
            if job.run and job.run.stopping_to == "cancel":
                self.backend.cancel(job.id)

    def _put_back(self, job: Job) -> None:
        """Undo a start that only the engine has made."""
        trust = self.engine.jobs[job.id].trust
        self.scheduler.handle(Ended(job.id, None), self.now())
        reintroduce(self.scheduler, job, self.active, self.store, self.now(), trust)

    def _start(self, start: Start, now: Seconds) -> None:
        job, planned = self.active[start.job], self.engine.jobs[start.job]
        known = planned.trust is Trust.KNOWN and self.clearances.confirm(job)
        if not known and planned.elastic and start.ranks > planned.elastic.floor:
            # Its code was edited while it waited, so the next pass starts it without a loan.
            self._put_back(job)
            self._loop.call_soon(self.call_pass)
            return
        run = Run(now, start.partition, start.time_limit, start.allocation)
        run.gigahertz, run.known = start.gigahertz, known
        run.boot = None if self.leasing else this_boot()
        order = self.order(replace(job, run=run))  # If this fails, the job is still unchanged.
        job.take(start.allocation, now)
        job.state, job.run = JobState.RUNNING, run
        self.save(job)
        self._starting.append((job, order))
        self._outputs.note(job)
        self._learning_due = min(self._learning_due, now + LEARNING_WHILE_RUNNING)

    def _resize(self, resize: Resize) -> None:
        job = self.active[resize.job]
        assert job.run
        job.run.generation += 1
        job.run.resizing = Resizing(resize.allocation, resize.mechanism, str(resize.motive))
        self.save(job)
        # A job that is being stopped answers by its end.
        if not job.run.stopping_to:
            self._order_resize(job)

    def _order_resize(self, job: Job) -> None:
        assert job.run
        assert job.run.resizing
        to = job.run.resizing
        arguments = job.id, job.run.generation, to.allocation, to.mechanism
        self._order_for(job, "ordering a resize", self.backend.resize, *arguments)

    def _order_for(
        self, job: Job, activity: str, effect: Callable[..., None], *arguments: object
    ) -> None:
        """Do this after the commit. The engine waits for its answer, so a failure is the job's."""

        def carry_out() -> None:
            with self.concerning(job, activity):
                effect(*arguments)

        self._effects.append(carry_out)

    def _save_learning(self) -> None:
        now = self.now()
        if learning := self.scheduler.save_learning():
            self.store.set_note("learning", learning)
        with self.faults.contained("the energy accounts"):
            self.metering.save()
        self.timekeeper.save()
        busy = bool(self.roster.running)
        self._learning_due = now + LEARNING_WHILE_RUNNING if busy else math.inf

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        resting = self.pacing.put_off or self.standby or not self.scheduler.ready
        wakeup = math.inf if resting else self.engine.next_wakeup
        wakeup = min(wakeup, self._learning_due)
        if self.disk.full:
            wakeup = self.now() + RETRY_SECONDS
        if wakeup < math.inf:
            self._alarm = self._loop.call_later(max(wakeup - self.now(), 0.001), self._ring)

    def _ring(self) -> None:
        self.forecasts.changes += 1
        self.call_pass()
