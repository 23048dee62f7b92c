"""The tails of the skewed families, and the elements of a multivariate t given each other."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, value_of
from scipy import special, stats

import ppl

S = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])


@pytest.mark.parametrize("route", ROUTES)
def test_the_tails_beyond_a_censoring_bound(route):
    def above(law, x):
        return value_of(f"logpdf(Censored({law}, upper=x), x)", "folded", x=x)

    assert_close(above("Gumbel(0, 1)", [39, 41, 900]), [-39, -41, -900])
    z = np.array([0.3, 8, 200])  # at a skew of 1, the CDF is Phi(z)^2
    assert_close(above("SkewNormal(0, 1, -1)", z), 2 * special.log_ndtr(-z))
    kept = value_of("logmass(Truncated(SkewNormal(0, 1, 1), lower=z))", route, z=z)
    assert_close(kept, special.log_ndtr(-z) + np.log1p(special.ndtr(z)))


def test_a_missing_element_of_a_multivariate_t_follows_the_others():
    model = ppl.parse("data S, y[2, 3]\nfor i in 1..2: y[i] ~ MvStudentT(7, zeros(3), S)")
    fit = model.infer({"S": S, "y": [[None, 3, -1], [2, -4, None]]}, seed=1)
    first = S[0, 1:] @ np.linalg.solve(S[1:, 1:], [3, -1])
    last = S[2, :2] @ np.linalg.solve(S[:2, :2], [2, -4])
    assert_means(fit, {"y[1,1]": first, "y[2,3]": last})
    distance = [2, -4] @ np.linalg.solve(S[:2, :2], [2, -4])
    variance = (7 + distance) / (7 + 2 - 2) / np.linalg.inv(S)[2, 2]
    assert fit.sd("y[2, 3]") == pytest.approx(np.sqrt(variance), rel=0.1)


def test_each_observed_vector_has_the_joint_density():
    y = np.random.default_rng(1).normal(size=(4, 3)) * [[1], [1], [30], [1e8]]
    program = "data S, y[4, 3]\nfor i in 1..4: p[i] = logpdf(MvStudentT(i, i * ones(3), S), y[i])"
    found = ppl.parse(program).simulate({"S": S, "y": y}, query=["p"], seed=1)["p"]
    wanted = [stats.multivariate_t([i] * 3, S, i).logpdf(y[i - 1]) for i in range(1, 5)]
    assert_close(found, wanted)
