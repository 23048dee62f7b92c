"""The evidence from draws of the posterior, by bridge sampling (Meng and Wong 1996).

A mixture of Gaussians q is fitted to the first half of each chain. The second half, and draws of q,
then give the ratio of the normalising constants of q and of the plan's density. The estimate counts
the regions that the draws visit, and no others.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose
from ppl.errors import UsageError
from ppl.inference.answer import Draws, Settings
from ppl.inference.approximate.gaussian_fit import smooth_plan
from ppl.inference.certificate import Uncertified
from ppl.inference.generated_quantities import complete
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.point_certificate import certify
from ppl.inference.smc.prior_proposal import orderings
from ppl.inference.smc.weights import WORKERS, Workers
from ppl.plan.plan import Plan

MAX_DRAWS, MIN_DRAWS = 8000, 200
DRAWS_PER_COORDINATE = 10  # that each Gaussian needs
COMPONENTS = (1, 3, 8)  # tried in turn
EM_ROUNDS = 20
RIDGE = 1e-9  # on a component's variances, where those of all the draws are 1
WANTED_ERROR, WORST_ERROR = 0.03, 0.1  # of the log evidence


@dataclass(frozen=True)
class Estimate:
    log_evidence: float
    error: float


def bridged(bound: Bound, draws: Draws, settings: Settings) -> Estimate | None:
    """None if the model does not suit the method, or if no proposal overlaps the draws enough."""
    draws = draws.every(math.ceil(math.prod(draws.values.shape[:2]) / MAX_DRAWS))
    found = []
    with contextlib.suppress(UsageError, Uncertified, np.linalg.LinAlgError):
        for plan in _plans(bound, settings.off):
            for estimate in _estimates(plan, draws, settings):
                if estimate.error <= WANTED_ERROR:
                    return estimate
                if estimate.error <= WORST_ERROR:
                    found.append(estimate)
    return min(found, key=lambda estimate: estimate.error, default=None)


def _plans(bound: Bound, off: frozenset[str]) -> Iterator[Plan]:
    """Those whose density integrates to the evidence, over the space that the draws cover.

    An ordered prior lacks its constant, an angle's draws lack their radius, and relabelled draws
    cover one order of many.
    """
    plan = smooth_plan(bound, "nuts", off)
    relabelled = plan.labelling is not None and plan.labelling.exchangeable
    if relabelled or orderings(bound) or any(c.random.geometry == "circle" for c in plan.block):
        return
    yield plan
    if any(transform.centring is not None for transform in plan.block):
        yield smooth_plan(bound, "nuts", off | {"non_centre"})


def _estimates(plan: Plan, draws: Draws, settings: Settings) -> Iterator[Estimate]:
    """By ever richer proposals."""
    (chains, count, _), size = draws.values.shape, len(plan.coordinates)
    most = chains * (count // 2) // (DRAWS_PER_COORDINATE * size)
    if not most or chains * count < MIN_DRAWS:
        return
    sampler = Sampler(plan, replace(settings, chains=WORKERS))
    workers, rng = Workers(sampler.chains, settings.threads), sampler.chains[0].rng
    cells, back, density = sampler.state_cells, sampler.unconstrain, sampler.gradient
    values = complete(plan.bound, draws, [cells], settings)[0].reshape(chains * count, -1)
    points = workers.replay(back, back.work, cells, values, sampler.coordinates)[1]
    if not np.isfinite(points).all():
        return
    fitted, held = (
        half.reshape(-1, size)
        for half in np.split(points.reshape(chains, count, size), [count // 2], 1)
    )
    certify(sampler, sampler.coordinates, held)

    def log_density(at: np.ndarray) -> np.ndarray:
        return workers.replay(density, density.work, sampler.coordinates, at)[0]

    if not np.isfinite(heights := log_density(held)).all():
        return
    for components in (number for number in COMPONENTS if number <= most):
        proposal = _Mixture.fitted(fitted, components, rng)
        proposed = proposal.draw(2 * len(held), rng)
        at_draws = heights - proposal.log_density(held)
        at_proposed = log_density(proposed) - proposal.log_density(proposed)
        yield Estimate(*bridge(at_draws.reshape(chains, -1), at_proposed[None]))


@dataclass(frozen=True, eq=False)
class _Mixture:
    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray  # each covariance = factor @ factor.T, with a lower triangular factor

    @classmethod
    def fitted(cls, points: np.ndarray, components: int, rng: np.random.Generator) -> _Mixture:
        """By EM, in coordinates that make the points' covariance the identity."""
        centre, size = points.mean(0), points.shape[1]
        factor = np.asarray(np.linalg.qr(points - centre, "r")).T / math.sqrt(len(points))
        white = (points - centre) @ np.linalg.inv(factor).T
        memberships = _scattered_groups(white, components, rng)
        for _ in range(EM_ROUNDS if components > 1 else 1):
            memberships = memberships[memberships.sum(1) > 2 * size]
            weights = memberships / memberships.sum(1, keepdims=True)
            centres = weights @ white
            spreads = [(w * (white - c).T) @ (white - c) for w, c in zip(weights, centres)]
            factors = np.linalg.cholesky(np.array(spreads) + RIDGE * np.eye(size))
            found = cls(memberships.sum(1) / memberships.sum(), centres, factors)
            logs = found._log_parts(white)
            memberships = np.exp(logs - np.logaddexp.reduce(logs))
        return cls(found.shares, centre + found.centres @ factor.T, factor @ found.factors)

    def _log_parts(self, points: np.ndarray) -> np.ndarray:
        z = (points - self.centres[:, None]) @ np.linalg.inv(self.factors).transpose(0, 2, 1)
        peaks = np.log(self.shares) - np.linalg.slogdet(self.factors)[1]
        return peaks[:, None] - (np.square(z).sum(2) + z.shape[2] * math.log(2 * math.pi)) / 2

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._log_parts(points))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        parts = [
            centre + rng.standard_normal((number, len(centre))) @ factor.T
            for number, centre, factor in zip(
                rng.multinomial(count, self.shares), self.centres, self.factors
            )
        ]
        return rng.permutation(np.concatenate(parts))


def _scattered_groups(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A row of memberships for each of some seeds, which are drawn as in k-means++."""
    distances: list[np.ndarray] = []
    for _ in range(count):
        odds = np.min(distances, 0) + RIDGE if distances else np.ones(len(points))
        distances.append(np.square(points - rng.choice(points, p=odds / odds.sum())).sum(1))
    return (np.argmin(distances, 0) == np.arange(count)[:, None]).astype(float)


@np.errstate(all="ignore")
def bridge(at_first: np.ndarray, at_second: np.ndarray) -> tuple[float, float]:
    """log Z_1 / Z_2 and its standard error, from l = log p_1 - log p_2 at chains of draws of each.

    The estimate c solves mean_2 sigmoid(l - c) = mean_1 sigmoid(c - l): each side is the overlap of
    the two distributions.
    """

    def overlaps(c: float) -> list[np.ndarray]:
        return [1 / (1 + np.exp(c - at_second)), 1 / (1 + np.exp(at_first - c))]

    high = max(at_first.max(), at_second.max())
    low = at_first.min() - math.log(at_second.size) - 1  # an overlap below that is never measured
    for _ in range(60):
        middle = (low + high) / 2
        left, right = overlaps(middle)
        low, high = (middle, high) if left.mean() > right.mean() else (low, middle)
    variance = 0.0
    for shares in overlaps(low):
        ess = np.fmin(diagnose(shares[:, :, None]).ess_mean[0], shares.size)
        variance += shares.var() / shares.mean() ** 2 / ess
    return float(low), math.sqrt(variance)
