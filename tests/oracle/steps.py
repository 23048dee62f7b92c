"""Joint-distribution tests of a chain's steps, and calibration of whole methods."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.mcmc.warmup import Warmup
from ppl.native.kernel import Kernel
from ppl.native.library import BoundStep, address_of, native
from ppl.plan.description import steps_of
from ppl.plan.planner import plan_chain
from ppl.plan.steps import sentences
from ppl.routines import drivers
from ppl.routines.structs import pointer

from .case import Case
from .densities import bind, cells_of
from .posteriors import Comparison
from .reference import weighted_draws

REPLICATES = 1000


@dataclass(frozen=True)
class Drift:
    errors: float  # the largest change in the chance of an event, in standard errors
    moved: float  # the share of states that the step changed
    plan: str


def drift(
    case: Case,
    method: str,
    off: Collection[str] = (),
    routine: Callable[..., Any] | None = None,
    seed: int = 0,
) -> Drift:
    """A right step takes a draw from p(x, y) to another, here with y held fixed.

    The oracle's weighted draws each take three steps. Every event must be entered as often as it is
    left; the draws are independent, so mixing plays no part. With a `routine`, other steps that are
    not plain draws are left out.
    """
    start = weighted_draws(case, 20_000, np.random.default_rng(seed))
    bound = bind(case)
    settings = Settings(method, seed, off=frozenset(off), threads=1)
    plan = plan_chain(bound, method, {"prune", *off})
    sampler = Sampler(plan, settings)
    warmup = Warmup(sampler)
    warmup.run()
    handles = [move.handles[0] for move in sampler.moves]
    if routine:
        wanted = [
            handle
            for handle in handles
            if isinstance(handle, BoundStep) and handle.closure.code == address_of(routine)
        ]
        assert wanted, f"the plan has no {routine.__name__} step"
        handles = [handle for handle in handles if handle in wanted or isinstance(handle, Kernel)]
    chain = sampler.chains[0]
    cells = cells_of(bound, start.states)
    before = np.array(list(start.states.values()))
    in_turn = (sampler.unconstrain, *handles * 3, sampler.constrain)
    schedule = np.array([(step.address, 1) for step in in_turn])
    sweep = partial(native(drivers.sweep), pointer(schedule), len(schedule), chain.address, 0, 1, 0)
    kept = []
    for state in before.T:
        chain.state[cells] = state
        sweep()
        kept.append(chain.state[sampler.state_cells])
    draws = Draws(sampler.state_cells, np.array([kept]), sampler.redraws)
    after = complete(bound, draws, [cells], settings)[0][0].T

    def events(values: np.ndarray) -> np.ndarray:
        density = case.evaluate(len(kept), dict(zip(start.states, values))).log_density()
        return comparison.events.of(np.array([*values, density]))

    comparison = Comparison(case, start)
    change = (events(after) - events(before)) * start.weights
    errors = abs(change.sum(1)) / np.sqrt((change**2).sum(1) + 1e-300)
    moved = ~np.isclose(before, after).all(0) @ start.weights
    steps = sentences([*steps_of(plan), *warmup.steps()])
    return Drift(float(errors.max()), float(moved), "; ".join(step.step for step in steps))


def miscalibration(replicate: str, observed: str, method: str, seed: int = 0) -> float:
    """Simulation-based calibration, with all the replicates of a model in one plate.

    Each true value's rank among its draws is uniform. Returns the largest departure of the ranks'
    distribution function, over the variables, in standard errors.
    """
    rng = np.random.default_rng(seed)
    truth = Case(replicate, ()).evaluate(REPLICATES, rng=rng)
    values = {name: np.array(truth.read((name,))).T for name, *_ in truth.states}
    plated = re.sub(rf"\b({'|'.join(values)})\b", r"\1[r]", replicate.strip())
    text = f"for r in 1..{REPLICATES}:\n{textwrap.indent(plated, '    ')}"
    data = {observed: values.pop(observed)}
    answer = Case(f"data {observed}\n{text}", ()).model.infer(
        data, query=list(values), method=method, chains=2, draws=100, thin=4, seed=seed
    )
    levels = np.linspace(0.1, 0.9, 9)
    worst = 0.0
    for name, true in values.items():
        draws = answer[name].reshape(200, *true.shape)
        below, ties = (draws < true).sum(0), (draws == true).sum(0)
        ranks = ((below + rng.random(true.shape) * (ties + 1)) / 201).reshape(len(true), -1)
        gaps = (ranks[..., None] < levels).mean(0) - levels
        worst = max(worst, abs(gaps / np.sqrt(levels * (1 - levels) / len(true))).max())
    return worst
