"""Finds the running jobs that name the same output file, so that none empties another's lines."""

import os
from collections.abc import Iterator

from marea.backends.base import Order
from marea.backends.patterns import expand, is_unique
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.server.job import Job
from marea.server.roster import Roster

_FEW_PATHS = 100


class NamedOutputs:
    """The files that running jobs have named with `-o` or `-e`. Paths are compared as text."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._writers: dict[str, dict[JobId, None]] = {}
        """For each path, the jobs in the order of their starts. Some may have ended since."""

    def note(self, job: Job) -> None:
        """The job has started."""
        if len(self._writers) > 4 * len(self._roster.running) + _FEW_PATHS:
            for path, writers in list(self._writers.items()):
                if not any(writer in self._roster.running for writer in writers):
                    del self._writers[path]
        for path in _paths(job):
            self._writers.setdefault(path, {})[job.id] = None

    def shared_since(self, job: Job) -> dict[str, Seconds]:
        """The job's files that another running job names too, with the time since which it has."""
        dates = {}
        for path in _paths(job):
            writers = self._writers.get(path, {})
            while other := next((each for each in writers if each != job.id), None):
                if (live := self._roster.active.get(other)) and live.run:
                    submitted = live.first_submitted or live.submitted
                    dates[path] = submitted if live.attempt else live.run.started
                    break
                del writers[other]
        return dates


def _paths(job: Job) -> Iterator[str]:
    launch = job.spec.launch
    if launch is None or job.run is None:
        return
    array = None if job.array is None or job.index is None else (job.array, job.index)
    for pattern in (None if launch.default_output else launch.output, launch.error):
        if pattern and not is_unique(pattern):
            order = Order(job.id, job.attempt, job.spec, job.run.allocation, None, "", array)
            yield os.path.normpath(expand(pattern, order))
