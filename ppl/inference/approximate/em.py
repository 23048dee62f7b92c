"""Expectation-maximisation of log p(data, parameters), with the discrete variables summed out.

The E step finds r, the marginal probability of each entry of the log potentials: that is the
adjoint of the sum over labels. The M step climbs Q = r . potentials + the other terms to its top.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.errors import UsageError
from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.optimising import (
    AS_WRITTEN,
    PRECISE,
    Summit,
    ascend,
    from_many_starts,
    put_in_order,
    review,
    tally,
    unbounded,
    without_jacobians,
)
from ppl.inference.approximate.smooth import smooth_plan
from ppl.inference.completion import default_draws
from ppl.inference.forward import audit
from ppl.inference.markov.certifying import Certificate
from ppl.inference.markov.machine import Machine
from ppl.inference.markov.relabelling import labels_of
from ppl.inference.markov.starts import Starter
from ppl.ir.expr import cell
from ppl.ir.maths import weigh
from ppl.ir.tables import Table
from ppl.native.kernel import Kernel
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MOST_ITERATIONS = 60  # from one start; then L-BFGS on the objective itself ends EM's slow approach
LEAST_GAIN = 1e-7  # as a part of the objective


def _plan(bound: Bound, settings: Settings) -> Plan:
    plan = smooth_plan(bound, "em", settings.off | AS_WRITTEN)
    if not (plan.summed or bound.builder.mixtures):
        message = "em cannot serve this model: it has no discrete latent variable to average over"
        raise UsageError(message, hint="map finds its mode")
    return without_jacobians(plan)


def _steps(plan: Plan) -> list[PlanStep]:
    m_step = steps.MStep if plan.summed else steps.SingleMStep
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
    search = _Search(plan, settings)
    machine, chain = search.machine, search.chain
    best, ends = from_many_starts(machine, search.starter, 3000 * machine.gradient.work, search.run)
    chain.state[:] = best.state
    if not best.unbounded:
        Certificate(machine).check([chain])
    put_in_order(search.labels, chain)
    faults, warnings = review(machine, machine.gradient, best, ends)
    details = {"objective": list(best.history), **tally(best, ends)}
    priors, radial = [random.density for random in plan.reduced.randoms], machine.constrain(chain)
    if not (plan.full.behind(priors) & plan.full.mask(plan.eliminated)).any():
        details["log_likelihood"] = best.value - radial - Kernel(plan.full.program(priors))(chain)
    cells = machine.state_cells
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


class _Search:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        cells, calls = plan.full.cells, plan.summed.calls if plan.summed else []
        self.entries = np.concatenate([np.empty(0, np.int64), *(c.inputs.ravel() for c in calls)])
        self.shares = cells.allocate(len(self.entries))
        self.machine = machine = Machine(plan, replace(settings, chains=1))
        self.chain, self.starter = machine.chains[0], Starter(machine)
        self.starter.start_all()
        self.labels = labels_of(machine)
        if plan.summed:
            blocks = replace(
                plan, summed=replace(plan.summed, density=plan.summed.statements)
            ).density()
            self.expect = Kernel(blocks, cells.mask([self.entries]))
            expected = weigh(cell(self.shares), cell(self.entries))
            rest = [block for block in blocks if not _serves_the_sum(block, plan)]
            terms = Table(len(self.entries), expected, calls[0].origin)
            self.expected = Kernel([*rest, terms], cells.mask([machine.coordinates]))

    def run(self, number: int) -> Summit:
        machine, chain = self.machine, self.chain
        history = [machine.gradient(chain)]
        tolerance = PRECISE if machine.settings.init is not None else 1e-8
        for _ in range(MOST_ITERATIONS if len(self.entries) else 0):
            saved = chain.state[machine.coordinates]
            self.expect(chain)
            chain.state[self.shares] = chain.adjoint[self.entries]
            ascend(machine, self.expected, chain, tolerance)
            if not history[-1] <= (value := machine.gradient(chain)) < np.inf:  # by rounding
                chain.state[machine.coordinates] = saved
                break
            history.append(value)
            if value - history[-2] < LEAST_GAIN * abs(value):
                break
        if self.labels and not self.labels.exchangeable and machine.settings.init is None:
            self.labels.improve(chain)
        value, settled = ascend(machine, machine.gradient, chain)
        poles = unbounded(machine, machine.gradient, chain)
        return Summit(value, chain.state.copy(), poles, settled, (*history, value))


def _serves_the_sum(block: object, plan: Plan) -> bool:
    """A sum's routine, or a table of the exponentials that only the routine reads."""
    assert plan.summed is not None
    own = any(block is statement for statement in plan.summed.statements)
    return own and (not isinstance(block, Table) or block.expr.op == "stop")
