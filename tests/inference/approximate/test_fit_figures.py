"""The log likelihood and BIC that `map` reports, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl


def details(text, **data):
    return ppl.parse(text).infer(data, method="map", seed=1).details


def test_priors_blanks_and_predictions_do_not_count():
    text = "data y[N]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)\nnext ~ Normal(mu, 1)"
    found = details(text, y=[1, None, 2, 5])
    wanted = stats.norm.logpdf([1, 2, 5], 2).sum()
    assert found["log_likelihood"] == pytest.approx(wanted)
    assert found["bic"] == pytest.approx(math.log(3) - 2 * wanted)


def test_a_simplex_has_one_parameter_fewer_than_elements():
    found = details("data y[N]\np ~ Dirichlet(ones(3))\ny ~ Categorical(p)", y=[1, 1, 2, 3])
    wanted = np.log([0.5, 0.5, 0.25, 0.25]).sum()
    assert found["bic"] == pytest.approx(2 * math.log(4) - 2 * wanted)


def test_a_factor_is_likelihood_of_an_unknown_number_of_data():
    found = details("mu ~ Normal(0, 1)\nfactor -(mu - 2)^2 / 2")
    assert found["log_likelihood"] == pytest.approx(-0.5) and "bic" not in found


def test_the_table_of_many_fits_has_them():
    model = ppl.parse("data y[N]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)")
    data = {"y": [1, 0, 1, 1, 0, 0], "subject": list("aabbbb")}
    header, rows = model.infer_each(data, by="subject", method="map", seed=1).table()
    wanted = [math.log(n) + 2 * n * math.log(2) for n in (2, 4)]
    assert [row[header.index("bic")] for row in rows] == pytest.approx(wanted)


@pytest.mark.parametrize("method", ["map", "em"])
def test_the_level_of_a_spatial_field_neither_moves_the_mode_nor_counts(method):
    text = "data y[N]\ns ~ Gamma(5, 1)\nx[1..N] ~ ICAR([1, 2], [2, 3], s)\n"
    text += "y ~ Mixture([0.5, 0.5], [Normal(x, 0.001), Normal(x, 0.001)])"
    found = ppl.parse(text).infer({"y": [3, -1, -2, 0]}, method=method, seed=1)
    # The two edges give -17 / 2s^2 - 2 log s, and the prior 4 log s - s, so s^2 (s - 2) = 17.
    assert found.mean("s") ** 2 * (found.mean("s") - 2) == pytest.approx(17, 1e-4)
    wanted = 4 * stats.norm.logpdf(0, 0, 0.001)
    assert found.details["log_likelihood"] == pytest.approx(wanted, 1e-4)
    if method == "map":
        assert found.details["bic"] == pytest.approx(3 * math.log(4) - 2 * wanted, 1e-4)


def test_a_level_that_is_pinned_by_point_is_no_parameter():
    text = "data y[N]\nfor k in 1..N: b[k] ~ Point(0) if k == 1 else Normal(0, 1)\ny ~ Normal(b, 1)"
    found = details(text, y=[1, 2])
    assert found["bic"] == pytest.approx(math.log(2) - 4 * stats.norm.logpdf(1))
    assert found["log_density"] == pytest.approx(3 * stats.norm.logpdf(1))


def test_a_mass_is_never_weighed_against_a_density():
    text = "data y[N]\np ~ Beta(1, 1)\n"
    hurdle = "Mixture([p, 1 - p], [Point(0), Exponential(1)])"
    with pytest.raises(ppl.UsageError, match="a mass of `b` against a density"):
        details(f"{text}b ~ {hurdle}\ny ~ Normal(b, 1)", y=[0.1])
    for law in (hurdle, "Mixture([p, 1 - p], [Point(0.5), Poisson(9)])"):
        with pytest.raises(ppl.UsageError, match="a mass of `b`"):
            details(f"{text}b ~ {law}", y=[0.1])
    blank = ppl.parse(f"{text}y ~ {hurdle}").infer({"y": [0, 1, 2, None]}, method="map", seed=1)
    assert blank.mean("p") == pytest.approx(1 / 3)
