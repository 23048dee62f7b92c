"""The integral, means, quantiles and mode of a density of one or two continuous unknowns.

Algebra first says where the density may step or peak (`passes.density_features`). A bell times a
step function then has a closed form (`passes.stepped_bells`), and anything else goes to adaptive
quadrature (`routines.panel_covers`). A second dimension is integrated at each node of the first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.bind.solvers.function_arguments import Closed, RowElements
from ppl.bind.solvers.solver_calls import NOT_A_NUMBER, SolverFailure, SolverJob, solve_on
from ppl.bind.solvers.symbolic_functions import SymbolicFunction, settled
from ppl.errors import LimitError, Span
from ppl.ir.arrays import Array
from ppl.ir.checks import Nature
from ppl.ir.expr import Bounds, Expr, cell, data, with_column
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, exp, maximum, minimum, select, stop_gradient, total, weigh
from ppl.ir.statements import Routine
from ppl.passes.density_features import (
    Bell,
    Features,
    factors_of,
    features_of,
    marginal_bound,
    marginal_marks,
    marks_in,
)
from ppl.passes.inversion import quadratic_in, reading
from ppl.passes.stepped_bells import stepped_bell_averages
from ppl.quick_dataclass import dataclass
from ppl.routines import density_averages, density_positions, panel_covers, panels, quadrature
from ppl.routines.lobatto import NODES, lobatto_rule

TYPICAL_PANELS = 3
LOG_OUTSIDE_WINDOW = math.log(math.erfc(panel_covers.WINDOW_REACH / math.sqrt(2)))  # of a bell
# Outside that window, a quadratic has about this many times its usual size.
LOG_QUADRATIC_GROWTH = 2 * math.log(panel_covers.WINDOW_REACH)
LOG_LEAST = -700.0  # of a density that counts in a gradient; a less one is about to underflow
NAN = data(math.nan)


class Dimension(NamedTuple):
    x: Expr  # a symbol
    lower: Expr  # may be infinite; the second dimension's bounds may read the first's symbol
    upper: Expr


class _Task(NamedTuple):
    """What is asked of the panels."""

    routine: Routine
    adjoint: Routine
    result_count: int
    quantities: Sequence[Expr] = ()
    share: Expr = NAN  # of a quantile
    may_skip_tails: bool = True


@dataclass(frozen=True)
class UnnormalisedDensity:
    """exp(log), on each row of a frame. Every result is an expression on those rows."""

    frame: Frame
    dimensions: Sequence[Dimension]  # one or two
    log: Expr
    subject: str  # for messages, such as "the posterior of `s` in `observer`"
    span: Span | None

    def averages(self, quantities: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        """The log of its integral, and each quantity's mean. With no mass: -inf and NaN."""
        log_mass, means = self._averages(quantities, is_checked=True)
        return log_mass, list(map(_within_range, means, quantities))

    def quantile(self, p: Expr) -> Expr:
        """Of the first dimension's marginal."""
        routines = density_positions.quantile, density_positions.quantile_adjoint
        return self._position(_Task(*routines, 1, share=p))

    def mode(self) -> Expr:
        """The highest point of the first dimension's marginal."""
        routines = density_positions.mode, density_positions.mode_adjoint
        return self._position(_Task(*routines, density_positions.MODE_WORDS, may_skip_tails=False))

    def _position(self, task: _Task) -> Expr:
        position = _element(self._solved(task, is_checked=True), 0)
        _, lower, upper = self.dimensions[0]
        return _with_bounds(position, (lower.low, upper.high, False))

    def _averages(self, quantities: Sequence[Expr], is_checked: bool) -> tuple[Expr, list[Expr]]:
        """Unless it is checked, a failure only leaves NaN."""
        density = self._in_best_order(quantities)
        closed = density._closed_form(quantities) if len(self.dimensions) == 1 else None
        if closed is not None:
            log_mass, *means = (self._kept(x) for x in (closed[0], *closed[1]))
            if is_checked:
                rule, hint, _ = self._failures()[quadrature.UNDEFINED]
                holds = log_mass <= log_mass  # false only of NaN
                self.frame.require(holds, self.span, rule, hint=hint, nature=Nature.SOLVED)
            return log_mass, means
        width = 1 + len(quantities)
        routines = density_averages.averages, density_averages.averages_adjoint
        task = _Task(*routines, width + density_averages.KEPT_WORDS, quantities)
        results = density._solved(task, is_checked)
        return _element(results, 0), [_element(results, k) for k in range(1, width)]

    def _kept(self, value: Expr) -> Expr:
        value = settled(value, self.frame)
        return value if value.is_data else self.frame.stored(value)

    def _closed_form(self, quantities: Sequence[Expr]) -> tuple[Expr, list[Expr]] | None:
        """Over the last dimension."""
        x, lower, upper = self.dimensions[-1]
        return stepped_bell_averages(factors_of(self.log, x), quantities, x, lower, upper)

    def _in_best_order(self, quantities: Sequence[Expr]) -> UnnormalisedDensity:
        """A dimension with a closed form goes last, if the bounds allow."""
        first, last = self.dimensions[0], self.dimensions[-1]
        if first is last or any(reading(bound, first.x) for bound in (last.lower, last.upper)):
            return self
        swapped = replace(self, dimensions=[last, first])
        if self._closed_form(quantities) is None and swapped._closed_form(quantities) is not None:
            return swapped
        return self

    def _solved(self, task: _Task, is_checked: bool) -> Array:
        _, lower, upper = self.dimensions[0]
        features, bell = self._features(task.quantities)
        points = [settled(point, self.frame) for point in features.points]
        points.sort(key=lambda point: point.is_data)  # of two that coincide, the first is followed
        first = [lower, upper, *self._core(task, bell), task.share]
        first = [*(settled(operand, self.frame) for operand in first), *points]
        operands = [RowElements(operand, ()) for operand in first]
        moves = [not operand.is_data for operand in first]
        moves[panel_covers.CORE_LOWER] &= not lower.is_data
        moves[panel_covers.CORE_UPPER] &= not upper.is_data
        if features.unsolved:
            raise LimitError(f"the steps and peaks of {self.subject} cannot be found", self.span)
        for window in features.windows:
            operands += [RowElements(self._held(part), ()) for part in window]

        width = 1 + len(task.quantities)
        cuts = panel_covers.cuts_needed(len(moves), len(features.windows))
        job = SolverJob(
            task.routine,
            task.adjoint,
            self._function(task.quantities),
            operands,
            shape=(task.result_count,),
            failures=self._failures() if is_checked else {},
            evaluations=TYPICAL_PANELS,
            scratch=panel_covers.scratch_for_cover(cuts, width),
            struct=panel_covers.DensityCells,
            fields={
                "rule": lobatto_rule(),
                "width": width,
                "first_window": len(moves),
                "moves": np.array(moves),
                "cut_capacity": cuts,
            },
        )
        results = solve_on(self.frame, self.span, self.subject, job)
        assert isinstance(results, Array)
        return results

    def _held(self, hint: Expr) -> Expr:
        """The integral does not depend on where it is cut, so a hint needs no gradient."""
        return stop_gradient(settled(hint, self.frame))

    def _features(self, quantities: Sequence[Expr]) -> tuple[Features, Bell | None]:
        """Those of the first dimension, and a bell that lies above its marginal density."""
        x = self.dimensions[0].x
        if len(self.dimensions) == 1:
            factors = factors_of(self.log, x)
            marks = marks_in([factors.rest, *quantities], x)
            headroom = factors.rest.high
        else:
            y, *bounds = self.dimensions[1]
            inner = factors_of(self.log, y)
            bound, headroom = marginal_bound(inner, y)
            factors = factors_of(bound, x)
            marks = marginal_marks(inner, quantities, x, y, bounds)
            headroom += factors.rest.high
        features = features_of(marks, x, factors.bell)
        bell = factors.bell
        if bell is None or not headroom < math.inf:
            return features, None
        return features, bell._replace(log_mass=bell.log_mass + headroom)

    def _core(self, task: _Task, bell: Bell | None) -> list[Expr]:
        """The window of a bell above the density, and the log of what may lie outside that."""
        x, lower, upper = self.dimensions[0]
        others = [dimension.x for dimension in self.dimensions[1:]]
        are_tame = all(
            quadratic_in(quantity, x) is not None and not any(reading(quantity, y) for y in others)
            for quantity in task.quantities
        )
        if bell is None or not (are_tame and task.may_skip_tails):
            return [NAN] * 3
        reach = panel_covers.WINDOW_REACH * bell.sd
        log_share = LOG_OUTSIDE_WINDOW + (LOG_QUADRATIC_GROWTH if task.quantities else 0)
        return [
            maximum(lower, self._held(bell.centre - reach)),
            minimum(upper, self._held(bell.centre + reach)),
            self._held(bell.log_mass + log_share),
        ]

    def _function(self, quantities: Sequence[Expr]) -> Closed:
        """The one that `routines.panels` calls: of the first dimension's marginal."""
        log, dimensions = self.log, self.dimensions
        if len(dimensions) == 2 and (closed := self._closed_form(quantities)) is not None:
            (log, quantities), dimensions = closed, dimensions[:1]
        bounds = [bound for dimension in dimensions[1:] for bound in dimension[1:]]
        symbols = [dimension.x for dimension in dimensions]
        function = SymbolicFunction(self.frame, symbols, [*bounds, log, *quantities], NODES)
        log, *quantities = function.exprs[len(bounds) :]
        if bounds:
            inner = [Dimension(symbols[1], *function.exprs[:2])]
            at_nodes = replace(self, frame=function.frame, dimensions=inner, log=log)
            log, quantities = at_nodes._averages(quantities, is_checked=False)
        return _panel_function(function, self.subject, log, quantities)

    def _failures(self) -> dict[float, SolverFailure]:
        subject = self.subject
        return {
            quadrature.UNDEFINED: SolverFailure(
                f"{subject}, and what is asked of it, must be a number over all its range",
                NOT_A_NUMBER,
            ),
            quadrature.DIVERGES: SolverFailure(
                f"{subject} must have a finite integral, and so must what is averaged over it",
                "look for an improper prior, a pole, or a tail too heavy to have a mean",
                runs_away=True,
            ),
            quadrature.TOO_ROUGH: SolverFailure(
                f"{subject} must be smooth enough to be integrated to {panel_covers.ACCEPTABLE:g}",
                "look for a pole, many waves or steps, or a peak too narrow for its digits",
            ),
            density_positions.EMPTY: SolverFailure(
                f"{subject} must have some mass",
                "look for evidence that is impossible under the prior",
            ),
        }


