"""Checks on the parameters and indices of an inner model.

They mean what they mean at top level. One that reads no inner unknown is the caller's. Otherwise an
inner state with an invalid parameter has zero density if evidence relies on that parameter. If only
the question does, or if an index is out of range, it is an error in any state that has weight.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.bind.inner.terms import Ledger, TermReading
from ppl.bind.inner.unknowns import Unknown, among, blaming
from ppl.bind.scope import Scope, Value
from ppl.errors import Span
from ppl.ir.algebra import conjuncts, constant_value, is_partial, monomial, sources_of_nan
from ppl.ir.arrays import Array, Indices, listed
from ppl.ir.checks import Check
from ppl.ir.expr import Expr, data, make
from ppl.ir.frames import Frame
from ppl.ir.geometry import Geometry
from ppl.ir.maths import HALF, ONE, absolute, total
from ppl.ir.statements import grouped
from ppl.ir.walk import containing, nodes, rewrite, substitute, take_all
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class InnerFrame(Frame):
    """A frame that keeps its checks, since a guard cannot read unknowns that have no cells."""

    ledgers: tuple[Ledger, ...] = ()  # of each enclosing pass of a loop, and last its own
    caller: Frame | None = None  # where the question about this model is asked

    @staticmethod
    def over(caller: Frame) -> InnerFrame:
        return InnerFrame(caller.builder, caller.rows, caller.taken, ([],), caller)

    def nested(self) -> InnerFrame:
        return replace(self, ledgers=(*self.ledgers, []))

    def like(self, frame: Frame) -> InnerFrame:
        """Another frame's rows, with this one's ledgers."""
        return replace(self, rows=frame.rows, taken=frame.taken)

    @property
    def top(self) -> InnerFrame:
        return self.like(super().top)

    def branch(self, condition: Expr) -> InnerFrame:
        return self.like(super().branch(condition))

    def subset(self, rows: np.ndarray) -> InnerFrame:
        return self.like(super().subset(rows))

    def defer(self, check: Check) -> None:
        self.ledgers[-1].append(check)

    def note(self, reading: TermReading, home: InnerFrame) -> None:
        """Record that a computed element of the home's model is read here."""
        if self.caller is home.caller:
            if not reading.where.equals(0):
                self.ledgers[-1].append(reading)
        else:  # in a question that the home's model asks of another
            assert isinstance(self.caller, InnerFrame)
            self.caller.note(reading, home)

    def where_taken(self) -> Expr:
        """The rows on which data allow the enclosing branches to be taken."""
        return all_of(x for x in conjuncts(self.taken) if x.is_data)

    def as_entries(self, array: Any) -> Any:
        """The same list, but an entry's checks count only when that entry is read.

        A list is built for all its entries at once, yet in `e ~ Bernoulli([f(k) for k in 1..N])`
        e[1] must not rely on every f(k).
        """
        ledger = self.ledgers[-1]
        of_list = [entry for entry in ledger if self.rows in entry.rows.lineage()]
        if not of_list:
            return array
        ledger[:] = [entry for entry in ledger if self.rows not in entry.rows.lineage()]
        checks: list[Check] = []
        readings: list[TermReading] = []
        for entry in of_list:
            if isinstance(entry, Check):
                checks += on_rows_of(entry, self)
            else:
                readings.append(TermReading(entry.source, self.rows, entry.on(self.rows)))

        @functools.cache
        def as_list(column: Expr) -> Array:
            return listed(array.home, self, column)

        def element(at: InnerFrame, indices: Indices) -> Expr:
            picked = indices[:1]
            if not indices[0].is_data:  # any entry may be the one
                picked = [data(k + 1) for k in range(int(array.shape[0].high))]
            for k in picked:
                is_entry = at.where_taken() & (k <= array.sizes(at)[0])
                for check in checks:
                    broken, *shown = (as_list(x).at(at, [k]) for x in (check.broken, *check.shown))
                    enforce(replace(check, broken=is_entry & broken, rows=at.rows, shown=shown), at)
                for reading in readings:
                    is_read = is_entry & as_list(reading.where).at(at, [k])
                    at.note(TermReading(reading.source, at.rows, is_read), self)
            return array.at(at, indices)

        return replace(array, element=element, _built={})

    def require_number(self, value: Expr, span: Span | None, subject: str) -> Expr:
        """If no inner unknown can make a NaN, check just the parts that are the caller's."""
        inner = containing([value, self.taken], lambda x: x.op == "symbol")
        if any(x in inner for x in sources_of_nan(value) if is_partial(x)):
            return super().require_number(value, span, subject)
        outer_branches = (x for x in conjuncts(self.taken) if x not in inner)
        frame = replace(self, taken=all_of(outer_branches))
        for part in nodes([value], lambda x: x in inner and x.op != "select"):
            if part not in inner and (part is value or not part.is_data):
                Frame.require_number(frame, part, span, subject)
        return value


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, conditions, ONE)


