"""The server's energy accounts: reads the meters, charges the jobs, and keeps the profiles.

Every joule of an interval goes to one job or to the idle rest, so the parts add up to the whole.
The books and the jobs' tallies change together, and so reach the disk in the same commit.
"""

import asyncio
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from msgspec import Struct

from marea.backends.meters.machine import Meters, Sample
from marea.energy.accounts import Use, share_out
from marea.energy.messages import Profiled
from marea.energy.profiles import Profiles, application_of
from marea.model.energy import Profile, Source, Trial
from marea.model.job import JobId, JobState
from marea.model.units import Seconds
from marea.protocol import clock
from marea.server.bills import SLIVER, bill
from marea.server.job import Bill, Job, Tally
from marea.server.lease_energy import NOT_YET, LeaseEnergy

if TYPE_CHECKING:
    from marea.server.queue import Queue

SAMPLE_SECONDS = 10.0
"""Well within the minutes that a RAPL counter takes to wrap."""

COMMIT_SECONDS = 300.0
"""The most of a meter's readings that a crash can lose."""

QUIET = 0.05
"""An interval in which less of the machine than this is busy shows the meter's idle power."""


@runtime_checkable
class OnThisMachine(Protocol):
    """A back end whose jobs run where the server's meters are."""

    def usage(self, job: JobId) -> tuple[Seconds, tuple[str, ...]] | None:
        """The CPU time of a running job so far, and its GPUs."""

    def cpus_of(self, job: JobId) -> tuple[int, ...]:
        """Those that a running job is bound to."""


class Books(Struct):
    since: Seconds
    until: Seconds
    measured_joules: float = 0.0
    measured_rest: float = 0.0
    floor_joules: float = 0.0
    """By the nodes' watts, before any job's computing, while no meter read the processors."""
    billed_floor: float = 0.0
    """The part of those that is in the bills of ended jobs."""
    estimated_seconds: Seconds = 0.0
    unknown_seconds: Seconds = 0.0
    idle_watts: float | None = None
    """As the meter sees it."""
    leases: dict[str, dict[str, Seconds]] = {}
    """Those whose energy is not yet read: until when each had each node."""


