"""A search as the engine asks for it and hears of it, and what it keeps of each planned job."""

from typing import TypeAlias

from msgspec import Struct

from marea.model.application import Choice, Question, Vacancy
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.scheduling.actions import Command
from marea.scheduling.demand import Shape
from marea.scheduling.events import Notice
from marea.scheduling.job import Cohort, Job
from marea.scheduling.planning.offers import When

Offers: TypeAlias = dict[tuple[Shape, When], tuple[Vacancy, ...]]


class Search(Command):
    """Answered by `Searched`; or by `Ended`, if the job can have no plan."""

    job: JobId
    question: Question


class Searched(Notice):
    search: Search
    choices: tuple[Choice | None, ...]
    """The best for each offer."""


class Entry(Struct, eq=False):
    job: Job
    general: Cohort
    """Its cohort without a plan."""
    choice: Choice | None = None
    when: When = "later"
    most: int = 0
    """The ranks of its best plan on an empty cluster, or of its own if that has more."""
    start: Seconds = 0.0
    """When its machines should be free."""
    offers: Offers = {}
    """Those of its latest search."""
    search: Search | None = None
    asked: Seconds = 0.0
    learnt: bool = False
    """Its model comes from earlier runs."""
    admitted: bool = False
    loose: bool = False
    """It is held to no plan, because it runs already or because no plan could ever start."""
    missed_starts: int = 0
    """How often it was planned anew because its start had passed. Each doubles the next wait."""
    ceiling: int | None = None
    """The most ranks to plan for, once a larger plan has been found to pass a cap or a limit."""
