"""Particles are held to draws that were found another way.

Tempering loses a mode that has next to no mass until the likelihood's power nears 1. Every island
then loses it, so their agreement shows nothing. Markov chains search for modes at full power.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.errors import Error
from ppl.graph.bound import Bound
from ppl.inference import auto
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.bridging import bridged
from ppl.inference.approximate.islands import Population
from ppl.inference.certificate import certified
from ppl.inference.completion import complete
from ppl.plan.planner import plan_chain
from ppl.results.diagnostics import diagnose

CHAINS, DRAWS = 4, 1000
MOST_COMPARED = 200  # cells; those of small arrays come first
MOST_DRAWS = 8000
LEVELS = np.linspace(0.025, 0.975, 20)  # the quantiles at which two distributions are compared
HARMLESS_GAP = 0.02  # between two probabilities, beyond Monte Carlo error
HARMLESS_EXCESS = 0.1  # of one chain's log evidence over the particles', likewise


def second_opinion(bound: Bound, settings: Settings) -> Answer | None:
    """A short run of `auto`. None if it cannot serve the model."""
    short = replace(settings, method="auto", chains=CHAINS, draws=DRAWS, warmup=None, thin=1)
    try:
        answer = certified(auto.run, bound, short)
    except Error:
        return None
    if answer.details.get("interrupted"):
        raise KeyboardInterrupt
    return answer


def contradiction(
    bound: Bound, found: Population, witness: Answer, settings: Settings
) -> str | None:
    """What the witness's draws show to be wrong with the particles, if anything."""
    assert witness.draws is not None
    draws = witness.draws.every(math.ceil(math.prod(witness.draws.values.shape[:2]) / MOST_DRAWS))
    fault = _differing_marginal(bound, found, draws, settings)
    if fault or witness.converged:
        return fault
    return _heavier_region(bound, found, draws, settings)


def _compared_cells(bound: Bound, off: frozenset[str]) -> tuple[np.ndarray, np.ndarray]:
    """Cells that no relabelling changes; and, in a row for each exchangeable label, its own."""
    plan = plan_chain(bound, "auto", off)
    randoms = sorted(plan.full.randoms, key=lambda random: random.count)
    cells = np.concatenate([np.empty(0, np.int64), *(random.target for random in randoms)])
    labels, own = plan.labelling, np.empty((1, 0), np.int64)
    if labels is not None and labels.exchangeable:
        moved = np.concatenate([labels.members.ravel(), labels.holders, labels.flips])
        cells, own = cells[~np.isin(cells, moved)], labels.members[:, : labels.own]
    return cells[:MOST_COMPARED], own[:, : MOST_COMPARED // len(own)]


def _differing_marginal(
    bound: Bound, found: Population, draws: Draws, settings: Settings
) -> str | None:
    plain, labelled = _compared_cells(bound, settings.off)
    if not len(cells := np.concatenate([plain, labelled.ravel()])):
        return None

    def compared(source: Draws) -> np.ndarray:
        (values,) = complete(bound, source, [cells], settings)
        shape = values.shape[:2]
        ordered = np.sort(values[..., len(plain) :].reshape(*shape, *labelled.shape), 2)
        return np.concatenate([values[..., : len(plain)], ordered.reshape(*shape, -1)], 2)

    particles = found.draws.every(math.ceil(math.prod(found.draws.values.shape[:2]) / MOST_DRAWS))
    ours, theirs = compared(particles), compared(draws)
    worth = min(found.effective_size, math.prod(ours.shape[:2]))
    limit = 3 + math.sqrt(math.log(len(cells) * len(LEVELS)))  # in standard errors
    for column, cell in enumerate(cells):
        a, b = ours[..., column], theirs[..., column]
        marks = np.unique(np.quantile(np.append(a, b), LEVELS, method="lower"))
        p, q = (np.searchsorted(np.sort(x, None), marks, "right") / x.size for x in (a, b))
        variances, excess = (p + q) * (2 - p - q) / 4, abs(p - q) - HARMLESS_GAP
        k = np.argmax(excess - limit * np.sqrt(variances / worth))
        if excess[k] <= limit * math.sqrt(variances[k] / worth):
            continue
        below = (b <= marks[k]).astype(float)[..., None]
        sizes = [diagnose(below).ess_mean[0], below.size]
        if excess[k] > limit * math.sqrt(variances[k] * (1 / worth + 1 / np.nanmin(sizes))):
            event = f"P({bound.cell_name(cell)} <= {marks[k]:.4g})"
            return f"{event} is {p[k]:.2f} among the particles, but {q[k]:.2f} by `auto`"
    return None


def _heavier_region(
    bound: Bound, found: Population, draws: Draws, settings: Settings
) -> str | None:
    """Chains that disagree say little of marginals. But wherever one of them stays, the mass there
    is a lower bound on the evidence."""
    for values in draws.values:
        own = bridged(bound, replace(draws, values=values[None]), settings)
        if own is None:
            continue
        excess = own.log_evidence - found.log_evidence
        if excess > HARMLESS_EXCESS + 5 * math.hypot(own.error, found.error):
            return f"a Markov chain found a region whose log evidence alone is {excess:.1f} higher"
    return None
