"""The right posterior, by brute force: enumeration, a closed form, or weighted draws."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from .annealing import annealed_draws
from .case import PRIOR_DRAWS, Case
from .evaluator import Element, Evaluation, States, combinations
from .laws import Flat, Law, Mixture, MvNormal, Rng, Scipy

MAX_ENUMERATED = 40_000
MIN_EFFECTIVE = 200
# Past this Pareto shape the weights have no variance. Their effective number and standard errors
# then mean nothing: most samples lack the few draws that hold much of the mass.
HEAVIEST_TAIL = 0.5


@dataclass(frozen=True)
class Reference:
    """States with normalised weights. `effective` is infinite if they are all the states."""

    kind: str
    states: States
    weights: np.ndarray
    effective: float
    log_evidence: float
    evidence_error: float
    moments: dict[Element, tuple[float, float]]  # mean and sd, where they are known exactly
    tail: float = -math.inf  # the Pareto shape of the largest weights

    @property
    def trusted(self) -> bool:
        return self.kind != "none" and self.tail <= HEAVIEST_TAIL


NO_REFERENCE = Reference("none", {}, np.empty(0), 0, math.nan, math.inf, {})


def crossed(outer: States, inner: States) -> tuple[States, int, int]:
    """Every pair of one of these states and one of those, and how many there are of each."""
    m, n = (len(next(iter(states.values()), [0])) for states in (outer, inner))
    both = {e: np.repeat(x, n) for e, x in outer.items()}
    return both | {e: np.tile(x, m) for e, x in inner.items()}, m, n


def gaussian_integrals(
    log_density: Callable[[States], np.ndarray], elements: Sequence[Element], rng: Rng
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Log integral, mean and covariance for each row of a log density, if it is quadratic.

    Differences with unit steps give a quadratic's coefficients exactly; random points test them.
    """
    n, eye = len(elements), np.eye(len(elements))
    pairs = [a + b for a, b in itertools.product(eye, eye)]
    probes = rng.standard_normal((12, n)) * np.geomspace(0.3, 30, 12)[:, None]
    points = np.array([np.zeros(n), *eye, *pairs, *probes])
    f = log_density(dict(zip(elements, points.T)))
    possible = np.isfinite(f).any(1)
    if not np.isfinite(f[possible]).all():
        return None
    f = np.where(possible[:, None], f, -0.5 * (points**2).sum(1))
    at_zero, at_one, at_pair, at_probe = np.split(f, np.cumsum([1, n, n * n]), 1)
    rise = at_one - at_zero
    precision = rise[:, None] + rise[..., None] - (at_pair - at_zero).reshape(-1, n, n)
    slope = rise + 0.5 * np.diagonal(precision, axis1=1, axis2=2)
    fitted = at_zero + slope @ probes.T - 0.5 * ((probes @ precision) * probes).sum(2)
    if not np.allclose(fitted, at_probe, 1e-9, 1e-9):
        return None
    cov = np.linalg.inv(precision)
    mean = (cov @ slope[..., None])[..., 0]
    volume = 0.5 * ((slope * mean).sum(1) + np.linalg.slogdet(2 * np.pi * cov)[1])
    return np.where(possible, at_zero[:, 0] + volume, -np.inf), mean, cov


