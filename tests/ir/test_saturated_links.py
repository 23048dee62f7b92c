"""A link of data that rounds to 1 stays a node, so that its complement keeps its digits."""

import numpy as np
import pytest
from scipy import special

import ppl
from ppl.ir.expr import cell, data, make
from ppl.ir.interpreter import evaluate
from ppl.ir.maths import log, select

LINKS = {"ndtr": (special.ndtr, 6.0), "sigmoid": (special.expit, 20.0)}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("chosen", [0.0, 1.0])
def test_a_choice_between_saturated_links_builds_with_a_stable_log(link, chosen):
    function, x = LINKS[link]
    p = make(link, data(x))
    mass = select(cell(0, (0, 1, True)), p, 1 - p)
    wanted = np.log1p(-function(-x)) if chosen else np.log(function(-x))
    assert evaluate(log(mass), np.array([chosen]), 1) == pytest.approx([wanted], rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("y ~ Bernoulli(Phi(6))", special.ndtr(6)),
        ("y ~ Bernoulli(sigmoid(20))", special.expit(20)),
        ("data x[2] = [1, 6]\np = Phi(x)\ny ~ Bernoulli(p)", special.ndtr([1, 6])),
        ("y ~ Categorical([Phi(6), 1 - Phi(6)])", 1 + special.ndtr(-6)),
    ],
)
def test_an_unknown_whose_probability_is_saturated(text, mean):
    assert ppl.parse(text).infer().mean("y") == pytest.approx(mean, abs=1e-12)


# The log odds of h are c itself: log N(c; 1/2, 1) - log N(c; -1/2, 1).
OBSERVER = "model m():\n    h ~ Bernoulli(0.5)\n    c ~ Normal(h - 0.5, 1)\n"


def test_a_draw_from_a_saturated_inner_posterior():
    posterior = ppl.parse(OBSERVER + "y ~ posterior(h in m() given c = 20)").infer()
    assert posterior.mean("y") == pytest.approx(special.expit(20), abs=1e-12)


def test_the_log_density_of_a_saturated_inner_posterior():
    text = "k ~ Bernoulli(0.5)\ny = logpdf(posterior(h in m() given c = 20), k)\nquery y"
    wanted = special.log_expit([20, -20]).mean()
    assert ppl.parse(OBSERVER + text).infer().mean("y") == pytest.approx(wanted, rel=1e-9)
