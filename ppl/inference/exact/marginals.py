"""Exact marginal distributions, one for each row, and their summaries."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from ppl.ir.ops import OPS
from ppl.variables import Marginals

LEVELS = np.array([0.05, 0.5, 0.95])


class NotExact(Exception):
    """Why there is no exact answer."""

    variable = ""  # the one that has no closed form, if that is the reason
    of_posterior = False  # true if the fault is known to lie there, and not in what is asked of it
    uncertified = False  # true if there was an answer, and the model as written refuted it


@dataclass(frozen=True, eq=False)
class Marginal:
    """shift + scale * X on each row, for X of a standard family. `family` may be "point"."""

    family: str
    shift: np.ndarray
    scale: np.ndarray
    a: Any = None
    b: Any = None

    @classmethod
    def point(cls, values: np.ndarray) -> Marginal:
        return cls("point", values, np.broadcast_to(0.0, len(values)))

    def take(self, rows: Any) -> Marginal:
        parts = (self.shift, self.scale, self.a, self.b)
        return Marginal(self.family, *(None if part is None else part[rows] for part in parts))  # type: ignore[arg-type]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        if self.family == "point":
            return self.shift, self.scale
        with np.errstate(all="ignore"):
            mean, variance = _STANDARD[self.family].moments(self.a, self.b)
            still = self.scale == 0
            return self.shift + np.where(still, 0, self.scale * mean), np.where(
                still, 0, self.scale**2 * variance
            )

    def cdf(self, x: Any, strict: bool = False) -> np.ndarray:
        sure = self.shift < x if strict else self.shift <= x
        if self.family == "point":
            return sure.astype(float)
        with np.errstate(all="ignore"):
            below = _STANDARD[self.family].cdf(self.a, self.b, (x - self.shift) / self.scale)
        return np.where(self.scale == 0, sure, np.where(self.scale > 0, below, 1 - below))

    def quantile(self, level: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            standard = _STANDARD[self.family].quantile
            either = np.where(self.scale > 0, standard(self.a, self.b, level), 0.0)
            if (self.scale < 0).any():
                either = np.where(self.scale < 0, standard(self.a, self.b, 1 - level), either)
            return self.shift + self.scale * either

    def form(self, row: int) -> str:
        a, b, shift, scale = (
            None if v is None else float(np.broadcast_to(v, len(self.shift))[row])
            for v in (self.a, self.b, self.shift, self.scale)
        )
        assert shift is not None and scale is not None
        parameters = _STANDARD[self.family].parameters(a, b, shift, scale) if scale else None
        return f"{self.family}({', '.join(f'{p:.6g}' for p in parameters)})" if parameters else ""


@dataclass(frozen=True)
class _Standard:
    moments: Callable[..., tuple[Any, Any]]
    cdf: Callable[..., Any]
    quantile: Callable[..., Any]
    parameters: Callable[..., Sequence[float] | None]


def _special(name: str, *arguments: Any) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(*arguments)


def _normal_cdf(x: np.ndarray) -> Any:
    return OPS["ndtr"].compute(x) if x.size < 200 else _special("ndtr", x)


_STANDARD = {
    "point": _Standard(lambda a, b: (0, 0), lambda a, b, x: x, lambda a, b, p: 0, lambda *_: None),
    "Normal": _Standard(
        lambda a, b: (0, 1),
        lambda a, b, x: _normal_cdf(x),
        lambda a, b, p: NormalDist().inv_cdf(p),
        lambda a, b, shift, scale: (shift, abs(scale)),
    ),
    "StudentT": _Standard(
        lambda a, b: (np.where(a > 1, 0, np.nan), np.where(a > 2, 1 / (1 - 2 / a), np.inf)),
        lambda a, b, x: _special("stdtr", a, x),
        lambda a, b, p: _special("stdtrit", a, p),
        lambda a, b, shift, scale: (a, shift, abs(scale)),
    ),
    "Beta": _Standard(
        lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
        lambda a, b, x: _special("betainc", a, b, np.clip(x, 0, 1)),
        lambda a, b, p: _special("betaincinv", a, b, p),
        lambda a, b, shift, scale: (a, b) if (shift, scale) == (0, 1) else None,
    ),
    "Gamma": _Standard(
        lambda a, b: (a / b, a / b**2),
        lambda a, b, x: _special("gammainc", a, b * np.maximum(x, 0)),
        lambda a, b, p: _special("gammaincinv", a, p) / b,
        lambda a, b, shift, scale: (a, b / scale) if shift == 0 < scale else None,
    ),
    "InverseGamma": _Standard(
        lambda a, b: (
            np.where(a > 1, b / (a - 1), np.inf),
            np.where(a > 2, (b / (a - 1)) ** 2 / (a - 2), np.inf),
        ),
        lambda a, b, x: _special("gammaincc", a, b / np.maximum(x, 0)),
        lambda a, b, p: b / _special("gammainccinv", a, p),
        lambda a, b, shift, scale: (a, b * scale) if shift == 0 < scale else None,
    ),
}

Mixture = list[tuple[np.ndarray, Marginal]]  # each part with its weight on every row


def summarise(parts: Mixture, values: range | None) -> Marginals:
    count, probabilities, forms = len(parts[0][0]), None, None
    moments = [(weight, *belief.moments()) for weight, belief in parts]

    def average(of: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """A part of weight zero may hold anything."""
        total = np.zeros(count)
        with np.errstate(invalid="ignore", over="ignore"):
            for weight, mean, variance in moments:
                np.add(total, weight * of(mean, variance), total, where=weight > 0)
        return total

    mean = average(lambda own, variance: own)
    within = average(lambda own, variance: variance)
    between = average(lambda own, variance: (own - mean) ** 2)
    sd = np.sqrt(np.where(within == np.inf, np.inf, within + between))
    if all(belief.family == "point" for _, belief in parts):
        quantiles = _discrete_quantiles(
            [weight for weight, _ in parts], [b.shift for _, b in parts]
        )
    else:
        used = np.array([weight > 0 for weight, _ in parts])
        quantiles = np.stack([_quantile(parts, used, level) for level in LEVELS], 1)
        if len(parts) == 1 and count <= 1000:
            forms = tuple(map(parts[0][1].form, range(count)))
    if values is not None:
        table = np.zeros((len(values), count))
        for weight, own, _ in moments:
            same = own.min() == own.max()
            slots = np.clip(
                np.nan_to_num(own[:1] if same else own) - values.start, 0, len(values) - 1
            ).astype(np.int64)
            table[slots[0] if same else (slots, np.arange(count))] += weight
        probabilities = table.T
    return Marginals(mean, sd, quantiles, probabilities, forms)


def lacks_moments(parts: Mixture, found: Marginals) -> np.ndarray:
    """The rows whose mean or sd is not finite, though no part's family has tails that heavy."""
    lacking = ~np.isfinite(found.mean) | ~np.isfinite(found.sd)
    for weight, belief in parts if lacking.any() else ():
        with np.errstate(all="ignore"):
            variance = _STANDARD[belief.family].moments(belief.a, belief.b)[1]
        lacking &= ~((weight > 0) & (belief.scale != 0) & (variance == np.inf))
    return lacking


def _discrete_quantiles(weights: Any, points: Any) -> np.ndarray:
    if not all((a <= b).all() for a, b in itertools.pairwise(points)):
        order = np.argsort(points, 0)
        weights, points = (np.take_along_axis(np.array(a), order, 0) for a in (weights, points))
    quantiles, below = np.tile(points[0], (len(LEVELS), 1)), np.zeros(len(points[0]))
    for weight, point in zip(weights, points[1:]):
        below += weight
        np.copyto(quantiles, point, where=below < LEVELS[:, None] - 1e-12)
    return quantiles.T


def _quantile(parts: Mixture, used: np.ndarray, level: float) -> np.ndarray:
    """A mixture's quantile lies between those of its parts."""
    own = np.array([belief.quantile(level) for _, belief in parts])
    low, high = np.where(used, own, np.inf).min(0), np.where(used, own, -np.inf).max(0)
    for _ in range(45 if (low < high).any() else 0):
        middle = (low + high) / 2
        reached = (
            sum(np.where(weight > 0, weight * belief.cdf(middle), 0) for weight, belief in parts)
            >= level
        )
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
