"""How far to non-centre each element of a hierarchy, measured in warm-up (see
`plan.coordinates`)."""

from __future__ import annotations

import numpy as np

from ppl.distributions.transforms import Transform
from ppl.inference.mcmc.nuts_move import Nuts


class Centring:
    def __init__(self, nuts: Nuts, transform: Transform) -> None:
        assert transform.centring is not None
        self.nuts, self.own = nuts, transform.coordinates - nuts.sampler.first
        self.weights, self.shifts, locations, scales = transform.centring
        self.watched = np.concatenate([transform.random.target, locations, scales])

    def retune(self, gradients: np.ndarray, watched: np.ndarray) -> bool:
        """The standardised gradient has variance 1 + L scale^2, which is 1 / w. True if w
        changed."""
        sampler, (x, location, scale) = self.nuts.sampler, np.split(watched, 3, 1)
        old = sampler.chains[0].state[self.weights]
        with np.errstate(all="ignore"):
            standardised, logs = gradients[:, self.own] * scale ** (1 - old), np.log(scale)
            weight = np.nan_to_num(1 / np.mean(standardised**2, 0), nan=1)
            # Where the scale may come near zero, only the fully non-centred form has no funnel.
            full = weight > np.where(logs.std(0) > 0.4, 0.05 if self.nuts.careful else 0.25, 0.7)
        if len(weight) > 1 and self.weights[0] == self.weights[-1]:
            weight, full = 0 * weight, np.full(len(weight), np.median(weight) > 0.3)
        weight = np.where(full, 1.0, weight)
        if np.abs(weight - old).mean() < 0.08 or not np.isfinite(logs).all():
            return False
        for chain in sampler.chains:
            sampler.constrain(chain)
            chain.state[self.weights] = weight
            chain.state[self.shifts] = np.where(full, 0, x.mean(0) - weight * location.mean(0))
            sampler.unconstrain(chain)
        scales = self.nuts.scale.copy()
        scales[self.own] *= np.exp((old - weight) * logs.mean(0))
        self.nuts.set_metric(scales)
        self.nuts.forget()
        return True
