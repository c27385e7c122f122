"""The events and actions of the energy rules."""

from marea.model.energy import Profile
from marea.scheduling.actions import Command
from marea.scheduling.events import Notice


class Profiled(Notice):
    """An application's profile on one kind of node is new, or has changed."""

    profile: Profile


class Sleep(Command):
    """Switch these idle nodes off. They count as asleep from now on."""

    nodes: tuple[str, ...]


class Wake(Command):
    """Answered, for each node, by `Woke`; or else the node is drained."""

    nodes: tuple[str, ...]


class Woke(Notice):
    """These nodes have booted."""

    nodes: tuple[str, ...]


class Booting(Notice):
    """The server is waking these nodes without having been asked to, as after its own restart."""

    nodes: tuple[str, ...]


class Asleep(Notice):
    """These nodes are down: they were found so, or failed to wake."""

    nodes: tuple[str, ...]
    refused: bool = False
    """They would not go to sleep, and are being woken. They are left alone for a while."""
