"""The density of the continuous unknowns that belong to one row, as a function of them alone.

A unit is one or two such unknowns, with all the terms that read them. Units share no term, so

    p(y | rest) = p(the other terms) prod_units integral exp(the unit's terms) dx

Units whose terms come from the same statements have one integrand, with a row for each.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import Expr, cell, data, symbol
from ppl.ir.geometry import Geometry
from ppl.ir.grouping import distinct_rows, starts_of
from ppl.ir.maths import MINUS_INF, ZERO, select, total
from ppl.ir.solved_values import solved_value
from ppl.ir.statements import Random, Role, RoutineCall, Table, grouped, reads_any
from ppl.ir.walk import nodes, rewrite, take_all
from ppl.passes.discontinuities import jumps_with
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import linked_groups

MAX_UNKNOWNS = 2  # of a unit; a third would multiply the cost by a hundred
MAX_TERMS = 24  # of a unit, priors and guards included; with more it is a group, and no row
MIN_ELEMENTS = 8  # of a variable; fewer cost a sampler little


class RowIntegrand(NamedTuple):
    """Its expressions have a row for each unit, and read a symbol for each unknown."""

    cells: np.ndarray  # [unknown, unit]
    symbols: list[Expr]
    bounds: list[tuple[Expr, Expr]]  # the second's may read the first's symbol
    log: Expr


class RowUnits(NamedTuple):
    randoms: list[Random]
    integrands: list[RowIntegrand]
    other_terms: list[Table]


def candidates(joint: Joint) -> list[list[Random]]:
    """The variables that may belong to rows, each with all its parts. The smallest come first."""
    scalars = [
        random
        for random in joint.randoms
        if not random.discrete and random.geometry is Geometry.INTERVAL and random.draw is not None
    ]
    variables = sorted(grouped(scalars, lambda random: random.origin.name), key=_size)
    return [parts for parts in variables if _size(parts) >= MIN_ELEMENTS]


def _size(parts: Sequence[Random]) -> int:
    return sum(random.count for random in parts)


def row_units(joint: Joint, variables: Sequence[Sequence[Random]]) -> RowUnits | None:
    """Of the variables that belong to rows. While some do not, the smallest such is left out."""
    variables = list(variables)
    while variables:
        units = _Units(joint, [random for parts in variables for random in parts])
        if not units.refused.any():
            return RowUnits(units.randoms, list(units.integrands()), units.other_terms)
        is_refused = (units.refused[joint.mask(parts)].any() for parts in variables)
        del variables[list(is_refused).index(True)]
    return None


class _Units:
    """`refused` is a mask of the cells that are in no unit which can be integrated."""

    def __init__(self, joint: Joint, randoms: list[Random]) -> None:
        self.joint = joint
        self.randoms = randoms
        self.block = joint.mask(randoms)
        self.affected = joint.flow.downstream(self.block)
        self.terms, self.other_terms = joint.split_by(self.affected)
        self.refused = self._read_too_often()
        if not self.refused.any():
            opened = map(_CallOpener(joint, self.affected).opened, self.terms)
            self.terms = [table for table in opened if table.expr is not ZERO]
            self.refused = joint.read_indirectly(self.terms, self.affected, self.block)
        if not self.refused.any():
            self._link()

    def _read_too_often(self) -> np.ndarray:
        """A quick look, before anything is inlined."""
        if sum(table.count for table in self.terms) <= MAX_TERMS * self.block.sum():
            return np.zeros_like(self.block)
        return self.block

    def _link(self) -> None:
        """Number the units, and find the unit of each row of each term."""
        anchors, links = [], []
        for table in self.terms:
            anchor = np.zeros(table.count, np.int64)  # one of the row's unknowns, or cell 0
            for rows, cells in (read.pairs(table.count) for read in table.reads):
                rows, cells = rows[self.block[cells]], cells[self.block[cells]]
                anchor[rows] = np.where(anchor[rows] > 0, anchor[rows], cells)
                links.append((anchor[rows], cells))
            anchors.append(anchor)
        group = linked_groups(len(self.block), links)

        self.cells = np.concatenate([random.target for random in self.randoms])
        names, self.unit_of_cell = np.unique(group[self.cells], return_inverse=True)
        self.count = len(names)
        self.unit_of_row = []
        for number, anchor in enumerate(anchors):
            table = self.terms[number]
            if not anchor.all():  # inlining has shown that these rows read none of them
                self.other_terms.append(table.take(np.flatnonzero(anchor == 0)))
                self.terms[number] = table.take(np.flatnonzero(anchor))
            self.unit_of_row.append(np.searchsorted(names, group[anchor[anchor > 0]]))

        self.term_counts = [np.bincount(units, minlength=self.count) for units in self.unit_of_row]
        is_large = np.bincount(self.unit_of_cell) > MAX_UNKNOWNS
        is_large |= sum(self.term_counts) > MAX_TERMS
        self.refused[self.cells[is_large[self.unit_of_cell]]] = True

    def integrands(self) -> Iterator[RowIntegrand]:
        prior_of = np.repeat(np.arange(len(self.randoms)), [r.count for r in self.randoms])
        prior_counts = [
            np.bincount(self.unit_of_cell[prior_of == k], minlength=self.count)
            for k in range(len(self.randoms))
        ]
        form, examples = distinct_rows([*prior_counts, *self.term_counts], self.count)
        for number in range(len(examples)):
            units = np.flatnonzero(form == number)
            priors = [
                random.take(rows)
                for k, random in enumerate(self.randoms)
                for rows in _rows_by_place(self.unit_of_cell[prior_of == k], units)
            ]
            terms = [
                table.take(rows)
                for table, unit_of_row in zip(self.terms, self.unit_of_row)
                for rows in _rows_by_place(unit_of_row, units)
            ]
            yield self._integrand(priors, terms)

    def _integrand(self, priors: list[Random], terms: list[Table]) -> RowIntegrand:
        count = priors[0].count
        priors.sort(key=lambda random: random.target[0])  # so that parents come first
        cells = np.array([random.target for random in priors])
        symbols = [symbol(random.value.bounds) for random in priors]

        def in_symbols(x: Expr) -> Expr | None:
            if x.op == "fault":  # its counter lies outside the integral
                return select(rewrite(x.args, in_symbols)[0], MINUS_INF, ZERO)
            if x.op != "cell" or not self.block[x.value].any():
                return None
            read = np.broadcast_to(x.value, count)
            is_other = ~self.block[read]
            others = cell(np.where(is_other, read, read[np.argmax(is_other)]), x.bounds)
            own = select(data(read == cells[0]), symbols[0], symbols[-1])
            return select(data(is_other), others, own)

        ends = [end for random in priors for end in (random.lower, random.upper)]
        ends = [self.joint.inliner.inline(end, count) for end in ends]
        log, *ends = rewrite([_log_density(terms), *ends], in_symbols)
        return RowIntegrand(cells, symbols, list(zip(ends[::2], ends[1::2])), log)


def _log_density(terms: Sequence[Table]) -> Expr:
    """Where a guard is broken an observation's term may be NaN, which must not hide the zero."""
    faults = (x for x in nodes(table.expr for table in terms) if x.op == "fault")
    broken = functools.reduce(Expr.__or__, (x.args[0] for x in faults), ZERO)
    logs = [
        select(broken, ZERO, table.expr) if table.origin.role is Role.OBSERVATION else table.expr
        for table in terms
    ]
    return total(logs)


