"""Latency and bandwidth within and between sites, with what is assumed where none is given."""

from collections.abc import Iterable

from marea.model.cluster import Link
from marea.model.units import Seconds

ANY = "*"
"""In a link, stands for every site that no other link names."""

ASSUMED_WITHIN = (50e-6, 1.25e9)
ASSUMED_BETWEEN = (10e-3, 1.25e8)
"""Ten-gigabit Ethernet in a machine room, and a gigabit across a country."""


class Network:
    def __init__(self, links: Iterable[Link]) -> None:
        self._links = {tuple(sorted(link.sites)): (link.latency, link.bandwidth) for link in links}

    def given(self, here: str, there: str) -> tuple[Seconds, float] | None:
        """Latency, and bytes a second. The link that names the sites most closely counts."""
        if here == there:
            return self._links.get((here,)) or self._links.get((ANY,))
        first, second = sorted((here, there))
        for pair in ((first, second), (first, ANY), (second, ANY), (ANY, ANY)):
            if link := self._links.get(tuple(sorted(pair))):
                return link
        return None

    def between(self, here: str, there: str) -> tuple[Seconds, float]:
        return self.given(here, there) or (ASSUMED_WITHIN if here == there else ASSUMED_BETWEEN)
