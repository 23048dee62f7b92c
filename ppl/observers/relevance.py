"""On which of the caller's rows each statement of an inner model bears on the question.

One solution serves every row, but `given e[1..t]` makes an element evidence on some rows and an
unreported prediction on the rest. There it must cut no state, and must sum or integrate to 1.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ppl.distributions.continuous import InverseGamma
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Check, Frame
from ppl.ir.maths import LOG_2PI, ONE, ZERO, equal, gauss, log, select
from ppl.ir.walk import containing
from ppl.observers.checks import breach, on_rows_of
from ppl.observers.unknowns import Unknown, Unsolved, is_inseparable, values_of


@dataclass(frozen=True, eq=False)
class Term:
    """A statement's share of the log density."""

    log: Expr
    checks: Sequence[list[Check]] = ()
    prior_of: Expr | None = None  # the unknown over which it integrates to 1
    rows: Expr = ONE  # where it counts, whatever reads it
    defines: Expr | None = None  # it also counts wherever this is read
    covered: Expr = ONE  # but never outside these rows

    def all_checks(self) -> Iterator[Check]:
        return (check for group in self.checks for check in group)


class Relevance:
    def __init__(
        self,
        terms: Sequence[Term],
        asked: Sequence[Expr],
        unknowns: Mapping[Expr, Unknown],
        frame: Frame,
    ) -> None:
        self.unknowns = unknowns
        self.frame = frame
        self.rows = dict.fromkeys(terms, ZERO)
        self.read: dict[Expr, Expr] = {}
        self.definitions: dict[object, list[Term]] = {}
        for term in terms:
            if term.defines is not None:
                self.definitions.setdefault(self._whole(term.defines), []).append(term)
        self.reads = {term: [term.log, *self._conditions(term)] for term in terms}
        roots = [*asked, *(x for reads in self.reads.values() for x in reads)]
        self.random = containing(roots, unknowns.__contains__)
        self._spread([*((x, ONE) for x in asked), *((t, t.rows) for t in reversed(terms))])
        # A value that was folded into its readers cannot be traced, so it counts on every row.
        computed = (t for t in terms if t.defines is not None and t.defines not in unknowns)
        self._spread(
            (t, ONE) for t in computed if t.defines not in self.read and any(t.all_checks())
        )

    def _whole(self, x: Expr) -> object:
        """To read one element of a vector that is normalised as a whole is to read them all."""
        unknown = self.unknowns.get(x)
        return unknown.family if unknown and is_inseparable(unknown.law) else x

    def _conditions(self, term: Term) -> Iterator[Expr]:
        for check in term.all_checks():
            if check.rows is self.frame.rows:
                yield check.broken
            elif containing([check.broken], self.unknowns.__contains__):
                yield from (part.broken for part in on_rows_of(check, self.frame))

    def _spread(self, start: Iterable[tuple[Expr | Term, Expr]]) -> None:
        pending = list(start)
        while pending:
            item, rows = pending.pop()
            if isinstance(item, Term):
                rows = self.rows[item] | (rows & item.covered if item.covered.is_data else rows)
                if rows is not self.rows[item]:
                    self.rows[item] = rows
                    pending += [(x, rows) for x in self.reads[item]]
            elif item in self.random:
                before = self.read.get(item)
                if before is None or not (rows & ~before).equals(0):
                    self.read[item] = rows if before is None else rows | before
                    pending += [
                        (term, rows) for term in self.definitions.get(self._whole(item), ())
                    ]
                    pending += _arguments(item, rows)

    def checks(self, wanted: Container[Expr]) -> list[Check]:
        """Those whose conditions are wanted, each on the rows where a statement of its counts."""
        found: dict[Expr, tuple[Check, Expr]] = {}
        for term, rows in self.rows.items():
            for check in term.all_checks():
                if check.broken in wanted:
                    first, before = found.get(check.broken, (check, ZERO))
                    found[check.broken] = first, before | rows
        return [self._confined(check, rows) for check, rows in found.values()]

    def _confined(self, check: Check, rows: Expr) -> Check:
        if rows.equals(1):
            return check
        mask = replace(self.frame, rows=check.rows).lift(rows, self.frame)
        return replace(check, broken=mask & check.broken)

    def log(self, term: Term) -> Expr:
        """Where nothing reads an unknown, a prior that might not come to 1 gives way to one that
        does."""
        x, rows = term.defines, self.rows[term]
        if x is None or x not in self.unknowns or rows.equals(1):
            return term.log
        unknown = self.unknowns[x]
        invalid = any(self._may_fail(check) for check in term.all_checks())
        if unknown.law.discrete or invalid or not unknown.law.proper:
            return select(rows, term.log, _neutral(x, unknown))
        return term.log

    def _may_fail(self, check: Check) -> bool:
        try:
            return not breach(check.broken, {}, self.unknowns).equals(0)
        except Unsolved:
            return True


def _arguments(x: Expr, rows: Expr) -> list[tuple[Expr, Expr]]:
    """Each argument, with those of the rows on which data do not make it idle."""
    if x.op == "select" and x.args[0].is_data:
        unmet = equal(x.args[0], 0)
        return [(x.args[1], rows & ~unmet), (x.args[2], rows & unmet)]
    for arg in x.args:
        if arg.is_data and (x.op == "and" or (x.op == "weigh" and arg is x.args[0])):
            rows &= ~equal(arg, 0)
        elif arg.is_data and x.op == "or":
            rows &= equal(arg, 0)
    return [(arg, rows) for arg in x.args]


def _neutral(x: Expr, unknown: Unknown) -> Expr:
    """A normalised log density with no parameters, in the family that the unknown is solved in."""
    law = unknown.law
    if law.discrete:
        if math.isfinite(x.high - x.low):
            return data(-math.log(len(values_of(x))))
    elif law.geometry == "simplex":
        return data(math.lgamma(law.width) / law.width)
    elif isinstance(law, InverseGamma):
        return -2 * log(x) - 1 / x
    elif law.lower.equals(-math.inf) and law.upper.equals(math.inf):
        return gauss(x, ONE) - 0.5 * LOG_2PI
    elif law.lower.equals(0) and law.upper.equals(math.inf):
        return -x
    elif law.lower.equals(0) and law.upper.equals(1):
        return ZERO
    raise Unsolved(unknown.name)
