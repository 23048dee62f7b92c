"""The certificate of a rule that rewrites the density: the same value at draws from the prior.

The other checks are made where the chains go. They cannot see a rewrite that is wrong elsewhere, or
that keeps the chains out of some region.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.errors import InferenceError
from ppl.inference.answer import Settings
from ppl.inference.certificate import CERTIFYING, AsWritten, Uncertified
from ppl.inference.prior_draws import prior_program
from ppl.ir.geometry import Geometry
from ppl.ir.maths import constraint
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.plan.plan import Plan
from ppl.plan.simplification import simplified
from ppl.plan.strategies import REWRITES

MAX_DRAWS = 32  # which show a fault in a tenth of the prior 97 times in 100
MAX_CHECKED_ROWS = 2e6  # over all the draws: some hundredths of a second


def certify_rewrites(plan: Plan, settings: Settings) -> None:
    """Raises Uncertified if a rule has changed the density at some draw from the prior."""
    rewriting = {rule.name for rule in REWRITES}
    after = {stage.rule: stage.joint for stage in plan.stages if stage.rule in rewriting}
    rewritten = {rule: _within_supports(joint) for rule, joint in after.items() if joint}
    if not rewritten:
        return
    before = plan.written if plan.by_row else simplified(plan.bound, plan.off).joint
    unknowns = before.mask(before.randoms)
    try:
        draw = Kernel(prior_program(plan.bound, unknowns))
    except InferenceError:  # an improper prior has no draws to check at
        return

    original = _within_supports(before)
    chain = Chain(before.cells.state(), settings.streams(CERTIFYING, 1)[0])
    rows = 1 + sum(table.count for table in before.terms)
    for _ in range(min(MAX_DRAWS, math.ceil(MAX_CHECKED_ROWS / rows))):
        draw(chain)
        expected = original(chain)
        if not math.isfinite(expected):
            continue
        for rule, density in rewritten.items():
            gap = density(chain) - expected
            if not original.allows(gap, chain):
                raise Uncertified(rule, np.flatnonzero(unknowns), gap)


def _within_supports(joint: Joint) -> AsWritten:
    """The density, made zero outside the bounds that the sampler will keep to."""
    supports = [
        Table(r.count, constraint((r.lower <= r.value) & (r.value <= r.upper)), r.origin)
        for r in joint.randoms
        if r.geometry == Geometry.INTERVAL
    ]
    return AsWritten(joint.having(terms=[*joint.terms, *supports]))
