"""All that marea needs of a batch system in order to lease nodes from it."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from marea.model.leases import Ask, Survey
from marea.model.units import Seconds


class SiteError(Exception):
    """A command failed, and this is what it said. It may have taken effect all the same."""


class Forbidden(SiteError):
    """The site never allows this."""


class Lessor(Protocol):
    """It keeps no account of leases, and makes no decisions. Each call may raise `SiteError`."""

    async def request(self, tag: str, ask: Ask, keeper: Sequence[str], log: Path) -> str:
        """Queue a job named `tag`, and return its id.

        On its first node it runs `keeper`, with three more arguments: the job's id, that node's
        name, and the list of all its nodes.
        """

    async def survey(self, prefix: str, rivals: bool) -> Survey:
        """The user's jobs whose names begin with `prefix`; with `rivals`, who else waits too."""

    async def amend(self, id: str, min_time: Seconds) -> None:
        """Change the shortest length that a waiting job will take."""

    async def shrink(self, id: str, keep: Collection[str]) -> None:
        """Give back a running job's other nodes, or raise `Forbidden`."""

    async def cancel(self, tag: str) -> None:
        """By name, since an id may be another job's by now. It is no error if there is none."""

    def shell(self, id: str, node: str) -> list[str]:
        """Like `ssh NODE`: with one more word, it runs that shell line there, within the job."""
