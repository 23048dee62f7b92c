"""How common each model is in a population (Stephan, Penny, Daunizeau, Moran and Friston 2009).

Each subject follows one model, and a share r_k of the population follows model k:

    r ~ Dirichlet(1, ..., 1),   m_n ~ Categorical(r),   p(y_n | m_n = k) = the evidence L_nk.

Given the counts c_k of subjects who follow each model, r is Dirichlet(1 + c). So the posterior is a
mixture over the counts, which is built here one subject at a time. The paper fits one Dirichlet to
it instead, which is too sure of the winner when each subject's evidence is weak.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

MAX_COUNTS = 50_000  # settings that are kept; up to here the answer is exact
NODES_PER_UNIT = 8  # of sqrt(x), on which scale every Gamma has an sd of about 1/2
TAIL = 6.0  # in the same units, beyond the largest Gamma's centre


class Shares(NamedTuple):
    """Each has a value for each model."""

    mean: np.ndarray
    sd: np.ndarray
    exceedance: np.ndarray  # the probability that its share is the largest


def population_shares(log_evidence: np.ndarray, seed: int) -> Shares:
    """From log evidences shaped (subjects, models)."""
    counts, weights = _posterior_counts(log_evidence, np.random.default_rng(seed))
    shapes = 1 + counts
    total = sum(log_evidence.shape)
    mean = weights @ shapes / total
    square = weights @ (shapes * (shapes + 1)) / (total * (total + 1))
    return Shares(mean, np.sqrt(square - mean**2), _exceedance(counts, weights))


def _posterior_counts(
    log_evidence: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The counts, shaped (settings, models), and their probabilities."""
    models = log_evidence.shape[1]
    evidence = np.exp(log_evidence - log_evidence.max(1, keepdims=True))
    codes = rng.integers(2**63, size=models, dtype=np.uint64)  # counts @ codes names a setting
    counts = np.zeros((1, models), np.uint64)
    weights = np.ones(1)
    # In a random order, so that the first subjects do not rule out what the last ones favour.
    for of_subject in rng.permutation(evidence):
        # Polya's urn: the next subject follows model k with odds of 1 + c_k.
        extended = weights[:, None] * (1 + counts) * of_subject
        names = np.add.outer(counts @ codes, codes).ravel()
        _, firsts, settings = np.unique(names, return_index=True, return_inverse=True)
        weights = np.bincount(settings, extended.ravel()) / extended.sum()
        if np.count_nonzero(weights) > MAX_COUNTS:
            weights = _resampled(weights, rng)
        before, model = np.divmod(firsts[weights > 0], models)
        counts = counts[before] + np.eye(models, dtype=np.uint64)[model]
        weights = weights[weights > 0]
    return counts.astype(np.int64), weights


def _resampled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weights of the same expectation, most of them 0. The large ones stay as they are."""
    floor = 1 / MAX_COUNTS
    is_kept = rng.random(len(weights)) * floor < weights
    resampled = np.where(is_kept, np.maximum(weights, floor), 0)
    return resampled / resampled.sum()


def _exceedance(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shares are Gamma(1 + c_k) variables over their sum, so with densities f and CDFs F,

    P(k is the largest) = integral of f_k(x) prod_{j != k} F_j(x) dx.
    """
    from scipy import special

    shapes = np.arange(1, counts.max() + 2)
    end = math.sqrt(shapes[-1]) + TAIL
    nodes, widths = special.roots_legendre(math.ceil(NODES_PER_UNIT * end))
    roots = (nodes + 1) * end / 2
    exceedance = np.zeros(counts.shape[1])
    for x, dx in zip(roots**2, widths * roots * end):
        density = np.exp((shapes - 1) * math.log(x) - x - special.gammaln(shapes))[counts]
        below = np.maximum(special.gammainc(shapes, x), np.finfo(float).tiny)[counts]
        exceedance += dx * (weights * below.prod(1)) @ (density / below)
    return exceedance / exceedance.sum()
