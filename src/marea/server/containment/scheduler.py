"""Runs the engine for the server, and replaces it when it has raised an exception.

An engine that has raised may be half way through a change, so nothing that it decides is carried
out. The next pass finds a remedy, and builds a new engine from the server's own record of the jobs.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from marea.leasing import notices
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.policies.assembly import build_engine
from marea.scheduling import events, learning
from marea.scheduling.actions import Action
from marea.scheduling.choices import Rule
from marea.scheduling.engine import Engine
from marea.scheduling.fair_share import FairShare
from marea.scheduling.forecast import Steps
from marea.server.containment import watchdog as limits
from marea.server.containment.diagnosis import Diagnosis, Remedy, dispensable
from marea.server.containment.fallbacks import as_scheduled, bare_engine, own_policy, reduced
from marea.server.containment.faults import Faults, Part, is_fatal
from marea.server.containment.watchdog import FAULTS, watchdog
from marea.server.job import Job
from marea.server.replay import rebuild_engine
from marea.server.store import Store

log = logging.getLogger("marea")

T = TypeVar("T")

MAX_FUTILE = 3
"""Scheduling halts after so many errors without a remedy, with no good pass between them."""

LONGEST_REST_SECONDS = 60.0
"""A halted scheduler tries again after a second, and then at doubling intervals up to this."""

JOBS_A_SECOND = 2000
"""The watchdog allows a second more for so many jobs in the queue."""

_LEASE_COMMANDS = (notices.Acquire, notices.Amend, notices.Trim, notices.Return, notices.Lost)


def vet_policy(cluster: Cluster) -> None:
    """Raises InputError if the cluster's settings name a policy that cannot be made."""
    try:
        watchdog.call(limits.OWN_POLICY_SECONDS, build_engine, cluster)
    except InputError:
        raise
    except FAULTS as error:
        if part := own_policy(cluster):
            log.exception("cannot make %s", part)
            raise InputError(f"cannot make {part}: {error!r}; mend it, or choose another") from None


