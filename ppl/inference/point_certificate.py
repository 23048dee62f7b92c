"""The certificate, for methods that hold points and not chains. Each check raises Uncertified."""

from __future__ import annotations

import math

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Settings
from ppl.inference.certificate import CERTIFYING, AsWritten, Uncertified
from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.plan_certificate import PlanCertificate
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.rewrite_certificate import certify_rewrites
from ppl.native.library import Chain
from ppl.plan.simplification import as_written, simplified

CHECKED_POINTS = 2  # besides those with extreme scales
MAX_SEARCHED_POINTS = 2000  # for the extreme ones


def _chain(state: np.ndarray, settings: Settings) -> Chain:
    return Chain(state, settings.streams(CERTIFYING, 1)[0])


def _evenly_spaced(points: np.ndarray, count: int) -> np.ndarray:
    return points[:: math.ceil(len(points) / count)]


def certify(sampler: Sampler, cells: np.ndarray, points: np.ndarray) -> None:
    """A plan, at some of the points that its answer is made of: rows of values of the cells."""
    certify_rewrites(sampler.plan, sampler.settings)
    certificate = PlanCertificate(sampler)
    chain = _chain(sampler.chains[0].state, sampler.settings)
    for point in _evenly_spaced(points, CHECKED_POINTS):
        chain.state[cells] = point
        certificate.check([chain])
    if sampler.plan.integrated is not None:
        searched = _evenly_spaced(points, MAX_SEARCHED_POINTS)
        _, states = replay(sampler.constrain, chain, cells, searched, sampler.state_cells)
        certificate.check_extremes(states[None])


def certify_sums(bound: Bound, settings: Settings, cells: np.ndarray, points: np.ndarray) -> None:
    """For a method whose only rule is the sums of data, at values of all its random cells."""
    joint = simplified(bound, settings.off).joint
    with_sums = AsWritten(joint)
    written = AsWritten(as_written(bound, settings.off).joint)
    chain = _chain(joint.cells.state(), settings)
    for point in _evenly_spaced(points, CHECKED_POINTS):
        chain.state[cells] = point
        claimed = with_sums(chain)
        if not np.isfinite(claimed):
            continue
        gap = written(chain) - claimed
        if not written.allows(gap, chain):
            raise Uncertified("sums", cells, gap)
