"""The density that tempering moves particles on: p_b(x) = prior(x) likelihood(x)^b."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import cast

from ppl.bind.bound import Bound
from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.smc.powers import raised
from ppl.inference.smc.prior_proposal import orderings
from ppl.inference.workers import WORKERS
from ppl.ir.statements import Role
from ppl.native.kernel import Kernel
from ppl.native.library import BoundStep
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain
from ppl.routines import particles


def tempering_plan(bound: Bound, off: frozenset[str]) -> Plan:
    """Eliminate what can be, so long as the prior of what is left does not depend on it."""
    off |= {"bounds", "conjugate"}
    for rules_off in (off, off | {"integrate"}):
        plan = plan_chain(bound, "nuts", rules_off)
        parents = plan.full.ancestors([random.density for random in plan.reduced.randoms])
        if not plan.discrete and not (parents & plan.full.mask(plan.eliminated)).any():
            return plan
    return plan_chain(bound, "auto", off | {"integrate", "sum_out"})


class _TemperedKernel(BoundStep[particles.GeometricPath]):
    """Stands in for a kernel, since a sum over labels is no term that a cell could multiply."""

    def __init__(self, path: particles.GeometricPath, work: float) -> None:
        super().__init__(particles.tempered_density, path)
        self.work = work


class TemperedSampler(Sampler):
    """Its density is p_b, with b in the cell `power_cell`."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.power_cell = plan.full.cells.reserve(1 + len(plan.coordinates))  # then a gradient
        if plan.discrete:  # Gibbs steps read single terms, so each must hold the power
            joint = raised(
                plan.full, self.power_cell, lambda table: table.origin.role != Role.PRIOR
            )
            plan = replace(plan, full=joint, reduced=joint)
        super().__init__(plan, replace(settings, chains=WORKERS))

    def set_power(self, power: float) -> None:
        for chain in self.chains:
            chain.state[self.power_cell] = power

    @cached_property
    def gradient(self) -> Kernel:
        plan = self.plan
        inputs = self.cells.mask([self.coordinates])
        posterior = Kernel(plan.density(), inputs)
        if plan.discrete:
            return posterior
        priors = [*(random.density for random in plan.reduced.randoms), *orderings(plan.bound)]
        without_evidence = replace(
            plan, reduced=plan.reduced.having(terms=priors), marginalised=None, integrated=None
        )
        prior = Kernel(without_evidence.density(), inputs)
        path = particles.GeometricPath(
            prior=prior,
            posterior=posterior,
            power_cell=self.power_cell,
            first_coordinate=self.first,
            dimensions=self.size,
            first_spare_cell=self.power_cell + 1,
        )
        return cast(Kernel, _TemperedKernel(path, prior.work + posterior.work))

    @property
    def density(self) -> Kernel:
        return self.gradient
