"""Contracts and loads, in the sentences of `marea why`."""

from collections.abc import Iterator, Sequence

from marea.contracts.messages import Place
from marea.contracts.monitor import Contract
from marea.contracts.weather import Weather
from marea.model.units import Seconds, format_duration
from marea.scheduling.actions import Motive

NAMED = 4

_BASES = {
    "plan": "as its plan predicted",
    "steps": "as it first ran on these cores",
    "renegotiation": "as renegotiated",
}


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(map(str, names[:NAMED])) + more


def load(places: Sequence[Place], weather: Weather) -> str:
    def taken(place: Place) -> float:
        node = weather.nodes.get(str(place))
        return 1 - weather.speed(place).most / (node.speed if node else 1.0)

    noun = ("core" if isinstance(places[0], int) else "node") + "s" * (len(places) > 1)
    return f"other work takes {max(map(taken, places)):.0%} of {noun} {listed(places)}"


def standing(contract: Contract, left: Seconds | None, now: Seconds) -> Iterator[str]:
    if not (contract.promised and contract.step):
        return
    terms = f"Its contract is {format_duration(contract.promised)} a step, {_BASES[contract.basis]}"
    if contract.off_since is None or not contract.slow:
        yield f"{terms}, and it keeps it."
    else:
        yield (
            f"{terms}. For {format_duration(now - contract.off_since)} it has taken "
            f"{format_duration(contract.steps[-1])}, which "
            f"{'violates it' if contract.violated else 'may be a blip'}."
        )
    if left is not None:
        yield f"It has about {format_duration(left)} left to run (estimated)."


def renegotiated(contract: Contract, reason: Motive) -> Motive:
    return Motive(
        "its steps took {} where {} was promised, but {}; its contract was renegotiated",
        (format_duration(contract.step or 0), format_duration(contract.promised or 0), reason),
    )
