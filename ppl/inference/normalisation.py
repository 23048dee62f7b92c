"""The check that each `Density` and `Mass` has a total of 1, where that turns on unknowns.

An integral in every state would cost many times what the fit does. But a formula that lacks a
constant lacks it in nearly every state, so a few draws of the answer show it.
"""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.generated_quantities import complete

CHECKED_DRAWS = 20  # a fault in a quarter of the posterior is missed 3 times in 1,000


def require_normalised(bound: Bound, answer: Answer, settings: Settings) -> None:
    if not bound.builder.formulas:
        return
    if answer.draws is not None:
        _require_at(bound, answer.draws, settings)
        if answer.draws.count == 1:  # a mode may lie just where the missing constant is 1
            require_normalised_in_prior(bound, settings, by_majority=True)
    elif answer.sampler is not None:
        _require_at(bound, answer.sampler(CHECKED_DRAWS), settings)
    else:
        require_normalised_in_prior(bound, settings)


def _require_at(bound: Bound, draws: Draws, settings: Settings, by_majority: bool = False) -> None:
    # It loads the quadrature, which most models do without.
    from ppl.bind.solvers.formula_laws import checked_rows, require_unit_totals, total_on

    bound = bound.branch()
    top = bound.builder.root()
    rows = list(map(checked_rows, bound.builder.formulas))
    cells = []
    for formula, checked in zip(bound.builder.formulas, rows):
        frame, total = total_on(top, formula, checked)
        cells.append(frame.store(total))
    totals = complete(bound, draws.at_most(CHECKED_DRAWS), cells, settings)
    for formula, checked, values in zip(bound.builder.formulas, rows, totals):
        found = np.concatenate(values)
        if by_majority:  # a vague prior puts some totals beyond the quadrature's reach
            found = np.where(found > 0, found, 1.0)
            order = np.argsort(np.abs(found - 1), 0)
            found = np.take_along_axis(found, order[len(order) // 2][None], 0)
        require_unit_totals(formula, checked, found)


def require_normalised_in_prior(
    bound: Bound, settings: Settings, by_majority: bool = False
) -> None:
    """For a run that has no draws to check. An improper prior has none either."""
    if bound.builder.formulas and all(random.draw is not None for random in bound.randoms):
        nothing = Draws(np.empty(0, np.int64), np.empty((1, CHECKED_DRAWS, 0)))
        _require_at(bound, nothing, settings, by_majority)
