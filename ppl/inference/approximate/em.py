"""Expectation-maximisation of log p(data, parameters), with the discrete variables summed out.

The E step finds the responsibilities r, the marginal probability of each entry of the log
potentials: that is the adjoint of the sum over labels. The M step maximises

    Q = r . log potentials + the other terms.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Details, Draws, Settings
from ppl.inference.approximate.gaussian_fit import smooth_plan
from ppl.inference.audit import audit
from ppl.inference.generated_quantities import default_draws
from ppl.inference.initialise import Starter
from ppl.inference.mcmc.plan_certificate import PlanCertificate
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.methods import Method
from ppl.inference.optimise.idle_coordinates import without_idle_peaks
from ppl.inference.optimise.modes import Optimum
from ppl.inference.optimise.optimum_checks import review, unbounded
from ppl.inference.optimise.point_estimates import (
    PRECISE,
    RULES_THAT_MOVE_A_MODE,
    ascend,
    best_of_many_starts,
    put_in_order,
    start_counts,
    without_jacobians,
)
from ppl.ir.expr import cell
from ppl.ir.maths import weigh
from ppl.ir.schedule import Block
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.marginalisation import Marginalised
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.rules.sum_out import IN_BLOCKS
from ppl.plan.steps import PlanStep

MAX_ITERATIONS = 60  # from one start; then L-BFGS on the objective itself ends EM's slow approach
MIN_GAIN = 1e-7  # as a share of the objective
M_STEP_TOLERANCE = 1e-8  # among many starts; from `init` each step is exact, as in a textbook
GRADIENTS_PER_START = 3000  # typically; for choosing the number of starts


def _plan(bound: Bound, settings: Settings) -> Plan:
    off = settings.off | RULES_THAT_MOVE_A_MODE | {IN_BLOCKS}
    plan = smooth_plan(without_idle_peaks(bound, "prune" not in off), Method.EM, off)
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
    sampler = search.sampler
    chain = search.chain
    work = GRADIENTS_PER_START * sampler.gradient.work
    best, optima = best_of_many_starts(sampler, search.starter, work, search.run, sampler.gradient)
    if not best.unbounded:
        PlanCertificate(sampler).check([chain])
    put_in_order(sampler, search.labels)
    faults, poles = review(sampler, sampler.gradient, best, optima)

    details = Details(objective=list(best.history)) | start_counts(best, optima)
    radial_terms = sampler.constrain(chain)  # of angles: all that is left of the Jacobians
    priors = [random.density for random in plan.reduced.randoms]
    priors_read_labels = (plan.full.ancestors(priors) & plan.full.mask(plan.eliminated)).any()
    if not priors_read_labels:
        priors += [table for table in plan.bound.constraints if table not in bound.constraints]
        log_prior = Kernel(plan.full.program(priors))(chain)
        details["log_likelihood"] = best.value - radial_terms - log_prior
    cells = sampler.state_cells
    count = default_draws(bound, replace(settings, chains=1), len(cells))
    return Answer(
        "em",
        _steps(plan),
        Draws(cells, np.tile(chain.state[cells], (1, count, 1)), plan.redrawing()),
        warnings=faults + poles,
        converged=not faults,
        details=details,
        independent=True,
        approximate=True,
    )


class _Expectation:
    """The E step, and the function Q that it defines."""

    def __init__(self, plan: Plan, summed: Marginalised) -> None:
        cells = plan.full.cells
        self.potentials = np.concatenate([call.inputs.ravel() for call in summed.calls])
        self.responsibilities = cells.allocate(len(self.potentials))
        blocks = replace(plan, marginalised=replace(summed, density=summed.statements)).density()
        self.by_potentials = Kernel(blocks, cells.mask([self.potentials]))
        weighted = weigh(cell(self.responsibilities), cell(self.potentials))
        expected = Table(len(self.potentials), weighted, summed.calls[0].origin)
        others = [block for block in blocks if not _serves_only_the_sum(block, summed)]
        self.q = Kernel([*others, expected], cells.mask([plan.coordinates]))

    def update(self, chain: Chain) -> None:
        self.by_potentials(chain)
        chain.state[self.responsibilities] = chain.adjoint[self.potentials]


def _serves_only_the_sum(block: Block, summed: Marginalised) -> bool:
    """A sum's routine, or a table of the exponentials that only the routine reads."""
    if not any(block is statement for statement in summed.statements):
        return False
    return not isinstance(block, Table) or block.expr.op == "stop_gradient"


class _EmSearch:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        # A `Mixture` has no labels to take an expectation over. This allocates cells, so it comes
        # before the chain is made.
        self.expectation = _Expectation(plan, plan.marginalised) if plan.marginalised else None
        self.sampler = Sampler(plan, replace(settings, chains=1))
        self.chain = self.sampler.chains[0]
        self.starter = Starter(self.sampler)
        self.starter.start_all()
        self.labels = labels_of(self.sampler)

    def run(self, number: int | None) -> Optimum:
        """From the chain's state. Every start takes the same route, whatever its `number`."""
        sampler = self.sampler
        chain = self.chain
        history = self._iterate()
        if self.labels and not self.labels.exchangeable and sampler.settings.init is None:
            self.labels.improve(chain)
        optimum = ascend(sampler, sampler.gradient, chain)
        poles = unbounded(sampler, sampler.gradient, chain)
        return replace(
            optimum, state=chain.state.copy(), unbounded=poles, history=(*history, optimum.value)
        )

    def _iterate(self) -> list[float]:
        """Returns the objective at the start, and after each iteration."""
        sampler = self.sampler
        chain = self.chain
        history = [sampler.gradient(chain)]
        if self.expectation is None:
            return history
        tolerance = M_STEP_TOLERANCE if sampler.settings.init is None else PRECISE
        for _ in range(MAX_ITERATIONS):
            saved = chain.state[sampler.coordinates]
            self.expectation.update(chain)
            ascend(sampler, self.expectation.q, chain, tolerance)
            value = sampler.gradient(chain)
            gain = value - history[-1]
            if not 0 <= gain < np.inf:  # only rounding can cause this
                chain.state[sampler.coordinates] = saved
                break
            history.append(value)
            if gain < MIN_GAIN * abs(value):
                break
        return history
