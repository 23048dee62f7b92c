"""How well a point fits the data: its log likelihood L, and BIC = k log n - 2 L (Schwarz)."""

from __future__ import annotations

import math

from ppl.bind.bound import Bound
from ppl.distributions.transforms import dimension
from ppl.inference.answer import Details
from ppl.inference.certificate import InterpretedProgram
from ppl.inference.optimise.idle_coordinates import idle_peaks
from ppl.inference.pointwise.units import first_rows
from ppl.ir.geometry import Geometry
from ppl.ir.statements import Role
from ppl.native.library import Chain
from ppl.plan.pruning import prune


def fit_figures(bound: Bound, chain: Chain) -> Details:
    """At the chain's unknowns. A factor counts as likelihood, but of how many data is not known."""
    factors = [table for table in bound.constraints if table.origin.role == Role.FACTOR]
    terms = [*(observation.table for observation in bound.observations), *factors]
    if not terms:
        return Details()
    joint, _ = prune(bound)  # predictions and blank cells are no parameters
    log_likelihood = InterpretedProgram(joint.program(terms))(chain)
    if factors:
        return Details(log_likelihood=log_likelihood)
    observations = sum(len(first_rows(observation)) for observation in bound.observations)
    parameters = sum(
        random.count if random.geometry == Geometry.CIRCLE else dimension(random)
        for random in joint.randoms
    )
    parameters -= sum(table.count for table in idle_peaks(bound, pruned=True))
    bic = parameters * math.log(observations) - 2 * log_likelihood
    return Details(log_likelihood=log_likelihood, bic=bic)
