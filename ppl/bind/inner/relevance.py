"""On which of the caller's rows each statement of an inner model bears on the question.

One solution serves every row, but `given e[1..t]` makes an element evidence on some rows and an
unreported prediction on the rest. There it must cut no state, and must sum or integrate to 1.
So rows spread from the evidence, and then from the question, to all that they read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ppl.bind.inner.inner_checks import on_rows_of, violation
from ppl.bind.inner.terms import InnerTerm
from ppl.bind.inner.unknowns import Unknown, Unsolved, is_inseparable, values_of
from ppl.distributions.continuous import InverseGamma
from ppl.ir.checks import Check
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.geometry import Geometry
from ppl.ir.maths import LOG_2PI, ONE, ZERO, equal, gauss, log, select
from ppl.ir.walk import containing


class Relevance:
    """To construct it is to spread the rows. Then `log` and `checks` confine terms to theirs."""

    def __init__(
        self,
        terms: Sequence[InnerTerm],
        question: InnerTerm,
        unknowns: Mapping[Expr, Unknown],
        frame: Frame,
    ) -> None:
        """`terms` holds the question, and whatever it or the evidence reads."""
        self.unknowns = unknowns
        self.frame = frame
        self.rows = dict.fromkeys(terms, ZERO)  # where each term counts
        self.read: dict[Expr, Expr] = {}  # where each expression is read
        self.priors: dict[object, list[InnerTerm]] = {}
        for term in terms:
            if term.draws is not None:
                self.priors.setdefault(self._unit(term.draws), []).append(term)
        self.reads = {term: [term.log, *term.asks, *self._conditions(term)] for term in terms}
        roots = [x for reads in self.reads.values() for x in reads]
        self.random = containing(roots, unknowns.__contains__)

        self._spread([(term, term.rows) for term in reversed(terms) if term is not question])
        self.evidence_rows = dict(self.rows)
        self._spread([(question, ONE)])

    def _unit(self, x: Expr) -> object:
        """To read one element of a vector that is normalised as a whole is to read them all."""
        unknown = self.unknowns.get(x)
        return unknown.vector if unknown and is_inseparable(unknown.law) else x

    def _conditions(self, term: InnerTerm) -> Iterator[Expr]:
        for check in term.checks():
            if check.rows is self.frame.rows:
                yield check.broken
            elif containing([check.broken], self.unknowns.__contains__):
                yield from (part.broken for part in on_rows_of(check, self.frame))

    def _spread(self, pending: list[tuple[Expr | InnerTerm, Expr]]) -> None:
        """Each term or expression passes the rows on which it counts to all that it reads."""
        while pending:
            reached, rows = pending.pop()
            if isinstance(reached, InnerTerm):
                rows = self.rows[reached] | (rows & reached.covered)
                if rows is not self.rows[reached]:
                    self.rows[reached] = rows
                    pending += [(x, rows) for x in self.reads[reached]]
                    for reading in reached.readings():
                        pending.append((reading.source, rows & reading.on(self.frame.rows)))
            elif reached in self.random and _widen(self.read, reached, rows):
                pending += [(term, rows) for term in self.priors.get(self._unit(reached), ())]
                pending += _arguments(reached, rows)

    def checks(self, is_wanted: Callable[[Check], bool]) -> tuple[list[Check], list[Check]]:
        """Each check on the rows where evidence relies on it, and where only the question does."""
        first: dict[Expr, Check] = {}
        for_evidence: dict[Expr, Expr] = {}
        for_either: dict[Expr, Expr] = {}
        for term, rows in self.rows.items():
            for check in term.checks():
                first.setdefault(check.broken, check)
                _widen(for_evidence, check.broken, self.evidence_rows[term])
                _widen(for_either, check.broken, rows)
        wanted = [check for check in first.values() if is_wanted(check)]
        evidence = [self._confined(c, for_evidence[c.broken]) for c in wanted]
        asked = [self._confined(c, for_either[c.broken] & ~for_evidence[c.broken]) for c in wanted]
        return _that_may_fail(evidence), _that_may_fail(asked)

    def _confined(self, check: Check, rows: Expr) -> Check:
        if rows.equals(1):
            return check
        mask = replace(self.frame, rows=check.rows).lift(rows, self.frame)
        return replace(check, broken=mask & check.broken)

    def log(self, term: InnerTerm) -> Expr:
        """The term's log density.

        Where nothing reads an unknown, a prior that might not come to 1 gives way to one that does.
        """
        rows = self.rows[term]
        if term.draws is None or rows.equals(1):
            return term.log
        unknown = self.unknowns[term.draws]
        may_be_invalid = any(term.readings()) or any(map(self._may_fail, term.checks()))
        if unknown.law.discrete or may_be_invalid or not unknown.law.proper:
            return select(rows, term.log, neutral_density(term.draws, unknown))
        return term.log

    def _may_fail(self, check: Check) -> bool:
        try:
            return not violation(check.broken, {}, self.unknowns).equals(0)
        except Unsolved:
            return True


def _that_may_fail(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if not check.broken.equals(0)]


def _widen(table: dict[Expr, Expr], x: Expr, rows: Expr) -> bool:
    """Add rows to an entry, and say whether that changed the table."""
    if x in table and (rows & ~table[x]).equals(0):
        return False
    table[x] = rows | table.get(x, ZERO)
    return True


def _arguments(x: Expr, rows: Expr) -> list[tuple[Expr, Expr]]:
    """Each argument, with those of the rows on which data do not make it idle."""
    if x.op == "select" and x.args[0].is_data:
        unmet = equal(x.args[0], 0)
        return [(x.args[1], rows & ~unmet), (x.args[2], rows & unmet)]
    for arg in x.args:
        if not arg.is_data:
            continue
        if x.op == "and" or (x.op == "weigh" and arg is x.args[0]):
            rows &= ~equal(arg, 0)
        elif x.op == "or":
            rows &= equal(arg, 0)
    return [(arg, rows) for arg in x.args]


def neutral_density(x: Expr, unknown: Unknown) -> Expr:
    """A normalised log density with no parameters, in the family that the unknown is solved in."""
    law = unknown.law
    if law.discrete:
        if math.isfinite(x.high - x.low):
            return data(-math.log(len(values_of(x))))
    elif law.geometry is Geometry.SIMPLEX:
        return data(math.lgamma(law.width) / law.width)  # its share of a flat Dirichlet's
    elif isinstance(law, InverseGamma):
        return -2 * log(x) - 1 / x  # InverseGamma(1, 1)
    elif law.lower.equals(-math.inf) and law.upper.equals(math.inf):
        return gauss(x, ONE) - 0.5 * LOG_2PI  # Normal(0, 1)
    elif law.lower.equals(0) and law.upper.equals(math.inf):
        return -x  # Gamma(1, 1)
    elif law.lower.equals(0) and law.upper.equals(1):
        return ZERO  # Beta(1, 1)
    raise Unsolved(unknown.name)
