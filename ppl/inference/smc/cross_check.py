"""Weighted draws and particles are compared with a reference that was found another way.

Both start from the prior, and lose a mode that the prior seldom visits. Their weights then look
sound and their islands agree, which shows nothing. Markov chains search for modes of the posterior.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose
from ppl.errors import Error
from ppl.inference import auto
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.bridge_sampling import bridged
from ppl.inference.certificate import certified
from ppl.inference.generated_quantities import complete
from ppl.plan.planner import plan_chain

REFERENCE_CHAINS = 4  # with which the particles are compared
REFERENCE_DRAWS = 1000  # of each; fixed, so that the check has a bounded cost
MAX_DRAWS = 8000  # of either side, that are compared
MAX_COMPARED_CELLS = 200  # those whose means differ most, if there are more
MAX_SCREENING_DRAWS = 400  # that choose those cells
MAX_SCREENING_VALUES = 4_000_000  # over all those draws: 32 MB
MIN_SCREENING_DRAWS = 40  # fewer give no useful mean
LEVELS = np.linspace(0.025, 0.975, 20)  # the quantiles at which two distributions are compared
HARMLESS_GAP = 0.02  # between two probabilities, beyond Monte Carlo error
GAP_ERRORS = 3  # standard errors allowed to a single comparison of probabilities
MIN_LOST_SHARE = 0.005  # of the mass, to matter where no particle is
FALSE_ALARMS = 1e-4  # the share of sound runs whose particles miss so much by chance
HARMLESS_EXCESS = 0.1  # of the reference's log evidence over the particles', beyond its error
EXCESS_ERRORS = 5  # many, since the error of the particles is itself uncertain


def cross_checked(
    bound: Bound,
    answer: Answer,
    settings: Settings,
    reference: Answer | None = None,
    filtered: bool = False,
) -> Answer:
    """The answer, which fails if it disagrees with the reference: by default, a run of `auto`.

    Along a sequence with many modes, chains stick where a filter does not. So only a reference
    that converged counts against `filtered` particles.
    """
    if not answer.converged:
        return answer
    reference = reference or _short_run_of_auto(bound, settings)
    if reference is None or (filtered and not reference.converged):
        return answer
    assert reference.draws is not None
    draws = reference.draws.at_most(MAX_DRAWS)
    fault = _differing_marginal(bound, answer, draws, settings)
    if not fault and not reference.converged:
        fault = _missed_evidence(bound, answer, draws, settings)
    if fault:
        answer.warnings.append(f"the particles may have lost a mode: {fault}")
        answer.converged = False
    return answer


def _short_run_of_auto(bound: Bound, settings: Settings) -> Answer | None:
    """None if `auto` cannot serve the model."""
    short = replace(
        settings, method="auto", chains=REFERENCE_CHAINS, draws=REFERENCE_DRAWS, warmup=None, thin=1
    )
    try:
        answer = certified(auto.run, bound, short)
    except Error:
        return None
    if answer.details.get("interrupted"):
        raise KeyboardInterrupt
    return answer


def _missed_evidence(bound: Bound, answer: Answer, draws: Draws, settings: Settings) -> str | None:
    """Chains that disagree say little of marginals. But wherever one of them stays, the mass there
    is a lower bound on the evidence."""
    assert answer.log_evidence is not None and answer.log_evidence_error is not None
    for one_chain in draws.values:
        region = bridged(bound, replace(draws, values=one_chain[None]), settings)
        if region is None:
            continue
        excess = region.log_evidence - answer.log_evidence
        error = math.hypot(region.error, answer.log_evidence_error)
        if excess > HARMLESS_EXCESS + EXCESS_ERRORS * error:
            return f"a Markov chain found a region whose log evidence alone is {excess:.1f} higher"
    return None


def _comparable_cells(bound: Bound, off: frozenset[str]) -> tuple[np.ndarray, np.ndarray]:
    """Cells that no relabelling changes; and a row of parameters for each exchangeable label."""
    plan = plan_chain(bound, "auto", off)
    randoms = sorted(plan.full.randoms, key=lambda random: random.count)
    cells = np.concatenate([np.empty(0, np.int64), *(random.target for random in randoms)])
    labelling = plan.labelling
    if labelling is None or not labelling.exchangeable:
        return cells, np.empty((1, 0), np.int64)
    relabelled = np.concatenate([labelling.members.ravel(), labelling.assignments, labelling.flips])
    by_label = labelling.members[:, : labelling.parameters]
    return cells[~np.isin(cells, relabelled)], by_label[:, : MAX_COMPARED_CELLS // len(by_label)]


def _screened(
    bound: Bound, cells: np.ndarray, particles: Draws, reference: Draws, settings: Settings
) -> np.ndarray:
    """The cells to compare in full: the first, which are parameters, and those that differ most."""
    if len(cells) <= MAX_COMPARED_CELLS:
        return cells
    room = MAX_SCREENING_VALUES // len(cells)
    count = int(np.clip(room, MIN_SCREENING_DRAWS, MAX_SCREENING_DRAWS))
    (ours,) = complete(bound, particles.at_most(count), [cells], settings)
    (theirs,) = complete(bound, reference.at_most(count), [cells], settings)
    with np.errstate(all="ignore"):
        gaps = abs(ours.mean((0, 1)) - theirs.mean((0, 1))) / ours.std((0, 1))
    gaps[: MAX_COMPARED_CELLS // 2] = np.inf
    return cells[np.argsort(-gaps, kind="stable")[:MAX_COMPARED_CELLS]]


def _differing_marginal(
    bound: Bound, answer: Answer, reference: Draws, settings: Settings
) -> str | None:
    assert answer.draws is not None and answer.effective_size is not None
    unlabelled, by_label = _comparable_cells(bound, settings.off)
    screened = _screened(bound, unlabelled, answer.draws, reference, settings)
    cells = np.concatenate([screened, by_label.ravel()])
    if not len(cells):
        return None

    def with_labels_sorted(draws: Draws) -> np.ndarray:
        (values,) = complete(bound, draws, [cells], settings)
        shape = values.shape[:2]
        plain, labelled = np.split(values, [len(screened)], 2)
        ordered = np.sort(labelled.reshape(*shape, *by_label.shape), 2)
        return np.concatenate([plain, ordered.reshape(*shape, -1)], 2)

    ours = with_labels_sorted(answer.draws.at_most(MAX_DRAWS))
    theirs = with_labels_sorted(reference)
    our_ess = min(answer.effective_size, math.prod(ours.shape[:2]))
    comparisons = (len(unlabelled) + by_label.size) * len(LEVELS)
    allowed_errors = GAP_ERRORS + math.sqrt(math.log(comparisons))
    for column, cell in enumerate(cells):
        pair = ours[..., column], theirs[..., column]
        gap = _significant_gap(*pair, our_ess, allowed_errors)
        gap = gap or _unvisited_tail(*pair, our_ess, comparisons)
        if gap:
            event = f"P({bound.cell_name(cell)} <= {gap.value:.4g})"
            return f"{event} is {gap.ours:.2f} among the particles, but {gap.theirs:.2f} by `auto`"
    return None


class _CdfGap(NamedTuple):
    value: float
    ours: float  # the probability of that value or less
    theirs: float


def _cdf(draws: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(draws, None), values, "right") / draws.size


def _significant_gap(
    ours: np.ndarray, theirs: np.ndarray, our_ess: float, allowed_errors: float
) -> _CdfGap | None:
    """Where two empirical distributions differ most, if that is beyond chance.

    At each quantile this is a test of two proportions, with the pooled variance m (1 - m) for
    m = (p + q) / 2.
    """
    values = np.unique(np.quantile(np.append(ours, theirs), LEVELS, method="lower"))
    p = _cdf(ours, values)
    q = _cdf(theirs, values)
    variances = (p + q) * (2 - p - q) / 4
    excess = abs(p - q) - HARMLESS_GAP
    k = np.argmax(excess - allowed_errors * np.sqrt(variances / our_ess))
    if excess[k] <= allowed_errors * math.sqrt(variances[k] / our_ess):
        return None  # even without the chains' error, which is costly to find
    their_ess = _ess_of(theirs <= values[k])
    if excess[k] <= allowed_errors * math.sqrt(variances[k] * (1 / our_ess + 1 / their_ess)):
        return None
    return _CdfGap(values[k], p[k], q[k])


def _ess_of(event: np.ndarray) -> float:
    return np.nanmin([diagnose(event.astype(float)[..., None]).ess_mean[0], event.size])


def _unvisited_tail(
    ours: np.ndarray, theirs: np.ndarray, our_ess: float, comparisons: int
) -> _CdfGap | None:
    """Beyond all the particles, if the chains spend much of their time there.

    By chance, n draws all miss a share q with probability exp(-n q). So a share that is too small
    for the test of two proportions can still be seen to be lost.
    """
    least_share = max(MIN_LOST_SHARE, math.log(comparisons / FALSE_ALARMS) / our_ess)
    for value, p in ((np.nextafter(ours.min(), -np.inf), 0.0), (ours.max(), 1.0)):
        q = float(np.mean(theirs <= value))
        share = abs(q - p)
        if share > least_share:
            error = math.sqrt(share * (1 - share) / _ess_of(theirs <= value))
            if share - GAP_ERRORS * error > least_share:
                return _CdfGap(value, p, q)
    return None
