"""R-hat, effective sample size and Monte Carlo error, for many elements at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
"Rank-normalization, folding, and localization: an improved R-hat".
"""

from __future__ import annotations

import functools
import math
from dataclasses import fields

import numpy as np

from ppl.diagnostics.chunks import as_codes, blocks, order_statistics, standardise, tally
from ppl.quick_dataclass import dataclass

MIN_DRAWS = 4  # per chain: each half needs a variance
TAILS = (0.05, 0.95)  # the quantiles whose ESS is the tail ESS
FIRST_PAIRS = 6  # of lags; where chains mix well, Geyer's sum ends within these
MAX_DIRECT_LAGS = 16  # past this, an FFT is cheaper than a dot product for each lag


@dataclass(frozen=True)
class Diagnostics:
    """An entry an element. All are NaN if it has a NaN draw, or with under 4 draws a chain."""

    rhat: np.ndarray  # NaN if it never changes; inf if chains are each constant, but differ
    ess_bulk: np.ndarray  # the number of draws, if it never changes
    ess_tail: np.ndarray
    ess_mean: np.ndarray  # without ranks; NaN if a draw is infinite
    mcse: np.ndarray  # of the mean; NaN if a draw is infinite


def diagnose(draws: np.ndarray) -> Diagnostics:
    """The diagnostics of draws shaped (chain, draw, elements)."""
    chains, length, count = draws.shape
    figures = np.full((len(fields(Diagnostics)), count), np.nan)
    if chains and length >= MIN_DRAWS:
        with np.errstate(all="ignore"):
            for place, rows in blocks(draws):
                undefined = np.isnan(rows).any(axis=1)
                rows[undefined] = 0
                figures[:, place] = np.where(undefined, np.nan, _diagnose_rows(rows, chains))
    return Diagnostics(*figures)


def split_rhat(draws: np.ndarray) -> np.ndarray:
    """Split R-hat without ranks: a cheap screen for big arrays. NaN if a draw is not finite."""
    chains, length, count = draws.shape
    rhat = np.full(count, np.nan)
    if chains and length >= MIN_DRAWS:
        with np.errstate(all="ignore"):
            for place, rows in blocks(draws):
                safe = rows if rows.dtype.kind == "i" else standardise(rows).scaled
                rhat[place] = _rhat(_halves(safe, chains))
    return rhat


def _diagnose_rows(rows: np.ndarray, chains: int) -> np.ndarray:
    """The fields of Diagnostics, in their order: (fields, elements)."""
    halves = _halves(rows, chains)
    pooled = halves.reshape(len(rows), -1)
    bulk, folded = (scores.reshape(halves.shape) for scores in _bulk_and_folded_scores(pooled))
    rhat = np.fmax(_rhat(bulk), _rhat(folded))  # folding can leave a two-valued element constant

    quantiles = order_statistics(rows, [int(tail * (rows.shape[1] - 1)) for tail in TAILS])
    low, high = (_ess(halves <= quantile[:, None, None]) for quantile in quantiles.T)

    scaled, _, scale = standardise(rows)
    ess_mean = _ess(_halves(scaled, chains))
    mcse = scaled.std(axis=1, ddof=1) / np.sqrt(ess_mean) * scale
    return np.stack([rhat, _ess(bulk), np.minimum(low, high), ess_mean, mcse])


def _halves(rows: np.ndarray, chains: int) -> np.ndarray:
    """(elements, 2 * chain, draw // 2): each chain cut in two, without an odd middle draw."""
    by_chain = rows.reshape(len(rows), chains, -1)
    half, odd = divmod(by_chain.shape[2], 2)
    if odd:
        by_chain = np.delete(by_chain, half, axis=2)
    return by_chain.reshape(len(rows), 2 * chains, half)


@functools.lru_cache(maxsize=2)
def _score_table(count: int) -> np.ndarray:
    """z = Phi^-1((rank - 3/8) / (count + 1/4)) at 2 (rank - 1), since ties have half ranks."""
    from statistics import NormalDist

    levels = (np.arange(count) / 2 + 5 / 8) / (count + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float, count)
    return np.concatenate([lower, -lower[-2::-1]])


