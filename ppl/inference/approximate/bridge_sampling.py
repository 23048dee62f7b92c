"""The evidence from draws of the posterior, by bridge sampling (Meng and Wong 1996).

A mixture of Gaussians q is fitted to the first half of each chain. The second half, and draws of q,
then give the ratio of the normalising constants of q and of the plan's density. The estimate counts
the regions that the draws visit, and no others.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.diagnostics.convergence import diagnose
from ppl.errors import UsageError
from ppl.inference.answer import Draws, Settings
from ppl.inference.approximate.gaussian_fit import smooth_plan
from ppl.inference.approximate.gaussian_mixture import GaussianMixture
from ppl.inference.certificate import Uncertified
from ppl.inference.generated_quantities import complete
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.methods import Method
from ppl.inference.point_certificate import certify
from ppl.inference.smc.prior_proposal import orderings
from ppl.inference.workers import WORKERS, Workers
from ppl.ir.geometry import Geometry
from ppl.plan.plan import Plan
from ppl.quick_dataclass import dataclass

MAX_DRAWS = 8000  # each costs two densities, and more would hardly lower the error
MIN_DRAWS = 200  # fewer give no trustworthy error
DRAWS_PER_COORDINATE = 10  # that each Gaussian needs
COMPONENTS = (1, 3, 8)  # tried in turn
TARGET_ERROR = 0.03  # of the log evidence, at which no richer proposal is tried
MAX_ERROR = 0.1  # a larger one shows too little overlap for the error itself to be trusted
BISECTIONS = 60  # reach the precision of a double


@dataclass(frozen=True)
class Estimate:
    log_evidence: float
    error: float


def bridged(bound: Bound, draws: Draws, settings: Settings) -> Estimate | None:
    """None if the model does not suit the method, or if no proposal overlaps the draws enough."""
    draws = draws.at_most(MAX_DRAWS)
    usable = []
    with contextlib.suppress(UsageError, Uncertified, np.linalg.LinAlgError):
        for plan in _plans(bound, settings.off):
            for estimate in _estimates(plan, draws, settings):
                if estimate.error <= TARGET_ERROR:
                    return estimate
                if estimate.error <= MAX_ERROR:
                    usable.append(estimate)
    return min(usable, key=lambda estimate: estimate.error, default=None)


def _plans(bound: Bound, off: frozenset[str]) -> Iterator[Plan]:
    """Those whose density integrates to the evidence, over the space that the draws cover.

    An ordered prior lacks its constant, an angle's draws lack their radius, and relabelled draws
    cover one order of many.
    """
    plan = smooth_plan(bound, Method.NUTS, off)
    is_relabelled = plan.labelling is not None and plan.labelling.exchangeable
    has_angles = any(transform.random.geometry == Geometry.CIRCLE for transform in plan.block)
    if is_relabelled or has_angles or orderings(bound):
        return
    yield plan
    if any(transform.centring is not None for transform in plan.block):
        yield smooth_plan(bound, Method.NUTS, off | {"non_centre"})


def _estimates(plan: Plan, draws: Draws, settings: Settings) -> Iterator[Estimate]:
    """By ever richer proposals."""
    chains, count, _ = draws.values.shape
    size = len(plan.coordinates)
    half = count // 2
    max_components = chains * half // (DRAWS_PER_COORDINATE * size)
    if not max_components or chains * count < MIN_DRAWS:
        return
    sampler = Sampler(plan, replace(settings, chains=WORKERS))
    workers = Workers(sampler.chains, settings.threads)
    rng = sampler.chains[0].rng
    cells = sampler.state_cells
    values = complete(plan.bound, draws, [cells], settings)[0].reshape(chains * count, -1)
    points = workers.outputs(sampler.unconstrain, cells, values, sampler.coordinates)
    if not np.isfinite(points).all():
        return
    by_chain = points.reshape(chains, count, size)
    training = by_chain[:, :half].reshape(-1, size)
    held_out = by_chain[:, half:].reshape(-1, size)
    certify(sampler, sampler.coordinates, held_out)

    def log_density(at: np.ndarray) -> np.ndarray:
        return workers.log_densities(sampler.gradient, sampler.coordinates, at)

    held_out_log_p = log_density(held_out)
    if not np.isfinite(held_out_log_p).all():
        return
    for components in COMPONENTS:
        if components > max_components:
            return
        proposal = GaussianMixture.fitted(training, components, rng)
        proposed = proposal.draw(2 * len(held_out), rng)
        at_draws = held_out_log_p - proposal.log_density(held_out)
        at_proposed = log_density(proposed) - proposal.log_density(proposed)
        yield Estimate(*bridge(at_draws.reshape(chains, -1), at_proposed[None]))


@np.errstate(all="ignore")
def bridge(at_first: np.ndarray, at_second: np.ndarray) -> tuple[float, float]:
    """log Z_1 / Z_2 and its standard error, from l = log p_1 - log p_2 at chains of draws of each.

    The estimate c solves mean_2 sigmoid(l - c) = mean_1 sigmoid(c - l): each side is the overlap of
    the two distributions. Its variance is the sum of the two means' relative variances.
    """

    def overlaps(c: float) -> tuple[np.ndarray, np.ndarray]:
        return 1 / (1 + np.exp(c - at_second)), 1 / (1 + np.exp(at_first - c))

    high = max(at_first.max(), at_second.max())
    low = at_first.min() - math.log(at_second.size) - 1  # an overlap below that is never measured
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        left, right = overlaps(middle)
        if left.mean() > right.mean():
            low = middle
        else:
            high = middle
    variance = 0.0
    for terms in overlaps(low):
        ess = np.fmin(diagnose(terms[:, :, None]).ess_mean[0], terms.size)
        variance += terms.var() / terms.mean() ** 2 / ess
    return float(low), math.sqrt(variance)