class _CallOpener:
    """Inlines a table through the routines that can be called again, such as an observer's own
    quadrature. Their guards go, since a failure leaves NaN, and that fails the integral."""

    def __init__(self, joint: Joint, affected: np.ndarray) -> None:
        self.joint = joint
        self.affected = affected
        calls = (s for s in joint.definitions if isinstance(s, RoutineCall) and s.again)
        self.calls = [call for call in calls if affected[call.writes].any()]
        self.inputs: dict[RoutineCall, list[Expr]] = {}

    def opened(self, table: Table) -> Table:
        table = self.joint.inliner.opened(table, self.affected)
        if not self.calls:
            return table
        statuses = self.joint.cells.mask(call.writes[:, -1] for call in self.calls)
        if table.origin.role is Role.GUARD and reads_any(statuses, table.expr):
            return table.having(ZERO)
        return table.having(rewrite([table.expr], self._as_solved_value)[0])

    def _as_solved_value(self, x: Expr) -> Expr | None:
        for call in self.calls if x.op == "cell" else ():
            rows, columns = np.divmod(
                np.atleast_1d(x.value) - call.writes[0, 0], call.writes.shape[1]
            )
            is_own = (rows >= 0).all() and (rows < call.count).all() and not np.ptp(columns)
            if is_own and not self._has_steps(call):
                assert call.again is not None
                inputs = take_all(self._inputs_of(call), rows)
                return solved_value(call.again, inputs, int(columns[0]), x.bounds)
        return None

    def _inputs_of(self, call: RoutineCall) -> list[Expr]:
        if call not in self.inputs:
            state = self.joint.cells.state()
            is_set = ~self.joint.cells.mask(s.writes for s in self.joint.definitions)
            columns = (data(state[at]) if is_set[at].all() else cell(at) for at in call.inputs.T)
            tables = (Table(call.count, column, call.origin) for column in columns)
            self.inputs[call] = [self.opened(table).expr for table in tables]
        return self.inputs[call]

    def _has_steps(self, call: RoutineCall) -> bool:
        """Quadrature does not look for those within a routine's arguments."""
        assert call.function is not None
        parameters = self._inputs_of(call)[call.inputs.shape[1] - len(call.function.parameters) :]
        return jumps_with(self.affected, [Table(call.count, x, call.origin) for x in parameters])


def _rows_by_place(unit_of_row: np.ndarray, units: np.ndarray) -> np.ndarray:
    """[place, unit]: the rows of a table, for units that have as many each."""
    counts = np.bincount(unit_of_row, minlength=units[-1] + 1)
    places = np.add.outer(np.arange(counts[units[0]]), starts_of(counts)[units])
    return np.argsort(unit_of_row, kind="stable")[places]
