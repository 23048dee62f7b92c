"""Whether a Gaussian is a fair stand-in for the posterior, judged by importance weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ppl.inference.answer import Details
from ppl.inference.approximate.wide_draws import wide_draws
from ppl.inference.optimise.modes import Mode
from ppl.inference.smc.weights import MIN_ESS, Weights
from ppl.quick_dataclass import dataclass

MAX_SHIFT = 0.5  # of a mean under the weights, in standard deviations
MAX_SPREAD = 1.25  # a factor on an sd; a 90% interval then holds 81%
ALLOWED_ERRORS = 3  # Monte Carlo standard errors, beyond each of those
MAX_RIVAL_SHARE = 0.02  # of the mass, that other modes may hold
CLOSE = 0.1  # standard deviations, by which a mean or an sd may be off when k is high

LogDensity = Callable[[np.ndarray], np.ndarray]  # of the posterior, at rows of coordinates


def judge_gaussian(
    gaussian: Mode,
    z: np.ndarray,
    log_p: np.ndarray,
    weights: Weights,
    modes: Sequence[Mode],
    log_density: LogDensity,
    rng: np.random.Generator,
) -> tuple[str | None, Details]:
    """Its fault, if any, and the figures to report.

    `z` are its standardised draws, which have the log posterior `log_p` and these weights.
    """
    details = weights.details
    if weights.ess < MIN_ESS:
        return weights.fault, details
    moments = _measure(gaussian, z, log_p, log_density, rng)
    if weights.fault:
        if not moments.agree:
            return weights.fault, details
        details["note"] = "k is high but harmless, as wider draws find the same means and sds"
    return _rival_modes(modes) or moments.fault, details


@dataclass(frozen=True, eq=False)
class Moments:
    """The posterior's means and sds, on the scale where those of the answer are 0 and 1."""

    shifts: np.ndarray
    spreads: np.ndarray
    weights: Weights

    @property
    def agree(self) -> bool:
        """Whether the tail that a high Pareto k warns of is too light to move the moments.

        k is high for any tails wider than a Gaussian's, however little they hold.
        """
        gap = max(abs(self.shifts).max(), abs(self.spreads - 1).max())
        return bool(gap < CLOSE) and not self.weights.fault

    @property
    def fault(self) -> str | None:
        if self.weights.ess < MIN_ESS:
            return self.weights.fault
        mean_error = 1 / math.sqrt(self.weights.ess)
        log_sd_error = mean_error / math.sqrt(2)
        shift = abs(self.shifts).max()
        if shift > MAX_SHIFT + ALLOWED_ERRORS * mean_error:
            return f"importance weights move a mean by {shift:.1f} standard deviations"
        spread = self.spreads[np.maximum(self.spreads, 1 / self.spreads).argmax()]
        if abs(math.log(spread)) > math.log(MAX_SPREAD) + ALLOWED_ERRORS * log_sd_error:
            return f"importance weights multiply a standard deviation by {spread:.1f}"
        return None


def _measure(
    gaussian: Mode,
    z: np.ndarray,
    log_p: np.ndarray,
    log_density: LogDensity,
    rng: np.random.Generator,
) -> Moments:
    """From the Gaussian's own draws, and wider ones."""
    wide = wide_draws(z, gaussian.factor, rng)
    offsets = gaussian.offsets(np.concatenate([z, wide.z]))
    own_offsets, wide_offsets = np.split(offsets, [len(z)])
    wide_log_p = log_density(gaussian.centre + wide_offsets)
    weights = Weights(np.append(log_p, wide_log_p) - wide.log_proposal)
    reported = own_offsets[log_p > -np.inf]
    scaled = (offsets - reported.mean(0)) / reported.std(0)
    shifts = np.average(scaled, 0, weights.relative)
    spreads = np.sqrt(np.average(np.square(scaled - shifts), 0, weights.relative))
    return Moments(shifts, spreads, weights)


def _rival_modes(modes: Sequence[Mode]) -> str | None:
    """Weights cannot see a mode that no draw comes near."""
    odds = sum(math.exp(mode.log_mass - modes[0].log_mass) for mode in modes[1:])
    share = odds / (1 + odds)
    if share > MAX_RIVAL_SHARE:
        return f"other modes hold about {share:.0%} of the posterior"
    return None
