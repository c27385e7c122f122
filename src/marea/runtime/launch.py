"""What the supervisor tells a generation through its environment."""

import os

from msgspec import Struct

from marea.protocol import runtime as protocol


class Retired(SystemExit):
    """Raised by `steps()` in the old generation, once the new one has taken over."""

    __module__ = "marea"


class Launch(Struct, frozen=True):
    address: str
    token: str
    generation: int
    ranks: int
    network: str | None = None


def read_launch() -> Launch | None:
    """None outside the queue."""
    if protocol.ADDRESS not in os.environ:
        return None
    return Launch(
        address=os.environ[protocol.ADDRESS],
        token=os.environ[protocol.TOKEN],
        generation=int(os.environ[protocol.GENERATION]),
        ranks=int(os.environ[protocol.RANKS]),
        network=os.environ.get(protocol.NETWORK),
    )


def resumed() -> bool:
    """True in every generation but the first: `State` will be filled, so skip costly input."""
    return os.environ.get(protocol.RESUMED) == "1"
