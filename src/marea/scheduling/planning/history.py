"""How long each program has taken at each size, for applications that bring no model."""

from collections.abc import Mapping

from msgspec import Struct

from marea.model.allocation import Allocation, weights_of
from marea.model.application import Fitted
from marea.model.job import JobState
from marea.model.units import Seconds
from marea.scheduling.events import Ended, Event, Progressed
from marea.scheduling.job import Job

PROGRAMS = 10_000
SIZES = 50
"""The most that are remembered: programs, and sizes of each. The least recent go first."""


class Record(Struct):
    """Times are for cores of speed 1, by ranks."""

    step_seconds: dict[int, Seconds] = {}
    steps: float = 0.0
    """In a run; 0 where the program does not say."""
    run_seconds: dict[int, Seconds] = {}
    """Of completed runs that kept their size, for a program that reports no steps."""


class History:
    def __init__(self, speeds: Mapping[str, float]) -> None:
        self._speeds = speeds
        self.records: dict[str, Record] = {}

    def model(self, job: Job) -> Fitted | None:
        record = self.records.get(_key(job), Record())
        times = record.run_seconds
        if record.steps and record.step_seconds:
            times = {ranks: step * record.steps for ranks, step in record.step_seconds.items()}
        return Fitted(tuple(sorted(times.items()))) if times else None

    def observe(self, event: Event, job: Job, now: Seconds) -> None:
        if not (job.spot and job.started is not None):
            return
        ranks, speed = job.spot.ranks, pace_of(job.spot.allocation, self._speeds)
        if type(event) is Progressed and event.ranks == ranks and event.step_seconds > 0:
            record = self._record(job)
            record.steps = max(record.steps, event.steps_left or 0)
            _note(record.step_seconds, ranks, event.step_seconds * speed)
        elif type(event) is Ended and event.state is JobState.COMPLETED:
            resized = job.elastic and job.elastic.changed > job.started
            if now > job.started and not resized:
                _note(self._record(job).run_seconds, ranks, (now - job.started) * speed)

    def _record(self, job: Job) -> Record:
        record = self.records[_key(job)] = self.records.pop(_key(job), Record())
        if len(self.records) > PROGRAMS:
            del self.records[next(iter(self.records))]
        return record


def pace_of(allocation: Allocation, speeds: Mapping[str, float]) -> float:
    """The speed of like cores that would do as well: that of the rank that finishes last."""
    weights = allocation[0].weights and weights_of(allocation)
    if not weights:
        return min(speeds.get(share.node, 1.0) for share in allocation)
    mean = sum(weights) / len(weights)
    return min(speeds.get(share.node, 1.0) * mean / max(share.weights) for share in allocation)


def _key(job: Job) -> str:
    assert job.spec.application
    return f"{job.spec.user}/{job.spec.application.name}/{job.spec.program}"


def _note(times: dict[int, Seconds], ranks: int, seconds: Seconds) -> None:
    times.pop(ranks, None)
    times[ranks] = seconds
    if len(times) > SIZES:
        del times[next(iter(times))]
