"""Expand an inner model's loops and branches, so that each pass of a statement stands alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl.bind.block_scopes import holds, local_value
from ppl.bind.evaluator import Evaluator
from ppl.bind.inner.inner_checks import frame_of
from ppl.bind.inner.terms import Ledger
from ppl.bind.scope import Binding, Scope, Value, bound
from ppl.distributions.law import Distribution
from ppl.errors import LimitError, ModelError, Span
from ppl.graph.symbol_table import Branch, Entry, SymbolTable
from ppl.ir.arrays import Array, element_of
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

MAX_ELEMENTS = 5000  # of one variable
MAX_PASSES = 10 * MAX_ELEMENTS  # of all loops, counted afresh for each statement in them
Index = tuple[int, ...]


@dataclass(eq=False)
class Instance:
    """One pass of a statement through its loops."""

    entry: Entry
    scope: Scope
    applies: Expr  # an `if` may differ between the caller's rows
    value: Value | None = None  # of the right-hand side, once it is evaluated

    @property
    def ledgers(self) -> Sequence[Ledger]:
        return frame_of(self.scope).ledgers


class Unroller:
    def __init__(self, symbols: SymbolTable, evaluator: Evaluator, top: Scope) -> None:
        self.symbols = symbols
        self.evaluator = evaluator
        self.top = top
        self.frame = frame_of(top)
        self.passes = 0

    def instances(self, entry: Entry) -> list[Instance]:
        """Every pass of a statement that some row of the caller may reach."""
        reached = [(self.top, ONE)]  # each scope, and the rows to which it applies
        for depth, block in enumerate(entry.context, 1):
            if isinstance(block, Branch):
                reached = list(self._entering(block, reached))
            else:
                reached = [
                    (inner, applies)
                    for scope, applies in reached
                    for inner in self._passes(block, scope, depth)
                ]
        return [Instance(entry, _with_own_ledger(scope), applies) for scope, applies in reached]

    def value(self, instance: Instance) -> Value:
        if instance.value is None:
            node = instance.entry.node
            instance.value = self.evaluator.value(instance.entry.value, instance.scope)
            if isinstance(node, tree.Sample) != isinstance(instance.value, Distribution):
                raise ModelError("`~` takes a distribution, and `=` a value", node.span)
        return instance.value

    def _entering(
        self, branch: Branch, reached: Sequence[tuple[Scope, Expr]]
    ) -> Iterator[tuple[Scope, Expr]]:
        for scope, outer_rows in reached:
            applies = outer_rows & holds(self.evaluator, branch, scope)
            if not applies.equals(0):
                yield scope.on(scope.frame.branch(applies)), applies

    def _passes(self, loop: tree.For, scope: Scope, depth: int) -> Iterator[Scope]:
        values = self.evaluator.numeric(loop.over, scope)
        if not isinstance(values, Array) or len(values.shape) != 1:
            raise ModelError("`for` needs a range, an enum or a vector", loop.over.span)
        if values.shape[0].varying:
            message = "a loop in an inner model must be as long on every trial"
            hint = "loop to the largest length, and guard the body with `if`"
            raise ModelError(message, loop.over.span, hint=hint)
        self.passes += int(values.shape[0].value)
        if self.passes > MAX_PASSES:
            raise too_many_elements(loop.span)
        for _, index in each_element(values, scope.frame):
            names: dict[str, Binding] = {**scope.names, loop.name: bound(index, self.frame)}
            inner = Scope(frame_of(scope).nested(), names, scope.outer)
            for name, entries in self.symbols.locals.get(loop, {}).items():
                build = functools.partial(local_value, self.evaluator, entries, depth, inner)
                names[name] = functools.partial(self._local, entries[0], functools.cache(build))
            yield inner

    def _local(self, entry: Entry, once: Callable[[], tuple[Value, Expr]], asking: Scope) -> Value:
        """A local of a loop, which is built once in each pass."""
        value, covered = once()
        asking.frame.require(
            asking.frame.lift(covered, self.frame),
            entry.node.span,
            f"`{entry.name}` is read in an iteration that does not define it",
            hint="define it in every branch",
        )
        return bound(value, self.frame)(asking)


def _with_own_ledger(scope: Scope) -> Scope:
    return scope.on(frame_of(scope).nested())


def each_element(value: Expr | Array, frame: Frame) -> Iterator[tuple[Index, Expr]]:
    shape = value.fixed_shape() if isinstance(value, Array) else ()
    for index in np.ndindex(shape):
        yield index, element_of(value, frame, frame, [data(k + 1) for k in index])


def too_many_elements(span: Span) -> LimitError:
    return LimitError(f"an inner model may have at most {MAX_ELEMENTS:,} elements", span)
