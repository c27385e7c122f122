"""What the engine asks for. It already counts the resources as held when it does."""

from typing import Literal, TypeAlias

from msgspec import Struct

from marea.model.allocation import Allocation
from marea.model.job import JobId, Mechanism
from marea.model.units import Seconds


class Start(Struct, gc=False):
    job: JobId
    ranks: int
    cores: int
    allocation: Allocation
    time_limit: Seconds | None
    partition: str
    gigahertz: float | None = None
    """Where it is to run below its nodes' highest frequency. Its limit is then the longer."""


class Motive(Struct, frozen=True, gc=False):
    """Why a job is resized. `str()` gives the words, which are built only when asked for."""

    template: str
    values: tuple[object, ...] = ()

    def __str__(self) -> str:
        return self.template.format(*self.values)


class Resize(Struct, gc=False):
    """Answered by `Resized`, `ResizeFailed` or `Ended`. Until then the job holds both sizes."""

    job: JobId
    ranks: int
    allocation: Allocation
    mechanism: Mechanism
    motive: Motive


class Answer(Struct, gc=False):
    """To a program's request for a size. One that is deferred is answered again in its turn."""

    job: JobId
    asked: int
    outcome: Literal["granted", "cut down", "deferred", "ignored"]
    ranks: int
    """The size that the job has, or is about to have."""


class Suspend(Struct):
    """Checkpoint the job, stop it and queue it again. Answered by `Ended`, then `Submitted`."""

    job: JobId
    motive: Motive


class Command(Struct):
    """The base of actions that a rule defines."""


Action: TypeAlias = Start | Resize | Answer | Suspend | Command
