"""Each unit's likelihood at each draw, with the unknowns that it decides integrated out.

Leave-one-out rests on 1 / p(y_i | y_-i) = E[1 / p(y_i | x, y_-i)], over the posterior of x. That
holds whichever unknowns x leaves out, but draws can estimate it only if y_i does not move x far. So
the unknowns u that it does move far are integrated out (Vehtari, Mononen, Tolvanen, Sivula and
Winther 2016, "Bayesian leave-one-out cross-validation approximations for Gaussian latent variable
models"):

    p(y_i | x, y_-i) = integral of f_i(u) g(u) du / integral of g(u) du,

where f_i is the unit's likelihood and g is every other term that reads u. For a unit's own
unknowns g is their prior, and the denominator is 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.log_likelihood import DeferredTerms, Pointwise
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete
from ppl.inference.pointwise.excluded_regions import excluding_units
from ppl.inference.pointwise.integrand import IntegrationRound, values_of
from ppl.inference.pointwise.ownership import NONE, Assignment, UnitGraph
from ppl.inference.pointwise.quadrature_plan import QuadraturePlanner
from ppl.inference.pointwise.unit_integrals import DiscreteRanges, UnitIntegral
from ppl.inference.pointwise.unit_scores import UnitScores
from ppl.inference.pointwise.unit_sums import FiniteSum
from ppl.inference.pointwise.unit_totals import UnitTotals
from ppl.inference.pointwise.units import Units
from ppl.inference.pointwise.validity import with_checks_in_units
from ppl.ir.frames import Frame
from ppl.ir.rows import Rows
from ppl.passes.finite_domains import is_finite
from ppl.quick_dataclass import dataclass

STREAM_PURPOSE = 40  # keeps this module's random streams apart from all others
PILOT_DRAWS = 400  # from which all is decided
PILOT_THINNING = 8  # for the trial of an integral that is optional
# The variance of a Gaussian unit's log likelihood is at least h^2 / 2, where its leverage h is also
# its true Pareto k. This is h = 0.45, and is far less noisy than an estimate of k.
INFLUENTIAL_VARIANCE = 0.1
USUAL_WORK = 4e9  # about 4 s; past this, leave-one-out thins the draws
KERNEL_WORK = 1e9  # about that of compiling one, which spares the units that are not wanted
MIN_DRAWS = 1000  # after thinning


class ErrorBounds(NamedTuple):
    """A random error of relative size e in a likelihood lowers its elpd by e^2."""

    of_unit: float  # on one unit's e
    of_total: float  # on the sum of e^2 over all units

    def for_each_of(self, count: int) -> float:
        return min(self.of_unit, math.sqrt(self.of_total / count))


TARGET_ERROR = ErrorBounds(of_unit=0.01, of_total=0.05)
MAX_ERROR = ErrorBounds(of_unit=0.15, of_total=0.5)


@dataclass(frozen=True, eq=False)
class IntegralRatio:
    """The integrals that give some units' likelihoods."""

    units: np.ndarray
    numerators: list[UnitIntegral]
    denominators: list[UnitIntegral]

    @property
    def work(self) -> float:
        return sum(integral.work for integral in (*self.numerators, *self.denominators))


