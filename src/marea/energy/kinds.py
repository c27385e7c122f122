"""Kinds of node: those on which a job takes the same time and energy."""

from collections.abc import Iterable

from marea.model.cluster import Node


def group_by_kind(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    kinds: dict[str, list[Node]] = {}
    for node in nodes:
        kinds.setdefault(node.kind_name, []).append(node)
    return kinds
