"""The scope inside loops and branches, with the names that are local to an iteration."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ppl.bind.evaluator import Evaluator, either
from ppl.bind.scope import Binding, Scope, Value, bound, fixed
from ppl.errors import ModelError
from ppl.graph.symbol_table import Branch, Context, Entry, SymbolTable
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE, ZERO
from ppl.syntax import tree

RANDOM_IF = (
    "for a random choice, write it as an expression: x ~ Normal(0, 1) if c else Normal(5, 1)"
)


class Blocks:
    def __init__(self, symbols: SymbolTable, evaluator: Evaluator, top: Scope) -> None:
        self.symbols, self.evaluator = symbols, evaluator
        self.scopes: dict[Context, Scope] = {(): top}
        self.values: dict[tuple[Context, str], Any] = {}
        self.unfinished: set[tuple[Context, str]] = set()

    def scope(self, context: Context) -> Scope:
        if context not in self.scopes:
            outer, item = self.scope(context[:-1]), context[-1]
            if not outer.frame.count:
                inner = outer
            elif isinstance(item, Branch):
                rows = np.flatnonzero(holds(self.evaluator, item, outer).column(outer.frame.count))
                inner = outer.on(outer.frame.subset(rows))
                # A local that this branch defines need be worked out only on the branch's rows.
                loop = next((f for f in reversed(context) if isinstance(f, tree.For)), None)
                for name, entries in self.symbols.locals.get(loop, {}).items() if loop else ():
                    if len(entries) == 1 and entries[0].context == context:
                        inner = inner.having({name: self._local(context, name, entries)})
            else:
                inner = self.evaluator.iterate(item.name, item.over, outer)
                named = self.symbols.locals.get(item, {})
                inner = inner.having(
                    {name: self._local(context, name, named[name]) for name in named}
                )
            self.scopes[context] = inner
        return self.scopes[context]

    def _local(self, context: Context, name: str, entries: list[Entry]) -> Binding:
        def binding(asking: Scope) -> Value:
            scope, key = self.scopes[context], (context, name)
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
                lambda: f"`{name}` is read in an iteration that does not define it",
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
        inner, applies = scope, ONE
        for branch in entry.context[depth:]:
            assert isinstance(branch, Branch)
            applies &= holds(evaluator, branch, inner)
            inner = scope.on(scope.frame.branch(applies))
        scope.frame.require(
            ~(applies & covered),
            entry.node.span,
            lambda: f"`{entries[0].name}` is defined twice in one iteration",
            hint="a name has one value; give the second a new name",
        )
        if not applies.equals(0):
            found = evaluator.value(entry.value, inner)
            value = (
                found if value is None else either(scope.frame, applies, found, value, entry.node)
            )
        covered |= applies
    return ZERO if value is None else value, covered


def holds(evaluator: Evaluator, branch: Branch, scope: Scope) -> Expr:
    node = branch.node.condition
    condition = fixed(evaluator.scalar(node, scope), node, "an `if` statement", RANDOM_IF)
    return ~~condition if branch.holds else ~condition