class Scheduler:
    def __init__(
        self,
        active: Mapping[JobId, Job],
        drained: Collection[str],
        store: Store,
        faults: Faults,
        now: Callable[[], Seconds],
        call_pass: Callable[[], None],
    ) -> None:
        self._active, self._drained, self._store, self._faults = active, drained, store, faults
        self._now, self._call_pass = now, call_pass
        self.engine = bare_engine(Cluster.of_cores(1))
        """There always is one, for views to read. After an error it may lack jobs."""
        self._whole = False
        """The engine was told of every job, and of all that was learnt."""
        self.outdated = False
        """The engine must be replaced before it schedules again."""
        self._error: tuple[str, BaseException, bool] | None = None
        """The error that awaits its remedy: in what it arose, itself, and if it is a repeat."""
        self._futile = 0
        self._rest: asyncio.TimerHandle | None = None
        self._learning: bytes | None = None
        self._own: Part | None = None
        """The user's own policy, while one is in use."""

    @property
    def cluster(self) -> Cluster:
        """The site's cluster, less what the parts that are switched off would do."""
        return reduced(self._configured, self._faults.off)

    @property
    def ready(self) -> bool:
        return self._whole and not (self.outdated or self._rest)

    def load_learning(self, cluster: Cluster) -> None:
        """Raises InputError if a newer marea stored it."""
        try:
            if data := self._store.note("learning", bytes):
                learning.load(data, FairShare(cluster), (), self._now())
            self._learning = data
        except InputError:
            raise
        except Exception as error:
            self._faults.note("reading the stored usage, which begins again from nothing", error)

    def configure(self, cluster: Cluster, leases: Rule | None) -> None:
        """Build the engine for a new or a reloaded site."""
        self.save_learning()
        self.close()
        self._configured, self._leases = cluster, leases
        self._error, self._futile, self._whole = None, 0, False
        self.renew()

    def close(self) -> None:
        if self._rest:
            self._rest.cancel()
        self._rest = None

    def redate(self, step: Seconds) -> None:
        """The server's time is about to jump by `step`, and this engine cannot follow it."""
        if learnt := self.save_learning():
            self._learning = learning.redated(learnt, step)
        self._whole = False
        self.outdate()

    def outdate(self) -> None:
        """Have the next pass begin with a new engine."""
        self.outdated = True
        self._call_pass()

    def renew(self) -> None:
        """Apply a remedy for the latest error, if there was one, and replace the engine."""
        self.save_learning()
        # The book of leases already counts these as under way.
        given = [one for one in self.engine.dispatch.actions if isinstance(one, _LEASE_COMMANDS)]
        self._whole = False
        while not self._whole:
            if self._error:
                self._treat(*self._error)
            self._own = own_policy(self.cluster)
            try:
                jobs = as_scheduled(self._active.values(), self._faults.aside)
                self.engine = self._watched(self._build, jobs, (), self._leases)
                self._whole = True
            except FAULTS as error:
                if is_fatal(error):
                    raise
                self._failed("building the scheduler", error)
                if self._rest:
                    self.engine = bare_engine(self._configured)
                    break
        self.outdated = False
        self.engine.dispatch.actions[:0] = given

    def handle(self, event: events.Event, now: Seconds) -> None:
        """Raises InputError if the engine refuses the event, and nothing else."""
        if getattr(event, "job", None) in self._faults.aside:
            if isinstance(event, events.Ended | events.Resized | events.ResizeFailed):
                self.outdate()  # The next engine finds its resources free, and its dependants due.
            return
        try:
            self._watched(self.engine.handle, event, now)
        except InputError:
            raise
        except FAULTS as error:
            self._failed(f"the scheduler's handling of {type(event).__name__}", error)

    def schedule(self, make_pass: Callable[[Engine], list[Action]]) -> list[Action]:
        if not self.ready:
            return []
        try:
            actions = self._watched(make_pass, self.engine)
        except FAULTS as error:
            self._failed("a scheduling pass", error)
            return []
        if self._faults.halted:
            log.info("the scheduler works again")
        self._futile, self._faults.halted = 0, None
        return actions

    def consult(self, steps: Steps[T]) -> Steps[T | None]:
        """Run a forecast or an explanation. It gives None if it fails, and holds no job."""
        try:
            while True:
                self._watched(next, steps)
                yield
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except InputError:
            raise
        except FAULTS as error:
            if self.ready:  # Otherwise this follows from an error that is already known.
                self._failed_to_answer("a forecast", error)
            return None

    def save_learning(self) -> bytes | None:
        """What the engine has learnt, or else what the last one that could tell had."""
        if self._whole:
            try:
                self._learning = self._watched(self.engine.save_learning, self._now())
            except FAULTS as error:
                self._failed_to_answer("saving what the policy has learnt", error)
        return self._learning

    def _failed(self, activity: str, error: BaseException) -> None:
        """The engine has raised. Later errors of the same engine may follow from this one."""
        is_repeat = self._faults.log(activity, error)
        if not (self._error or self._rest):
            self._error = activity, error, is_repeat
            self.outdate()

    def _failed_to_answer(self, activity: str, error: BaseException) -> None:
        """The engine was only asked a question, so it stays unless a part has to go."""
        if remedy := self._diagnosis(error, is_repeat=False).from_traceback():
            self._faults.log(activity, error)
            self._apply(remedy, error)
            self.outdate()
        else:
            self._faults.note(activity, error)

    def _treat(self, activity: str, error: BaseException, is_repeat: bool) -> None:
        self._error = remedy = None
        with self._faults.contained("looking for the cause of an error"):
            remedy = self._diagnosis(error, is_repeat).remedy()
        if remedy:
            self._apply(remedy, error)
            return
        self._faults.note(activity, error)
        self._futile += 1
        if (tries := self._futile - MAX_FUTILE) >= 0:
            if not self._faults.halted:
                log.error("no job starts or is resized until the scheduler works again")
            self._faults.halted = self._faults.describe(error)
            seconds = min(2.0 ** min(tries, 10), LONGEST_REST_SECONDS)
            self._rest = asyncio.get_running_loop().call_later(seconds, self._try_again)

    def _try_again(self) -> None:
        self._rest = None
        self.outdate()

    def _apply(self, remedy: Remedy, error: BaseException) -> None:
        for part in remedy.parts:
            self._faults.switch_off(part, error)
        if remedy.jobs:
            self._faults.set_aside(remedy.jobs, error)

    def _diagnosis(self, error: BaseException, is_repeat: bool) -> Diagnosis:
        faults, policy = self._faults, self.engine.policy
        parts = dispensable(policy.rules, policy.learners)
        own = own_policy(self.cluster)
        return Diagnosis(error, is_repeat, own, parts, self._active, faults, self._works)

    def _works(self, jobs: Sequence[Job], without: Sequence[Part]) -> bool:
        """The lease rule is left out of an experiment, since its book is the server's own."""
        try:
            engine = self._watched(self._build, jobs, without, None)
            self._watched(engine.schedule, self._now())
        except FAULTS:
            return False
        return True

    def _build(self, jobs: Sequence[Job], without: Sequence[Part], leases: Rule | None) -> Engine:
        off = {*self._faults.off, *without}
        return rebuild_engine(
            reduced(self._configured, off),
            {job.id: job for job in jobs},
            self._store,
            self._drained,
            self._learning,
            self._now(),
            leases,
            without={part.name for part in off if part.kind in ("rule", "learner")},
        )

    def _watched(self, function: Callable[..., T], *arguments: Any) -> T:
        seconds = limits.OWN_POLICY_SECONDS if self._own else limits.BUILT_IN_SECONDS
        return watchdog.call(seconds + len(self._active) / JOBS_A_SECOND, function, *arguments)
