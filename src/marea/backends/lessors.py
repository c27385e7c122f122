"""The back ends that lease their nodes, by the names that `--backend` takes."""

from collections.abc import Callable

from msgspec import Struct

from marea.backends.leased.lessor import Lessor
from marea.backends.slurm import allocation, lessor
from marea.model.cluster import Cluster


class Site(Struct, frozen=True):
    discover: Callable[[Cluster, list[str]], Cluster]
    """The user's settings, with the site's nodes, partitions and bounds. It may add warnings."""
    lessor: Callable[[Cluster], Lessor]
    attached: Callable[[str, str, bool], tuple[list[str], dict[str, str]]]
    """For `marea shell`: like `Lessor.shell`, with the caller's input and, if true, a terminal.

    It gives the command, and the environment to run that in.
    """


SITES = {
    "slurm": Site(lessor.discover, lessor.Slurm, lessor.attached),
    "allocation": Site(allocation.discover, allocation.Allocation, lessor.attached),
}
