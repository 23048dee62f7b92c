"""A question to a result sees reported and unreported variables in their joint distribution."""

import numpy as np
import pytest

import ppl
from ppl.inference import generated_quantities

SCALE = "data y[3] = [1, 3, 2]\ns ~ HalfNormal(1)\n"
FITTED = SCALE + "y ~ Normal(0, s)\n"
# Each reports `a` alone. With it goes an expression, and that expression's sd.
LINKED = {
    "a parent": (FITTED + "h ~ Normal(0, 1)\na ~ Normal(h, 0.1)", "a - h", 0.1),
    "no relation": (FITTED + "a ~ Normal(0, 1)\nb ~ Normal(0, 1)", "a - b", 2**0.5),
    "integrated out": (
        SCALE + "x[1..3] ~ Normal(0, 1)\ny ~ Normal(x, s)\na ~ Normal(x[3], 0.1)",
        "a - x[3]",
        0.1,
    ),
    "summed out": (
        SCALE + "z[1..3] ~ Bernoulli(0.5)\ny ~ Normal(z, s)\na ~ Normal(z[1], 0.1)",
        "a - z[1]",
        0.1,
    ),
}


def fitted(name):
    text, expression, sd = LINKED[name]
    return ppl.parse(text).infer(query="a", seed=1), expression, sd


@pytest.mark.parametrize("name", LINKED)
def test_a_reported_prediction_keeps_its_link_to_what_is_not_reported(name):
    post, expression, sd = fitted(name)
    assert post.sd(expression) == pytest.approx(sd, rel=0.05)
    assert np.array_equal(post["a + 0"], post["a"])


@pytest.mark.parametrize(
    ("family", "expression", "sd"),
    [
        ("Dirichlet([1, 2, 3])", "sum(v)", 0),
        (
            "Mixture([0.5, 0.5], [MvNormal([0, 0], eye(2)), MvNormal([9, 9], eye(2))])",
            "v[1] - v[2]",
            2**0.5,
        ),
    ],
)
def test_so_does_one_element_of_a_vector(family, expression, sd):
    post = ppl.parse(f"{FITTED}v ~ {family}").infer(query="v[1]", seed=1)
    assert post.sd(expression) == pytest.approx(sd, rel=0.05, abs=1e-9)
    assert np.array_equal(post["v[1] + 0"], post["v[1]"])


def test_so_it_does_in_a_prediction():
    post, expression, sd = fitted("a parent")
    assert post.predict().sd(expression) == pytest.approx(sd, rel=0.05)


def test_so_it_does_if_there_is_no_room_to_hold_the_report(monkeypatch):
    post, expression, sd = fitted("integrated out")
    monkeypatch.setattr(generated_quantities, "USUAL_BYTES", 0)
    assert post.sd(expression) == pytest.approx(sd, rel=0.05)
