"""What each application took, in time and energy, on each kind of node at each frequency."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from marea.model.energy import Profile, Trial
from marea.model.job import JobSpec

LATEST = 5
"""Runs that a profile keeps."""

MAX_APPLICATIONS = 2000
"""Past it, the one that ran longest ago is forgotten."""

OWNER_SEPARATOR = ": "

SAME_WORK = 0.25
"""If an application's runs on one kind of node spread by more than this, as the deviation of
their logarithms, they are not repeats of one computation and cannot compare two kinds' speed."""


class Effect(NamedTuple):
    """Of a lower frequency, as ratios to the highest."""

    time: float
    power: float | None
    """Of all that the job is charged, its share of the node's idle power included. None without a
    meter, since an estimate would only repeat the model and the job's use of its cores."""


def application_of(spec: JobSpec) -> str | None:
    """A job that is only simulated has no program, but may have a name.

    A program's name is its user's word, so on a shared server each user's are their own.
    """
    name = spec.program or spec.name or None
    return name if name is None or spec.uid is None else f"{spec.user}{OWNER_SEPARATOR}{name}"


def modelled_effect(gigahertz: float, top: float) -> tuple[float, float]:
    """The ratios of time, and of the power above idle, for a job that is bound by its cores."""
    return top / gigahertz, (gigahertz / top) ** 2


class Profiles:
    def __init__(self, known: Iterable[Profile] = ()) -> None:
        self._by_application: dict[str, dict[tuple[str, float | None], Profile]] = {}
        self._defaults: dict[tuple[str, float, float], Effect | None] = {}
        for profile in known:
            self.put(profile)

    def __iter__(self) -> Iterator[Profile]:
        return (profile for own in self._by_application.values() for profile in own.values())

    def get(self, application: str | None, kind: str, gigahertz: float | None) -> Profile | None:
        return self._by_application.get(application or "", {}).get((kind, gigahertz))

    def put(self, profile: Profile) -> None:
        own = self._by_application.pop(profile.application, {})
        own[profile.kind, profile.gigahertz] = profile
        self._by_application[profile.application] = own
        if len(self._by_application) > MAX_APPLICATIONS:
            del self._by_application[next(iter(self._by_application))]
        if profile.gigahertz:
            self._defaults.clear()

    def add(self, application: str, kind: str, gigahertz: float | None, trial: Trial) -> Profile:
        """Measurements and estimates are never averaged together: the newer sort replaces."""
        old = self.get(application, kind, gigahertz)
        kept = [one for one in old.trials if one.source == trial.source] if old else []
        profile = Profile(application, kind, gigahertz, (*kept, trial)[-LATEST:])
        self.put(profile)
        return profile

    def repeats_itself(self, application: str | None) -> bool:
        """Whether its runs are alike, as far as can be told."""
        squares, freedom = 0.0, 0
        for profile in self._by_application.get(application or "", {}).values():
            logs = [math.log(trial.seconds * trial.cores) for trial in profile.trials]
            mean = sum(logs) / len(logs)
            squares += sum((value - mean) ** 2 for value in logs)
            freedom += len(logs) - 1
        return squares <= freedom * SAME_WORK**2

    def effect(
        self, application: str | None, kind: str, gigahertz: float, top: float
    ) -> Effect | None:
        """From the application's own runs, or else from all others'. None if nobody has both."""
        if own := self._own_effect(application, kind, gigahertz, top):
            return own
        key = (kind, gigahertz, top)
        if key not in self._defaults:
            every = [one for name in self._by_application if (one := self._own_effect(name, *key))]
            time = _middle([one.time for one in every])
            power = _middle([one.power for one in every if one.power])
            self._defaults[key] = Effect(time, power) if time else None
        return self._defaults[key]

    def _own_effect(
        self, application: str | None, kind: str, gigahertz: float, top: float
    ) -> Effect | None:
        slow, fast = self.get(application, kind, gigahertz), self.get(application, kind, top)
        if not (slow and fast and self.repeats_itself(application)):
            return None
        time = slow.core_seconds / fast.core_seconds
        metered = all(one.trials[0].source != "estimated" for one in (slow, fast))
        return Effect(time, slow.joules / fast.joules / time if metered else None)


def _middle(ratios: list[float]) -> float | None:
    """The middle of their range errs least at the worst, however many are alike."""
    return math.sqrt(min(ratios) * max(ratios)) if ratios else None
