"""The parameters of an inner model that only say how far its loops run.

With a larger horizon the model has more elements, which no earlier one may read, and more evidence,
which counts only from that step. So `learner(t)` can share one copy for all t.

The length of an array is a horizon too, if the model reads it only by element or as a loop's end.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from ppl.distributions import FAMILIES
from ppl.graph.symbol_table import Entry, SymbolTable, indices_of, references
from ppl.syntax import tree

Grown = dict[str, set[int]]  # variables, each with those of its axes that may grow with a horizon


@functools.lru_cache(maxsize=64)  # a recursion asks at each level
def horizons(model: SymbolTable, subject: tree.Expression | None) -> dict[str, Grown]:
    """Each such parameter, with what `_grown_by` gives."""
    found = {}
    for name in model.parameters:
        grown = _grown_by(model, name)
        if grown is not None and _are_read_by_element(model, grown, subject):
            found[name] = grown
    return found


def ends_at(node: tree.Node, name: str) -> tree.Name | None:
    """The name, if the node is a range such as `1..T`, `2..T-1` or `1..size(x)`."""
    if not isinstance(node, tree.Range):
        return None
    last = node.last
    if (
        isinstance(last, tree.Binary)
        and last.op in ("+", "-")
        and isinstance(last.right, tree.Number)
    ):
        last = last.left
    if isinstance(last, tree.Call) and last.name == "size" and len(last.args) == 1:
        (last,) = last.args
    return last if isinstance(last, tree.Name) and last.name == name else None


def _grown_by(model: SymbolTable, name: str) -> Grown | None:
    """None if the name has another use."""
    ends: set[tree.Node] = set()
    grown: Grown = {}
    for entry in model.entries:
        indices = () if entry.target is None else indices_of(entry.target)
        ranges = [loop.over for loop in entry.loops]
        ranges += indices if _is_drawn_by_element(entry) else ()
        own_ends = [end for each in ranges if (end := ends_at(each, name))]
        if not own_ends:
            continue
        if isinstance(entry.node, tree.Do):
            return None
        ends.update(own_ends)
        if isinstance(entry.node, tree.Sample | tree.Assign):
            if entry.name is None:
                return None
            grown[entry.name] = _growing_axes(entry, name) | grown.get(entry.name, set())
    ends.update(x.base for x in _nodes(model) if _reads_part_of(x, name))
    uses = (x for x in _nodes(model) if isinstance(x, tree.Name) and x.name == name)
    return grown if ends and ends.issuperset(uses) else None


def _reads_part_of(node: tree.Node, name: str) -> TypeGuard[tree.Index]:
    if not (isinstance(node, tree.Index) and isinstance(node.base, tree.Name)):
        return False
    return node.base.name == name and not isinstance(node.indices[0], tree.Everything)


def _is_drawn_by_element(entry: Entry) -> bool:
    """As in `x[1..T] ~ Bernoulli(p)`, whose elements are independent."""
    law = entry.value
    if not (isinstance(entry.node, tree.Sample) and isinstance(law, tree.Call)):
        return False
    return law.name in FAMILIES and FAMILIES[law.name].elementwise


def _growing_axes(entry: Entry, name: str) -> set[int]:
    assert entry.target is not None
    steady = [loop for loop in entry.loops if not _may_follow(loop, entry, name)]
    indices = enumerate(indices_of(entry.target))
    return {axis for axis, index in indices if not _is_counter_of(index, steady)} or {0}


def _may_follow(loop: tree.For, entry: Entry, name: str) -> bool:
    names = {name, *(other.name for other in entry.loops)}
    return any(read.name in names for read, _ in references(loop.over))


def _is_counter_of(index: tree.Expression, loops: Sequence[tree.For]) -> bool:
    return isinstance(index, tree.Name) and any(loop.name == index.name for loop in loops)


def _nodes(model: SymbolTable) -> Iterator[tree.Node]:
    return (node for statement in model.statements for node in statement.walk())


def _are_read_by_element(model: SymbolTable, grown: Grown, subject: tree.Expression | None) -> bool:
    """`sum(x)` or `x[:, 1]` would read the new elements too."""
    roots = [*model.statements, *([subject] if subject else [])]
    for name, indices in (read for root in roots for read in references(root)):
        indexed = {k for k, index in enumerate(indices) if not isinstance(index, tree.Everything)}
        if not indexed.issuperset(grown.get(name.name, ())):
            return False
    return True
