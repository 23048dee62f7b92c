"""The scope inside loops and branches, with the names that are local to an iteration."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ppl.bind.comprehensions import ForClause
from ppl.bind.conditionals import either
from ppl.bind.evaluator import Evaluator
from ppl.bind.scope import Binding, Scope, Value, bound, fixed
from ppl.errors import ModelError
from ppl.graph.symbol_table import Branch, Context, Entry, SymbolTable
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE, ZERO
from ppl.ir.rows import Rows
from ppl.syntax import tree

RANDOM_IF = (
    "for a random choice, write it as an expression: x ~ Normal(0, 1) if c else Normal(5, 1)"
)


class Blocks:
    """Makes the scope of each nest of loops and branches once, for all the statements in it."""

    def __init__(self, symbols: SymbolTable, evaluator: Evaluator, top: Scope) -> None:
        self.symbols = symbols
        self.evaluator = evaluator
        self.scopes: dict[Context, Scope] = {(): top}
        self.values: dict[tuple[Context, str], Any] = {}  # of locals, once they are read
        self.unfinished: set[tuple[Context, str]] = set()  # locals that are being evaluated
        self.on_loop: Callable[[tree.For, Rows, Rows], None] | None = None  # before its body

    def scope(self, context: Context) -> Scope:
        if context not in self.scopes:
            outer = self.scope(context[:-1])
            block = context[-1]
            if not outer.frame.count:
                self.scopes[context] = outer
            elif isinstance(block, Branch):
                self.scopes[context] = self._inside_branch(context, block, outer)
            else:
                self.scopes[context] = self._inside_loop(context, block, outer)
        return self.scopes[context]

    def _inside_loop(self, context: Context, loop: tree.For, outer: Scope) -> Scope:
        inner = ForClause(self.evaluator, loop.name, loop.over, outer).all_rows()
        if self.on_loop:
            self.on_loop(loop, inner.frame.rows, outer.frame.rows)
        return self._with_locals(inner, context, self.symbols.locals.get(loop, {}))

    def _inside_branch(self, context: Context, branch: Branch, outer: Scope) -> Scope:
        is_taken = holds(self.evaluator, branch, outer).column(outer.frame.count)
        inner = outer.on(outer.frame.subset(np.flatnonzero(is_taken)))
        loops = [block for block in context if isinstance(block, tree.For)]
        if not loops:
            return inner
        # A local that only this branch defines need be worked out only on the branch's rows.
        defined_here = {
            name: entries
            for name, entries in self.symbols.locals.get(loops[-1], {}).items()
            if len(entries) == 1 and entries[0].context == context
        }
        return self._with_locals(inner, context, defined_here)

    def _with_locals(self, scope: Scope, context: Context, named: dict[str, list[Entry]]) -> Scope:
        return scope.having({name: self._local(context, name, named[name]) for name in named})

    def _local(self, context: Context, name: str, entries: list[Entry]) -> Binding:
        """A local is evaluated when it is first read, so its statements may come in any order."""
        key = (context, name)

        def binding(asking: Scope) -> Value:
            scope = self.scopes[context]
            if key in self.unfinished:
                raise circular(entries[0])
            self.unfinished.add(key)
            try:
                build = partial(local_value, self.evaluator, entries, len(context), scope)
                value, covered = scope.frame.builder.cached(self.values, key, build)
            finally:
                self.unfinished.remove(key)
            asking.frame.require(
                asking.frame.lift(covered, scope.frame),
                entries[0].node.span,
                f"`{name}` is read in an iteration that does not define it",
                hint="define it in every branch",
            )
            return bound(value, scope.frame)(asking)

        return binding


def circular(entry: Entry) -> ModelError:
    name = entry.name
    hint = f"a name has one value; for a running value use an array: {name}[t] = {name}[t-1] + ..."
    return ModelError(f"`{name}` is defined in terms of itself", entry.node.span, hint=hint)


def local_value(
    evaluator: Evaluator, entries: list[Entry], depth: int, scope: Scope
) -> tuple[Value, Expr]:
    """A local's value from whichever branch defines it, and the rows on which one does."""
    value: Value | None = None
    covered = ZERO
    for entry in entries:
        inner = scope
        applies = ONE
        for branch in entry.context[depth:]:
            assert isinstance(branch, Branch)
            applies &= holds(evaluator, branch, inner)
            inner = scope.on(scope.frame.branch(applies))
        scope.frame.require(
            ~(applies & covered),
            entry.node.span,
            f"`{entries[0].name}` is defined twice in one iteration",
            hint="a name has one value; give the second a new name",
        )
        if not applies.equals(0):
            here = evaluator.value(entry.value, inner)
            value = here if value is None else either(scope.frame, applies, here, value, entry.node)
        covered |= applies
    return ZERO if value is None else value, covered


def holds(evaluator: Evaluator, branch: Branch, scope: Scope) -> Expr:
    """1 on the rows that take this side of an `if` statement, and 0 on the others."""
    node = branch.node.condition
    condition = fixed(evaluator.scalar(node, scope), node, "an `if` statement", RANDOM_IF)
    fails = ~condition
    return ~fails if branch.holds else fails