def _moments(
    elements: Sequence[Element], weights: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> dict[Element, tuple[float, float]]:
    mean = weights @ means
    return dict(zip(elements, zip(mean, np.sqrt(weights @ (variances + (means - mean) ** 2)))))


def _is_gaussian(law: Law) -> bool:
    if isinstance(law, Mixture):
        return all(_is_gaussian(part) for _, part in law.pairs)
    return isinstance(law, MvNormal | Flat) or (isinstance(law, Scipy) and law.family is stats.norm)


def _rules_out_a_draw(prior: Evaluation, switches: States, logs: np.ndarray) -> bool:
    """A setting may be impossible at every probe, and yet possible in some small region."""
    possible = np.isfinite(prior.log_weight)
    if np.isfinite(logs).all() or not switches:
        return not np.isfinite(logs).all() and possible.any()
    impossible = set(zip(*(x[~np.isfinite(logs)] for x in switches.values())))
    return not impossible.isdisjoint(zip(*(prior.states[e][possible] for e in switches)))


def _from_the_peak(
    case: Case,
    switches: States,
    real: Sequence[Element],
    logs: np.ndarray,
    mean: np.ndarray,
    cov: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The integrals again, from the density at the mean: one from a distant origin loses digits."""
    peaks = case.evaluate(len(mean), switches | dict(zip(real, mean.T))).log_density()
    again = peaks + 0.5 * np.linalg.slogdet(2 * np.pi * cov)[1]
    return np.where(np.isclose(again, logs, 0, 1e-3), again, logs), mean, cov


def _misses_a_value(case: Case, switches: States, possible: np.ndarray) -> bool:
    """The ranges come from prior draws, which may lack a rare parent that widens one."""
    if not switches or not possible.any():
        return False
    laws = case.evaluate(int(possible.sum()), {e: x[possible] for e, x in switches.items()}).laws
    return any(
        laws[element].support[0] < x.min() or laws[element].support[1] > x.max()
        for element, x in switches.items()
    )


def _closed_form(case: Case, size: int, rng: Rng) -> Reference | None:
    """For finite unknowns, given which the others, if any, are jointly Gaussian."""
    prior = case.prior
    real = [element for element, law in prior.laws.items() if not law.discrete]
    discrete = {element: law for element, law in prior.laws.items() if law.discrete}
    switches = combinations(discrete, MAX_ENUMERATED // (1 + len(real) ** 2 + 12 * bool(real)))
    if switches is None or not all(_is_gaussian(prior.laws[element]) for element in real):
        return None

    def log_density(points: States) -> np.ndarray:
        states, m, n = crossed(switches, points)
        return case.evaluate(m * n, states).log_density().reshape(m, n)

    found = gaussian_integrals(log_density, real, rng) if real else [log_density({})[:, 0]]
    if found is None or (real and _rules_out_a_draw(prior, switches, found[0])):
        return None
    if real:
        found = _from_the_peak(case, switches, real, *found)
    if not real and _misses_a_value(case, switches, np.isfinite(found[0])):
        return None
    evidence = float(logsumexp(found[0]))
    weights = np.exp(found[0] - evidence) if evidence > -math.inf else np.zeros(len(found[0]))
    table = np.array(list(switches.values())).reshape(len(switches), len(weights)).T
    moments = _moments(list(switches), weights, table, 0 * table)
    if not real or not weights.any():
        kept = {element: x[weights > 0] for element, x in switches.items()}
        return Reference("enumeration", kept, weights[weights > 0], math.inf, evidence, 0, moments)
    _, mean, cov = found
    moments |= _moments(real, weights, mean, np.diagonal(cov, axis1=1, axis2=2))
    rows = rng.choice(len(weights), size, p=weights / weights.sum())
    noise = np.linalg.cholesky(cov)[rows] @ rng.standard_normal((size, len(real), 1))
    states = {e: x[rows] for e, x in switches.items()}
    states |= dict(zip(real, (mean[rows] + noise[..., 0]).T))
    # The fit must also hold where its mass is: a narrow bump or rounding can escape the probes.
    # And where the prior's is: a kink far from the origin may hide a second mode.
    few, offsets = rows[:200], noise[:200].copy()
    drawn = np.column_stack([prior.states[element][:40] for element in real])
    offsets[:40, :, 0] = np.where(np.isfinite(drawn), drawn - mean[few[:40]], offsets[:40, :, 0])
    probes = {e: x[:200] for e, x in states.items()}
    probes |= dict(zip(real, (mean[few] + offsets[..., 0]).T))
    squares = (offsets * np.linalg.solve(cov[few], offsets)).sum((1, 2))
    fitted = found[0][few] - 0.5 * (squares + np.linalg.slogdet(2 * np.pi * cov[few])[1])
    actual = case.evaluate(200, probes).log_density()
    if not np.allclose(fitted, actual, 1e-8, 1e-6):
        return None
    return Reference("closed form", states, np.full(size, 1 / size), size, evidence, 0, moments)


def tail_shape(weights: np.ndarray) -> float:
    """Of a generalised Pareto fit to the largest 3 sqrt(n) weights (Zhang and Stephens 2009)."""
    top = np.sort(weights)[-int(3 * len(weights) ** 0.5) - 1 :]
    excess = top[top > top[0] * (1 + 1e-9)] - top[0]
    if len(excess) < 5:
        return -math.inf
    spread = (1 - np.sqrt(43 / np.arange(0.5, 43))) / (3 * excess[len(excess) // 4])
    rates = 1 / excess[-1] + spread
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    fits = len(excess) * (np.log(-rates / shapes) - shapes - 1)
    return float(np.log1p(-(rates @ softmax(fits)) * excess).mean())


def weighted_draws(case: Case, size: int, rng: Rng) -> Reference:
    draws = case.evaluate(size, rng=rng)
    return _weighted("weighted draws", draws.states, draws.log_weight, rng)


def _weighted(kind: str, states: States, logs: np.ndarray, rng: Rng) -> Reference:
    if not np.isfinite(logs).any():
        return NO_REFERENCE
    weights = np.exp(logs - logsumexp(logs))
    size, effective, tail = len(logs), 1 / (weights**2).sum(), tail_shape(weights)
    # Resampling the lightest states keeps every expectation, and spares work on the negligible.
    floor = 0.1 / effective
    kept = rng.random(size) * floor < weights
    weights = np.maximum(weights[kept], floor)
    return Reference(
        kind if effective >= MIN_EFFECTIVE else "none",
        {element: x[kept] for element, x in states.items()},
        weights / weights.sum(),
        effective,
        float(logsumexp(logs) - math.log(size)),
        effective**-0.5,
        {},
        tail,
    )


def reference(case: Case, rng: Rng, size: int = PRIOR_DRAWS) -> Reference:
    if not case.has_posterior:
        return NO_REFERENCE
    if found := _closed_form(case, size, rng):
        return found
    if case.improper:
        return NO_REFERENCE
    draws = case.prior if size == PRIOR_DRAWS else case.evaluate(size, rng=rng)
    found = _weighted("weighted draws", draws.states, draws.log_weight, rng)
    if 25 < found.effective < 600:
        found = weighted_draws(case, 8 * size, rng)
    if found.kind == "none" or found.trusted:
        return found
    for slowness in (1, 3):
        found = _weighted("annealed draws", *annealed_draws(case, size // 2, slowness, rng), rng)
        if found.trusted:
            return found
    return replace(found, kind="none")
