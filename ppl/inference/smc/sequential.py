"""Sequential Monte Carlo: along the chain of a state-space model, or else by tempering."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Settings
from ppl.inference.forward import audit
from ppl.inference.smc.cross_check import witnessed
from ppl.inference.smc.islands import ISLANDS, Population, island_size
from ppl.inference.smc.particle_filter import ParticleFilter
from ppl.inference.smc.prior_proposal import require_drawable
from ppl.inference.smc.state_space import state_space
from ppl.inference.smc.tempering import Tempering, tempering_plan
from ppl.inference.zero_density import invalid_states
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Stage
from ppl.plan.pruning import prune

WANTED_ERROR = 0.1  # of the log evidence
WANTED_ESS = 400
GROWTH = 3
BUDGET = 2e10  # counted work of a run that repeats a poor one


def _planned(
    bound: Bound, settings: Settings, budget: float = math.inf
) -> tuple[Planned, Callable[[], ParticleFilter | Tempering]]:
    joint, predicted = prune(bound, "prune" not in settings.off)
    require_drawable(bound, joint, "smc")
    if (space := state_space(joint)) is not None:
        names = bound.names_of(joint.mask(joint.randoms))
        filtered = steps.ParticleFiltered(names, len(space.starts) - 1, space.lag)
        rest = steps.DrawnForward(bound.names_of(joint.mask(predicted)))
        planned = Planned([filtered, rest], [Stage("prune", joint)])
        return planned, partial(ParticleFilter, bound, joint, space, settings)
    plan = tempering_plan(bound, settings.off)
    tempered = steps.Tempered(plan.names(plan.reduced.randoms))
    planned = Planned.of(plan, [tempered, *steps_of(plan, steps.ParticlesMovedByNuts)])
    return planned, partial(Tempering, plan, settings, budget)


def explain(bound: Bound, settings: Settings) -> Planned:
    return _planned(bound, settings)[0]


def run(
    bound: Bound, settings: Settings, witness: Answer | None = None, budget: float = math.inf
) -> Answer:
    """`witness` is another method's answer, with which the particles must agree. A run of tempering
    that would pass the `budget` raises LimitError."""
    planned, build = _planned(bound, settings, budget)
    audit(bound, settings)
    sampler = build()
    count = settings.draws or sampler.usual
    found = sampler.run(count)
    while not (settings.draws or _enough(found)):
        if GROWTH * count > sampler.most or GROWTH * found.work > min(BUDGET, budget / 2):
            break
        count *= GROWTH
        found = sampler.run(count)
    islands, size, width = found.draws.values.shape
    values = found.draws.values.reshape(1, islands * size, width)[:, : settings.draws]
    warnings = [text for _, text in invalid_states(bound, [c.state for c in sampler.chains])]
    improper: list[str] = []
    plan = list(planned.steps)
    if isinstance(sampler, Tempering):
        improper = sampler.improper
        plan += sampler.relabelling
    warnings += improper
    if found.fault and not improper:
        warnings.append(f"{found.fault}: give more particles with --draws, or use auto")
    answer = Answer(
        "smc",
        plan,
        replace(found.draws, values=values),
        warnings=warnings,
        converged=found.fault is None and not improper,
        details={"particles": ISLANDS * island_size(count), **found.details},
        log_evidence=found.log_evidence,
        log_evidence_error=found.error,
        effective_size=found.effective_size,
    )
    return witnessed(bound, answer, settings, witness, isinstance(sampler, ParticleFilter))


def _enough(found: Population) -> bool:
    return not found.fault and found.error <= WANTED_ERROR and found.effective_size >= WANTED_ESS
