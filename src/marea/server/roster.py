"""The jobs that the server keeps in memory, and how much of that one user may fill."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import msgpack

from marea.model.errors import InputError
from marea.model.job import JobId, JobSpec
from marea.model.units import MIB, Bytes, format_bytes
from marea.server.job import Job

MAX_ACTIVE_JOBS = 500_000
MAX_JOBS_OF_A_USER = 250_000
"""Waiting and running together."""

MAX_BYTES_OF_A_USER = 512 * MIB
"""Of their commands, paths and dependencies. Scripts and environments stay on disk."""

_ITEM_BYTES = 100
"""About what a word of a command, or a job that is waited for, takes beyond its text."""


class Roster:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self.active: dict[JobId, Job] = {}
        self.running: dict[JobId, Job] = {}
        self.by_user: defaultdict[str, dict[JobId, Job]] = defaultdict(dict)
        self._weights: Counter[str] = Counter()
        for job in jobs:
            self.note(job)

    def note(self, job: Job) -> None:
        """After any change to it."""
        number, user = job.id, job.spec.user
        if job.run and job.ended is None:
            self.running[number] = job
        else:
            self.running.pop(number, None)
        if job.ended is None and number not in self.active:
            self.active[number] = self.by_user[user][number] = job
            self._weights[user] += job.weight
        elif job.ended is not None and number in self.active:
            del self.active[number], self.by_user[user][number]
            self._weights[user] -= job.weight

    def check_room(self, user: str, count: int, weight: Bytes) -> None:
        cure = "submit fewer, or wait until some have ended"
        for whose, held, most in (
            (f"{user} has", len(self.by_user[user]), MAX_JOBS_OF_A_USER),
            ("all users have", len(self.active), MAX_ACTIVE_JOBS),
        ):
            if held + count > most:
                raise InputError(
                    f"{whose} {held:,} jobs in the queue, and {count:,} more would pass the limit "
                    f"of {most:,}; {cure}"
                )
        if self._weights[user] + weight > MAX_BYTES_OF_A_USER:
            raise InputError(
                f"the commands and dependencies of {user}'s jobs in the queue would pass the limit "
                f"of {format_bytes(MAX_BYTES_OF_A_USER)}; {cure}"
            )


def weigh(spec: JobSpec, own_dependencies: int) -> Bytes:
    """An estimate of the memory that a submission takes, beyond what any job does."""
    words = len(spec.launch.command) if spec.launch else 0
    awaited = own_dependencies + sum(len(term.jobs) for term in spec.dependencies)
    return len(msgpack.encode(spec)) + _ITEM_BYTES * (words + awaited)
