"""Refitting without an observation, where reweighting the fit's draws cannot be trusted.

p(y_i | y_-i) is Z / Z_i, the ratio of the evidence with and without y_i. It is exact if both are.
Otherwise the draws of both fits estimate it by bridge sampling (Meng and Wong 1996).
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound, Observation
from ppl.diagnostics.psis import Loo
from ppl.errors import Error
from ppl.inference import auto
from ppl.inference.answer import Answer, Draws
from ppl.inference.approximate.bridge_sampling import bridge
from ppl.inference.certificate import certified
from ppl.inference.pointwise.likelihood import Likelihood
from ppl.inference.pointwise.units import Units
from ppl.inference.pointwise.validity import units_of_uses
from ppl.ir.cost import work_of
from ppl.plan.simplification import simplified
from ppl.workflow.fit import Fit

MAX_WORK = 2e10  # about 20 s, for all the refits of a model
SETUP_WORK = 5e7  # the work of planning a fit, and of loading its kernels
DENSITIES_PER_STEP = 5  # a gradient costs about three, and warm-up adds half as much again
STEPS_PER_DRAW = 20  # where the sampler does not count them
BRIDGE_DRAWS = 4000  # from each fit, at most
MAX_ERROR = 0.15  # of one observation's elpd
# The estimate of k has an sd of 0.1 or more. Where some are too high, these may be too.
SUSPECT_K = 0.5


def refitted(fit: Fit, loo: Loo) -> Loo:
    """With a refit for each unreliable observation, if all of them are affordable."""
    if not loo.unreliable:
        return loo
    draws = fit.draws
    likelihood = Likelihood(fit.bound, draws, fit.settings)
    affordable = int(MAX_WORK / (_work_of_fit(fit) + 2 * BRIDGE_DRAWS * likelihood.work))
    if loo.unreliable > affordable:
        return loo
    suspects = int((loo.k > min(SUSPECT_K, loo.k_limit)).sum())
    pointwise, k = loo.pointwise.copy(), loo.k.copy()
    for unit in np.argsort(-loo.k)[: min(suspects, affordable)].tolist():
        with contextlib.suppress(Error):  # as when the posterior is improper without it
            elpd = _refitted_elpd(fit, draws, likelihood, unit)
            if elpd is not None:
                pointwise[unit] = elpd
                k[unit] = -math.inf
        if k[unit] > loo.k_limit:
            break  # the total is lost, so the rest would be wasted
    return replace(loo, pointwise=pointwise, k=k)


def _work_of_fit(fit: Fit) -> float:
    joint = simplified(fit.bound, fit.settings.off).joint
    density = sum(map(work_of, joint.program(joint.terms)))
    counted = np.nansum(fit.answer.sampler_stats.get("n_steps", 0))
    steps = counted or STEPS_PER_DRAW * math.prod(fit.draws.values.shape[:2])
    return SETUP_WORK + DENSITIES_PER_STEP * density * float(steps)


def _without(bound: Bound, unit: int) -> Bound:
    """The model with one unit unobserved, and so without the checks that only it relies on."""
    units = Units(bound.observations)
    observed = units_of_uses(bound, units)
    uses = [
        replace(use, seen=use.seen & (observed[use] != unit)) if use in observed else use
        for use in bound.uses
    ]
    kept: list[Observation] = []
    for observation in bound.observations:
        rows = np.flatnonzero(units.of_rows[observation] != unit)
        if len(rows) == observation.table.count:
            kept.append(observation)
        elif len(rows):
            kept.append(_take_rows(observation, rows))
    return replace(bound.branch(), observations=kept, uses=uses)


def _take_rows(observation: Observation, rows: np.ndarray) -> Observation:
    return replace(
        observation,
        table=observation.table.take(rows),
        offsets=observation.offsets[rows],
        group=observation.group[rows],
        masses=observation.masses[rows],
    )


def _exact_evidence(answer: Answer) -> float | None:
    return answer.log_evidence if answer.method in ("exact", "direct") else None


def _refitted_elpd(fit: Fit, draws: Draws, likelihood: Likelihood, unit: int) -> float | None:
    """log p(y_i | y_-i), or None if the refit cannot give it."""
    bound = _without(fit.bound, unit)
    settings = replace(fit.settings, method="auto", draws=None, warmup=None, thin=1)
    answer = certified(auto.run, bound, settings)
    if answer.details.get("interrupted"):
        raise KeyboardInterrupt
    if not answer.converged:
        return None
    with_it, without_it = _exact_evidence(fit.answer), _exact_evidence(answer)
    if with_it is not None and without_it is not None:
        return with_it - without_it

    if answer.draws is None:
        assert answer.sampler is not None
        answer.draws = answer.sampler(BRIDGE_DRAWS)
    full, reduced = _thinned(draws), _thinned(answer.draws)
    # The two posteriors differ by the unit's likelihood, so the bridge needs it at both's draws.
    parts = [likelihood.completed(full).values, likelihood.completed(reduced, bound).values]
    pooled = Draws(likelihood.cells, np.concatenate(parts, axis=1))
    logs = likelihood.score(pooled, only=unit).logs[:, unit]
    logs = np.where(logs < np.inf, logs, -np.inf)
    at_full, at_reduced = np.split(logs, [parts[0].shape[1]])
    elpd, error = bridge(
        at_full.reshape(full.values.shape[:2]), at_reduced.reshape(reduced.values.shape[:2])
    )
    return elpd if error <= MAX_ERROR else None


def _thinned(draws: Draws) -> Draws:
    return draws.every(math.ceil(math.prod(draws.values.shape[:2]) / BRIDGE_DRAWS))
