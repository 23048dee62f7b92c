"""Whether a check takes away inner states that the prior allows, so that a warning is due."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.inner.inner_certificate import some_rows
from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.inner_joint import InnerDensity
from ppl.bind.inner.probes import Probes
from ppl.bind.inner.unknowns import among
from ppl.bind.inner.variable_elimination import Solver
from ppl.ir.checks import Check
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import MINUS_INF


def warning_for(check: Check, asker: str, model: str) -> str:
    """A law's rule names the statement that was being bound, which here is only the asker."""
    place = f"line {check.span.line}" if check.span else "the model"
    rule = check.rule.replace(f"(for `{asker}`)", f"(in `{model}`)")
    return f"{place} fails in some states, which were given zero density: {rule}"


def cuts_states(solver: Solver, check: Check, caller: Frame) -> bool:
    """Where it turns on the caller's unknowns, it is tried at a few plausible values of them."""
    scope = solver.scope([check.broken])
    violations = {
        key: violation(check.broken, s, solver.unknowns) for key, s in solver.settings(scope)
    }
    rows = some_rows(caller)
    if not len(rows) or all(broken.equals(0) for broken in violations.values()):
        return False
    probes = Probes(rows)
    for setting, weight in _prior(solver, scope).marginal(scope):
        broken = violations[tuple(setting[x] for x in scope)]
        if check.nature == "identity" and not broken.is_data:
            continue  # plausible values of a simplex do not sum to one
        if broken.equals(0):
            continue
        possible = weight.log > MINUS_INF
        with np.errstate(all="ignore"):
            cut = broken & possible if possible.is_data else broken
            # Where data alone decide, every row is looked at.
            if np.any(cut.value if cut.is_data else probes.value(cut & possible)):
                return True
    return False


def _prior(solver: Solver, scope: Sequence[Expr]) -> Solver:
    """Of some discrete unknowns. One with a continuous parent may take any of its values."""
    continuous = {x for x in solver.unknowns if x not in solver.discrete}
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
