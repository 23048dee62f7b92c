"""Each row's own continuous unknowns, integrated out by quadrature and drawn back afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.solvers.averages import Dimension, UnnormalisedDensity
from ppl.ir.expr import Expr, cell, data, fault, variate
from ppl.ir.frames import Builder, Frame
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import weigh
from ppl.ir.rows import Rows
from ppl.ir.solved_values import RoutineCalls
from ppl.ir.statements import Origin, Role, Statement, Table
from ppl.ir.walk import columns, substitute, take
from ppl.passes.joint import Joint
from ppl.passes.row_integrands import RowIntegrand, RowUnits


class SharedIntegral(NamedTuple):
    integrand: RowIntegrand
    examples: np.ndarray  # one unit of each kind that differs
    kinds: np.ndarray  # of each unit

    @classmethod
    def of(cls, integrand: RowIntegrand) -> SharedIntegral:
        ends = [end for bounds in integrand.bounds for end in bounds]
        keys = [leaf.value for leaf in columns([integrand.log, *ends])]
        kinds, examples = distinct_rows(keys, integrand.cells.shape[1])
        return cls(integrand, examples, kinds)

    @property
    def weights(self) -> np.ndarray:
        """How many units are of each kind."""
        return np.bincount(self.kinds)


class RowIntegrals:
    """`joint` is what is left of `written`. `drawing` draws the unknowns back, given the rest."""

    def __init__(self, written: Joint, units: RowUnits, shared: Sequence[SharedIntegral]) -> None:
        self.written = written
        self.randoms = units.randoms
        self.shared = shared
        self.origin = Origin(self.randoms[0].origin.name, role=Role.OBSERVATION)
        self.failures = written.cells.reserve(1)  # counts the integrals that miss their tolerance

        builder = Builder(written.cells, origin=Origin(self.origin.name))
        log_totals = [self._log_total(builder, each) for each in shared]
        calls = RoutineCalls(builder)
        self.log_totals = [calls.within(x, len(s.examples)) for x, s in zip(log_totals, shared)]
        terms = [
            Table(len(each.examples), weigh(data(each.weights), log_total), self.origin)
            for each, log_total in zip(shared, self.log_totals)
        ]
        for guard in builder.guards:
            broken = calls.within(builder.check_of(guard).broken, guard.table.count)
            terms.append(guard.table.having(fault(broken, self.failures)))
        self.joint = written.having(
            definitions=[*written.definitions, *builder.definitions],
            randoms=[random for random in written.randoms if random not in self.randoms],
            terms=[*units.other_terms, *terms],
        )
        self.drawing = [s for each in shared for s in self._drawing(each.integrand)]

    def _density(self, frame: Frame, axes: Sequence[Dimension], log: Expr) -> UnnormalisedDensity:
        return UnnormalisedDensity(frame, axes, log, f"`{self.origin.name}`", None)

    def _log_total(self, builder: Builder, shared: SharedIntegral) -> Expr:
        integrand, rows, _ = shared
        axes = [
            Dimension(x, take(lower, rows), take(upper, rows))
            for x, lower, upper in _axes(integrand)
        ]
        frame = Frame(builder, Rows(len(rows)))
        log_total, _ = self._density(frame, axes, take(integrand.log, rows)).averages([])
        return log_total

    def _drawing(self, integrand: RowIntegrand) -> list[Statement]:
        """By inverting the first unknown's marginal, and then the second's conditional."""
        builder = Builder(self.written.cells, origin=Origin(self.origin.name))
        frame = Frame(builder, Rows(integrand.cells.shape[1]))
        axes, log = _axes(integrand), integrand.log
        for cells in integrand.cells:
            share = frame.stored(variate("uniform"))
            frame.store(self._density(frame, axes, log).quantile(share), cells)
            first, *axes = axes
            drawn = {first.x: cell(cells, first.x.bounds)}
            log = substitute(log, drawn)
            axes = [Dimension(*(substitute(part, drawn) for part in axis)) for axis in axes]
        return RoutineCalls(builder).builder.definitions


def _axes(integrand: RowIntegrand) -> list[Dimension]:
    return [Dimension(x, *bounds) for x, bounds in zip(integrand.symbols, integrand.bounds)]
