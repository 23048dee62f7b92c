"""The conjugate update, and the numeric laws that it gives, against SciPy."""

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import stats

import ppl
from ppl.distributions.conjugacy import BETA, DIRICHLET, GAMMA, INVERSE_GAMMA, NORMAL
from ppl.distributions.numeric import LawTable, NumericBeta, NumericGamma

# The coefficients of a family's statistics, and the law whose log density has them.
UPDATES = {
    "Normal": (NORMAL, [0.75, -0.125], stats.norm(3, 2)),
    "Gamma": (GAMMA, [2.5, -2], stats.gamma(3.5, scale=0.5)),
    "InverseGamma": (INVERSE_GAMMA, [-4.5, -2], stats.invgamma(3.5, scale=2)),
    "Beta": (BETA, [1.5, -0.5], stats.beta(2.5, 0.5)),
}
LEVELS = np.array([0.01, 0.5, 0.9])


def updated(name):
    family, coefficients, reference = UPDATES[name]
    return family, family.posterior([np.full(3, float(c)) for c in coefficients]), reference


@pytest.mark.parametrize("name", UPDATES)
def test_moments_and_quantiles(name):
    _, law, reference = updated(name)
    assert law.name == name and law.is_proper().all()
    assert_close(np.array(law.moments())[:, 0], reference.stats())
    assert_close(law.quantile(LEVELS), reference.ppf(LEVELS))
    assert_close(law.cdf(reference.ppf(LEVELS)), LEVELS)


@pytest.mark.parametrize("name", ["Gamma", "InverseGamma", "Beta"])
def test_density_and_draws(name):
    family, law, reference = updated(name)
    x = reference.ppf(LEVELS)
    assert_close(family.log_density(law, x), reference.logpdf(x))
    draws = law.draws(2000, np.random.default_rng(1)).ravel()
    assert stats.kstest(draws, reference.cdf).pvalue > 1e-6


def test_the_rows_of_a_dirichlet_share_its_density():
    alpha = np.array([[2, 0.5, 3], [1, 4, 2.0]])
    x = np.array([0.2, 0.3, 0.5])
    law = DIRICHLET.posterior([alpha.ravel() - 1], width=3)
    shares = DIRICHLET.log_density(law, np.tile(x, 2)).reshape(2, 3)
    assert_close(shares.sum(1), [stats.dirichlet(row).logpdf(x) for row in alpha])
    variances = np.ravel([stats.dirichlet(row).var() for row in alpha])
    assert_close(law.marginals().moments()[1], variances)


def test_an_improper_posterior_is_seen():
    law = GAMMA.posterior([np.array([0, -1, 0, np.nan]), np.array([-1, -1, 0, -1])])
    assert law.is_proper().tolist() == [True, False, False, False]


def test_a_table_gives_a_law_only_for_rows_of_one_family():
    table = LawTable(4)
    table.put(np.array([0, 2]), NumericBeta(np.array([1, 2]), np.array([3, 4])))
    table.put(np.array([1]), NumericGamma(np.array([5]), np.array([6])))
    assert_close(table.at(np.array([2, 0])).parameters, [[2, 1], [4, 3]])
    assert table.at(np.array([0, 1])) is None
    assert table.at(np.array([3])) is None


def test_a_dirichlet_of_one_element_is_certain():
    posterior = ppl.parse("p ~ Dirichlet([2])\nhigh = p[1] > 0.5").infer(method="exact")
    assert posterior.mean("high") == 1
    assert "Beta" not in str(posterior)
    assert not any(v != v for v in posterior.to_dict()["variables"]["p[1]"].values())
    assert NumericBeta(2.0, 0.0).quantile(0.05) == 1
