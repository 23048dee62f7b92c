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