def _panel_function(
    function: SymbolicFunction, name: str, log: Expr, quantities: Sequence[Expr]
) -> Closed:
    width = 1 + len(quantities)
    outputs = function.new_cells(NODES * (1 + width))
    weights = function.new_cells(panels.COEFFICIENTS + width)
    shift = cell(weights[panels.SHIFT])
    logs, densities = (cell(np.array(outputs[k * NODES : (k + 1) * NODES])) for k in range(2))
    values = [log, exp(logs - shift), *(weigh(densities, quantity) for quantity in quantities)]

    density = exp(log - shift)
    coefficients = map(cell, weights[panels.COEFFICIENTS :])
    summed = total(map(weigh, coefficients, [ONE, *quantities]))
    term = cell(np.array(weights[:NODES])) * density * summed
    weighted = select((log - shift > LOG_LEAST) & (log < math.inf), term, ZERO)
    return function.closed(name, outputs, values, weights, weighted)


def _element(results: Array, number: int) -> Expr:
    return results.at(results.home, [data(number + 1)])


def _with_bounds(value: Expr, bounds: Bounds) -> Expr:
    return with_column(value, value.value, bounds) if value.op == "cell" else value


def _within_range(mean: Expr, quantity: Expr) -> Expr:
    """Rounding may take a mean just outside the range of its quantity."""
    return minimum(maximum(mean, quantity.low), quantity.high)
