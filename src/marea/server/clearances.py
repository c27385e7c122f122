"""Remembers which programs have passed their checks, so that their next runs may start large.

Clearances are kept by user and by `Job.program`. They count for a job only while the code that
they name is unchanged, as it is seen from that job's folder. The server looks at that code once for
each submission, and again when it is about to start the job. In between it presumes that a
clearance holds. Whatever it presumes, a supervisor tests each clearance again before using it.
"""

import hashlib
from time import monotonic
from typing import TYPE_CHECKING

from msgspec import msgpack

from marea.backends.base import MAX_CLEARANCE_BYTES
from marea.model.job import JobSpec, Trust
from marea.model.units import Seconds
from marea.protocol.supervisor import Clearance
from marea.scheduling.events import TrustChanged
from marea.server.job import Job
from marea.server.probe import Probe
from marea.server.store import Passes, Store

if TYPE_CHECKING:
    from marea.server.queue import Queue

KEPT_PASSES = 8
"""One command may run other code in another folder, so several runs of it are remembered."""

CONFIRMED_SECONDS: Seconds = 1.0
"""One look at a program's code serves all the jobs that start with it within this time."""


def program_digest(spec: JobSpec) -> bytes:
    """The spec must hold the text of its script. A program that passes under one mechanism of
    resizing need not pass under another, so the mechanism counts too."""
    assert spec.launch
    what_runs = spec.launch.script, spec.launch.command, spec.request.resize_by
    return hashlib.sha256(msgpack.encode(what_runs)).digest()[:16]


def presumed_trust(job: Job, store: Store) -> Trust:
    """The trust that a job has if no code has been edited since its program passed."""
    if not _is_checked(job):
        return Trust.KNOWN
    if job.run:
        return job.run.trust
    return Trust.KNOWN if _resizing_passes(job, store) else Trust.UNCHECKED


class Clearances:
    def __init__(self, queue: "Queue") -> None:
        self._queue, self._store, self._probe = queue, queue.store, Probe()
        self._confirmed: dict[tuple[str, bytes, str], Seconds] = {}
        """When the code of a user's program was last found unchanged in a folder."""

    def of(self, job: Job) -> tuple[Clearance, ...]:
        """Those that the job's supervisor is given, with the latest first."""
        passes = _passes(job, self._store) if _is_checked(job) else ()
        found = [clearance for one in reversed(passes) for clearance in one]
        return tuple(one for at, one in enumerate(found) if one not in found[:at])

    def look_up(self, job: Job) -> Trust:
        """The trust in a job that is being submitted, by its code as that is now."""
        return Trust.KNOWN if not _is_checked(job) or self._holds(job) else Trust.UNCHECKED

    def confirm(self, job: Job) -> bool:
        """Whether a job that was presumed known, and is to start, still is. If it is not, the
        engine is told so, of this job and of those that wait to run the same code."""
        if not _is_checked(job):
            return True
        key, since = (job.spec.user, job.program, _folder(job)), monotonic() - CONFIRMED_SECONDS
        self._confirmed = {one: when for one, when in self._confirmed.items() if when > since}
        if key not in self._confirmed:
            if not self._holds(job):
                self._tell_waiting(job, Trust.UNCHECKED, _folder(job))
                return False
            self._confirmed[key] = monotonic()
        return True

    def remember(self, job: Job, clearances: tuple[Clearance, ...]) -> None:
        """These are all that a running job has earned so far."""
        passes = _passes(job, self._store)
        if not _is_checked(job) or clearances in passes:
            return
        kept = [one for one in passes if not _is_superseded(one, clearances)]
        kept = [*kept, clearances][-KEPT_PASSES:]
        while len(kept) > 1 and len(msgpack.encode(kept)) > MAX_CLEARANCE_BYTES:
            del kept[0]
        self._store.set_passes(job.spec.user, job.program, tuple(kept))
        if _resizes(clearances):
            self._tell_waiting(job, Trust.KNOWN)

    def forget(self, job: Job) -> None:
        """The job's program was refused, whatever it has passed before."""
        if _passes(job, self._store):
            self._store.set_passes(job.spec.user, job.program, ())
            self._tell_waiting(job, Trust.UNCHECKED)

    def _holds(self, job: Job) -> bool:
        passes, folder = _resizing_passes(job, self._store), _folder(job)
        return bool(passes) and self._probe.ask(
            job.spec.uid, lambda: any(all(c.holds_in(folder) for c in one) for one in passes[::-1])
        )

    def _tell_waiting(self, job: Job, trust: Trust, folder: str | None = None) -> None:
        """Set the trust in the waiting jobs that run this job's program, in one folder or any."""
        queue = self._queue
        for other in queue.roster.by_user[job.spec.user].values():
            if other.program != job.program or other.run or not _is_checked(other):
                continue
            concerned = other.is_resizable and folder in (None, _folder(other))
            if (
                concerned
                and (known := queue.engine.jobs.get(other.id))
                and known.trust is not trust
            ):
                queue.tell(TrustChanged(other.id, trust))


def _is_checked(job: Job) -> bool:
    return job.spec.request.checks and job.spec.launch is not None


def _folder(job: Job) -> str:
    assert job.spec.launch
    return job.spec.launch.workdir


def _passes(job: Job, store: Store) -> Passes:
    # A job that an earlier version stored, or that a restore has found running, has no digest yet.
    job.program = job.program or program_digest(store.whole_spec(job))
    return store.passes(job.spec.user, job.program)


def _resizing_passes(job: Job, store: Store) -> Passes:
    """Those that would make the job known. That is of no use to a job whose size is fixed."""
    return tuple(filter(_resizes, _passes(job, store))) if job.is_resizable else ()


def _resizes(clearances: tuple[Clearance, ...]) -> bool:
    return any(clearance.resizes for clearance in clearances)


def _is_superseded(old: tuple[Clearance, ...], new: tuple[Clearance, ...]) -> bool:
    """Whether the new clearances say at least as much of the same commands and the same code."""
    return all(
        any((a.command, a.code) == (b.command, b.code) and b.resizes >= a.resizes for b in new)
        for a in old
    )
