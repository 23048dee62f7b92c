"""A program whose reductions over the fitted rows read the fit, so new rows cannot move them.

`x - mean(x)` becomes `x - mean(fitted x)`. Only what is swept is replaced, so in
`mean(x[k] for k in 1..N if g[k] == g[i])` a new row `i` finds the fitted mean of its own group.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import networkx as nx

from ppl.graph.functions import is_reduction
from ppl.graph.outline import Outline, base_name, indices_of
from ppl.options import rewritten
from ppl.syntax import tree
from ppl.workflow.new_inputs import NewInputs
from ppl.workflow.shapes import FILLED, Dim, Loop, base_of, left_operands, rebuilt

_ORDERS = ("<", "<=", ">", ">=")
_COMPARISONS = (*_ORDERS, "==", "!=")


class Use(IntEnum):
    """What an expression is for. The later ones must follow the new rows more."""

    VALUE = 0  # the N of sum(x) / N is the fitted one
    PLACE = 1  # the N of x[N], or of t < N, is the new one
    SIZE = 2  # so is a reduction, as in 1..sum(n)


def fitted_name(name: str) -> str:
    return f"fitted {name}"


def dependencies(outline: Outline) -> nx.DiGraph:
    """An edge from each name to the variables that read it, and to each `f(y)` that is observed."""
    graph = nx.DiGraph()
    graph.add_nodes_from(outline.names)
    for entry in outline.entries:
        if entry.target is not None:
            reader = entry.name or entry.target
            graph.add_edges_from((name.name, reader) for name, _ in outline.reads(entry))
    return graph


class Reductions:
    """`statements` is the rewritten program, and `fitted` lists what it reads from the fit."""

    def __init__(self, statements: Iterable[tree.Statement], inputs: NewInputs) -> None:
        self.inputs, self.shapes, self.outline = inputs, inputs.shapes, inputs.outline
        self.moving = inputs.moving()
        self.rows = self.shapes.following(inputs.first_axes)
        self.observed_axes = self.shapes.following(
            dim for name in inputs.outcomes for dim in self.shapes.dims(name)
        )
        self.graph = dependencies(self.outline)
        self.redrawn = self._below(inputs.fit.bound.observed)
        self.shares = self._shares()
        self.summaries = self._summaries()
        self.uses: dict[str, Use] = {}  # of the numbers that serve as places and sizes
        program, before = tuple(statements), None
        while before != self.uses:  # a size may be defined above or below its use
            before = dict(self.uses)
            self.fitted: dict[str, tree.Span] = {}
            self.held: dict[str, None] = {}  # as they are written
            self.statements = rewritten(program, self._statement)

    def _below(self, names: Iterable[str]) -> set[Any]:
        found = set(names)
        return found.union(*(nx.descendants(self.graph, name) for name in found))

    def _shares(self) -> set[Dim]:
        """Axes along which an outcome splits one total. Those are categories, not cases."""
        return self.shapes.following(
            dim
            for name in self.inputs.outcomes
            for entry in self.outline.defined.get(name, ())
            if getattr(entry.value, "name", None) in ("Multinomial", "Dirichlet")
            for dim in self.shapes.of[entry.value]
        )

    def _summaries(self) -> set[str]:
        """Variables such as `total = sum(y)`, which describe the predictions and feed none."""
        shapes, graph = self.shapes, self.graph
        random = self._below(name for name in self.outline.defined if self.outline.is_random(name))
        evidence = {*self.inputs.outcomes, *(x for x in graph if not isinstance(x, str))}
        feeding = evidence.union(*(nx.ancestors(graph, name) for name in evidence))
        found = self._below(
            name
            for name, entries in self.outline.defined.items()
            if name not in feeding and self.rows.isdisjoint(shapes.dims(name))
            for entry in entries
            for part in shapes.parts(entry.value)
            if self._swept(part) & self.rows and shapes.names_in(part) & random
        )
        found = {name for name in found if self.rows.isdisjoint(shapes.dims(name))}
        while helpers := {
            parent
            for name in found
            for parent in graph.pred[name]
            if parent not in found and parent not in feeding and found >= set(graph[parent])
        }:
            found |= helpers
        return found

    def _statement(self, node: tree.Statement) -> tree.Statement:
        self._done: dict[tuple[tree.Node, Use], Any] = {}
        self._live: set[Dim] = set()  # axes that the statement sweeps as they are now
        match node:
            case tree.For():
                return dataclasses.replace(node, over=self._rewrite(node.over, Use.SIZE))
            case tree.If():
                return dataclasses.replace(node, condition=self._value(node.condition, Use.VALUE))
            case tree.Data() if node.name not in self.inputs.supplied:
                use = self.uses.get(node.name, Use.VALUE)
                shape = node.shape and tuple(self._rewrite(x, Use.SIZE) for x in node.shape)
                default = node.default and self._value(node.default, use)
                return dataclasses.replace(node, shape=shape, default=default)
            case tree.Sample() | tree.Assign() | tree.Do():
                name = base_name(node.target) or ""
                if name in self.summaries:
                    return node
                use = self.uses.get(name, Use.VALUE)
                target = node.target
                return rebuilt(
                    node, lambda x: self._target(x) if x is target else self._value(x, use)
                )
        return node

    def _target(self, node: tree.Expression) -> tree.Expression:
        if not isinstance(node, tree.Index):
            return node
        base = node.base
        return rebuilt(
            node, lambda x: self._target(x) if x is base else self._rewrite(x, Use.PLACE)
        )

    def _value(self, node: tree.Expression, use: Use) -> tree.Expression:
        for part in self.shapes.parts(node):
            if self._swept(part) and not self._is_held(part):
                self._live |= self._swept(part)
        return self._rewrite(node, use)

    def _rewrite(self, node: Any, use: Use) -> Any:
        if (node, use) not in self._done:
            self._done[node, use] = self._rewritten(node, use)
        return self._done[node, use]

    def _rewritten(self, node: Any, use: Use) -> Any:
        shapes = self.shapes
        if isinstance(node, tree.Name):
            if node in shapes.meaning and use > Use.VALUE:
                self.uses[node.name] = max(use, self.uses.get(node.name, use))
            if node not in shapes.variables or shapes.of[node]:
                return node
            if use > Use.VALUE:
                self.uses[node.name] = max(use, self.uses.get(node.name, use))
            return self._hold(node) if use is Use.VALUE and self._counts([node.name]) else node
        if node in shapes.meaning:
            body = self._rewrite(shapes.meaning[node], use)
            return node if body is shapes.meaning[node] else body
        if isinstance(node, tree.Inquiry):
            model = rebuilt(node.model, lambda x: self._rewrite(x, Use.PLACE))
            return rebuilt(node, lambda x: model if x is node.model else x)
        if isinstance(node, tree.Call) and node.name == "size" and node in shapes.of:
            is_held = use is Use.VALUE and self._counts(shapes.counted(node))
            return self._hold(node) if is_held and not shapes.loops_in(node) else node
        if self._is_held(node):
            return self._as_size(node) if use is Use.SIZE else self._hold(node)
        if use is Use.VALUE and self._picks_a_row(node):
            return self._hold(node)
        if isinstance(node, tree.Binary) and not self._tests_a_place(node):
            for operand in left_operands(node):
                self._rewrite(operand, use)
        return rebuilt(node, lambda part: self._rewrite(part, self._use(node, part, use)))

    def _use(self, node: tree.Node, part: tree.Node, use: Use) -> Use:
        """Of a part of a node."""
        if isinstance(node, tree.Range) or (isinstance(node, tree.Call) and node.name in FILLED):
            return Use.SIZE
        if isinstance(node, tree.Index) and part is not node.base:
            return Use.PLACE
        return Use.PLACE if self._tests_a_place(node) else use

    def _tests_a_place(self, node: tree.Node) -> bool:
        """As `t < T` and `t + 1 == T` do, but not `t > T / 2`."""
        if not isinstance(node, tree.Binary) or node.op not in _COMPARISONS:
            return False
        parts = [part for side in node.children() for part in self.shapes.parts(side)]
        is_offset = all(part.op in ("+", "-") for part in parts if isinstance(part, tree.Binary))
        sides = (self._places(node.left), self._places(node.right))
        return is_offset and any(sides)

    def _places(self, node: tree.Expression) -> set[Loop]:
        """The loops whose index an expression counts from, as `t - 1` does."""
        node = self.shapes.meaning.get(node, node)
        if isinstance(node, tree.Binary | tree.Unary | tree.Call) and not is_reduction(node):
            operands = left_operands(node) if isinstance(node, tree.Binary) else []
            parts = [x.right if isinstance(x, tree.Binary) else x for x in operands]
            rest = [node.right] if isinstance(node, tree.Binary) else list(node.children())
            return set().union(*map(self._places, [*parts, *rest]))
        return {self.shapes.loop[node]} if node in self.shapes.loop else set()

    def _counts(self, dims: Iterable[Dim]) -> bool:
        """Whether a number counts fitted cases, and does not go with a sum over the new ones."""
        followers = self.shapes.following(dims)
        return not self.moving.isdisjoint(dims) and followers.isdisjoint(self._live | self.shares)

    def _as_size(self, node: Any) -> tree.Expression:
        """A size follows the new rows, unless it comes from an outcome."""
        if self.shapes.names_in(node) & self.redrawn:
            return self._hold(node)
        if isinstance(node, tree.Call) and node.name == "max":  # new rows may lack the last group
            return tree.Call(node.span, "max", (node, self._hold(node)))
        return node

    def _swept(self, node: tree.Node) -> set[Dim]:
        """The axes that a reduction, or a product with @, runs over."""
        of = self.shapes.of
        if node not in of or node in self.shapes.meaning:
            return set()
        if isinstance(node, tree.Binary) and node.op == "@":
            return set(of[node.left][-1:])
        if not isinstance(node, tree.Call) or not is_reduction(node):
            return set()
        return set(of[node.args[0]])

    def _level(self, dims: Iterable[Dim], moving: set[Dim]) -> int:
        """2 for the rows, 1 for other cases such as groups, and 0 for axes that stay as fitted."""
        return max((1 + (dim in self.rows) for dim in dims if dim in moving), default=0)

    def _moving_for(self, node: tree.Node) -> set[Dim]:
        """Outcomes are drawn again, so they differ from the fit's even on the same rows."""
        is_redrawn = bool(self.shapes.names_in(node) & self.redrawn)
        return (self.moving | self.observed_axes if is_redrawn else self.moving) - self.shares

    def _is_held(self, node: tree.Node) -> bool:
        """Whether it sweeps cases, and is neither within one case nor over its history."""
        swept = self._swept(node)
        if not swept:
            return False
        shapes, moving = self.shapes, self._moving_for(node)
        level, outer = self._level(swept, moving), shapes.loops_in(node)
        if not level or self._level(shapes.of[node], moving) >= level:  # type: ignore[index]
            return False
        for part in shapes.parts(node):
            if isinstance(part, tree.Range) and shapes.loops_in(part) & outer:
                return False
            if isinstance(part, tree.Clause) and self._looks_back(part, outer):
                return False
            if isinstance(part, tree.Index) and part in shapes.of:
                own, others = (self._level(d, moving) for d in self._split(part, outer))
                if own > level or (own == level and others):
                    return False
        return not any(self._relates_places(part, outer, moving) for part in shapes.parts(node))

    def _split(self, node: tree.Index, outer: set[Loop]) -> tuple[list[Dim], list[Dim]]:
        """An array's axes: those at which an outer loop picks an element, and the others."""
        dims = self.shapes.of[base_of(node)]
        picks = zip(dims, indices_of(node))
        own = [dim for dim, index in picks if self.shapes.loops_in(index) & outer]
        return own, [dim for dim in dims if dim not in own]

    def _looks_back(self, clause: tree.Clause, outer: set[Loop]) -> bool:
        """Whether a filter orders rows against the present one, as trial[k] < trial[i] does."""
        shapes = self.shapes
        for test in shapes.parts(clause.condition) if clause.condition else ():
            if isinstance(test, tree.Binary) and test.op in _ORDERS:
                sides = (test.left, test.right)
                are_outer = {bool(shapes.loops_in(side) & outer) for side in sides}
                if len(are_outer) == 2 and set.intersection(*map(shapes.names_in, sides)):
                    return True
        return False

    def _relates_places(self, node: tree.Node, outer: set[Loop], moving: set[Dim]) -> bool:
        """As `k < t` and `t - k` do, which mean nothing between a fitted row and a new one."""
        if not isinstance(node, tree.Binary) or node.op not in ("-", *_COMPARISONS):
            return False
        places = self._places(node)
        return bool(places & outer) and any(
            self._level(self.shapes.of[loop.over], moving) for loop in places - outer
        )

    def _picks_a_row(self, node: tree.Node) -> bool:
        """As `year[1]` does in `year - year[1]`. In a series it is the new series' own start."""
        shapes = self.shapes
        if not isinstance(node, tree.Index) or not shapes.of.get(node.base):
            return False
        first, index = shapes.of[node.base][0], node.indices[0]
        rows = (self.moving & self.rows) - self.shares
        return (
            first in rows
            and not isinstance(index, tree.Everything)
            and rows.isdisjoint(shapes.of[index])
            and not shapes.loops_in(index)
            and shapes.following([first]).isdisjoint(shapes.stepped)
        )

    def _hold(self, node: tree.Expression) -> tree.Expression:
        self.held[" ".join(node.span.text.split())] = None
        return self._as_fitted(node, self.shapes.loops_in(node), self._moving_for(node))

    def _as_fitted(self, node: Any, outer: set[Loop], moving: set[Dim]) -> Any:
        shapes = self.shapes
        if node in shapes.meaning:
            return self._as_fitted(shapes.meaning[node], outer, moving)
        base = base_of(node)
        if node not in shapes.of or not isinstance(base, tree.Name) or base in shapes.meaning:
            return rebuilt(node, lambda part: self._as_fitted(part, outer, moving))
        if base not in shapes.variables:
            is_enum = base is node and node.name in moving and bool(shapes.of[node])
            return self._read(node.name, node.span) if is_enum else node
        dims = self._split(node, outer)[1] if base is not node else shapes.of[node] or [node.name]
        indices = [self._as_fitted(index, outer, moving) for index in indices_of(node)]
        if not moving.isdisjoint(dims):
            indices = list(self._fitted_labels(base, indices))
            base = self._read(base.name, base.span)
        return tree.Index(node.span, base, tuple(indices)) if indices else base

    def _fitted_labels(
        self, array: tree.Name, indices: list[tree.Expression]
    ) -> Iterator[tree.Expression]:
        """The indices, with a whole axis of labels narrowed to those that the fit saw."""
        fit = self.inputs.fit
        axes = fit.variable(array.name, array).axes
        for place, axis in enumerate(axes):
            index = indices[place] if place < len(indices) else tree.Everything(array.span)
            is_whole = isinstance(index, tree.Everything)
            if is_whole and axis.labels and axis.name in self.outline.open_enums:
                index = self._read(axis.name, array.span)
            yield index

    def _read(self, name: str, span: tree.Span) -> tree.Name:
        self.fitted[name] = span
        return tree.Name(span, fitted_name(name))
