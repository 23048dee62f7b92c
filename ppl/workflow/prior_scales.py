"""Whether the priors could have produced data of the size that was observed.

This is a rough prior predictive check, which compiles nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.problem import Problem
from ppl.errors import Error, describe
from ppl.inference.prior_draws import ApproximatePrior
from ppl.ir.expr import UNBOUNDED
from ppl.syntax import tree

PREDICTED_RANGE = (0.005, 0.995)  # quantiles of the simulated data
MAX_DISTANCE = 3  # of the real data from the centre of that range, in units of its longer half
MAX_SPREAD_RATIO = 1e4  # of the interquartile ranges, simulated over real
MAX_WORK = 3e6  # in values computed, so that `ppl check` stays quick
MIN_SIMULATIONS = 20  # fewer say too little, and the check is left out
MAX_SIMULATIONS = 200  # enough to tell an order of magnitude


def scale_warnings(problem: Problem, binder: Binder) -> Iterator[str]:
    observed = binder.bound.observed
    if not observed or binder.bound.builder.cells.size > MAX_WORK / MIN_SIMULATIONS:
        return
    structure = problem.structure.without(tree.Observe, tree.Condition, tree.Factor)
    try:
        bound = problem.having(structure=structure, drawn=True).bind().bound.branch()
    except Error:
        return
    prior = ApproximatePrior(bound)
    count = min(MAX_SIMULATIONS, int(MAX_WORK / prior.work))
    if count < MIN_SIMULATIONS:
        return
    states = prior.draw(count, np.random.default_rng(0))

    for name, (variable, values) in observed.items():
        real = np.ravel(values)[variable.elements]
        simulated = states[:, bound.variables[name].first + variable.elements]
        lower, upper, is_integer = bound.variables[name].bounds or UNBOUNDED
        if upper - lower < np.inf:
            continue  # a bounded variable has no scale to miss
        if not simulated.size or not np.isfinite(simulated).all():
            continue
        if _scales_differ(simulated, real, is_integer):
            low, high = np.quantile(simulated, PREDICTED_RANGE)
            yield describe(
                "warning",
                f"the priors are far from the scale of `{name}`",
                binder.symbols.defined[name][0].node.span,
                [
                    f"they expect values from about {low:.3g} to {high:.3g}, "
                    f"but the data run from {real.min():.3g} to {real.max():.3g}"
                ],
                "check the units; `ppl simulate` shows what the priors imply",
            )


def _scales_differ(simulated: np.ndarray, real: np.ndarray, is_integer: bool) -> bool:
    low, high = np.quantile(simulated, PREDICTED_RANGE)
    centre = np.median(simulated)
    reach = max(high - centre, centre - low)
    if is_integer:
        reach = max(reach, 1)  # rare counts may all be simulated as zero
    real_spread = _interquartile_range(real)
    distance = max(abs(np.median(real) - centre), real_spread / 2)
    is_too_narrow = distance > MAX_DISTANCE * reach > 0
    is_too_wide = _interquartile_range(simulated) > MAX_SPREAD_RATIO * real_spread > 0
    return bool(is_too_narrow or is_too_wide)


def _interquartile_range(values: np.ndarray) -> float:
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(upper - lower)
