"""An improper posterior is refused or flagged."""

import pytest

import ppl

IMPROPER = {
    "a threshold that a small slope makes up for": (
        "data x = [1, 2, 3, 4, 5], y = [-1.1, -0.4, 0.1, 0.4, 1.0]\n"
        "a ~ Flat()\nb ~ Flat()\ny ~ Normal(a * (x - b), 0.1)"
    ),
    "a saturating curve that may be a line": (
        "data x = [1, 2, 4, 8, 16], y = [3.1, 4.4, 6.1, 7.1, 8.0]\n"
        "top ~ HalfFlat()\nhalf ~ HalfFlat()\ny ~ Normal(top * x / (half + x), 0.1)"
    ),
    "no data": "x ~ Flat()",
    "only a sum is seen": "a ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 1)\nobserve y = 1",
    "a scale from one point": "s ~ HalfFlat()\ny ~ Normal(0, s)\nobserve y = 1",
    "an unused element": "a[1..2] ~ Flat()\ny ~ Normal(a[1], 1)\nobserve y = 1\nquery a[1]",
    "one-sided evidence": "x ~ Flat()\ny ~ Bernoulli(Phi(x))\nobserve y = 1",
    "two shapes that grow together": "data y = [2, 9, 4, 7, 1]\na ~ HalfFlat()\nb ~ HalfFlat()\n"
    "y ~ BetaBinomial(10, a, b)",
    "a factor that outgrows the prior": "x ~ Exponential(1)\nfactor 2 * x",
    "a pole at zero": "x ~ Uniform(0, 1)\nfactor -log(x)",
    "a scale that collapses": (
        "s ~ HalfNormal(1)\nm ~ Normal(0, 1)\ndata y = [1, 1, 1]\ny ~ Normal(m, s)"
    ),
    "a distant plateau": (
        "x ~ Flat()\ndata y = 0\ny ~ Mixture([0.999, 0.001], [Normal(x, 1), Normal(0, 100)])"
    ),
    "a log-flat group scale": (
        "u ~ Flat()\na[1..3] ~ Normal(0, exp(u))\ndata y = [-4, 0, 5]\ny ~ Normal(a, 1)"
    ),
}


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "auto") for name in IMPROPER),
        ("a factor that outgrows the prior", "gibbs"),
        ("a pole at zero", "gibbs"),
        ("a pole at zero", "metropolis"),
        ("a log-flat group scale", "gibbs"),
    ],
)
def test_an_improper_posterior_never_passes(name, method):
    try:
        posterior = ppl.parse(IMPROPER[name]).infer(method=method, seed=1)
    except ppl.Error as error:
        assert "improper" in str(error)
    else:
        assert not posterior.converged
