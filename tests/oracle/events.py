"""Distributions are compared by the chances of events, which have a standard error however heavy
the tails."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

MAX_ERRORS = 5.0  # standard errors
BATCHES = 32
LEVELS = (0.1, 0.5, 0.9)


class Events:
    """Each quantity below its quantiles, and neighbouring quantities both below their medians."""

    def __init__(
        self, names: Sequence[str], columns: np.ndarray, weights: np.ndarray, joint: bool = True
    ) -> None:
        weights = np.broadcast_to(weights, columns.shape)
        cuts = np.quantile(columns, LEVELS, 1, weights=weights, method="inverted_cdf")
        self.cuts, self.joint = cuts + 1e-7 * (1 + abs(cuts)), joint  # rounding must break no tie
        self.names = [f"{n} <= {cut:.6g}" for row in cuts for n, cut in zip(names, row)]
        self.names += [f"{a} and {b} are both low" for a, b in itertools.pairwise(names)] * joint

    def of(self, columns: np.ndarray) -> np.ndarray:
        """For each event and draw, whether it holds."""
        below = columns <= self.cuts[..., None]
        both = [below[1, :-1] & below[1, 1:]] * self.joint
        return 1.0 * np.concatenate([*below, *both])

    def faults(self, found: np.ndarray, chances: np.ndarray, variance: np.ndarray) -> Iterator[str]:
        errors = abs(found - chances) / np.sqrt(variance)
        if errors[worst := int(errors.argmax())] > MAX_ERRORS:
            yield (
                f"P({self.names[worst]}) is {found[worst]:.3f}, not {chances[worst]:.3f}: "
                f"{errors[worst]:.1f} standard errors"
            )


def variance_of_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, by batch means, which allow for a chain's autocorrelation."""
    batches = values.reshape(*values.shape[:-1], BATCHES, -1).mean(-1)
    return batches.var(-1, ddof=1) / BATCHES


def variance_of_chance(held: np.ndarray, rival: np.ndarray, effective: float) -> np.ndarray:
    """Never less than that of independent draws, at the chance found or at the rival one."""
    found, size = held.mean(1), min(held.shape[1], effective)
    widest = np.maximum(found * (1 - found), rival * (1 - rival))
    return np.maximum(variance_of_mean(held), (widest + 1 / size) / size)


def sample_faults(
    names: Sequence[str],
    found: np.ndarray,
    expected: np.ndarray,
    effective: float = np.inf,
    joint: bool = True,
) -> Iterator[str]:
    """Two sets of draws of the same quantities, a row for each quantity."""
    events = Events(names, expected, np.ones(1), joint)
    first, second = events.of(found), events.of(expected)
    variance = variance_of_chance(first, second.mean(1), effective)
    variance += variance_of_chance(second, first.mean(1), effective)
    return events.faults(first.mean(1), second.mean(1), variance)
