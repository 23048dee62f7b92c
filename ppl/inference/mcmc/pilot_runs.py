"""The start of warm-up for chains that move discrete variables, where no search for modes can be
made: short runs, which keep a mixture out of its poor local modes."""

from __future__ import annotations

import math

import numpy as np

from ppl.inference.initialise import Starter
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.relabel import LabelSwitching
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.inference.optimise.modes import optimise

PILOT_RUNS = 3  # of each chain
PILOT_SWEEPS = 25  # enough for the labels to settle in a local mode
PILOT_STEP_SIZE = 0.3  # cautious, since the metric is a guess
PILOT_TREE_DEPTH = 5  # low, for the same reason
METRIC_ITERATIONS = 8  # of L-BFGS, whose curvature estimates give the first metric
MIN_VARIANCE = 1e-20  # keeps the metric positive where L-BFGS met a cliff
MAX_IMPROVED_LABELS = 8  # of more, there are too many exchanges to try
MIN_SWEEPS_TO_COMPARE = 40  # before that, a chain may only be slow to arrive
# How far a sound chain's log density may lie below the best: half a unit for each cell, and also
STUCK_MARGIN = 30  # this much in any model,
STUCK_SDS = 6  # and so many sd of the discrete cells' noise.


def run_pilots(
    sampler: Sampler, starter: Starter, nuts: Nuts | None, labels: LabelSwitching | None
) -> None:
    """Guess a metric. If there are labels, each chain keeps the best of a few short runs."""
    if nuts:
        _guess_metric(nuts)
    if labels is None or sampler.settings.init is not None:
        return
    best_densities = [-math.inf] * len(sampler.chains)
    best_states = [chain.state for chain in sampler.chains]
    for attempt in range(PILOT_RUNS):
        if attempt:
            starter.start_all()
        if attempt and nuts:
            _guess_metric(nuts)
        sampler.run(PILOT_SWEEPS, NO_CELLS, adapting=True, stage="finding starts")
        for number, chain in enumerate(sampler.chains):
            if not labels.exchangeable and labels.count <= MAX_IMPROVED_LABELS:
                labels.improve(chain)
            log_density = sampler.density(chain)
            if log_density > best_densities[number]:
                best_densities[number] = log_density
                best_states[number] = chain.state.copy()
    for chain, state in zip(sampler.chains, best_states):
        chain.state[:] = state


def _guess_metric(nuts: Nuts) -> None:
    sampler = nuts.sampler
    optima = [
        optimise(sampler.gradient, chain, sampler.first, sampler.size, METRIC_ITERATIONS)
        for chain in sampler.chains
    ]
    variances = np.median([optimum.variances for optimum in optima], 0)
    nuts.set_metric(np.sqrt(np.clip(variances, MIN_VARIANCE, 1)))
    nuts.restart(PILOT_STEP_SIZE, PILOT_TREE_DEPTH)


def rescue_stuck_chains(sampler: Sampler) -> None:
    """Copy the best chain's state to any whose density is lower than a difference in volume could
    make up for."""
    if sampler.sweeps < MIN_SWEEPS_TO_COMPARE:
        return
    log_densities = [sampler.density(chain) for chain in sampler.chains]
    best = sampler.chains[int(np.argmax(log_densities))]
    discrete_cells = sum(random.count for random in sampler.position.randoms if random.discrete)
    margin = STUCK_MARGIN + len(sampler.state_cells) / 2 + STUCK_SDS * math.sqrt(discrete_cells)
    for chain, log_density in zip(sampler.chains, log_densities):
        if log_density < max(log_densities) - margin:
            chain.state[:] = best.state
