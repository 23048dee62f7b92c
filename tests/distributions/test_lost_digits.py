"""Masses and densities whose plain formulas cancel. The figures are mpmath's, at 120 digits."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, value_of

import ppl
from ppl.ir.schedule import schedule
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.pruning import prune

# The arguments of Truncated; the log of the mass that it keeps at c = 1, and its slope in c.
WINDOWS = {
    "Normal(0.3, 1e15 * c), 0, 1": (-35.4577149281, -1),
    "Normal(0.3, 5e4 * c), 0, 1": (-11.7387168176, -1),
    "Normal(3e15 * c, 1e15), 0, 1": (-39.9577149281, -9),
    "Normal(1, precision=1e-100 * c), 0, 1": (-116.048193183, 0.5),
    "Cauchy(2, 1e20 * c), 0, 1": (-47.1964317457, -1),
    "Logistic(2, 1e20 * c), 0, 1": (-47.437996221, -1),
    "Laplace(0, 1e20 * c), -1, 1": (-46.0517018599, -1),
    "StudentT(3, 0, 1e20 * c), 1, 2": (-47.0525907095, -1),
    "StudentT(3, 0, 1e4 * c), 0, 0.9": (-10.3165897391, -0.999999996),
    "StudentT(1e-20 * c, 0, 1), -1, 5": (-42.852061167, 0.979611574),
    "StudentT(3, c - 1, 1), upper=0": (-0.69314718056, -0.735105194),
    "StudentT(1e15 * c, 0, 1), upper=-0.5": (-1.17591176159, 0),
    "HalfNormal(1e20 * c), upper=1": (-46.2774932125, -1),
    "HalfCauchy(1e20 * c), 1, 3": (-45.8101373846, -1),
    "HalfStudentT(4, 1e20 * c), upper=1": (-46.3393839323, -1),
    "LogNormal(0, 1e20 * c), 1, 100": (-45.4434607673, -1),
    "Gamma(1e-20 * c, 0.001), 1, 100": (-44.5457117589, 1),
    "Gamma(1e-20 * c, 0.001), lower=1": (-44.2061584678, 1),
    "Gamma(0.001 * c, 0.001), 1, 100": (-5.40582172769, 0.995943503),
    "InverseGamma(1e-20 * c, 1), 1, 100": (-44.7118322317, 1),
    "Exponential(1e-30 * c), 1, 2": (-69.0775527898, 1),
    "Weibull(1e-20 * c, 1), 1, 100": (-45.5245222341, 1),
    "Weibull(100 * c, 1e4), upper=1": (-921.034037198, -921.034037),
    "Pareto(1e-20 * c, 1), 2, 100": (-44.687647227, 1),
    "Beta(1e-20 * c, 2e-20), 0.1, 0.7": (-45.343822914, 0.666666667),
    "Beta(1e-20 * c, 3), lower=1e-30": (-41.8384259913, 1),
    "FisherF(1e-20 * c, 4), lower=1": (-42.9067310322, 0.97846591),
    "Uniform(-1e20 * c, 1e20), 0, 1": (-46.7448490404, -0.5),
    "Affine(Normal(0, 1), 2, -1e20 * c), 0, 1": (-46.9706403931, -1),
    "Mixture([0.5, 0.5], [Normal(-20 * c, 1), Normal(21, 1)]), -1, 1": (
        -185.059275846,
        -381.046878,
    ),
    "Truncated(Normal(0, 1e20 * c), -5, 5), 0, 1": (-2.30258509299, 0),
    "VonMises(0, 100 * c), 2, 3": (-144.737156295, -142.118844),
    "VonMises(3 * c, 100), -1, 1": (-144.737156295, -271.367821),
    "NegativeBinomial(3, 1e-20 * c), lower=1": (-42.1983611881, 0.978791234),
    "NegativeBinomial(3, 1e-20 * c), 1, 4": (-45.3177326848, 1),
    "NegativeBinomial(1e-20 * c, 2), lower=1": (-46.0517018599, 1),
    "Binomial(1e15, 1e-15 * c), upper=0": (-1, -1),
    "Poisson(1e-30 * c), lower=1": (-69.0775527898, 1),
    "BetaBinomial(40, c, 200), lower=30": (-67.311249103, 3.81468425),
    "BetaBinomial(5, 1e-20 * c, 1e-20), 1, 4": (-45.3177326848, 0.5),
    "Categorical(weights=[1, 1e-20 * c, 1]), 2, 2": (-46.7448490404, 1),
}
# The arguments of logpdf, and its value at c = 1.
LARGE = {
    "Poisson(1e15 * c), 1e15 + 3e7": -18.6383267412,
    "Binomial(4e14, 0.25 * c), 1e14": -16.8931931479,
    "Binomial(1e15, 1e-15 * c), 2": -1.69314718056,
    "NegativeBinomial(1e14 * c, 2), 3e14": -35.7512846521,
    "BetaBinomial(1e14, 2 * c, 3), 3e13": -31.6686073443,
    "Gamma(1e14, 1e14), c": 15.1991571178,
    "InverseGamma(1e14, 1e14), c": 15.1991571178,
    "Beta(1e14, 3e14), c / 4": 16.7292925151,
    "FisherF(4, 1e18 * c), 2": -1.92055845832,
    "Multinomial(4e11, [c / 4, 1 - c / 4]), [1e11, 3e11]": -13.4393155084,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("window", WINDOWS)
def test_the_mass_of_a_window(window, route):
    found = value_of(f"logmass(Truncated({window}))", route, c=1.0)
    assert_close(found, WINDOWS[window][0], atol=1e-9)


@pytest.mark.parametrize("window", WINDOWS)
def test_the_slope_of_the_mass_of_a_window(window):
    bound = ppl.parse(f"c ~ HalfFlat()\nfactor logmass(Truncated({window}))").problem().bind().bound
    cells, c = bound.builder.cells, bound.randoms[0].target
    blocks = [*schedule(bound.builder.definitions, cells.size), *prune(bound)[0].terms]
    chain = Chain(cells.state(), np.random.SeedSequence(1))
    chain.state[c] = 1.0
    Kernel(blocks, cells.mask([c]))(chain)
    assert_close(chain.adjoint[c], [WINDOWS[window][1]], 1e-6, 1e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("arguments", LARGE)
def test_a_density_at_large_counts(arguments, route):
    assert_close(value_of(f"logpdf({arguments})", route, c=1.0), LARGE[arguments], atol=1e-7)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("law", "x", "log_cdf"),
    [
        ("Poisson(2e7 * c)", 19_999_999, np.log(0.5 - 1 / (3 * np.sqrt(2 * np.pi * 2e7)))),
        ("Gamma(1e12, c)", 1e12 - 3e6, -6.607734976460363),
        ("Beta(1e14 * c, 1e14)", 0.5, np.log(0.5)),
    ],
)
def test_a_cdf_at_large_shapes(law, x, log_cdf, route):
    assert_close(value_of(f"log(cdf({law}, {x}))", route, c=1.0), log_cdf, atol=1e-8)


# Above u = 10 each likelihood is constant, so that u keeps its prior.
@pytest.mark.parametrize(
    "likelihood",
    [
        "data y = [0.1, 0.4, 0.9]\ny ~ Truncated(Normal(0.3, exp(u)), 0, 1)",
        "data y = [0.1, 0.4, 0.9]\ny ~ Truncated(HalfNormal(exp(u)), upper=1)",
        "data y = [1, 2, 5]\ny ~ Truncated(NegativeBinomial(3 * exp(-u), exp(-u)), lower=1)",
        "factor u + log(cdf(Normal(0.3, exp(u)), 1) - cdf(Normal(0.3, exp(u)), 0))",
        *(
            f"factor u + log(cdf({law}, exp(u)), 1) - cdf({law}, exp(u)), 0))"
            for law in ("Cauchy(0.3", "Laplace(0", "StudentT(3, 2")
        ),
        "F = cdf(Cauchy(0, exp(u)), [0, 1])\nfactor log(exp(u) * (F[2] - F[1]))",
        "factor u + log(Phi(2 / exp(u)) - Phi(1 / exp(u)))",
        "factor u + log(sigmoid(2 / exp(u)) - sigmoid(1 / exp(u)))",
    ],
)
def test_a_vague_scale_is_not_cut_short(likelihood):
    assert_means(ppl.parse(f"u ~ Uniform(10, 70)\n{likelihood}").infer(seed=1), {"u": 40})


def test_a_sure_choice_under_a_huge_gain_has_probability_one():
    """A product that is fused with the subtraction of its own rounded value leaves the rounding."""
    text = """
data choice[N], worth[N, 2]
gain ~ Flat()
for i in 1..N: choice[i] ~ Categorical(softmax(gain * worth[i]))
"""
    worth = np.random.default_rng(1).random((20, 2))
    bound = ppl.parse(text).problem({"choice": worth.argmax(1) + 1, "worth": worth}).bind().bound
    joint, _ = prune(bound)
    chain = Chain(joint.cells.state(), np.random.SeedSequence(1))
    chain.state[bound.randoms[0].target] = np.exp(66)
    assert Kernel(joint.program(joint.terms))(chain) == 0
