"""The terms of a long reduction as one expression in a symbol k, rather than as a row for each.

An array that is read at k is then a strided view: a base on each row, plus k times a stride. So the
terms take no memory, and their structure can be seen. Not every term can be built so. One that
needs a check or a cell for each k raises `NeedsRows`, and is then built on rows as a short one is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.errors import LimitError
from ppl.ir.algebra import conjuncts, relevance
from ppl.ir.expr import LOOPS, Expr, data, symbol
from ppl.ir.frames import Frame
from ppl.ir.grouping import distinct_rows
from ppl.ir.loop_ranges import last_to_pass
from ppl.ir.maths import ONE, ZERO, maximum, minimum
from ppl.ir.walk import columns, containing, free_symbols, nodes, substitute, take
from ppl.quick_dataclass import dataclass

# Below these, a row for each term costs little, and every pass sees each term.
MIN_SYMBOLIC_TERMS = 20_000  # over all rows
MIN_SYMBOLIC_ROWS = 8  # with fewer, the terms are hardly more than the values that they read
MIN_SYMBOLIC_LENGTH = 8  # a vector's worth

MAX_TERMS_OF_DATA = 2e9  # over all rows; NumPy takes many seconds to work through them

Term = Callable[[Frame, Expr], Expr]  # the k-th, on a frame


@dataclass(frozen=True, eq=False)
class SymbolicTerms:
    """On each row of the frame, `body` at k = 1..length."""

    frame: Frame
    length: Expr
    k: Expr
    body: Expr

    @classmethod
    def of(cls, frame: Frame, length: Expr, term: Term) -> SymbolicTerms | None:
        """None if they are few, or cannot be built so."""
        builder = frame.builder
        are_few = frame.count < MIN_SYMBOLIC_ROWS or length.high < MIN_SYMBOLIC_LENGTH
        if are_few or builder.needs_formulas:
            return None
        lengths = frame.lengths(length)
        if not MIN_SYMBOLIC_TERMS <= lengths.sum() < np.inf:
            return None

        length = data(lengths)
        k = symbol((1, length.high, True))
        builder.loop_lengths[k] = frame, length
        try:
            body = builder.in_symbols([k], lambda: term(frame.branch(length > 0), k))
        finally:
            del builder.loop_lengths[k]
        if body is None or free_symbols(body) - {k}:
            return None
        if any(x.op in (*LOOPS, "variate") for x in nodes([body])):
            return None
        return cls(frame, length, k, body)

    @property
    def lengths(self) -> np.ndarray:
        return self.length.column(self.frame.count).astype(np.int64)

    @cached_property
    def count(self) -> float:
        """Of the terms on all rows."""
        length = self.length
        return float(length.value.sum() if length.varying else length.value * self.frame.count)

    @property
    def are_few(self) -> bool:
        return self.frame.count < MIN_SYMBOLIC_ROWS or self.count < MIN_SYMBOLIC_TERMS

    @property
    def keys(self) -> list[np.ndarray]:
        """The columns in which rows differ."""
        return [leaf.value for leaf in columns([self.body, self.length])]

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, within which all have the same terms, and one row of each group."""
        return distinct_rows(self.keys, self.frame.count)

    def of_rows(self, rows: np.ndarray) -> SymbolicTerms:
        """They stand for others, so their own branches do not count."""
        frame = Frame(self.frame.builder, self.frame.subset(rows).rows)
        return SymbolicTerms(frame, take(self.length, rows), self.k, take(self.body, rows))

    def having(self, body: Expr) -> SymbolicTerms:
        return replace(self, body=body)

    def moving(self) -> set[Expr]:
        """The nodes that change with k."""
        return containing([self.body], lambda x: x is self.k)

    @property
    def may_overrun(self) -> bool:
        """Whether an index passes the end of its array at values of k that do not count."""
        moving = self.moving()
        reads = (x for x in moving if x.op in ("gather", "lookup"))
        return any(
            index in moving and (index.low < 1 or index.high > size)
            for x in reads
            for index, (_, size) in zip(x.args[1:], x.value[0])
        )

    def at(self, rows: np.ndarray, positions: np.ndarray) -> Expr:
        """A column of some terms: those of these rows, at these values of k."""
        return substitute(take(self.body, rows), {self.k: data(positions)})

    def shortened(self, op: str) -> SymbolicTerms:
        """With each filter such as `k < t` taken out of the body, and into the length."""
        length = self.length
        met = {}
        for test in conjuncts(relevance(op, self.body)):
            last = last_to_pass(test, self.k)
            if last is not None:
                length = minimum(length, maximum(last, ZERO))
                met[test] = ONE
        k = self.k if length.high == self.k.high else symbol((1, max(length.high, 1), True))
        body = substitute(substitute(self.body, met), {self.k: k})
        return SymbolicTerms(self.frame, length, k, body)


def too_many_terms(frame: Frame, count: float, limit: float) -> LimitError:
    message = f"this has {count:,.0f} terms in all, past the limit of {limit:,.0f}"
    return LimitError(message, frame.builder.origin.span, hint="check the ranges")
