"""The frequencies at which a job may run, and what each costs in time and saves in power."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from marea.energy.profiles import Profiles, application_of, modelled_effect
from marea.energy.states import Floats
from marea.model.cluster import Node
from marea.model.job import JobSpec


class Level(Struct, eq=False):
    gigahertz: float | None
    """None is every node's highest."""
    core_watts: Floats
    """What a busy core adds, on each node."""
    stretch: float
    """How much longer the job may take."""


class Levels:
    """Of the model and the profiles, the plan believes the one that is less favourable."""

    def __init__(self, nodes: Sequence[Node], profiles: Profiles) -> None:
        self._profiles = profiles
        # Nodes that share a kind's name need not share its frequencies, nor its watts.
        self._makes = [(n.kind_name, n.frequencies, n.idle_watts, n.core_watts) for n in nodes]
        pairs = zip(self._makes, nodes, strict=True)
        self._tunable = {make: node for make, node in pairs if len(node.frequencies) > 1}
        lower = {step for node in self._tunable.values() for step in node.frequencies[1:]}
        self._steps = sorted(lower, reverse=True)
        self.several = bool(self._steps)
        self.top = Level(None, np.array([node.core_watts for node in nodes]), 1.0)
        self._known: dict[tuple[str | None, float], Level] = {}

    def forget(self) -> None:
        """The profiles have changed."""
        self._known.clear()

    def open_to(self, spec: JobSpec, may_lower: bool) -> list[Level]:
        """Fastest first. A job that names its frequency gets that one."""
        asked = spec.request.gigahertz
        if not self._steps:
            return [self.top]
        if asked is None:
            return [self.top, *(self.at(spec, step) for step in self._steps if may_lower)]
        if all(node.frequency_for(asked) == node.top_frequency for node in self._tunable.values()):
            return [self.top]
        return [self.at(spec, next((s for s in self._steps if s <= asked), self._steps[-1]))]

    def at(self, spec: JobSpec, gigahertz: float | None) -> Level:
        if gigahertz is None:
            return self.top
        application = application_of(spec)
        if len(self._known) > 1000:
            self._known.clear()
        if (level := self._known.get((application, gigahertz))) is None:
            effects = {
                make: self._effect(application, node, gigahertz)
                for make, node in self._tunable.items()
            }
            factors = [effects.get(make, (1, 1))[1] for make in self._makes]
            stretch = max((time for time, _ in effects.values()), default=1.0)
            level = Level(gigahertz, self.top.core_watts * factors, stretch)
            self._known[application, gigahertz] = level
        return level

    def _effect(self, application: str | None, node: Node, gigahertz: float) -> tuple[float, float]:
        step, top = node.frequency_for(gigahertz) or gigahertz, node.frequencies[0]
        time, power = modelled_effect(step, top)
        if step < top and (seen := self._profiles.effect(application, node.kind_name, step, top)):
            idle, added = node.floor_watts(False), node.core_watts * node.cores
            time = max(time, seen.time)
            if added and seen.power:
                power = min(1.0, max(power, (seen.power * (idle + added) - idle) / added))
        return time, power
