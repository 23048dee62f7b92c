"""A family that is defined here, outside the package, works wherever the built-in ones do."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, value_of
from scipy import stats

import ppl
from ppl.distributions import FAMILIES
from ppl.distributions.continuous import Symmetric
from ppl.distributions.discrete import Discrete
from ppl.distributions.law import Law
from ppl.distributions.registry import family
from ppl.ir.expr import variate
from ppl.ir.maths import ONE, ZERO, absolute, exp, gauss, log, log1mexp


class Maximum(Law):
    def __init__(self, site, loc, scale):
        self.loc = site.real("loc", loc)
        self.scale = site.positive("scale", scale)
        self.location_scale = (loc, scale)

    def logpdf(self, x):
        z = (x - self.loc) / self.scale
        return -z - exp(-z) - log(self.scale)

    def log_cdf(self, x):
        return -exp(-(x - self.loc) / self.scale)


class Rayleigh(Law):
    """Its parameter is called `d`, as a distribution is in `Truncated`."""

    lower = ZERO

    def __init__(self, site, d):
        self.rate = site.positive("d", d)

    def logpdf(self, x):
        return log(self.rate) + log(x) - self.rate * x * x / 2

    def log_cdf(self, x):
        return log1mexp(-self.rate * x * x / 2)


class SkewLogistic(Law):
    """A location-scale family with a shape: its CDF is the logistic one to the power `shape`."""

    def __init__(self, site, loc, scale, shape):
        self.loc = site.real("loc", loc)
        self.scale = site.positive("scale", scale)
        self.shape = site.positive("shape", shape)
        self.location_scale = (loc, scale)

    def logpdf(self, x):
        z = (x - self.loc) / self.scale
        return log(self.shape / self.scale) - z - (self.shape + 1) * log(1 + exp(-z))

    def log_cdf(self, x):
        return -self.shape * log(1 + exp(-(x - self.loc) / self.scale))


class Ramp(Discrete):
    lower = ONE

    def __init__(self, site, n):
        self.upper = site.count("n", n)

    def logpdf(self, x):
        return log(2 * x / (self.upper * (self.upper + 1)))


class TwoHumps(Symmetric):
    """Its density is |z| times a Gaussian's, and so is not one."""

    def standard_logpdf(self, z):
        return gauss(z, ONE) + log(absolute(z) / 2)

    def standard_draw(self):
        return (2 * (variate("uniform") < 0.5) - 1) * (2 * variate("exponential")) ** 0.5

    def moments(self):
        return self.loc, 2 * self.scale**2


@pytest.fixture(autouse=True)
def registered():
    laws = [family(law) for law in (Maximum, Rayleigh, SkewLogistic, Ramp, TwoHumps)]
    yield
    for law in laws:
        del FAMILIES[law.__name__]


MAXIMUM = stats.gumbel_r(1, 2)


@pytest.mark.parametrize("route", ROUTES)
def test_density_and_cdf_inside_other_families(route):
    x = np.array([0.5, 3.0])
    truncated = value_of("logpdf(Truncated(Maximum(1, scale=2), lower=0), x)", route, x=x)
    assert_close(truncated, MAXIMUM.logpdf(x) - MAXIMUM.logsf(0))
    mixed = value_of("cdf(Mixture([0.3, 0.7], [Maximum(1, 2), Normal(0, 1)]), x)", route, x=x)
    assert_close(mixed, 0.3 * MAXIMUM.cdf(x) + 0.7 * stats.norm.cdf(x))


def test_draws_follow_from_the_cdf():
    draws = ppl.parse("x ~ Maximum(1, 2)").simulate(n=4000, seed=1)["x"]
    assert stats.kstest(draws, MAXIMUM.cdf).pvalue > 1e-6


def test_a_bad_parameter_is_named():
    with pytest.raises(ppl.Error, match=r"`scale` of Maximum \(for `x`\) must be positive"):
        ppl.parse("x ~ Maximum(1, -2)").simulate(seed=1)


@pytest.mark.parametrize("method", ["auto", "nuts", "smc"])
def test_as_prior_and_likelihood(method):
    model = ppl.parse("data y = [0.3, 2.5]\nm ~ Maximum(1, 2)\ny ~ Maximum(m, 1)")
    m = np.linspace(-8, 8, 2001)
    density = MAXIMUM.pdf(m) * stats.gumbel_r.pdf([[0.3], [2.5]], m).prod(0)
    assert_means(model.infer(method=method, seed=1), {"m": m @ density / density.sum()})


def test_conjugacy_follows_from_the_formula():
    posterior = ppl.parse("data y = [1, 2]\nt ~ Gamma(2, 1)\ny ~ Rayleigh(t)").infer(method="exact")
    assert_close(posterior.mean("t"), (2 + 2) / (1 + 5 / 2))


def test_in_an_inner_model():
    program = "model m():\n    t ~ Gamma(2, 1)\n    y ~ Rayleigh(t)\n"
    program += "r = expect(t in m() given y = 2)"
    assert_close(ppl.parse(program).infer().mean("r"), 1.0)


@pytest.mark.parametrize(("loc", "shape"), [(1, 2), (4, 2), (1, 5), (4, 5)])
def test_a_counterfactual_keeps_the_quantile_whichever_parameter_changes(loc, shape):
    model = ppl.parse("data loc = 1, shape = 2\ny ~ SkewLogistic(loc, 3, shape)")
    imagined = model.infer(given={"y": 0.5}, what_if={"loc": loc, "shape": shape}, seed=1)
    quantile = stats.genlogistic(2, 1, 3).cdf(0.5)
    assert imagined.mean("y") == pytest.approx(stats.genlogistic(shape, loc, 3).ppf(quantile))


def test_a_finite_family_needs_only_its_masses():
    model = ppl.parse("k ~ Ramp(3)\nbelow = cdf(Ramp(3), 2)")
    assert_close(model.infer(method="exact").mean("k"), 14 / 6)
    drawn = model.simulate(n=4000, query=["k", "below"], seed=1)
    assert_close(np.ravel(drawn["below"])[0], 0.5)
    assert abs((drawn["k"] == 3).mean() - 0.5) < 5 * 0.5 / np.sqrt(4000)


def test_a_gaussian_factor_does_not_make_a_prediction_normal():
    with pytest.raises(ppl.Error, match="`x` has no closed form"):
        ppl.parse("z ~ Bernoulli(0.5)\nx ~ TwoHumps(z, 1)").infer(method="exact")
