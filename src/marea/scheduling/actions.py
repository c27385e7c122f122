"""What the engine asks for. It already counts the resources as held when it does."""

from typing import TypeAlias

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


Action: TypeAlias = Start | Resize
