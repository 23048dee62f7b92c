"""A program whose reductions over the fitted rows read the fit, so new rows cannot move them.

`x - mean(x)` becomes `x - mean(fitted x)`. Only what is reduced is replaced, so in
`mean(x[k] for k in 1..N if g[k] == g[i])` a new row `i` finds the fitted mean of its own group.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np

from ppl.bind.builtin_functions import is_reduction
from ppl.bind.call_arguments import arguments
from ppl.bind.call_options import rewritten
from ppl.errors import UsageError
from ppl.graph.symbol_table import SymbolTable, base_name, indices_of, references
from ppl.syntax import tree
from ppl.syntax.tree import rebuilt
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.probability_shares import SCALINGS
from ppl.workflow.predict.program_axes import FILLED, Dim, Loop
from ppl.workflow.predict.reduction_analysis import ReductionAnalysis
from ppl.workflow.predict.syntax_edits import base_of, is_call_of, left_operands

PASS_THE_NUMBER = "work it out in the outer model, and pass in the number"


class ReductionUse(IntEnum):
    """What an expression is for. The later ones must follow the new rows more."""

    VALUE = 0  # the N of sum(x) / N is the fitted one
    PLACE = 1  # the N of x[N], or of t < N, is the new one
    SIZE = 2  # so is a reduction, as in 1..sum(n)


def fitted_name(name: str) -> str:
    return f"fitted {name}"


class ReductionRewrite:
    """`statements` is the rewritten program, and `fitted` lists what it reads from the fit."""

    def __init__(self, statements: Iterable[tree.Statement], inputs: NewInputs) -> None:
        self.inputs = inputs
        self.shapes = inputs.shapes
        self.symbols = inputs.symbols
        self.reducing = ReductionAnalysis(inputs, inputs.moving())
        # The T of total[s] / T goes with a sum that another statement takes within each row.
        entries = (x for x in self.symbols.entries if x.name not in self.reducing.queries.summaries)
        summed = (self.reducing.summed_over_new(entry.value) for entry in entries)
        self.within_rows = set().union(*summed) - self.reducing.rows
        self.uses: dict[str, ReductionUse] = {}  # of the numbers that serve as places and sizes
        program = tuple(statements)
        before = None
        while before != self.uses:  # a size may be defined above or below its use
            before = dict(self.uses)
            self.fitted: dict[str, tree.Span] = {}
            self.held: dict[str, None] = {}  # the held expressions, as they are written
            self.statements = rewritten(program, self._statement)

    def _statement(self, node: tree.Statement) -> tree.Statement:
        """Sizes follow the new rows; values read the fit wherever they reduce over its rows."""
        self._done: dict[tuple[tree.Node, ReductionUse], Any] = {}
        self._summed_over_new: set[Dim] = set()  # the axes whose counts are then the new ones
        match node:
            case tree.For():
                return dataclasses.replace(node, over=self._size(node.over))
            case tree.If():
                condition = self._value(node.condition, ReductionUse.VALUE)
                return dataclasses.replace(node, condition=condition)
            case tree.Data() if node.name not in self.inputs.supplied:
                return self._declaration(node)
            case tree.Sample() | tree.Assign() | tree.Do():
                return self._definition(node)
            case tree.Condition() | tree.Factor():
                return rebuilt(node, self._with_statistics)
        return node

    def _declaration(self, node: tree.Data) -> tree.Data:
        use = self.uses.get(node.name, ReductionUse.VALUE)
        shape = node.shape and tuple(map(self._size, node.shape))
        default = node.default and self._value(node.default, use)
        return dataclasses.replace(node, shape=shape, default=default)

    def _definition(self, node: tree.Sample | tree.Assign | tree.Do) -> tree.Statement:
        name = base_name(node.target) or ""
        use = self.uses.get(name, ReductionUse.VALUE)

        def side(part: tree.Expression) -> tree.Expression:
            return self._target(part) if part is node.target else self._value(part, use)

        return rebuilt(node, side)

    def _with_statistics(self, node: Any) -> Any:
        """In evidence, `max(y)` is a fitted number, but `all(z > 0)` restricts each new `z` too."""
        if self._is_statistic(node):
            return self._hold(node)
        has_statistic = any(map(self._is_statistic, node.walk()))
        return rebuilt(node, self._with_statistics) if has_statistic else node

    def _is_statistic(self, node: tree.Node) -> bool:
        """Whether it is a held reduction of known values only."""
        if not is_reduction(node) or not self.reducing.is_held(node):
            return False
        read = (self.inputs.fit.variable(name, None) for name in self.shapes.names_in(node))
        return not any(np.isnan(stored.known).any() for stored in read)

    def _target(self, node: tree.Expression) -> tree.Expression:
        """The left side of a statement: its indices are places among the new rows."""
        if isinstance(node, tree.Pair):
            return rebuilt(node, self._target)
        if not isinstance(node, tree.Index):
            return node

        def base_or_index(part: tree.Expression) -> tree.Expression:
            return self._target(part) if part is node.base else self._place(part)

        return rebuilt(node, base_or_index)

    def _size(self, node: tree.Expression) -> tree.Expression:
        return self._rewrite(node, ReductionUse.SIZE)

    def _place(self, node: tree.Expression) -> tree.Expression:
        return self._rewrite(node, ReductionUse.PLACE)

    def _value(self, node: tree.Expression, use: ReductionUse) -> tree.Expression:
        """A whole right side, or a condition. Its counts go with the sums that it takes."""
        reducing = self.reducing
        held = map(reducing.reduced_axes, filter(reducing.is_held, self.shapes.parts(node)))
        self._summed_over_new = reducing.summed_over_new(node) | self.within_rows.difference(*held)
        return self._rewrite(node, use)

    def _rewrite(self, node: Any, use: ReductionUse) -> Any:
        if (node, use) not in self._done:
            self._done[node, use] = self._rewritten(node, use)
        return self._done[node, use]

    def _rewritten(self, node: Any, use: ReductionUse) -> Any:
        """An expression with each held part replaced by its fitted counterpart."""
        shapes = self.shapes
        if isinstance(node, tree.Name):
            return self._name(node, use)
        if node in shapes.meaning:
            body = self._rewrite(shapes.meaning[node], use)
            if body is shapes.meaning[node]:
                return node
            if isinstance(node, tree.Call) and node.name in self.symbols.recursive:
                message = f"`{node.name}` calls itself, so it cannot keep a fitted total"
                raise UsageError(message, node.span, hint=PASS_THE_NUMBER)
            return body
        if isinstance(node, tree.Inquiry):
            return self._inquiry(node)
        if is_call_of(node, "size") and node in shapes.of:
            return self._call_of_size(node, use)
        if self.reducing.is_held(node):
            return self._reduction(node, use)
        if use is ReductionUse.VALUE and self.reducing.picks_a_row(node):
            return self._hold(node, picked=True)
        if isinstance(node, tree.Binary) and not self.reducing.tests_a_place(node):
            for operand in left_operands(node):  # from the inside, so that no recursion is deep
                self._rewrite(operand, use)
        return rebuilt(node, lambda part: self._rewrite(part, self._use(node, part, use)))

    def _reduction(self, node: tree.Expression, use: ReductionUse) -> tree.Expression:
        if is_call_of(node, *SCALINGS):
            return self._scaled(node)
        return self._as_size(node) if use is ReductionUse.SIZE else self._hold(node)

    def _call_of_size(self, node: tree.Call, use: ReductionUse) -> tree.Expression:
        """`size(x)` is a count like `N`, unless it measures one case's own elements."""
        if use is not ReductionUse.VALUE or self.shapes.loops_in(node):
            return node
        return self._hold(node) if self._is_fitted_count(node, self.shapes.counted(node)) else node

    def _name(self, node: tree.Name, use: ReductionUse) -> tree.Expression:
        """A count is held as a value. As a place or a size, its definition must follow suit."""
        is_number = node in self.shapes.variables and not self.shapes.of[node]
        if use > ReductionUse.VALUE and (is_number or node in self.shapes.meaning):
            self.uses[node.name] = max(use, self.uses.get(node.name, use))
        if use > ReductionUse.VALUE or not is_number or self._is_held_by_definition(node.name):
            return node
        return self._hold(node) if self._is_fitted_count(node, [node.name]) else node

    def _is_held_by_definition(self, name: str) -> bool:
        """Whether a number has a definition in which the counts are already the fitted ones."""
        item = self.symbols.inputs.get(name)
        is_computed = item.default is not None if item else name in self.symbols.defined
        is_size = name in self.uses or name in self.symbols.sizes
        return is_computed and not is_size and name not in self.inputs.supplied

    def _inquiry(self, node: tree.Inquiry) -> tree.Inquiry:
        """What is passed to an inner model is rewritten; its own statements cannot be."""
        inner = self.symbols.models[node.model.name]
        for name, passed in arguments(node.model, inner.parameters, ()).items():
            if self.reducing.moving & self.reducing.rows & set(self.shapes.of[passed]):
                _refuse_inner_reduction(inner, name, passed)

        def outer_value(part: tree.Expression) -> tree.Expression:
            is_outer = part in self.shapes.of  # the left of `given d = x[i]` is the inner model's
            return self._rewrite(part, ReductionUse.VALUE) if is_outer else part

        model = rebuilt(node.model, self._place)
        given = tuple(rebuilt(item, outer_value) for item in node.given)
        is_same = model is node.model and given == node.given
        return node if is_same else dataclasses.replace(node, model=model, given=given)

    def _scaled(self, node: tree.Call) -> tree.Expression:
        """`normalize(w)` is w / sum(w), and `softmax(u)` is exp(u - logsumexp(u))."""
        span = node.span
        weights = self._rewrite(node.args[0], ReductionUse.VALUE)
        fitted = self._hold(node).args  # type: ignore[attr-defined]
        if node.name == "normalize":
            return tree.Binary(span, "/", weights, tree.Call(span, "sum", fitted))
        shifted = tree.Binary(span, "-", weights, tree.Call(span, "logsumexp", fitted))
        return tree.Call(span, "exp", (shifted,))

    def _use(self, node: tree.Node, part: tree.Node, use: ReductionUse) -> ReductionUse:
        """Of a part of a node."""
        if isinstance(node, tree.Range) or is_call_of(node, *FILLED):
            return ReductionUse.SIZE
        if isinstance(node, tree.Index) and part is not node.base:
            return ReductionUse.PLACE
        if use is ReductionUse.PLACE and isinstance(node, tree.Binary) and node.op == "/":
            return ReductionUse.VALUE
        return ReductionUse.PLACE if self.reducing.tests_a_place(node) else use

    def _is_fitted_count(self, node: tree.Expression, dims: Collection[Dim]) -> bool:
        """Whether a number counts fitted cases, and does not go with a sum over the new ones."""
        if node in self.reducing.queries.of_new_rows:
            return False
        if node in self.reducing.queries.repeated:
            return not self.reducing.moving.isdisjoint(dims)
        following_new = self._summed_over_new | self.reducing.shares.get(node, set())
        is_moving = not self.reducing.moving.isdisjoint(dims)
        return is_moving and following_new.isdisjoint(self.shapes.following(dims))

    def _as_size(self, node: Any) -> tree.Expression:
        """A size follows the new rows, unless it comes from an outcome."""
        if self.shapes.names_in(node) & self.reducing.redrawn:
            return self._hold(node)
        if is_call_of(node, "max"):  # new rows may lack the last group
            return tree.Call(node.span, "max", (node, self._hold(node)))
        return node

    def _hold(self, node: tree.Expression, picked: bool = False) -> tree.Expression:
        """An element that an outer loop reads is the new row's own, unless it is a `picked` row."""
        self.held[" ".join(node.span.text.split())] = None
        outer = self.shapes.loops_in(node)
        if picked and isinstance(node, tree.Index):
            outer -= self.shapes.loops_in(node.indices[0])
        return self._as_fitted(node, outer, self.reducing.moving_for(node))

    def _as_fitted(self, node: Any, outer: set[Loop], moving: set[Dim]) -> Any:
        """The expression, reading the fit's copy of each array along a `moving` axis."""
        shapes = self.shapes
        if node in shapes.meaning:
            return self._as_fitted(shapes.meaning[node], outer, moving)
        base = base_of(node)
        if node not in shapes.of or not isinstance(base, tree.Name) or base in shapes.meaning:
            return rebuilt(node, lambda part: self._as_fitted(part, outer, moving))
        if base not in shapes.variables:  # a loop's index, or an enum as in `for j in G`
            is_enum = base is node and node.name in moving and bool(shapes.of[node])
            return self._read(node.name, node.span) if is_enum else node
        if not shapes.of[base] and self._is_held_by_definition(base.name):
            return node
        dims: Collection[Dim] = shapes.of[base] or [base.name]
        if base is not node:
            _, dims = self.reducing.split(node, outer)  # those that no outer loop picks from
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
            if is_whole and axis.labels and axis.name in self.symbols.open_enums:
                index = self._read(axis.name, array.span)
            yield index

    def _read(self, name: str, span: tree.Span) -> tree.Name:
        self.fitted[name] = span
        return tree.Name(span, fitted_name(name))


def _refuse_inner_reduction(inner: SymbolTable, parameter: str, passed: tree.Expression) -> None:
    """An inner model would take its reduction of a whole column over the new rows."""
    definitions = (branches for named in inner.locals.values() for branches in named.values())
    temporaries = chain.from_iterable(definitions)
    for entry in (*inner.entries, *temporaries):
        for call in filter(is_reduction, entry.value.walk()):
            reads = [(name.name, indices) for name, indices in references(call)]
            if (parameter, ()) in reads:
                raise UsageError(
                    "an inner model cannot keep this at its value over the fitted rows",
                    call.span,
                    [f"`{parameter}` is `{passed.span.text}`, which the new data replace"],
                    PASS_THE_NUMBER,
                )
