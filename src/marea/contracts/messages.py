"""What sensors and users tell the rules of this package, and what those ask for."""

from typing import TypeAlias

from msgspec import field

from marea.model.job import JobId
from marea.model.units import Bytes
from marea.scheduling.actions import Command, Motive
from marea.scheduling.events import Notice, Unbalanced

Place: TypeAlias = str | int
"""A node by its name; or, where all nodes are shares of one machine, a core by its number."""


class Sensed(Notice):
    """One round of the resource sensors."""

    available: dict[Place, float]
    """The part of a core's time, above 0 and up to 1, that other work leaves to a rank there."""
    free_memory: dict[str, Bytes] = field(default_factory=dict)
    cores: dict[JobId, tuple[int, ...]] = field(default_factory=dict)
    """Where places are cores: those of every job that is bound to some."""
    memory: dict[JobId, Bytes] = field(default_factory=dict)
    """What jobs have in use."""


class Skewed(Notice):
    """A job would gain by rebalancing, though perhaps more by a move. It is said again."""

    finding: Unbalanced


class MoveAsked(Notice):
    """Raises InputError, and changes nothing, if the job cannot go there now."""

    job: JobId
    nodes: tuple[str, ...] = ()
    """None named: any but those that it is on."""
    cores: tuple[int, ...] | None = None
    """The free ones, on a machine that is the whole cluster."""


class Reseat(Command):
    """The job's resize in this pass is a move to these cores."""

    job: JobId
    cores: tuple[int, ...]


class Stay(Command):
    """For the job's record: it is slow, and is left where it is."""

    job: JobId
    motive: Motive
