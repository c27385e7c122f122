"""What a search reports. It loads no NumPy, so that whoever asked can read it."""

from msgspec import Struct

from marea.model.application import Choice
from marea.selection.scaling import Fit


class Found(Struct):
    choices: list[Choice]
    """The best first."""
    candidates: int
    """The groups that were predicted."""
    cut_short: bool
    """The search used all the predictions that it may."""


class Answer(Struct, omit_defaults=True):
    found: list[Found | None] = []
    """For each offer; None for one that cannot run the application."""
    matching: list[str] = []
    """The machines that meet the requirements."""
    fit: Fit | None = None
    error: str | None = None
    """Why there is no plan, and never will be. Then nothing else is set."""

    @property
    def best(self) -> tuple[Choice | None, ...]:
        return tuple(found.choices[0] if found else None for found in self.found)
