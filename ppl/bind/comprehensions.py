"""Loops within expressions: lists by comprehension, and reductions over them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl.bind.builtin_calls import Builtin, Invocation
from ppl.bind.scope import Scope, Value, bound, describe, numbers_only, numeric
from ppl.bind.ties import Ties
from ppl.data import Labels
from ppl.distributions.law import Distribution, DistributionList
from ppl.errors import LimitError, ModelError
from ppl.graph.symbol_table import SymbolTable, references
from ppl.ir.algebra import IDENTITY, is_known
from ppl.ir.arrays import Array, listed
from ppl.ir.checks import number
from ppl.ir.entry_checks import with_own_checks
from ppl.ir.expr import Expr, data, truth
from ppl.ir.filters import Filter
from ppl.ir.frames import Frame, NeedsRows
from ppl.ir.grouping import starts_of
from ppl.ir.maths import ONE, ZERO, select
from ppl.ir.reductions import fold, of_symbolic, reduced
from ppl.ir.symbolic_terms import SymbolicTerms
from ppl.syntax import tree

MAX_COMPONENTS = 200  # of a list of distributions, each of which is written out


class Evaluates(Protocol):
    """What a comprehension needs of the evaluator."""

    symbols: SymbolTable
    enums: Mapping[str, Labels]
    ties: Ties

    def value(self, node: tree.Expression, scope: Scope) -> Value: ...

    def numeric(self, node: tree.Expression, scope: Scope) -> Expr | Array: ...

    def scalar(self, node: tree.Expression, scope: Scope) -> Expr: ...


class ForClause:
    """`for name in over`, within a scope."""

    def __init__(self, evaluator: Evaluates, name: str, over: tree.Expression, scope: Scope):
        values = evaluator.numeric(over, scope)
        if not isinstance(values, Array) or len(values.shape) != 1:
            hint = f"write {name} in 1..{over.span.text}" if isinstance(values, Expr) else None
            given = describe(values, scope.frame)
            message = f"`for` needs a range, an enum or a vector, not {given}"
            raise ModelError(message, over.span, hint=hint)
        self.name = name
        self.scope = scope
        self.values = values
        (self.length,) = values.sizes(scope.frame)
        self.labels = evaluator.enums.get(over.name) if isinstance(over, tree.Name) else None

    def all_rows(self) -> Scope:
        """The scope inside, with a row for each iteration."""
        return self._on_rows(*self.scope.frame.expand(self.length))

    def rows_that_may_pass(self, test: Callable[[Scope], Expr]) -> Scope:
        """The same, without iterations that data show to fail a test, if there are many."""
        symbolic = self.in_symbol(test)
        if symbolic is None or not is_known(symbolic.body):
            return self.all_rows()
        rows, positions = Filter(symbolic).passing()
        return self._on_rows(self.scope.frame.subset(rows), data(positions))

    def in_symbol(self, term: Callable[[Scope], Expr]) -> SymbolicTerms | None:
        """What the scope inside gives, as one expression for all iterations."""
        frame = self.scope.frame
        return SymbolicTerms.of(frame, self.length, lambda at, k: term(self._inside(at, k)))

    def _inside(self, frame: Frame, position: Expr) -> Scope:
        index = self.values.at(frame, [position]) if frame.count else ZERO
        return self.scope.on(frame).having({self.name: bound(index, frame)})

    def _on_rows(self, frame: Frame, position: Expr) -> Scope:
        inside = self._inside(frame, position)
        index = inside.names[self.name](inside)
        assert isinstance(index, Expr)
        name, labels = self.name, self.labels

        def describe_iteration(row: int) -> str | None:
            value = index.column(frame.count)[row] if index.is_data else np.nan
            return f"{name} = {labels[int(value) - 1] if labels else number(value)}"

        frame.rows.loop = describe_iteration
        return inside


class _Iterations(NamedTuple):
    scope: Scope  # has a row for each element that passes the filters on data
    passes: Expr  # the filters that are random


class Elements:
    """The elements of a comprehension, as a list or reduced. `home` has a row for each list."""

    def __init__(self, evaluator: Evaluates, node: tree.Comprehension, scope: Scope) -> None:
        self.evaluator = evaluator
        self.node = node
        self.frame = scope.frame  # where it is written
        if self._is_loop_invariant(scope):
            scope = scope.on(scope.frame.top)
        self.home = scope.frame
        first = node.clauses[0]
        self._first = ForClause(evaluator, first.name, first.over, scope)

    def _is_loop_invariant(self, scope: Scope) -> bool:
        """Whether it can be built once, outside the loops around it."""
        if not scope.frame.taken.is_data:
            return False
        reads = references(self.node, self.evaluator.symbols.models)
        return not any(read.name in scope.names for read, _ in reads)

    def _iterations(self) -> _Iterations:
        evaluator = self.evaluator
        scope = self._first.scope
        passes = ONE
        for place, clause in enumerate(self.node.clauses):
            outer = scope.frame
            loop = ForClause(evaluator, clause.name, clause.over, scope) if place else self._first
            test_in = partial(self._test, clause)
            scope = (
                loop.all_rows() if clause.condition is None else loop.rows_that_may_pass(test_in)
            )
            frame = scope.frame
            passes = frame.lift(passes, outer)
            if clause.condition is None or not frame.count:
                continue
            test = test_in(scope)
            if test.is_data:
                scope = scope.on(frame.subset(np.flatnonzero(test.column(frame.count))))
                passes = scope.frame.lift(passes, frame)
            else:
                scope = scope.on(frame.branch(test))
                passes = passes & test
        return _Iterations(scope, passes)

    def _test(self, clause: tree.Clause, scope: Scope) -> Expr:
        if clause.condition is None:
            return ONE
        return truth(self.evaluator.scalar(clause.condition, scope))

    def as_list(self) -> Value:
        node = self.node
        inner, passes = self._iterations()
        if not passes.is_data:
            hint = "a random filter can stand directly inside sum, prod, mean, min, max, any or all"
            raise ModelError("the length of this list would be random", node.span, hint=hint)
        elements = self.evaluator.value(node.element, inner) if inner.frame.count else ZERO
        if isinstance(elements, Distribution):
            return self._each_distribution(inner)
        items = numeric(elements, node.element)
        return with_own_checks(listed(self.home, inner.frame, items), inner.frame)

    def _each_distribution(self, inner: Scope) -> Value:
        """A list of distributions. The k-th is evaluated at the k-th index of each row's loop."""
        node, home = self.node, self.home
        name = node.clauses[0].name
        index = inner.names[name](inner)
        if len(node.clauses) > 1 or not isinstance(index, Expr) or not index.is_data:
            raise ModelError("a list of distributions takes one plain `for`", node.span)
        lengths = np.bincount(inner.frame.rows.within(home.rows), minlength=home.count)
        if lengths.max() > MAX_COMPONENTS:
            message = f"a list may hold at most {MAX_COMPONENTS} distributions"
            hint = "draw a label with Categorical, and index the parameters by it"
            raise LimitError(message, node.span, hint=hint)
        values = index.column(inner.frame.count)
        starts = starts_of(lengths)
        items: list[Any] = []
        for place in range(lengths.max()):
            at = data(values[starts + np.minimum(place, lengths - 1)])
            scope = inner.on(home).having({name: bound(at, home)})
            items.append(self.evaluator.value(node.element, scope))
        return DistributionList(items, home, data(lengths))

    def reduced_by(self, call: tree.Call, builtin: Builtin) -> Value:
        """Here a filter may be random: a term that it drops becomes the reduction's identity."""
        assert builtin.identity is not None
        result = self._reduced_in_symbol(call, builtin)
        if result is not None:
            return self.frame.lift(result, self.home)

        home = self.home
        inner, passes = self._iterations()
        term = self.evaluator.numeric(self.node.element, inner) if inner.frame.count else ZERO
        if isinstance(term, Expr):
            term = select(passes, term, builtin.identity)
        elif not passes.is_data:
            raise ModelError("a random filter needs terms that are single numbers", self.node.span)
        array = listed(home, inner.frame, term)
        if call.name == "mean" and not passes.is_data and isinstance(term, Expr):
            total = fold("add", home, inner.frame, term)
            count = fold("add", home, inner.frame, passes)
            return self.frame.lift(total / count, home)
        return builtin.apply(Invocation(self.frame, call, [array], self.evaluator.ties))

    def _reduced_in_symbol(self, call: tree.Call, builtin: Builtin) -> Expr | None:
        """Without a row for each term. None if that cannot be done, or would gain nothing."""
        op = builtin.op
        if op is None or len(self.node.clauses) > 1:
            return None
        (clause,) = self.node.clauses
        tests: list[Expr] = []

        def term_in(scope: Scope) -> Expr:
            tests.append(self._test(clause, scope))
            inside = scope.on(scope.frame.branch(tests[0]))
            term = self.evaluator.numeric(self.node.element, inside)
            if builtin.boolean:
                term = numbers_only(term, inside.frame, self.node)
            if not isinstance(term, Expr):
                raise NeedsRows
            return select(tests[0], truth(term) if builtin.boolean else term, IDENTITY[op])

        terms = self._first.in_symbol(term_in)
        result = None if terms is None else of_symbolic(op, terms)
        if terms is None or result is None or not builtin.needs_values:
            return result

        (test,) = tests
        is_counted = not test.equals(1) and (call.name == "mean" or is_known(test))
        count = reduced("add", terms.having(test)) if is_counted else terms.length
        known_count = count if count.is_data else terms.length
        if not (self.home.taken & (known_count < 1)).equals(0):
            return None  # on rows, the check that a list is not empty can name its place
        return result / count if call.name == "mean" else result