class Likelihood:
    """Decides from a fit's draws what to integrate out for each unit, and then scores any draws."""

    def __init__(self, bound: Bound, draws: Draws, settings: Settings) -> None:
        bound = with_checks_in_units(bound)
        self.bound = bound
        self.settings = settings
        self.units = Units(bound.observations)
        self._max_error = MAX_ERROR.for_each_of(self.units.count)
        graph = UnitGraph(self.bound, self.units)
        self.graph = graph
        self.cells = np.flatnonzero(graph.has_evidence)
        builder = self.bound.builder
        # The cells that hold the log density of each observed row.
        self._rows = [
            Frame(builder, Rows(o.table.count)).store(o.table.expr) for o in bound.observations
        ]
        self._finite_sum: FiniteSum | None = None
        self._ratios: list[IntegralRatio] = []  # a later one overrides an earlier one
        self._is_integrated = np.zeros(graph.size, bool)
        self._lacks_integral = np.zeros(self.units.count, bool)
        self._rng = np.random.default_rng(settings.streams(STREAM_PURPOSE, 2)[0])

        self._pilot = self.completed(draws.every(max(1, draws.count // PILOT_DRAWS)))
        self._ranges = DiscreteRanges.of(graph.size, graph.randoms, self._pilot)
        # No test of weights sees a discrete value that is never drawn, so those are always summed.
        is_required = (graph.is_discrete | (graph.sole_unit != NONE))[graph.local.cells]
        needed = graph.own + graph.local.where(is_required)
        self._integrate(self._sum_finite(needed))
        self._needed_ratios = list(self._ratios)
        self._integrate_for_influential(needed, graph.local.where(~is_required))

    def completed(self, draws: Draws, bound: Bound | None = None) -> Draws:
        """Draws of all that evidence bears on, as one chain. `bound` is that of their fit."""
        values = values_of(bound or self.bound, draws, self.cells, self.settings)
        return Draws(self.cells, values[None])

    def _sum_finite(self, needed: Assignment) -> Assignment:
        """Sum out the finite unknowns for the units that need no more, and return what is left."""
        graph = self.graph
        finite = graph.mask([random for random in graph.randoms if is_finite(random)])
        is_summed = graph.units_reading(np.flatnonzero(finite & graph.has_evidence))
        is_summed &= ~self.units.mask(needed.units[~finite[needed.cells]])
        if not is_summed.any():
            return needed
        typical = self.score(self._pilot).by_unit(np.median)  # nothing is integrated out yet
        finite_sum = FiniteSum(self.bound, graph, np.flatnonzero(is_summed), typical)
        if not finite_sum.is_summed.any():
            return needed
        self._finite_sum = finite_sum
        is_summed &= ~self.units.mask(needed.units[~finite_sum.is_summed[needed.cells]])
        self._is_integrated[needed.cells[is_summed[needed.units]]] = True
        return needed.where(~is_summed[needed.units])

    def _ratio(self, assignment: Assignment) -> IntegralRatio:
        graph, ranges = self.graph, self._ranges
        blankets = graph.blankets(assignment)
        round_ = IntegrationRound(
            self.bound, graph, assignment, blankets, ranges.is_listed, self.settings
        )

        def plan(observed: bool) -> list[UnitIntegral]:
            tolerance = TARGET_ERROR.for_each_of(self.units.count)
            planner = QuadraturePlanner(round_, ranges, observed, self._pilot, tolerance, self._rng)
            return list(planner.integrals())

        def covered(integrals: list[UnitIntegral]) -> np.ndarray:
            units = [np.empty(0, np.int64), *(integral.units for integral in integrals)]
            return self.units.mask(np.concatenate(units))

        numerators = plan(observed=True)
        if (graph.owner[assignment.cells] != NONE).all():  # a prior integrates to 1
            return IntegralRatio(np.flatnonzero(covered(numerators)), numerators, [])
        denominators = plan(observed=False)
        return IntegralRatio(
            np.flatnonzero(covered(numerators) & covered(denominators)), numerators, denominators
        )

    def _integrate(self, needed: Assignment) -> None:
        """Plan the integrals that units cannot do without, and mark the units that get none."""
        graph = self.graph
        self._lacks_integral[needed.units] = True
        # Without its unit, an unknown with a flat prior has no distribution to predict from.
        improper = graph.mask([random for random in graph.randoms if random.draw is None])
        has_flat_prior = self.units.mask(graph.own.units[improper[graph.own.cells]])
        for assignment in graph.in_rounds(needed.where(~has_flat_prior[needed.units])):
            ratio = self._ratio(assignment)
            self._ratios.append(ratio)
            self._lacks_integral[ratio.units] = False
        self._is_integrated[needed.cells] = True

    def _integrate_for_influential(self, needed: Assignment, optional: Assignment) -> None:
        """Add the local continuous unknowns of the units that sway them, where that goes well."""
        if not len(optional.cells):
            return
        with np.errstate(invalid="ignore"):
            influential = self.score(self._pilot).by_unit(np.var) > INFLUENTIAL_VARIANCE
        chosen = influential & self.units.mask(optional.units) & ~self._lacks_integral
        both = needed + optional
        for assignment in self.graph.in_rounds(both.where(chosen[both.units])):
            ratio = self._ratio(assignment)
            _, errors = self._evaluate(ratio, self._pilot.every(PILOT_THINNING), self._rng)
            # Half of the limit, so that the error at all the draws stays within it.
            sound = ratio.units[errors < self._max_error / 2]
            self._ratios.append(replace(ratio, units=sound))
            self._is_integrated[assignment.cells[self.units.mask(sound)[assignment.units]]] = True

    @property
    def work(self) -> float:
        """Of the sums and integrals, for one draw."""
        summing = self._finite_sum.work if self._finite_sum else 0
        return summing + sum(ratio.work for ratio in self._ratios)

    @cached_property
    def _totals(self) -> UnitTotals:
        """Adds up a cluster's rows as it goes, since those of all draws may not fit in memory."""
        observed = [(o.table, self.units.of_rows[o]) for o in self.bound.observations]
        return UnitTotals(self.bound, self.graph, self.cells, observed)

    def conditional(self, draws: Draws, wanted: range) -> np.ndarray:
        """Some units' log likelihoods given every unknown, shaped (draws, units)."""
        if self.units.are_clusters:
            values = values_of(self.bound, draws, self._totals.inputs, self.settings)
            return self._totals(values)[:, wanted.start : wanted.stop]
        row_cells, units_of_rows = [], []
        for observation, cells in zip(self.bound.observations, self._rows):
            of_rows = self.units.of_rows[observation]
            is_wanted = (wanted.start <= of_rows) & (of_rows < wanted.stop)
            if is_wanted.any():
                row_cells.append(cells[is_wanted])
                units_of_rows.append(of_rows[is_wanted])

        parts, units = [], []
        row_values = complete(self.bound, draws, row_cells, self.settings)
        for of_rows, values in zip(units_of_rows, row_values):
            starts = np.flatnonzero(np.diff(of_rows, prepend=-1))  # a vector's rows lie together
            values = values.reshape(-1, values.shape[2])
            has_vectors = len(starts) < len(of_rows)
            parts.append(np.add.reduceat(values, starts, 1) if has_vectors else values)
            units.append(of_rows[starts])
        # The parts can be large, so no needless copy is made.
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, 1)
        order = np.concatenate(units)
        return joined if (np.diff(order) > 0).all() else joined.take(order.argsort(), 1)

    def _evaluate(
        self, ratio: IntegralRatio, draws: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihoods of a ratio's units, and their errors."""
        logs = np.zeros((draws.values.shape[1], len(ratio.units)))
        variances = np.zeros(len(ratio.units))
        for sign, integrals in ((1, ratio.numerators), (-1, ratio.denominators)):
            for integral in integrals:
                _, here, there = np.intersect1d(ratio.units, integral.units, return_indices=True)
                if not len(here):
                    continue
                unwanted = 1 - len(here) / len(integral.units)
                if unwanted * integral.work * draws.count > KERNEL_WORK:
                    values, errors = integral.part(there)(draws, rng)
                else:
                    values, errors = (x[..., there] for x in integral(draws, rng))
                with np.errstate(invalid="ignore"):
                    logs[:, here] += sign * values
                variances[here] += errors**2
        return logs, np.sqrt(variances)

    def score(self, draws: Draws, only: np.ndarray | None = None) -> UnitScores:
        """For draws that are `completed`.

        A doubtful unit keeps its likelihood given every unknown. So may any unit outside `only`,
        which is given for states that are not draws of the posterior.
        """
        return self._score(draws, self._ratios, only)

    def fitted(self, draws: Draws) -> np.ndarray | None:
        """Each unit's log density when it is not left out, unless that follows from its scores.

        It does not if a continuous unknown that it shares is integrated out. That is still a
        parameter, which p_loo must count.
        """
        if len(self._ratios) == len(self._needed_ratios):
            return None
        scores = self._score(self.completed(draws), self._needed_ratios, None)
        return scores.by_unit(np.logaddexp.reduce) - math.log(scores.draw_count)

    def _score(
        self, draws: Draws, ratios: list[IntegralRatio], only: np.ndarray | None
    ) -> UnitScores:
        rng = np.random.default_rng(self.settings.streams(STREAM_PURPOSE, 2)[1])
        integrated = []
        doubtful = self._lacks_integral.copy()

        def adopt(units: np.ndarray, values: np.ndarray, accurate: np.ndarray) -> None:
            sound = accurate & (values < np.inf).all(0)
            if only is None:  # a draw of the posterior cannot make its data impossible
                sound &= (values > -np.inf).all(0)
            integrated.append((units[sound], values if sound.all() else values[:, sound]))
            doubtful[units] = ~sound

        if self._finite_sum and (only is None or np.isin(only, self._finite_sum.units).any()):
            values, sound = self._finite_sum(draws)
            adopt(self._finite_sum.units, values, np.array(sound or only is not None))
        for ratio in ratios:
            if only is not None:
                ratio = replace(ratio, units=np.intersect1d(ratio.units, only))
            values, errors = self._evaluate(ratio, draws, rng)
            adopt(ratio.units, values, errors <= self._max_error)
        conditional = partial(self.conditional, draws)
        return UnitScores(draws.count, conditional, integrated, doubtful | self._lacks_integral)

    def excluding_units(self) -> np.ndarray:
        """Whether each unit alone shuts the posterior out of some region."""
        graph = self.graph

        def score(states: np.ndarray, units: np.ndarray) -> np.ndarray:
            scores = self.score(Draws(self.cells, states[None]), only=np.unique(units))
            logs = np.empty(len(units))
            for unit in np.unique(units).tolist():
                logs[units == unit] = scores.logs(range(unit, unit + 1))[units == unit, 0]
            return logs

        is_probed = graph.has_evidence & ~self._is_integrated
        return excluding_units(
            self.bound, graph, self._pilot, self._ranges, is_probed, score, self._rng
        )

    def stride(self, draws: Draws) -> int:
        """Leave-one-out uses one draw in this many."""
        total = draws.count
        return max(1, min(math.ceil(total * self.work / USUAL_WORK), total // MIN_DRAWS))


def pointwise(bound: Bound, draws: Draws, settings: Settings) -> Pointwise:
    """The pointwise log likelihood of a fit."""
    if not bound.observations:
        return Pointwise({})
    likelihood = Likelihood(bound, draws, settings)
    units = likelihood.units
    stride = likelihood.stride(draws)

    thinned = likelihood.score(likelihood.completed(draws.every(stride)))
    doubtful = thinned.is_doubtful | likelihood.excluding_units()
    fitted = likelihood.fitted(draws.every(stride))

    def in_chains(logs: np.ndarray) -> np.ndarray:
        return logs.reshape(len(draws.values), -1, logs.shape[1])

    def pieces_of(name: str) -> Iterator[np.ndarray]:
        return map(in_chains, thinned.pieces(thinned.all_units[units.of_variable[name]]))

    def at_every_draw() -> dict[str, np.ndarray]:
        logs = in_chains(thinned.logs(thinned.all_units))
        if stride > 1:
            scores = likelihood.score(likelihood.completed(draws))
            at_some_draws, logs = logs, in_chains(scores.logs(scores.all_units))
            logs[:, ::stride] = at_some_draws  # so that a saved result gives the same estimate
        return units.by_variable(logs)

    return Pointwise(
        DeferredTerms(list(units.of_variable), pieces_of, at_every_draw),
        stride,
        units.by_variable(doubtful),
        units.of_elements,
        {} if fitted is None else units.by_variable(fitted),
    )
