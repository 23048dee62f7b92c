"""Whether a check takes away inner states that the prior allows, so that a warning is due."""

from __future__ import annotations

import numpy as np

from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.local_models import LocalModel
from ppl.bind.inner.probes import PlausibleCells, Probes, some_rows
from ppl.bind.inner.setting_grid import SettingGrid
from ppl.bind.inner.unknowns import among, size_of
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import Expr
from ppl.ir.maths import MINUS_INF, ONE

MAX_PRIOR_SETTINGS = 100_000  # over all rows; past this, a parent may take any of its values


def warning_for(check: Check, model: str) -> str:
    place = f"line {check.span.line}" if check.span else "the model"
    finding = f"{place} fails in some states, which were given zero density"
    return f"in `{model}`, {finding}: {check.rule}"


def cuts_states(model: LocalModel, check: Check) -> bool:
    """Where it turns on continuous unknowns, it is tried at a few plausible values of them."""
    continuous = [x for x, unknown in model.unknowns.items() if not unknown.discrete]
    priors = {x: log for x, log in model.priors.items() if not among(continuous, x, log)}
    scope, possible = _with_ancestors(model, priors, check.broken)

    definitions = model.frame.builder.definitions
    first = len(definitions)
    grid = SettingGrid(model.frame, scope)
    cuts = [
        violation(broken, model.unknowns, continuous) & is_possible
        for broken, is_possible in zip(grid.each(check.broken), grid.each(possible))
    ]
    cut = grid.reduce("or", cuts)
    if cut.is_data or check.nature is Nature.IDENTITY:  # plausible shares do not sum to one
        is_cut = cut.is_data and np.any(cut.value)
    else:
        probes = Probes(some_rows(model.frame.count), PlausibleCells(model.frame.builder, first))
        probes.hold(continuous)
        with np.errstate(all="ignore"):
            is_cut = probes.value(cut).any()
    del definitions[first:]
    return bool(is_cut)


def _with_ancestors(
    model: LocalModel, priors: dict[Expr, Expr], broken: Expr
) -> tuple[list[Expr], Expr]:
    """The discrete unknowns that bear on a check, and whether their priors allow a setting."""
    discrete = {x for x, unknown in model.unknowns.items() if unknown.discrete}
    scope = among(discrete, broken)
    possible = ONE
    for x in scope:  # it grows
        if x in priors:
            parents = [y for y in among(discrete, priors[x]) if y not in scope]
            if not parents or model.frame.count * size_of(scope + parents) <= MAX_PRIOR_SETTINGS:
                scope += parents
                possible &= priors[x] > MINUS_INF
    return scope, possible
