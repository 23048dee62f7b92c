"""Whether a check takes away inner states that the prior allows, so that a warning is due."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.inner.inner_certificate import some_rows
from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.inner_joint import InnerDensity
from ppl.bind.inner.probes import Probes
from ppl.bind.inner.unknowns import among
from ppl.bind.inner.variable_elimination import Solver, key_of
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import MINUS_INF


def warning_for(check: Check, model: str) -> str:
    place = f"line {check.span.line}" if check.span else "the model"
    finding = f"{place} fails in some states, which were given zero density"
    return f"in `{model}`, {finding}: {check.rule}"


def cuts_states(solver: Solver, check: Check, caller: Frame) -> bool:
    """Where it turns on the caller's unknowns, it is tried at a few plausible values of them."""
    scope = solver.scope([check.broken])
    violations = {
        key: violation(check.broken, setting, solver.unknowns)
        for key, setting in solver.settings(scope)
    }
    rows = some_rows(caller)
    if not len(rows) or all(broken.equals(0) for broken in violations.values()):
        return False
    probes = Probes(rows)
    for setting, weight in _prior(solver, scope).marginal(scope):
        broken = violations[key_of(setting, scope)]
        if check.nature is Nature.IDENTITY and not broken.is_data:
            continue  # plausible values of a simplex do not sum to one
        if broken.equals(0):
            continue
        possible = weight.log > MINUS_INF
        with np.errstate(all="ignore"):
            if _ever_both(broken, possible, probes):
                return True
    return False


def _ever_both(broken: Expr, possible: Expr, probes: Probes) -> bool:
    """Where data alone decide, every row is looked at; otherwise only the probes."""
    cut = broken & possible if possible.is_data else broken
    if cut.is_data:
        return bool(np.any(cut.value))
    return bool(np.any(probes.value(cut & possible)))


def _prior(solver: Solver, scope: Sequence[Expr]) -> Solver:
    """The prior of some discrete unknowns and their ancestors.

    One with a continuous parent may take any of its values.
    """
    continuous = solver.continuous
    priors = {x: log for x, log in solver.model.priors.items() if not among(continuous, log)}
    ancestors = tuple(scope)
    while True:
        with_parents = solver.scope([*ancestors, *(priors.get(x, x) for x in ancestors)])
        if len(with_parents) == len(ancestors):
            break
        ancestors = with_parents
    priors = {x: priors[x] for x in ancestors if x in priors}
    unknowns = {x: solver.unknowns[x] for x in ancestors}
    return Solver(InnerDensity(unknowns, list(priors.values()), priors), [], solver.site)
