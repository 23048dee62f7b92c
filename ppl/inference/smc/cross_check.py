"""Weighted draws and particles are held to draws that were found another way.

Both start from the prior, and lose a mode that the prior seldom visits. Their weights then look
sound and their islands agree, which shows nothing. Markov chains search for modes of the posterior.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose
from ppl.errors import Error
from ppl.inference import auto
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.bridge_sampling import Estimate, bridged
from ppl.inference.certificate import certified
from ppl.inference.generated_quantities import complete
from ppl.plan.planner import plan_chain

CHAINS, DRAWS = 4, 1000
MAX_COMPARED = 200  # cells; those whose means differ most, if there are more
MAX_DRAWS = 8000
SCREENED_DRAWS = 400  # that choose those cells
SCREENED_VALUES = 4_000_000  # at most, unless that leaves too few draws for a mean
MIN_SCREENED = 40
LEVELS = np.linspace(0.025, 0.975, 20)  # the quantiles at which two distributions are compared
HARMLESS_GAP = 0.02  # between two probabilities, beyond Monte Carlo error
HARMLESS_EXCESS = 0.1  # of the witness's log evidence over the particles', likewise


def witnessed(
    bound: Bound,
    answer: Answer,
    settings: Settings,
    witness: Answer | None = None,
    filtered: bool = False,
) -> Answer:
    """The answer, which now fails if it disagrees with the witness: by default, a run of `auto`.

    Along a sequence with many modes, chains stick where a filter does not. So only a witness that
    converged counts against `filtered` particles.
    """
    if not answer.converged:
        return answer
    witness = witness or _second_opinion(bound, settings)
    if witness is None or (filtered and not witness.converged):
        return answer
    if fault := _contradiction(bound, answer, witness, settings):
        answer.warnings.append(f"the particles may have lost a mode: {fault}")
        answer.converged = False
    return answer


def _second_opinion(bound: Bound, settings: Settings) -> Answer | None:
    """None if `auto` cannot serve the model."""
    short = replace(settings, method="auto", chains=CHAINS, draws=DRAWS, warmup=None, thin=1)
    try:
        answer = certified(auto.run, bound, short)
    except Error:
        return None
    if answer.details.get("interrupted"):
        raise KeyboardInterrupt
    return answer


def _contradiction(bound: Bound, answer: Answer, witness: Answer, settings: Settings) -> str | None:
    assert witness.draws is not None
    draws = _at_most(MAX_DRAWS, witness.draws)
    if fault := _differing_marginal(bound, answer, draws, settings):
        return fault
    # Chains that disagree say little of marginals. But wherever one of them stays, the mass there
    # is a lower bound on the evidence.
    for values in () if witness.converged else draws.values:
        own = bridged(bound, replace(draws, values=values[None]), settings)
        if own and (excess := _excess(own, answer)):
            return f"a Markov chain found a region whose log evidence alone is {excess:.1f} higher"
    return None


def _at_most(count: int, draws: Draws) -> Draws:
    return draws.every(math.ceil(math.prod(draws.values.shape[:2]) / count))


def _excess(other: Estimate, answer: Answer) -> float | None:
    """Of another log evidence over the answer's, if it matters."""
    assert answer.log_evidence is not None and answer.log_evidence_error is not None
    excess = other.log_evidence - answer.log_evidence
    allowed = HARMLESS_EXCESS + 5 * math.hypot(other.error, answer.log_evidence_error)
    return excess if excess > allowed else None


def _compared_cells(bound: Bound, off: frozenset[str]) -> tuple[np.ndarray, np.ndarray]:
    """Cells that no relabelling changes; and, in a row for each exchangeable label, its own."""
    plan = plan_chain(bound, "auto", off)
    randoms = sorted(plan.full.randoms, key=lambda random: random.count)
    cells = np.concatenate([np.empty(0, np.int64), *(random.target for random in randoms)])
    labels, own = plan.labelling, np.empty((1, 0), np.int64)
    if labels is not None and labels.exchangeable:
        moved = np.concatenate([labels.members.ravel(), labels.holders, labels.flips])
        cells, own = cells[~np.isin(cells, moved)], labels.members[:, : labels.own]
    return cells, own[:, : MAX_COMPARED // len(own)]


def _suspects(
    bound: Bound, cells: np.ndarray, sources: tuple[Draws, Draws], settings: Settings
) -> np.ndarray:
    """The cells to compare in full: the first, which are parameters, and those that differ most."""
    if len(cells) <= MAX_COMPARED:
        return cells
    count = int(np.clip(SCREENED_VALUES // len(cells), MIN_SCREENED, SCREENED_DRAWS))
    a, b = (complete(bound, _at_most(count, draws), [cells], settings)[0] for draws in sources)
    with np.errstate(all="ignore"):
        gaps = abs(a.mean((0, 1)) - b.mean((0, 1))) / a.std((0, 1))
    gaps[: MAX_COMPARED // 2] = np.inf
    return cells[np.argsort(-gaps, kind="stable")[:MAX_COMPARED]]


def _differing_marginal(
    bound: Bound, answer: Answer, draws: Draws, settings: Settings
) -> str | None:
    assert answer.draws is not None and answer.effective_size is not None
    every, labelled = _compared_cells(bound, settings.off)
    plain = _suspects(bound, every, (answer.draws, draws), settings)
    if not len(cells := np.concatenate([plain, labelled.ravel()])):
        return None

    def compared(source: Draws) -> np.ndarray:
        (values,) = complete(bound, source, [cells], settings)
        shape = values.shape[:2]
        ordered = np.sort(values[..., len(plain) :].reshape(*shape, *labelled.shape), 2)
        return np.concatenate([values[..., : len(plain)], ordered.reshape(*shape, -1)], 2)

    ours, theirs = compared(_at_most(MAX_DRAWS, answer.draws)), compared(draws)
    worth = min(answer.effective_size, math.prod(ours.shape[:2]))
    tests = (len(every) + labelled.size) * len(LEVELS)
    limit = 3 + math.sqrt(math.log(tests))  # in standard errors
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
