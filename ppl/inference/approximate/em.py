"""Expectation-maximisation of log p(data, parameters), with the discrete variables summed out.

The E step finds r, the marginal probability of each entry of the log potentials: that is the
adjoint of the sum over labels. The M step climbs Q = r . potentials + the other terms to its top.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.gaussian_fit import smooth_plan
from ppl.inference.approximate.point_estimates import (
    AS_WRITTEN,
    PRECISE,
    Optimum,
    ascend,
    from_many_starts,
    put_in_order,
    review,
    tally,
    unbounded,
    without_jacobians,
)
from ppl.inference.forward import audit
from ppl.inference.generated_quantities import default_draws
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.plan_certificate import PlanCertificate
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.expr import cell
from ppl.ir.maths import weigh
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MAX_ITERATIONS = 60  # from one start; then L-BFGS on the objective itself ends EM's slow approach
MIN_GAIN = 1e-7  # as a part of the objective


def _plan(bound: Bound, settings: Settings) -> Plan:
    plan = smooth_plan(bound, "em", settings.off | AS_WRITTEN)
    if not (plan.marginalised or bound.builder.mixtures):
        message = "em cannot serve this model: it has no discrete latent variable to average over"
        raise UsageError(message, hint="map finds its mode")
    return without_jacobians(plan)


def _steps(plan: Plan) -> list[PlanStep]:
    m_step = steps.MStep if plan.marginalised else steps.SingleMStep
    return [
        steps.EStep(plan.names(plan.eliminated)),
        m_step(plan.names(plan.reduced.randoms)),
        steps.DrawnGivenEstimate(plan.names(plan.predicted)),
    ]


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = _plan(bound, settings)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    plan = _plan(bound, settings)
    audit(bound, settings)
    search = _EmSearch(plan, settings)
    sampler, chain = search.sampler, search.chain
    best, ends = from_many_starts(sampler, search.starter, 3000 * sampler.gradient.work, search.run)
    chain.state[:] = best.state
    if not best.unbounded:
        PlanCertificate(sampler).check([chain])
    put_in_order(search.labels, chain)
    faults, warnings = review(sampler, sampler.gradient, best, ends)
    details = {"objective": list(best.history), **tally(best, ends)}
    priors, radial = [random.density for random in plan.reduced.randoms], sampler.constrain(chain)
    if not (plan.full.ancestors(priors) & plan.full.mask(plan.eliminated)).any():
        details["log_likelihood"] = best.value - radial - Kernel(plan.full.program(priors))(chain)
    cells = sampler.state_cells
    count = default_draws(bound, replace(settings, chains=1), len(cells))
    return Answer(
        "em",
        _steps(plan),
        Draws(cells, np.tile(chain.state[cells], (1, count, 1)), plan.redrawing()),
        warnings=faults + warnings,
        converged=not faults,
        details=details,
        independent=True,
        approximate=True,
    )


class _EmSearch:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        cells, calls = plan.full.cells, plan.marginalised.calls if plan.marginalised else []
        self.entries = np.concatenate([np.empty(0, np.int64), *(c.inputs.ravel() for c in calls)])
        self.shares = cells.allocate(len(self.entries))
        self.sampler = sampler = Sampler(plan, replace(settings, chains=1))
        self.chain, self.starter = sampler.chains[0], Starter(sampler)
        self.starter.start_all()
        self.labels = labels_of(sampler)
        if plan.marginalised:
            blocks = replace(
                plan, marginalised=replace(plan.marginalised, density=plan.marginalised.statements)
            ).density()
            self.expect = Kernel(blocks, cells.mask([self.entries]))
            expected = weigh(cell(self.shares), cell(self.entries))
            rest = [block for block in blocks if not _serves_the_sum(block, plan)]
            terms = Table(len(self.entries), expected, calls[0].origin)
            self.expected = Kernel([*rest, terms], cells.mask([sampler.coordinates]))

    def run(self, number: int) -> Optimum:
        sampler, chain = self.sampler, self.chain
        history = [sampler.gradient(chain)]
        tolerance = PRECISE if sampler.settings.init is not None else 1e-8
        for _ in range(MAX_ITERATIONS if len(self.entries) else 0):
            saved = chain.state[sampler.coordinates]
            self.expect(chain)
            chain.state[self.shares] = chain.adjoint[self.entries]
            ascend(sampler, self.expected, chain, tolerance)
            if not history[-1] <= (value := sampler.gradient(chain)) < np.inf:  # by rounding
                chain.state[sampler.coordinates] = saved
                break
            history.append(value)
            if value - history[-2] < MIN_GAIN * abs(value):
                break
        if self.labels and not self.labels.exchangeable and sampler.settings.init is None:
            self.labels.improve(chain)
        value, settled = ascend(sampler, sampler.gradient, chain)
        poles = unbounded(sampler, sampler.gradient, chain)
        return Optimum(value, chain.state.copy(), poles, settled, (*history, value))


def _serves_the_sum(block: object, plan: Plan) -> bool:
    """A sum's routine, or a table of the exponentials that only the routine reads."""
    assert plan.marginalised is not None
    own = any(block is statement for statement in plan.marginalised.statements)
    return own and (not isinstance(block, Table) or block.expr.op == "stop_gradient")
