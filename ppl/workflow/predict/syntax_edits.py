"""Small operations on syntax trees, for the analysis and the rewriting of a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ppl.graph.symbol_table import Branch, Entry
from ppl.syntax import tree

SomeNode = TypeVar("SomeNode", bound=tree.Node)


def rebuilt(node: SomeNode, change: Callable[[Any], tree.Node]) -> SomeNode:
    """The node with each child changed; the same object if none was."""
    changed: dict[str, Any] = {}
    for item in dataclasses.fields(node)[1:]:
        old = getattr(node, item.name)
        parts = old if isinstance(old, tuple) else (old,)
        new = tuple(change(part) if isinstance(part, tree.Node) else part for part in parts)
        if any(a is not b for a, b in zip(new, parts)):
            changed[item.name] = new if isinstance(old, tuple) else new[0]
    return dataclasses.replace(node, **changed) if changed else node


def left_operands(node: tree.Binary) -> list[tree.Expression]:
    """Innermost first. A long sum is too deep on the left to follow by recursion."""
    chain = [node.left]
    while isinstance(chain[-1], tree.Binary):
        chain.append(chain[-1].left)
    return chain[::-1]


def base_of(node: tree.Expression) -> tree.Expression:
    while isinstance(node, tree.Index):
        node = node.base
    return node


def value_of_local(entries: Sequence[Entry]) -> tree.Expression:
    """The value of a temporary, from whichever branch defines it."""
    value = entries[-1].value
    for entry in entries[:-1]:
        otherwise = value
        value = entry.value
        for item in entry.context[entry.context.index(entry.loops[-1]) + 1 :][::-1]:
            assert isinstance(item, Branch)
            sides = (value, otherwise) if item.holds else (otherwise, value)
            value = tree.Conditional(entry.value.span, item.node.condition, *sides)
    return value
