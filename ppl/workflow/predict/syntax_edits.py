"""Small operations on syntax trees, for the analysis and the rewriting of a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar

from ppl.distributions import FAMILIES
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


def operands(node: tree.Binary) -> list[tree.Expression]:
    """Of a chain such as `a + b - c`, from the left."""
    innermost, *chain = left_operands(node)
    rights = [link.right for link in (*chain, node) if isinstance(link, tree.Binary)]
    return [innermost, *rights]


def is_call_of(node: tree.Node, *names: str) -> TypeGuard[tree.Call]:
    return isinstance(node, tree.Call) and node.name in names


def family_arguments(node: tree.Call) -> dict[str, tree.Expression]:
    """Of a call such as `Normal(sd=s, mean=m)`: by name, in the order of the family's own."""
    family = FAMILIES[node.name]
    parameters = (*family.required, *family.optional)
    given = dict(zip(parameters, node.args))
    given |= {keyword.name: keyword.value for keyword in node.keywords}
    return {name: given[name] for name in (*parameters, *family.alternatives) if name in given}


def conditions_around(entry: Entry) -> list[tree.Expression]:
    """Those of the `if` blocks that a statement is in."""
    return [item.node.condition for item in entry.context if isinstance(item, Branch)]


def expressions_of(entry: Entry) -> list[tree.Expression]:
    """Both sides of a statement, and the headers of the blocks that it is in."""
    sides = filter(None, (entry.target, entry.value))
    return [*sides, *(loop.over for loop in entry.loops), *conditions_around(entry)]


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
        within_loop = entry.context[entry.context.index(entry.loops[-1]) + 1 :]
        for item in reversed(within_loop):
            assert isinstance(item, Branch)
            sides = (value, otherwise) if item.holds else (otherwise, value)
            value = tree.Conditional(entry.value.span, item.node.condition, *sides)
    return value
