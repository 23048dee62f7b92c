"""Small operations on syntax trees, for the analysis and the rewriting of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Branch, Entry
from ppl.syntax import tree


def left_operands(node: tree.Binary) -> list[tree.Expression]:
    """Innermost first. A long sum is too deep on the left to follow by recursion."""
    chain = [node.left]
    while isinstance(chain[-1], tree.Binary):
        chain.append(chain[-1].left)
    return chain[::-1]


def rewriter(change: Callable[[Any], tree.Node]) -> Callable[[Any], Any]:
    """`change`, done once for each node. It may call the result on the node's children."""
    done: dict[tree.Node, tree.Node] = {}

    def changed(node: Any) -> Any:
        if node not in done:
            if isinstance(node, tree.Binary) and node.left not in done:
                for operand in left_operands(node):  # from the inside, so that no recursion is deep
                    changed(operand)
            done[node] = change(node)
        return done[node]

    return changed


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