class Metering:
    def __init__(self, queue: "Queue") -> None:
        self._queue, now = queue, queue.now()
        self.books = queue.optional_note("energy", Books) or Books(now, now)
        self.profiles = Profiles(queue.optional_note("profiles", list[Profile]) or ())
        self._learnt, self._committed, self._frozen = False, now, clock.frozen()
        self.meters: Meters | None = None
        self.floor_watts: float | None = None
        """What the nodes draw as they are, asleep or awake, before any job's computing."""
        self._gpus: dict[JobId, tuple[str, ...]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._leases = LeaseEnergy(queue) if queue.leasing else None

    def adopt(self) -> None:
        """Take up the queue's site, and its new engine."""
        queue, reopen = self._queue, self._timer is not None and not self._leases
        if reopen:
            self.advance()
            self.close()
        nodes = queue.engine.cluster.nodes
        self.nodes = {node.name: node for node in nodes}
        known = all(node.has_watts for node in nodes)
        self.floor_watts = sum(node.floor_watts(False) for node in nodes) if known else None
        for profile in self.profiles:
            queue.scheduler.handle(Profiled(profile), queue.now())
        if reopen:
            self.open()

    def open(self) -> None:
        """The time since the books were last kept had no meter."""
        self.advance()
        if self._leases:
            self._leases.look(self._queue.now())
        cluster = self._queue.site.cluster
        if isinstance(self._queue.backend, OnThisMachine):
            self.meters = Meters(cluster.energy, with_gpus=cluster.gpus > 0)
            for job in self._queue.running() if self.measuring else ():
                self._cpu_seconds(job)
        self._timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._tick)

    def redate(self, step: Seconds) -> None:
        """The machine's date has been set forward by this much."""
        self.books.since += step
        self.books.until += step
        self._committed += step

    def change_floor(self, watts: float) -> None:
        """Nodes have gone down or come up."""
        if self.floor_watts is not None:
            self.advance()
            self.floor_watts += watts

    def close(self) -> None:
        if self._leases:
            self._leases.close()
        if self._timer:
            self._timer.cancel()
        if self.meters:
            self.meters.close()
        self.meters = self._timer = None

    @property
    def measuring(self) -> bool:
        return bool(self.meters and (self.meters.processors or self.meters.gpus))

    def save(self) -> None:
        self.advance()
        if self._learnt:
            self._queue.store.set_note("profiles", list(self.profiles))
        self._learnt = False

    def rest(self) -> tuple[float, Source] | None:
        """What no job is charged, until now."""
        self.advance()
        books = self.books
        if not (books.measured_joules or books.floor_joules):
            return None
        billed = books.billed_floor
        for job in self._queue.active.values():
            if job.allocations:
                billed += self._more_floor(job, bill(job, self.nodes, books.until, None))
        joules = books.measured_rest + max(0.0, books.floor_joules - billed)
        if not books.measured_joules:
            return joules, "estimated"
        unmetered = books.estimated_seconds + books.unknown_seconds
        in_part = unmetered > SLIVER * (books.until - books.since)
        return joules, "partly measured" if in_part else "measured"

    def bill(self, job: Job) -> Bill | None:
        """So far. None for a job that has not run."""
        if job.energy and job.ended is not None:
            return job.energy
        if not job.allocations:
            return None
        sampled = self.meters and job.tally and job.tally.seconds
        now = self.books.until if sampled else self._queue.now()
        return bill(job, self.nodes, now, self._fault)

    def before_actions(self, now: Seconds) -> None:
        if self._leases:
            self._leases.look(now)
        if self.measuring:
            self.advance(now)

    def exited(self, job: Job) -> None:
        """Its processes are gone, and its CPU time is known, but it still counts as running."""
        if self.measuring:
            self.advance()
        self._gpus.pop(job.id, None)

    def settle(self, job: Job) -> None:
        """The job is over."""
        if not job.allocations:
            return
        before, final = job.energy, bill(job, self.nodes, self._queue.now(), self._fault)
        self.books.billed_floor += self._more_floor(job, final)
        job.energy = final
        self._queue.store.set_note("energy", self.books)
        is_news = before is None or before.has_gap or before.source != final.source
        if is_news and not final.has_gap:
            self.learn(job)

    def learn(self, job: Job) -> None:
        """From a run that was completed at the first attempt, on one kind of node."""
        application, energy, run = application_of(job.spec), job.energy, job.run
        if not (application and energy and energy.joules and energy.source and run and job.ended):
            return
        nodes = [self.nodes.get(name) for held in job.holdings for name in held.nodes]
        kinds = {node and node.kind_name for node in nodes}
        seconds = job.ended - run.started - run.frozen_seconds
        if job.state is JobState.COMPLETED and not job.attempt and len(kinds) == 1 and seconds > 0:
            if not (node := nodes[0]):
                return
            held = sum(one.cores * ((one.end or job.ended) - one.start) for one in job.holdings)
            cores = max(1, round(held / seconds))
            trial = Trial(run.ranks, cores, seconds, energy.joules, energy.source)
            gigahertz = run.gigahertz or node.top_frequency
            profile = self.profiles.add(application, node.kind_name, gigahertz, trial)
            self._learnt = True
            self._queue.tell(Profiled(profile))

    def advance(self, now: Seconds | None = None) -> None:
        """Close the interval that ends now."""
        books, since, meters = self.books, self.books.until, self.meters
        now = books.until = max(now or self._queue.now(), since)
        before, self._frozen = self._frozen, clock.frozen()
        frozen = min(self._frozen - before, now - since)
        metered = self._leases is not None
        if meters and self.measuring:
            sample = meters.take()
            self._charge(sample, self._queue.running(), since)
            metered = sample.joules is not None and meters.has_moved
        if not metered and self.floor_watts is None:
            books.unknown_seconds += now - since
        elif not metered:
            # While the server was frozen, the machine may have been suspended, or may have run.
            books.unknown_seconds += frozen
            books.estimated_seconds += now - since - frozen
            books.floor_joules += (self.floor_watts or 0.0) * (now - since - frozen)
        self._queue.store.set_note("energy", books)

    @property
    def _fault(self) -> str | None:
        return self.meters.fault if self.meters else NOT_YET if self._leases else None

    def _more_floor(self, job: Job, latest: Bill) -> float:
        """A job that was requeued after its end has been billed before."""
        if self.floor_watts is None or self._leases:
            return 0.0
        return latest.idle_joules - (job.energy.idle_joules if job.energy else 0.0)

    def _tick(self) -> None:
        if not self.measuring:
            return
        self._timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._tick)
        with self._queue.faults.contained("the energy accounts"):
            self.advance()
        if self.books.until > self._committed + COMMIT_SECONDS:
            self._committed = self.books.until
            self._queue.call_pass()

    def _charge(self, sample: Sample, jobs: list[Job], since: Seconds) -> None:
        books, meters, now = self.books, self.meters, self.books.until
        assert meters
        uses, seconds = [], now - since
        books.measured_joules += (sample.joules or 0) + sum(sample.gpu_joules or ())
        for job in jobs:
            tally = job.tally = job.tally or Tally()
            # A job that has just ended kept others off its cores until the server heard of it.
            ends = [*(held.end or now for held in job.allocations[:-1]), now]
            spans = [
                (max(0.0, min(end, now) - max(held.start, since)), held.cores)
                for held, end in zip(job.allocations, ends, strict=True)
            ]
            uses.append(Use(sum(span * cores for span, cores in spans), self._cpu_seconds(job)))
            if meters.processors and sample.joules is None:
                tally.fault = meters.fault
            elif meters.processors:
                tally.seconds += sum(span for span, _ in spans)
                tally.meter = meters.processors.name
            if sample.gpu_joules is not None and self._gpus.get(job.id):
                tally.gpu_seconds += sum(span for span, _ in spans)
            self._queue.store.save(job)
        if sample.joules is not None:
            quiet = seconds > 1 and sample.cpu_seconds < QUIET * meters.cpus * seconds
            if quiet and sample.joules and not any(use.core_seconds for use in uses):
                books.idle_watts = sample.joules / seconds
            cores = max(meters.cpus, self._queue.site.cluster.cores)
            machine = Use(cores * seconds, sample.cpu_seconds)
            parts = share_out(sample.joules, (books.idle_watts or 0) * seconds, machine, uses)
            books.measured_rest += sample.joules - sum(parts)
            for job, part in zip(jobs, parts, strict=True):
                assert job.tally
                job.tally.joules += part
                job.tally.moved |= sample.joules > 0
        if sample.gpu_joules is not None and meters.gpus:
            left = dict(enumerate(sample.gpu_joules))
            for job in jobs:
                assert job.tally
                indices = map(meters.gpus.index, self._gpus.get(job.id, ()))
                job.tally.gpu_joules += sum(left.pop(n, 0.0) for n in indices if n is not None)
            books.measured_rest += sum(left.values())

    def _cpu_seconds(self, job: Job) -> Seconds:
        """Since it was last asked."""
        backend, tally = self._queue.backend, job.tally or Tally()
        assert isinstance(backend, OnThisMachine)
        job.tally, total = tally, job.cpu_seconds or 0.0
        if job.allocations and job.allocations[-1].end is None and (usage := backend.usage(job.id)):
            total += usage[0]
            self._gpus[job.id] = usage[1]
        before, tally.cpu_seconds = tally.cpu_seconds, max(total, tally.cpu_seconds)
        return tally.cpu_seconds - before

    def launched(self, job: JobId) -> None:
        """Note its GPUs now, since it may end before the next sample."""
        backend = self._queue.backend
        if self.meters and self.meters.gpus and isinstance(backend, OnThisMachine):
            self._gpus[job] = (backend.usage(job) or (0, ()))[1]
