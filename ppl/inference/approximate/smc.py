"""Sequential Monte Carlo: along the chain of a state-space model, or else by tempering."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Settings
from ppl.inference.approximate.islands import ISLANDS, Population, island_size
from ppl.inference.approximate.particle_filter import ParticleFilter
from ppl.inference.approximate.proposing import forward_steps, require_drawable
from ppl.inference.approximate.state_space import state_space
from ppl.inference.approximate.tempering import Tempering, tempering_plan
from ppl.inference.approximate.witness import witnessed
from ppl.inference.faults import invalid_states
from ppl.inference.forward import audit
from ppl.plan.joint import prune
from ppl.results.variable import Step

WANTED_ERROR = 0.1  # of the log evidence
WANTED_ESS = 400
GROWTH = 3
BUDGET = 2e10  # counted work of a run that repeats a poor one


def _planned(
    bound: Bound, settings: Settings, budget: float = math.inf
) -> tuple[list[Step], Callable[[], ParticleFilter | Tempering]]:
    joint, predicted = prune(bound, "prune" not in settings.off)
    require_drawable(bound, joint, "smc")
    if (space := state_space(joint)) is not None:
        reach = "the one" if space.lag == 1 else f"the {space.lag}"
        why = f"a chain of {len(space.starts) - 1:,} steps, each reading only {reach} before it"
        names = bound.names_of(joint.mask(joint.randoms))
        step = Step(names, "particle filter, smoothed by backward sampling", why)
        steps = forward_steps(bound, joint, predicted, step)
        return steps, partial(ParticleFilter, bound, joint, space, settings)
    plan = tempering_plan(bound, settings.off)
    moved = bound.names_of(plan.full.mask(plan.reduced.randoms))
    why = "there is no chain with known parameters to filter along"
    steps = (
        [Step(moved, "particles tempered from the prior to the posterior", why)] if moved else []
    )
    steps += [
        replace(step, why="it moves the particles at each stage") if step.step == "NUTS" else step
        for step in plan.steps
    ]
    return steps, partial(Tempering, plan, settings, budget)


def explain(bound: Bound, settings: Settings) -> list[Step]:
    return _planned(bound, settings)[0]


def run(
    bound: Bound, settings: Settings, witness: Answer | None = None, budget: float = math.inf
) -> Answer:
    """`witness` is another method's answer, with which the particles must agree. A run of tempering
    that would pass the `budget` raises LimitError."""
    steps, build = _planned(bound, settings, budget)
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
    if isinstance(sampler, Tempering):
        improper, steps = sampler.improper, steps + sampler.relabelling
    warnings += improper
    if found.fault and not improper:
        warnings.append(f"{found.fault}: give more particles with --draws, or use auto")
    answer = Answer(
        "smc",
        steps,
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
