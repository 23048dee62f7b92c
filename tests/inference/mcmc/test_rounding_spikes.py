"""A component that shrinks onto tied values: set aside if rounding alone made the ties."""

import numpy as np
import pytest

import ppl
from ppl.inference.mcmc.missed_mass.far_starts import FarStarts
from ppl.inference.mcmc.missed_mass.rounding_spikes import RoundingSpikes

MIXTURE = ppl.parse("""
data y[N]
mu[1..2] ~ Normal([-2, 2], 3)
sigma[1..2] ~ HalfNormal(2)
for i in 1..N: y[i] ~ Mixture([0.5, 0.5], [Normal(mu[k], sigma[k]) for k in 1..2])
""")
CLUSTERS = np.random.default_rng(1).normal([[-3], [3]], 0.7, (2, 80)).ravel()


@pytest.fixture
def a_probe_in_the_spike(monkeypatch):
    """Its first component sits on the value -3, with a scale of 1e-14."""

    def candidates(self, earlier_points):
        return self.probes.from_points([np.array([-3, 0.5, np.log(1e-14), 1.1])])

    monkeypatch.setattr(FarStarts, "candidates", candidates)


def test_ties_from_rounding_make_no_region(a_probe_in_the_spike):
    y = np.append(CLUSTERS.round(1), [-3] * 8)
    posterior = MIXTURE.infer({"y": y}, seed=1)
    assert posterior.converged
    assert posterior["sigma"].min() > 0.3


def test_ties_among_precise_values_are_flagged(a_probe_in_the_spike):
    y = np.append(CLUSTERS, [-3] * 30)
    assert not MIXTURE.infer({"y": y}, seed=1).converged


def test_a_low_region_of_ordinary_widths_is_no_spike(monkeypatch):
    verdicts = []

    def candidates(self, earlier_points):
        verdicts.append(RoundingSpikes(self.reference).contain(np.array([-30, 30, 1.0, 1.0])))
        return []

    monkeypatch.setattr(FarStarts, "candidates", candidates)
    MIXTURE.infer({"y": CLUSTERS.round(1)}, seed=1)
    assert verdicts == [False]
