"""Mixtures of masses and densities: hurdles, spikes and slabs; and mixtures of ragged length."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, value_of
from scipy import stats
from scipy.stats import norm

import ppl

HURDLE = "Mixture([0.3, 0.7], [Point(0), Exponential(1)])"
SPIKE = "Mixture([0.3, 0.7], [Point(0.5), Normal(0, 1)])"
KEPT = 0.3 + 0.7 * norm.sf(0.5)
# A law, some values, the mass or density of each, and the CDF there.
LAWS = {
    HURDLE: ([-1, 0, 1], [0, 0.3, 0.7 / np.e], [0, 0.3, 1 - 0.7 / np.e]),
    SPIKE: ([0, 0.5], [0.7 * norm.pdf(0), 0.3], [0.35, 0.3 + 0.7 * norm.cdf(0.5)]),
    f"Censored({SPIKE}, upper=0.5)": ([0, 0.5, 1], [0.7 * norm.pdf(0), KEPT, 0], [0.35, 1, 1]),
    f"Censored({HURDLE}, upper=1)": ([0, 1], [0.3, 0.7 / np.e], [0.3, 1]),
    f"Truncated({SPIKE}, lower=0.5)": (
        [0, 0.5, 1],
        [0, 0.3 / KEPT, 0.7 * norm.pdf(1) / KEPT],
        [0, 0.3 / KEPT, 1 - 0.7 * norm.sf(1) / KEPT],
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("law", LAWS)
def test_scores(law, route):
    x, scores, below = LAWS[law]
    found = value_of(f"[exp(logpdf({law}, x)), cdf({law}, x)]", route, x=x)
    assert_close(found, [scores, below])


@pytest.mark.parametrize("law", LAWS)
def test_draws_and_predictions(law):
    x, _, below = LAWS[law]
    model = ppl.parse(f"data y[N]\ny ~ {law}\nquery y")
    fit = model.infer({"y": [x[1], None]}, seed=1)
    for draws in (fit["y[2]"].ravel(), fit.predict()["y[1]"].ravel()):
        assert_close(np.mean(draws[:, None] <= x, 0), below, atol=2.5 / np.sqrt(len(draws)))


def test_a_quantile_may_lie_on_a_mass():
    assert_close(value_of(f"quantile({HURDLE}, [0.1, 0.3, 0.65])", "folded"), [0, 0, np.log(2)])


SLAB = norm.pdf(3, 0, np.sqrt(5)) / (norm.pdf(3, 0, np.sqrt(5)) + norm.pdf(3))


@pytest.mark.parametrize(
    "prior",
    [
        "b ~ Mixture([0.5, 0.5], [Point(0), Normal(0, 2)])",
        "z ~ Bernoulli(0.5)\nb ~ Normal(0, 2 * z) if z else Point(0)",
    ],
)
def test_a_spike_and_slab_is_fitted_and_held_in_a_prediction(prior):
    program = f"data x[N], y[N]\n{prior}\ny ~ Normal(b * x, 1)\nis_zero = b == 0\nquery b, is_zero"
    fit = ppl.parse(program).infer({"x": [1], "y": [3]}, seed=1)
    assert_means(fit, {"b": SLAB * 2.4, "is_zero": 1 - SLAB})
    predicted = fit.predict({"x": [10, 0]})
    assert_close(predicted["b"], fit["b"])
    assert predicted.mean("y[1]") == pytest.approx(10 * fit["b"].mean(), abs=0.1)


def test_a_new_input_may_not_change_a_held_spike():
    program = "data w, x[N], y[N]\nb ~ Mixture([w, 1 - w], [Point(0), Normal(0, 2)])\n"
    fit = ppl.parse(program + "y ~ Normal(b * x, 1)").infer({"w": 0.5, "x": [1], "y": [3]}, seed=1)
    with pytest.raises(ppl.Error, match="changes the distribution of `b`"):
        fit.predict({"w": 0.9, "x": [1]})


def test_a_blank_cell_of_a_hurdle_that_explains_an_outcome():
    program = f"data x[N], y[N]\nx ~ {HURDLE}\ny ~ Normal(x, 1)\nis_zero = x[2] == 0"
    fit = ppl.parse(program).infer({"x": [0, None], "y": [0, 1]}, seed=1)
    positive = 0.7 * np.exp(-0.5) * 0.5  # the integral of exp(-x) phi(1 - x) over x > 0
    assert_means(fit, {"is_zero": 0.3 * norm.pdf(1) / (0.3 * norm.pdf(1) + positive)})
    predicted = fit.predict({"x": [0, 7, 0]})
    assert_close(predicted.mean("y"), [0, 7, 0], atol=0.1)


def test_an_observed_value_cannot_equal_an_unknown_point():
    program = "data y = 1\nm ~ Normal(0, 1)\ny ~ Mixture([0.5, 0.5], [Point(m), Normal(0, 1)])"
    with pytest.raises(ppl.Error, match="`x` of Point is an unknown real number"):
        ppl.parse(program).infer(seed=1)


ITEMS = {"n": [1, 3, 2], "item": [[0], [0, 1, 2.5], [4, -1]], "y": [0.1, 2, 0]}


def scores(law):
    program = f"data n[N], y[N], item\nfor i in 1..N: p[i] = exp(logpdf({law}, y[i]))"
    return ppl.parse(program).simulate(ITEMS, query=["p"], seed=1)["p"]


def test_a_mixture_whose_length_differs_by_row():
    law = "Mixture(ones(n[i]) / n[i], [Normal(item[i, j], 1) for j in 1..n[i]])"
    assert_close(scores(law), [norm.pdf(y, x).mean() for y, x in zip(ITEMS["y"], ITEMS["item"])])
    program = f"data n[N], y[N], item\nfor i in 1..N: y[i] ~ {law}"
    drawn = ppl.parse(program).simulate(ITEMS, n=2000, query=["y"], seed=1)["y"]
    for draws, items in zip(drawn.T, ITEMS["item"]):
        assert stats.kstest(draws, lambda y, x=items: norm.cdf(y[:, None], x).mean(1)).pvalue > 1e-6


def test_each_row_lists_its_own_components():
    found = scores("Mixture([0.5, 0.5], [Normal(j, 1) for j in 1..3 if j != i])")
    assert_close(found, norm.pdf(np.c_[ITEMS["y"]], [[2, 3], [1, 3], [1, 2]]).mean(1))


def test_a_row_may_have_no_components_where_its_branch_is_not_taken():
    others = "Mixture(ones(n[i] - 1) / (n[i] - 1), [Normal(item[i, j], 1) for j in 2..n[i]])"
    found = scores(f"{others} if n[i] > 1 else Normal(0, 1)")
    assert_close(found, [norm.pdf(0.1), norm.pdf(2, [1, 2.5]).mean(), norm.pdf(1)])


def test_a_race_does_not_repeat_a_runner_to_fill_a_short_row():
    found = scores("Race([Normal(0, 1) for j in 1..n[i]])")
    n, y = np.array(ITEMS["n"]), np.array(ITEMS["y"])
    assert_close(found, n * norm.pdf(y) * norm.sf(y) ** (n - 1))


def test_each_row_needs_a_weight_for_each_component():
    with pytest.raises(ppl.Error, match="3 weights for 1 distributions") as refusal:
        scores("Mixture(ones(3) / 3, [Normal(item[i, j], 1) for j in 1..n[i]])")
    assert "i = 1" in str(refusal.value)
