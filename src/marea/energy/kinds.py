"""Kinds of node: those on which a job takes the same time and energy."""

from collections.abc import Iterable

from marea.model.cluster import Node
from marea.model.units import plural


def kind_of(node: Node) -> str:
    """The name that the site gave, or else one made of the node's figures."""
    if node.kind:
        return node.kind
    words = [plural(node.cores, "core")]
    words += [f"{count} {kind or 'GPU'}" for kind, count in node.gpus]
    if node.speed != 1:
        words.append(f"speed {node.speed:g}")
    if node.has_watts:
        words.append(f"{node.idle_watts:g}-{node.busy_watts:g} W")
    return ", ".join([*words, *node.features])


def group_by_kind(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    kinds: dict[str, list[Node]] = {}
    for node in nodes:
        kinds.setdefault(kind_of(node), []).append(node)
    return kinds
