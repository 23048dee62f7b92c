"""The joint mode (MAP) of every unobserved variable, in the units in which the model is written.

Continuous variables climb the gradient. Given those, finite ones take their best joint setting by
max-product, and any other discrete ones are annealed. The steps alternate until none gains.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.point_estimates import (
    AS_WRITTEN,
    SAME_HEIGHT,
    Optimum,
    ascend,
    from_many_starts,
    polish,
    put_in_order,
    review,
    tally,
    unbounded,
    without_jacobians,
)
from ppl.inference.forward import audit
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.plan_certificate import PlanCertificate
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.inference.smc.powers import raised
from ppl.passes.potentials import value_range
from ppl.plan import steps
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain
from ppl.plan.pruning import prune
from ppl.plan.steps import PlanStep

MAX_ROUNDS = 200
COOLING = np.geomspace(1, 300, 12)  # powers of the density
FROZEN = 1e9  # a power at which no step goes down
KINK_GAIN = 1e-6  # on a smooth peak, a climb leaves less than this for polishing
MAX_NUDGED = 8  # discrete cells, each of whose neighbouring values gets a climb of its own


def _plan(bound: Bound, settings: Settings) -> Plan:
    return without_jacobians(
        plan_chain(bound, "auto", settings.off | AS_WRITTEN | {"prune", "seldom"})
    )


def _steps(plan: Plan) -> list[PlanStep]:
    _, beyond_evidence = prune(plan.bound)
    return [
        steps.Optimised(plan.names([transform.random for transform in plan.block])),
        steps.MaxProduct(plan.names(plan.eliminated)),
        steps.Annealed(plan.names(plan.discrete)),
        steps.MaximisedWithTheRest(plan.names(beyond_evidence)),
    ]


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = _plan(bound, settings)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    audit(bound, settings)
    plan = _plan(bound, settings)
    search = _JointModeSearch(plan, settings)
    sampler, chain = search.sampler, search.chain
    exact = not (sampler.size or plan.discrete)
    work = 200 * (sampler.density.work + sampler.sweep_work)
    best, ends = from_many_starts(sampler, search.starter, np.inf if exact else work, search.run)
    chain.state[:] = best.state
    if not best.unbounded:
        search.certify()
    put_in_order(search.labels, chain)
    faults, warnings = review(sampler, sampler.density, best, ends)
    faults += warnings if any(end.unbounded for end in ends) else []
    if best.on_a_kink:
        warnings.append("the mode lies on a wall or a kink, so its last digits are uncertain")
    cells = np.flatnonzero(plan.full.mask(plan.full.randoms))
    density = sampler.density(chain) - sampler.constrain(chain)
    return Answer(
        "map",
        _steps(plan),
        Draws(cells, chain.state[cells][None, None]),
        warnings=faults or warnings,
        converged=not faults,
        details={"log_density": density, **tally(best, ends)},
        approximate=True,
    )


class _JointModeSearch:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.power = plan.full.cells.reserve(1)
        plan.full.cells.preset(np.array([self.power]), 1.0)
        self.summing = Sampler(plan, replace(settings, chains=1)) if plan.marginalised else None
        self.plan = replace(
            plan,
            full=raised(plan.full, self.power, lambda table: True) if plan.discrete else plan.full,
            marginalised=plan.marginalised and plan.marginalised.maximising(),
            collapsed=not plan.marginalised,
        )
        if plan.discrete and not plan.marginalised:
            self.plan = replace(self.plan, reduced=self.plan.full)
        self.sampler = sampler = Sampler(self.plan, replace(settings, chains=1))
        self.chain, self.starter = sampler.chains[0], Starter(sampler)
        self.starter.start_all()
        self.labels = labels_of(sampler)
        self._highest = -np.inf
        self._has_kinks = False

    def certify(self) -> None:
        """At the chain's state. Max-product has no density to check, but the sum over the same
        potentials has."""
        sampler = self.summing or self.sampler
        chain = sampler.chains[0]
        chain.state[:] = self.chain.state[: len(chain.state)]
        PlanCertificate(sampler).check([chain])

    def run(self, number: int) -> Optimum:
        sampler, chain = self.sampler, self.chain
        if self.summing and sampler.size and number % 4 < 3:
            # With the labels summed out there are fewer local modes to be caught in.
            ascend(sampler, self.summing.gradient, chain, 1e-9)
        for power in COOLING if self.plan.discrete else ():
            self._sweep(power, 8)
            if number % 2:
                ascend(sampler, sampler.density, chain, 1e-8)
        value, settled = self._alternate()
        if self.labels and not self.labels.exchangeable and self.labels.count <= 8:
            self.labels.improve(chain)
            value, settled = self._alternate()
        poles = unbounded(sampler, sampler.density, chain)
        if not poles and sampler.size and sum(r.count for r in self.plan.discrete) <= MAX_NUDGED:
            value = self._nudge(value)
        gain = 0.0 if poles else self._polish(value)
        return Optimum(value + gain, chain.state.copy(), poles, settled, on_a_kink=gain > KINK_GAIN)

    def _polish(self, value: float) -> float:
        """It is costly, so only a new best gets it, until it shows that climbs stall on a kink."""
        if not self._has_kinks and value < self._highest + SAME_HEIGHT:
            return 0.0
        gain = polish(self.sampler, self.sampler.density, self.chain)
        self._highest = max(self._highest, value + gain)
        self._has_kinks |= gain > KINK_GAIN
        return gain

    def _sweep(self, power: float, count: int) -> None:
        self.chain.state[self.power] = power
        self.sampler.run(count, NO_CELLS, adapting=False)
        self.chain.state[self.power] = 1

    def _alternate(self) -> tuple[float, bool]:
        sampler, value = self.sampler, -np.inf
        for _ in range(MAX_ROUNDS):
            if not self.plan.alone:
                self._sweep(FROZEN, 12 if self.plan.discrete else 1)
            before, (value, settled) = value, ascend(sampler, sampler.density, self.chain)
            if self.plan.alone or not value - before > 1e-9 * (1 + abs(value)):
                return value, settled
        return value, False

    def _nudge(self, value: float) -> float:
        """Follow a ridge, on which neither a count nor the continuous variables can move alone."""
        sampler, state = self.sampler, self.chain.state
        sites = [site for r in self.plan.discrete for site in zip(r.target, *value_range(r))]
        for _ in range(MAX_ROUNDS):
            before = value
            for (cell, low, high), stride in itertools.product(sites, (1.0, -1.0)):
                while low <= state[cell] + stride <= high and abs(stride) < 1e9:
                    saved = state.copy()
                    state[cell] += stride
                    found = ascend(sampler, sampler.density, self.chain)[0]
                    if not found > value + 1e-9:
                        state[:] = saved
                        break
                    value, stride = found, 2 * stride
            if value == before:
                break
            value = self._alternate()[0]
        return value
