"""What one statement of an inner model adds to the log density, and what must hold for it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.ir.checks import Check
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ONE
from ppl.ir.rows import Rows
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class InnerTerm:
    """A term of the log density. `rows` and `covered` are masks over the caller's rows."""

    log: Expr
    ledgers: Sequence[Ledger] = ()  # they may still grow, since arrays are built as they are read
    rows: Expr = ONE  # the caller's rows on which it counts, whatever reads it
    draws: Expr | None = None  # an unknown: the term also counts wherever that is read
    covered: Expr = ONE  # but never outside these rows
    is_prior: bool = False  # does it integrate to 1 over the unknown that it draws?
    asks: Sequence[Expr] = ()  # the quantities, if it stands for a question

    def _entries(self) -> Iterator[Check | TermReading]:
        return itertools.chain.from_iterable(self.ledgers)

    def checks(self) -> Iterator[Check]:
        return (entry for entry in self._entries() if isinstance(entry, Check))

    def readings(self) -> Iterator[TermReading]:
        return (entry for entry in self._entries() if isinstance(entry, TermReading))


@dataclass(frozen=True, eq=False)
class TermReading:
    """A read of a computed element, whose checks the reader then relies on.

    The reader's expression cannot show this, since the element's value may be folded into it.
    """

    source: InnerTerm
    rows: Rows
    where: Expr  # data on those rows

    def on(self, ancestor: Rows) -> Expr:
        """The rows of an ancestor within which it is read."""
        owners = self.rows.within(ancestor)[self.where.column(self.rows.count) != 0]
        return data(np.bincount(owners, minlength=ancestor.count) > 0)


Ledger = list[Check | TermReading]  # what was checked and read while a statement was built
