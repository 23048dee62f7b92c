"""Ordered categories: their tails, their labels and their cuts."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, value_of
from known_answers import grid_mean
from scipy import special, stats

import ppl
from ppl.passes.discontinuities import is_discontinuous
from ppl.plan.pruning import prune

CUTS = np.array([-1, 0.5, 2])
WORDS = {"y": ["low", "high", "mid", "high"]}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("link", "noise"), [("Logistic", stats.logistic), ("Probit", stats.norm)])
def test_far_tails_and_narrow_categories(link, noise, route):
    def masses(eta, cuts):
        return value_of(f"logpdf(Ordered{link}(eta, cuts), 1..4)", route, eta=eta, cuts=cuts)

    for side in (-1, 1):  # far to one side, each mass is a difference of the tails on the other
        tails = noise.logcdf(side * CUTS[::side] - 800)
        wanted = [tails[0], *(tails[1:] + np.log(-np.expm1(-np.diff(tails)))), 0]
        assert_close(masses(side * 800, CUTS), wanted[::side])
    assert_close(masses(3, [-1, 0, 1e-13])[2], noise.logpdf(-3) + np.log(1e-13))


@pytest.mark.parametrize(
    "law",
    [
        "OrderedLogistic(b, [0, 1])",
        "Mixture([0.9, 0.1], [OrderedProbit(b, [0, 1]), DiscreteUniform(1, 3)])",
        "rated(b)\ndef rated(b) = OrderedProbit(b, [0, 1])",
    ],
)
def test_labels_that_were_sorted_as_text_are_refused(law):
    with pytest.raises(ppl.Error, match="needs an order") as refusal:
        ppl.parse(f"data y[N]: Level\nb ~ Normal(0, 1)\ny ~ {law}").infer(WORDS)
    assert "enum Level = {high, low, mid}" in refusal.value.hint


def test_so_are_their_numbers():
    program = "data y[N]: Level, z[N] = y\nb ~ Normal(0, 1)\nz ~ OrderedProbit(b, [0, 1])"
    with pytest.raises(ppl.Error, match="needs an order"):
        ppl.parse(program).infer(WORDS)


@pytest.mark.parametrize("labels", [("low", "mid", "high"), ("0", "10", "50")])
def test_labels_in_a_declared_order_are_fitted_imputed_and_predicted(labels):
    program = f"enum Level = {{{', '.join(labels)}}}\ndata x[N], y[N]: Level\nb ~ Normal(0, 1)\n"
    model = ppl.parse(program + "y ~ OrderedLogistic(b * x, [0, 1])")
    fit = model.infer({"x": [1, 2, 1], "y": [labels[0], labels[2], None]}, seed=1)

    def log_density(b):
        return stats.norm.logpdf(b) + special.log_expit(-b) + special.log_expit(2 * b - 1)

    assert_means(fit, {"b": grid_mean(log_density, -8, 8)})
    lowest = grid_mean(log_density, -8, 8, lambda b: special.expit(-b))
    assert fit.prob(f'y[3] == "{labels[0]}"') == pytest.approx(lowest, abs=0.04)
    predicted = fit.predict({"x": [0, 1]})  # as many rows as cuts, which are not theirs
    assert predicted.prob(f'y[1] == "{labels[0]}"') == pytest.approx(0.5, abs=0.04)


def test_cuts_must_increase():
    with pytest.raises(ppl.Error, match=r"`cuts` of OrderedProbit .* increase, but 0.5 follows 1"):
        ppl.parse("y ~ OrderedProbit(0, [0, 1, 0.5])").simulate(seed=1)


def test_scales_of_different_lengths():
    program = "data n[2], cuts, y[2]\nfor i in 1..2:\n"
    program += "    p[i] = logpdf(OrderedProbit(0, cuts[i, 1..n[i]]), y[i])"
    inputs = {"n": [1, 2], "cuts": [[1], [1, 2]], "y": [2, 2]}
    found = ppl.parse(program).simulate(inputs, query=["p"], seed=1)["p"]
    assert_close(np.exp(found), [stats.norm.sf(1), stats.norm.sf(1) - stats.norm.sf(2)])


@pytest.mark.parametrize(
    "law",
    [
        "OrderedProbit(m[i], [0, 1])",
        "Truncated(Normal(m[i], 1), 0, 4)",
        "Censored(Gumbel(m[i], 1), upper=3)",
    ],
)
def test_a_change_of_formula_in_a_tail_is_not_taken_for_a_step(law):
    program = "data y = [1, 2, 3]\ns ~ HalfNormal(1)\nfor i in 1..3:\n"
    program += f"    m[i] ~ Normal(0, s)\n    y[i] ~ {law}"
    joint, _ = prune(ppl.parse(program).problem().bind().bound.branch())
    assert not is_discontinuous(joint)