def _bulk_and_folded_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores of the draws, and of their distances from the median."""
    middle = rows.shape[1] // 2
    codes = as_codes(rows)
    if codes is not None:
        twice_median = order_statistics(codes, [middle - 1, middle]).sum(axis=1, keepdims=True)
        return _counted_scores(codes), _counted_scores(np.abs(2 * codes - twice_median))
    starts = np.arange(len(rows))[:, None] * rows.shape[1]
    order = rows.argsort(axis=1) + starts
    ascending = rows.take(order)
    median = ascending[:, middle - 1, None] / 2 + ascending[:, middle, None] / 2
    distance = np.abs(ascending - median)
    distance[np.isnan(distance)] = 0  # an infinite median
    # The distances fall and then rise, and a stable sort merges two runs in linear time.
    folded_order = distance.argsort(axis=1, kind="stable") + starts
    folded = _sorted_scores(distance.take(folded_order), order.take(folded_order))
    return _sorted_scores(ascending, order), folded


def _counted_scores(codes: np.ndarray) -> np.ndarray:
    """The scores of small integers. Tied draws share the mean of their first and last ranks."""
    width = int(codes.max()) + 1
    counts = tally(codes, width)
    first_plus_last = 2 * counts.cumsum(axis=1) - counts - 1
    scores = _score_table(codes.shape[1]).take(first_plus_last, mode="clip")
    return scores.take(codes + np.arange(len(codes))[:, None] * width)


def _sorted_scores(ascending: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The scores of sorted rows, put back at the flat offsets that their values came from."""
    count = ascending.shape[1]
    table = _score_table(count)
    scores = np.empty(ascending.size)
    opens_run = np.ones(ascending.shape, bool)
    np.not_equal(ascending[:, 1:], ascending[:, :-1], out=opens_run[:, 1:])
    scores[origins] = table[::2]
    tied = ~opens_run.all(axis=1)
    if tied.any():
        firsts = np.flatnonzero(opens_run[tied])
        lengths = np.diff(firsts, append=tied.sum() * count)
        shared = table[2 * (firsts % count) + lengths - 1]
        scores[origins[tied].ravel()] = np.repeat(shared, lengths)
    return scores


def _centre(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviations from each chain's mean, exactly 0 in a constant chain, and the means' variance."""
    deviations = np.subtract(series, series[:, :, :1], dtype=np.float64)
    drift = deviations.mean(axis=2)
    deviations -= drift[:, :, None]
    means = series[:, :, 0] + drift
    return deviations, (means - means[:, :1]).var(axis=1, ddof=1)


def _rhat(series: np.ndarray) -> np.ndarray:
    # R-hat^2 = (n - 1) / n + var(chain means) / mean(chain variances)
    _, chains, n = series.shape
    deviations, between = _centre(series)
    within = np.einsum("ecd,ecd->e", deviations, deviations) / (chains * (n - 1))
    return np.sqrt((n - 1) / n + between / within)


def _ess(series: np.ndarray) -> np.ndarray:
    # rho_t = 1 - (W - mean autocovariance_t) / ((n - 1) / n W + var(chain means))
    # ESS = draws / tau, with tau at least 1 / log10(draws)
    count, chains, n = series.shape
    total = chains * n
    deviations, between = _centre(series)
    last_pair = max(0, (n - 3) // 2)
    ess = np.full(count, float(total))
    pending = np.flatnonzero(deviations.any(axis=(1, 2)) | (between != 0))
    # A few lags first, and all of them only for the elements whose sum has not ended by then.
    for pairs in (min(FIRST_PAIRS, last_pair + 1), last_pair + 1):
        if not len(pending):
            break
        chosen = deviations if len(pending) == count else deviations[pending]
        covariance = _autocovariance(chosen, 2 * pairs)
        variance = covariance[:, :1]
        rho = 1 - (variance * n / (n - 1) - covariance) / (variance + between[pending, None])
        rho[:, 0] = 1
        tau, has_ended = _autocorrelation_time(rho, last_pair)
        ess[pending] = total / np.maximum(tau, 1 / math.log10(total))
        pending = pending[~has_ended]
    return ess


def _autocorrelation_time(rho: np.ndarray, last_pair: int) -> tuple[np.ndarray, np.ndarray]:
    """tau for each row of autocorrelations, and whether its sum ended within these lags.

    tau = -1 + 2 sum_k P_k, where P_k = rho_2k + rho_2k+1 is kept while it is positive, and is made
    non-increasing (Geyer 1992). The next even lag is added once, as ArviZ does.
    """
    pair_sums = rho[:, 0::2] + rho[:, 1::2]
    ends_sum = ~(pair_sums > 0)
    ends_sum[:, last_pair:] = True
    end = ends_sum.argmax(axis=1)
    is_kept = np.arange(pair_sums.shape[1]) < end[:, None]
    monotone = np.minimum.accumulate(pair_sums, axis=1) * is_kept

    rows = np.arange(len(rho))
    next_even = rho[rows, 2 * end]
    next_even = np.where(pair_sums[rows, end] >= 0, next_even, next_even.clip(0))
    return -1 + 2 * monotone.sum(axis=1) + next_even, ends_sum.any(axis=1)


def _autocovariance(deviations: np.ndarray, lags: int) -> np.ndarray:
    """At lags 0..lags-1, averaged over chains: (elements, lags)."""
    _, chains, n = deviations.shape
    if lags <= MAX_DIRECT_LAGS:
        products = [np.vecdot(deviations[..., t:], deviations[..., : n - t]) for t in range(lags)]
        return np.stack(products, axis=1).sum(axis=2) / (chains * n)
    size = 1 << (2 * n - 1).bit_length()
    spectrum = np.fft.rfft(deviations, size)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    return np.fft.irfft(power, size)[:, :lags] / (chains * n)