def frame_of(scope: Scope) -> InnerFrame:
    assert isinstance(scope.frame, InnerFrame)
    return scope.frame


def brought_in(value: Value, scope: Scope) -> Value:
    """A value of the caller's, such that the checks made on it are kept."""
    if isinstance(value, Array):
        return replace(value, home=frame_of(scope).like(value.home))
    return value


def enforce(check: Check, caller: Frame) -> None:
    """Make a check the caller's own."""
    frame = replace(caller, rows=check.rows, taken=ONE)
    frame.require(
        ~check.broken, check.span, check.wording, check.shown, check.hint, check.kind, check.nature
    )


def on_rows_of(check: Check, caller: Frame) -> Iterator[Check]:
    """A check on the elements of an array, as one check for each place in the array."""
    if check.rows is caller.rows:
        yield check
        return
    owners = check.rows.within(caller.rows)
    by_owner = np.argsort(owners, kind="stable")
    lengths = np.bincount(owners, minlength=caller.count)
    starts = np.cumsum(lengths) - lengths
    for place in range(int(lengths.max())):
        rows = by_owner[np.minimum(starts + place, len(owners) - 1)]
        broken, *shown = take_all([check.broken, *check.shown], rows)
        yield replace(check, broken=data(place < lengths) & broken, rows=caller.rows, shown=shown)


def violation(broken: Expr, setting: Mapping[Expr, Expr], unknowns: Mapping[Expr, Unknown]) -> Expr:
    """Whether a check fails in a setting of the discrete unknowns. It must not turn on the rest."""
    broken = substitute(broken, setting)
    if broken.is_data:
        return broken

    def simplified(x: Expr) -> Expr | None:
        if x.op == "abs":  # the distance of a sum of probabilities from 1
            gap = constant_value(substitute(x.args[0], _last_shares(unknowns)))
            return absolute(gap) if gap.is_data else None
        if x.op == "le" and x.args[0] is x.args[1]:  # the test of being a number
            if among(unknowns, *filter(is_partial, sources_of_nan(x.args[0]))):
                return None
            # No unknown can make it NaN, so any one value of them settles the test.
            return substitute(x, dict.fromkeys(unknowns, HALF))
        if x.op in ("lt", "le") and x.args[0].equals(0):
            factor = _without_positive_factors(x.args[1], unknowns)
            return None if factor is x.args[1] else make(x.op, 0, factor)
        return None

    (broken,) = rewrite([broken], simplified)
    if among(unknowns, broken):
        raise blaming(unknowns, broken)
    return broken


def _last_shares(unknowns: Mapping[Expr, Unknown]) -> dict[Expr, Expr]:
    """The last element of each simplex, in terms of the others."""
    shares = [x for x, unknown in unknowns.items() if unknown.law.geometry is Geometry.SIMPLEX]
    simplexes = grouped(shares, lambda x: unknowns[x].vector)
    return {simplex[-1]: 1 - total(simplex[:-1]) for simplex in simplexes}


def _without_positive_factors(expr: Expr, unknowns: Mapping[Expr, Unknown]) -> Expr:
    """For a positive unknown x, c x^p has the sign of c."""
    for x in among(unknowns, expr):
        if x.low > 0 and (form := monomial(expr, x)):
            expr, _ = form
    return expr
