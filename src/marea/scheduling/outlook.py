"""What the engine answers when asked about its jobs."""

from msgspec import Struct

from marea.model.units import Seconds


class Outlook(Struct, gc=False):
    """A waiting job's line in the queue."""

    reason: str
    """A few words, such as `resources`, `priority`, `held` or `dependency never met`."""
    priority: float | None = None
    expected_start: Seconds | None = None


class Explanation(Struct):
    """All that `marea why` knows of a job."""

    sentences: list[str]
    outlook: Outlook | None = None
    """None for a running job."""
    priority_parts: dict[str, float] = {}


class Standing(Struct):
    """A line of the fair-share tree: an account's if `user` is None. Parents come first."""

    account: str
    user: str | None
    depth: int
    shares: float
    share: float
    """Of its siblings' shares."""
    usage: float
    """Billed seconds, decayed."""
    usage_share: float
    """Of all usage."""
    factor: float | None
