"""What a policy learns from the jobs that run: their run times, speeds and costs of resizing."""

import math
from statistics import median_low
from typing import Any

import msgspec

from marea.model.job import JobState
from marea.model.units import Seconds
from marea.scheduling.choices import Learner
from marea.scheduling.events import Ended, Event, Progressed, Resized
from marea.scheduling.job import Job
from marea.scheduling.pace import PRIOR_KNEE, TRUSTED, Pace
from marea.scheduling.prediction import Prediction

FIRST_COST: Seconds = 0.1
"""What a resize is taken to cost until one has been seen."""

SHORT_LOAN = 3
LONGEST_REST = 32
"""A loan that is called in within so many times a resize's cost has lost time. The job is then not
grown for as long, and for twice as long each time in a row, up to so many times that."""

TRIAL_SHARE = 0.05
"""The most of its time left that a job may spend in trying a size and coming back."""

PROFILE_RUNS = 10
"""Runs that one profile serves. Then it is measured afresh, in case the machine was busy."""

PROFILES = 10_000
"""The most programs that are remembered."""


class Profile(msgspec.Struct):
    """What one run of a program leaves to the next."""

    steps: list[tuple[int, Seconds]]
    cost: Seconds
    runs: int


class Experience(Learner):
    name = "experience"

    def __init__(self) -> None:
        self.prediction = Prediction()
        self.cost = FIRST_COST
        """Of a resize, lately and for any job."""
        self.notice: Seconds = 0.0
        """How long before its pause a resize has lately had to be ordered."""
        self._latest: dict[int | None, tuple[Seconds, Seconds]] = {}
        """Those two by owner. On a shared server all go by the median, which no one user sets."""
        self._profiles: dict[str, Profile] = {}

    def pace(self, job: Job, now: Seconds) -> Pace:
        """Begin the record of a resizable job, from any earlier runs of its program."""
        state, cohort = job.elastic, job.cohort
        assert state
        options, request = state.options, job.spec.request
        # The cluster may be smaller than the range, which says more of how the program scales.
        knee = PRIOR_KNEE * math.sqrt(options[0] * request.max_ranks)
        work = cohort.predicted or self.prediction.of(cohort)
        cost = self._latest[job.spec.uid][0] if job.spec.uid in self._latest else self.cost
        pace = Pace(options[0], knee, work, cost, request.cores_per_rank, since=now)
        state.pace = pace
        if job.spec.program and (profile := self._profiles.get(_key(job))):
            pace.steps, pace.cost, pace.guessed = dict(profile.steps), profile.cost, False
            pace.fit()
        if job.spot and job.started is not None:
            pace.since, pace.speed = job.started, pace.speed_at(job.spot.ranks)
        return pace

    def observe(self, event: Event, job: Job, now: Seconds) -> None:
        state = job.elastic
        pace = (state.pace or self.pace(job, now)) if state else None
        if type(event) is Ended:
            self._ended(event, job, pace, now)
        elif not (state and pace):
            return
        elif type(event) is Resized:
            self._resized(event, job, pace, now)
        elif type(event) is Progressed and event.step_seconds > 0:
            if event.exact:
                if event.ranks not in pace.steps:
                    pace.record(event.ranks, event.step_seconds)
                pace.speed = pace.speed_at(event.ranks)
            elif event.ranks == job.ranks and not state.next:
                self._measured(event, job, pace, now)

    def save(self) -> object:
        return {
            "runs": self.prediction.save(),
            "profiles": msgspec.to_builtins(self._profiles),
            "cost": self.cost,
        }

    def load(self, saved: Any) -> None:
        self.prediction.load(saved["runs"])
        self._profiles = msgspec.convert(saved["profiles"], dict[str, Profile])
        self.cost = saved["cost"]

    def _resized(self, event: Resized, job: Job, pace: Pace, now: Seconds) -> None:
        state = job.elastic
        assert state
        assert state.next
        assert job.spot
        # A new generation gets ready on the cores that the old one computes on.
        lost = event.preparation if event.hindrance is None else event.hindrance
        pace.cost, pace.guessed = event.pause + lost, False
        notice = event.preparation and event.pause + event.preparation
        self._latest[job.spec.uid] = pace.cost, notice
        self.cost, self.notice = map(median_low, zip(*self._latest.values(), strict=True))
        if state.next.ranks < job.spot.ranks:
            kept = state.changed - pace.grown
            wasted = kept < SHORT_LOAN * pace.cost or not kept
            pace.rest = min(2 * pace.rest or 1, LONGEST_REST) if wasted else 0
            # Where a resize costs nothing, a loan could come and go for ever at one instant.
            cost = pace.cost or float(pace.rest == LONGEST_REST)
            pace.rests_until = now + pace.rest * SHORT_LOAN * cost
        pace.grown = now if state.next.ranks > job.spot.ranks else -math.inf
        pace.reports = []
        # Live, the answer comes once the pause is over; simulated, as it begins.
        pace.run_on(state.next.ranks, now, event.pause if now == state.changed else 0.0)

    def _measured(self, event: Progressed, job: Job, pace: Pace, now: Seconds) -> None:
        if not pace.hear(event.ranks, event.step_seconds):
            return
        pace.run_on(event.ranks, now)
        step, pace.review = pace.steps[event.ranks], now
        if pace.guessed and job.elastic and (set_up := job.elastic.resize_seconds):
            # Else one slow program would keep all others from the resize that corrects the guess.
            pace.cost = min(pace.cost, FIRST_COST + 2 * set_up)
        if event.steps_left is None:
            left = now - (job.started or 0.0)
        else:
            left = event.steps_left * step
            pace.work, pace.counted = pace.done + left * pace.speed, True
        trial_time = 2 * pace.cost + TRUSTED * max(1.0, step)
        pace.trial = pace.worth_a_try(job.sizes) if trial_time < TRIAL_SHARE * left else None

    def _ended(self, event: Ended, job: Job, pace: Pace | None, now: Seconds) -> None:
        if event.state in (None, JobState.CANCELLED):
            return
        assert job.started is not None
        self.prediction.learn(job.cohort, pace.done_by(now) if pace else now - job.started)
        if pace and job.spec.program and len(pace.steps) > 1:
            earlier = self._profiles.pop(_key(job), None)
            runs = earlier.runs + 1 if earlier else 1
            if runs <= PROFILE_RUNS:
                self._profiles[_key(job)] = Profile(sorted(pace.steps.items()), pace.cost, runs)
            if len(self._profiles) > PROFILES:
                del self._profiles[next(iter(self._profiles))]


def _key(job: Job) -> str:
    return f"{job.spec.user} {job.spec.program}"
