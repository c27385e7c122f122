"""Limits on what one user, or one array, may have at once. Loans don't count, as anyone can have
them called in."""

from collections import Counter

from marea.model.cluster import Cluster, UserLimits
from marea.model.errors import InputError
from marea.model.job import JobId
from marea.model.units import plural
from marea.scheduling.job import Job


class Quotas:
    def __init__(self, cluster: Cluster) -> None:
        self._default, self._special = cluster.limits, cluster.user_limits
        self._limited = self.active = bool(self._special) or self._default != UserLimits()
        """Nothing is counted until there is a limit, or a throttled array."""
        self._queued: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._cores: Counter[str] = Counter()
        self._gpus: Counter[str] = Counter()
        self._arrays: Counter[JobId | None] = Counter()
        self._taken: dict[Job, tuple[int, int]] = {}

    def limits_of(self, user: str) -> UserLimits:
        return self._special.get(user, self._default)

    def accept(self, job: Job, known: bool) -> None:
        """Count the job in; or refuse one that its user may never run, or a new one too many."""
        if not known:
            self.check_room(job.cohort.user)
        self.check_size(job)
        self._queued[job.cohort.user] += 1

    def check_room(self, user: str) -> None:
        most = self.limits_of(user).queued_jobs
        if most is not None and self._queued[user] >= most:
            raise InputError(
                f"{user} may have {plural(most, 'job')} in the queue; "
                "wait for some to end, or cancel them"
            )

    def check_size(self, job: Job) -> None:
        limits = self.limits_of(job.cohort.user)
        needs = self._needs(job, job.sizes[0])
        for noun, need, most in zip(
            ("core", "GPU"), needs, (limits.cores, limits.gpus), strict=True
        ):
            if most is not None and need > most:
                raise InputError(
                    f"the job needs {plural(need, noun)}, but {job.cohort.user} may hold {most} "
                    "at once; ask for fewer"
                )

    def count_queued(self, job: Job, change: int) -> None:
        self._queued[job.cohort.user] += change

    def obstacle(self, job: Job, ranks: int) -> str | None:
        """The limit that the job would pass by starting at this size."""
        cohort = job.cohort
        if cohort.throttled_array is not None:
            assert job.spec.array
            if self._arrays[cohort.throttled_array] >= (job.spec.array.throttle or 0):
                return f"its array may run {plural(job.spec.array.throttle or 0, 'job')} at once"
        if not self._limited:
            return None
        user = cohort.user
        limits, (cores, gpus) = self.limits_of(user), self._needs(job, ranks)
        for noun, total, most in (
            ("running job", self._running[user] + (not job.enlarges), limits.running_jobs),
            ("core", self._cores[user] + cores, limits.cores),
            ("GPU", self._gpus[user] + gpus, limits.gpus),
        ):
            if most is not None and total > most:
                return f"{user} may have {plural(most, noun)} at once"
        return None

    def count(self, job: Job, ranks: int) -> None:
        """The job now owns so many ranks; 0 once it owns none."""
        if job in self._taken:
            self._add(job, -1, *self._taken.pop(job))
        if ranks:
            self._taken[job] = self._needs(job, ranks)
            self._add(job, +1, *self._taken[job])

    def _add(self, job: Job, sign: int, cores: int, gpus: int) -> None:
        user = job.cohort.user
        self._running[user] += sign
        self._cores[user] += sign * cores
        self._gpus[user] += sign * gpus
        self._arrays[job.cohort.throttled_array] += sign

    @staticmethod
    def _needs(job: Job, ranks: int) -> tuple[int, int]:
        shape = job.base.shape if job.base else job.cohort.demand.shapes[0]
        return shape.fewest_cores(ranks), shape.fewest_gpus(ranks)
