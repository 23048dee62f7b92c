"""Models that tempt a planner or a sampler into a wrong answer, with answers found another way."""

import itertools

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special, stats

import ppl

norm = stats.norm


def grid_mean(log_density, lower, upper, f=lambda x: x):
    """By the midpoint rule."""
    x = lower + (upper - lower) * (np.arange(200_000) + 0.5) / 200_000
    return float(special.softmax(log_density(x)) @ f(x))


def summed_mean(log_mass, values):
    values = np.array(values)
    return float(special.softmax(log_mass(values)) @ values)


def first_of_states(weight, values, n):
    states = list(itertools.product(values, repeat=n))
    return np.average([s[0] for s in states], weights=[weight(s) for s in states])


def two_roots(x):
    return norm.logpdf(x, 1, 3) + norm.logpdf(9, x * x, 0.1)


FROZEN = {
    "copies in a ring": (
        "for i in 1..6: b[i] ~ Bernoulli(0.55)\nfor i in 1..6: condition b[i] == b[i % 6 + 1]",
        {"b[1]": 0.55**6 / (0.55**6 + 0.45**6)},
    ),
    "a permutation": (
        "for i in 1..4: k[i] ~ Categorical(weights=[i, 1, 2, 5 - i])\n"
        "condition all(k[i] != k[j] for i in 1..4 for j in 1..i - 1)",
        {
            "k[1]": first_of_states(
                lambda s: (
                    (len(set(s)) == 4)
                    * np.prod([[i, 1, 2, 5 - i][k - 1] for i, k in enumerate(s, 1)])
                ),
                range(1, 5),
                4,
            )
        },
    ),
    "counts with a known sum": (
        "for i in 1..3: k[i] ~ Poisson(4 * i)\ncondition sum(k) == 60",
        {"k[1]": 10, "k[3]": 30},
    ),
    "counts with a weighted sum": (
        "a ~ Poisson(20)\nb ~ Poisson(20)\ncondition 3 * a + 7 * b == 210",
        {
            "a": summed_mean(
                lambda a: stats.poisson.logpmf([a, (210 - 3 * a) / 7], 20).sum(0), range(71)
            )
        },
    ),
    "a count that must be a multiple": (
        "k ~ Poisson(60)\ncondition k % 25 == 0",
        {"k": summed_mean(lambda k: stats.poisson.logpmf(k, 60), range(0, 300, 25))},
    ),
    "a switch between disjoint supports": (
        "z ~ Bernoulli(0.3)\nx ~ Uniform(0, 1) if z else Uniform(2, 3)\n"
        "y ~ Normal(x, 2)\nobserve y = 1.5",
        {"z": 0.3},
    ),
    "a spike and a slab": (
        "z ~ Bernoulli(0.5)\nx ~ Normal(0, 1 if z else 1e-4)\ny ~ Normal(x, 1)\nobserve y = 1",
        {"z": special.expit(norm.logpdf(1, 0, 2**0.5) - norm.logpdf(1))},
    ),
    "a count tied to its thinning": (
        "n ~ Poisson(50)\nk ~ Binomial(n, 1)\ny ~ Poisson(k)\nobserve y = 70",
        {
            "n": summed_mean(
                lambda n: stats.poisson.logpmf([n, 70 + 0 * n], [50 + 0 * n, n]).sum(0),
                range(1, 200),
            )
        },
    ),
}
FALSE_CONJUGACY = {
    "a scaled probability": (
        "p ~ Beta(2, 2)\nk ~ Binomial(10, p / 2)\nobserve k = 4",
        {"p": grid_mean(lambda p: np.log(p**5 * (1 - p) * (1 - p / 2) ** 6), 0, 1)},
    ),
    "a rate with a background": (
        "r ~ Gamma(2, 1)\nk ~ Poisson(r + 3)\nobserve k = 4",
        {"r": grid_mean(lambda r: np.log(r * (r + 3) ** 4) - 2 * r, 0, 40)},
    ),
    "a gamma prior on an sd": (
        "s ~ Gamma(3, 1)\ny ~ Normal(0, s)\nobserve y = 2",
        {"s": grid_mean(lambda s: np.log(s) - s - 2 / s**2, 0, 40)},
    ),
    "a gamma prior on a scale": (
        "s ~ Gamma(3, 1)\ny ~ Gamma(2, scale=s)\nobserve y = 2",
        {"s": grid_mean(lambda s: -s - 2 / s, 0, 40)},
    ),
    "a rate that is also a shape": (
        "s ~ Gamma(3, 1)\ny ~ Gamma(s, s)\nobserve y = 2",
        {"s": grid_mean(lambda s: 2 * np.log(s) - s + stats.gamma.logpdf(2, s, 0, 1 / s), 0, 40)},
    ),
    "a censored child": (
        "m ~ Normal(0, 1)\ny ~ Censored(Normal(m, 1), upper=0)\nobserve y = 0",
        {"m": np.pi**-0.5},
    ),
    "a product of a mean with itself": (
        "b[1..2] ~ Normal(1, 1)\ndata i = 1, j = 1, y = 1\ny ~ Normal(b[i] * b[j], 1)",
        {"b[1]": grid_mean(lambda b: norm.logpdf(b, 1) + norm.logpdf(b * b, 1), -8, 8), "b[2]": 1},
    ),
    "a mean that picks its own branch": (
        "m ~ Normal(0, 1)\ny ~ Normal(m if m > 0 else 3 * m, 1)\nobserve y = -1",
        {"m": grid_mean(lambda m: norm.logpdf(m) + norm.logpdf(np.fmin(m, 3 * m), -1), -8, 8)},
    ),
    "merged categories": (
        "p ~ Dirichlet([1, 2, 3])\nk ~ Binomial(10, p[1] + p[2])\nobserve k = 9",
        {"p[1]": 0.25, "p[3]": 0.25},
    ),
    "part of a simplex as weights": (
        "p ~ Dirichlet([1, 2, 3])\nk ~ Categorical(weights=p[1..2])\nobserve k = 1",
        {"p[1]": 0.25, "p[3]": 0.5},
    ),
    "a censored parent": (
        "m ~ Censored(Normal(0, 1), lower=0)\ny ~ Normal(m, 1)\nobserve y = 1",
        {
            "m": grid_mean(
                lambda m: norm.logpdf(m) + norm.logpdf(m.clip(0), 1), -8, 8, lambda m: m.clip(0)
            )
        },
    ),
}
EXTREMES = {
    "a long product of small likelihoods": (
        "z ~ Bernoulli(0.5)\ny[1..3000] ~ Bernoulli(0.001 if z else 0.0010005)\n"
        "observe y = ones(3000)",
        {"z": 1 / (1 + 1.0005**3000)},
    ),
    "an outlier under both labels": (
        "z ~ Bernoulli(0.5)\ny ~ Normal(z / 1000, 1)\nobserve y = 1000",
        {"z": special.expit(1 - 5e-7)},
    ),
    "a probit far in its tail": (
        "m ~ Normal(0, 1)\ny ~ Bernoulli(Phi(m + 60))\nobserve y = 0",
        {"m": grid_mean(lambda m: norm.logpdf(m) + norm.logsf(m + 60), -40, -20)},
    ),
    "a softmax far in its tail": (
        "m ~ Normal(0, 1)\ny ~ Categorical(softmax([m - 900, 0]))\nobserve y = 1",
        {"m": 1},
    ),
    "a logistic fixed far in its tail": (
        "data x = 40, y = 0\ny ~ Bernoulli(sigmoid(x))\nm ~ Normal(1, 1)",
        {"m": 1},
    ),
    "a beta with tiny shapes": (
        "p ~ Beta(0.001, 0.003)\ny ~ Normal(p, 1)\nobserve y = 0.5",
        {"p": 0.25},
    ),
    "a count far from its prior": (
        "k ~ Poisson(2)\ny ~ Normal(k, 1)\nobserve y = 5000",
        {
            "k": summed_mean(
                lambda k: stats.poisson.logpmf(k, 2) + norm.logpdf(k, 5000), range(6000)
            )
        },
    ),
    "a huge count": (
        "r ~ LogNormal(0, 10)\nk ~ Poisson(r)\nobserve k = 1e12",
        {"r": 1e12},
    ),
    "a huge dispersion": (
        "u ~ Normal(0, 20)\ny[1..9] ~ NegativeBinomial(3, exp(u))\nobserve y = 3 * ones(9)",
        {
            "u": grid_mean(
                lambda u: (
                    norm.logpdf(u, 0, 20)
                    + 9 * np.log1p(np.outer([1, 2], np.exp(-u))).sum(0)
                    - 9 * (3 + np.exp(u)) * np.log1p(3 * np.exp(-u))
                ),
                -20,
                150,
            )
        },
    ),
    "a tiny scale": (
        "m ~ Cauchy(0, 1)\ny ~ Normal(m, 1e-9)\nobserve y = 3\nd = (m - 3) ^ 2 * 1e18",
        {"d": 1},
    ),
}
SUPPORTS = {
    "the unseen end of an ordered vector": (
        "m ~ Normal(0, 1)\nx[1..3] ~ Ordered(Normal(m, 1))\nobserve x[1] = 0",
        {"m": grid_mean(lambda m: 2 * norm.logpdf(m) + 2 * norm.logcdf(m), -8, 8)},
    ),
    "a pareto minimum": (
        "m ~ Exponential(1)\ndata y = [2, 3]\ny ~ Pareto(2, m)",
        {"m": grid_mean(lambda m: 4 * np.log(m) - m, 0, 2)},
    ),
    "a window of unknown centre": (
        "m ~ Normal(0, 100)\ndata y = [49.001, 50.999]\ny ~ Uniform(m - 1, m + 1)",
        {"m": 50},
    ),
    "a shifted exponential": (
        "m ~ Normal(0, 1)\ny ~ Affine(Exponential(2), m, 1)\nobserve y = -1",
        {"m": stats.truncnorm(-np.inf, -3, 2).mean()},
    ),
    "nested uniforms": (
        "a ~ Uniform(0, 1)\nb ~ Uniform(0, a)\nc ~ Uniform(0, b)\nobserve c = 0.2",
        {"a": grid_mean(lambda a: np.log(np.log(a / 0.2) / a), 0.2, 1)},
    ),
    "serial numbers": (
        "n ~ Geometric(0.001)\ndata y = [300, 120, 40]\ny ~ DiscreteUniform(0, n)",
        {"n": summed_mean(lambda n: n * np.log(0.999) - 3 * np.log(n + 1), range(300, 30_000))},
    ),
    "a count that bounds a real": (
        "n ~ DiscreteUniform(1, 5)\nx ~ Uniform(0, n)\ny ~ Normal(x, 1)\nobserve y = 2",
        {"n": summed_mean(lambda n: np.log((norm.cdf(n - 2) - norm.cdf(-2)) / n), range(1, 6))},
    ),
}
RARE = {
    "a far tail": ("x ~ Normal(0, 1)\ncondition x > 25", {"x": stats.truncnorm(25, np.inf).mean()}),
    "a far tail of a sum": (
        "x[1..4] ~ Normal(0, 1)\ncondition sum(x) > 20",
        {"x[1]": stats.truncnorm(10, np.inf).mean() / 2},
    ),
    "a small disc": (
        "x[1..2] ~ Normal(0, 1)\ncondition (x[1] - 4) ^ 2 + x[2] ^ 2 < 1e-4",
        {"x[1]": 4 - 1e-4},
    ),
    "nearly all heads": (
        "b[1..60] ~ Bernoulli(0.1)\ncondition sum(b) >= 59\nn = sum(b)\nquery n",
        {"n": 59 + 1 / 541},
    ),
    "a rare cause": (
        "a ~ Bernoulli(1e-12)\nb ~ Bernoulli(3e-12)\ncondition a or b",
        {"a": 0.25},
    ),
    "both far tails": (
        "x ~ Normal(0.05, 1)\ncondition abs(x) > 8\nup = x > 0",
        {"up": special.expit(norm.logsf(7.95) - norm.logsf(8.05))},
    ),
}
MODES = {
    "two roots of unequal weight": (
        "x ~ Normal(1, 3)\ny ~ Normal(x * x, 0.1)\nobserve y = 9",
        {"x": grid_mean(two_roots, -4, 4)},
    ),
    "a narrow and a wide mode": (
        "x ~ Mixture([0.5, 0.5], [Normal(-20, 0.01), Normal(20, 3)])\n"
        "y ~ Normal(x, 1e4)\nobserve y = 0",
        {"x": 0},
    ),
    "two outliers": (
        "x ~ Normal(0, 100)\ndata y = [-50, 60]\ny ~ StudentT(5, x, 0.1)",
        {
            "x": grid_mean(
                lambda x: (
                    norm.logpdf(x, 0, 100) + stats.t.logpdf([x + 50, x - 60], 5, 0, 0.1).sum(0)
                ),
                -100,
                100,
            )
        },
    ),
    "aliases of a phase": (
        "x ~ Normal(1, 4)\ny ~ Normal(sin(x), 0.02)\nobserve y = 0.5\nv = x * x",
        {
            "v": grid_mean(
                lambda x: norm.logpdf(x, 1, 4) + norm.logpdf(np.sin(x), 0.5, 0.02),
                -25,
                25,
                np.square,
            )
        },
    ),
    "five independent signs": (
        "x[1..5] ~ Normal(1, 3)\ny ~ Normal(x * x, 0.1)\nobserve y = 9 * ones(5)",
        {f"x[{k}]": grid_mean(two_roots, -4, 4) for k in range(1, 6)},
    ),
    "two distant windows": (
        "x ~ Normal(0, 10)\ncondition 5 < x < 5.1 or -20.5 < x < -20",
        {"x": grid_mean(lambda x: norm.logpdf(x, 0, 10) - 1e9 * ((x > -20) & (x < 5)), -20.5, 5.1)},
    ),
    "mirror images that are not labels": (
        "z ~ Bernoulli(0.5)\nx ~ Beta(20, 300) if z else Beta(300, 20)\n"
        "y ~ Cauchy(x, 100)\nobserve y = 0.5",
        {"z": 0.5},
    ),
    "two distant counts": (
        "k ~ Poisson(400)\ny ~ Normal(abs(k - 400), 0.5)\nobserve y = 50",
        {
            "k": summed_mean(
                lambda k: stats.poisson.logpmf(k, 400) + norm.logpdf(abs(k - 400), 50, 0.5),
                range(800),
            )
        },
    ),
}
ROUNDING = {
    "a whole quotient": ("a ~ DiscreteUniform(1, 49)\ncondition a / 49 == 1", {"a": 49}),
    "floor division": ("a ~ DiscreteUniform(48, 49)\nb = a // 49\nquery b", {"b": 0.5}),
}
HARD = ROUNDING | FROZEN | FALSE_CONJUGACY | EXTREMES | SUPPORTS | RARE | MODES


# Regions cut off by walls have no curvature to weigh them by, so that run is flagged: see below.
@pytest.mark.parametrize("name", [name for name in HARD if name != "both far tails"])
def test_the_default_answer_is_right(name):
    text, wanted = HARD[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "auto") for name in [*MODES, "both far tails"]),
        ("a spike and a slab", "metropolis"),
    ],
)
def test_a_missed_mode_never_passes(name, method, seed):
    text, wanted = HARD[name]
    posterior = ppl.parse(text).infer(method=method, seed=seed, draws=2000)
    if posterior.converged:
        assert_means(posterior, wanted)
    else:
        assert posterior.warnings


@pytest.mark.parametrize("name", FALSE_CONJUGACY)
def test_gibbs_is_not_misled_by_a_conjugate_look(name):
    text, wanted = FALSE_CONJUGACY[name]
    assert_means(ppl.parse(text).infer(method="gibbs", seed=1), wanted)


CLAMPED = "Censored(Normal(0, 1), lower=0)"
FAINT = "\ny ~ Normal(sum(x), 1e4)\nobserve y = 0"  # a child that tells next to nothing
MAY_BE_REFUSED = {
    "a stretched atom": (f"x ~ Affine({CLAMPED}, 1, 2)" + FAINT, {"x": 1 + 2 * norm.pdf(0)}),
    "mixed atoms": (f"x ~ Mixture([0.5, 0.5], [{CLAMPED}, {CLAMPED}])" + FAINT, {"x": norm.pdf(0)}),
    "an observed atom has no Jacobian": (
        "m ~ Normal(0, 1)\nx ~ Affine(Censored(Normal(m, 1), lower=0), 0, exp(m))\nobserve x = 0",
        {"m": -(np.pi**-0.5)},
    ),
    "an atom against a density": (
        f"z ~ Bernoulli(0.5)\nx ~ {CLAMPED} if z else Normal(0, 1)\nobserve x = 0",
        {"z": 1},
    ),
    "a mass against a density": (
        "z ~ Bernoulli(0.5)\nx ~ Poisson(1) if z else Normal(0, 1)\nobserve x = 1",
        {"z": 1},
    ),
    "a simplex or a plane": (
        "z ~ Bernoulli(0.5)\nx ~ Dirichlet([1, 9]) if z else MvNormal([0, 0], eye(2))" + FAINT,
        {"z": 0.5},
    ),
    "an intervention on part of a vector": (
        "x ~ MvNormal([0, 0], [[1, 0.5], [0.5, 1]])\ndo x[1] = 2",
        {"x[2]": 0},
    ),
}


@pytest.mark.parametrize("name", MAY_BE_REFUSED)
def test_an_odd_combination_is_right_or_refused(name):
    text, wanted = MAY_BE_REFUSED[name]
    try:
        posterior = ppl.parse(text).infer(seed=1)
    except ppl.Error as error:
        assert error.span is not None
    else:
        assert_means(posterior, wanted)


@pytest.mark.parametrize(
    ("family", "x", "wanted"),
    [
        ("Ordered(Normal(0, 1))", [1, None, 3], {"x[2]": stats.truncnorm(1, 3).mean()}),
        ("Ordered(Normal(0, 1))", [1, 3, None], {"x[3]": stats.truncnorm(3, np.inf).mean()}),
        ("Ordered(Normal(0, 1))", [None, -1, 3], {"x[1]": -stats.truncnorm(1, np.inf).mean()}),
        ("Multinomial(10, [0.2, 0.3, 0.5])", [None, None, 5], {"x[1]": 2, "x[2]": 3}),
        ("MvNormal([0, 0], [[1, 0.5], [0.5, 1]])", [None, 2], {"x[1]": 1}),
        ("MvNormal([0, 0], precision=[[1, 0.5], [0.5, 1]])", [None, 2], {"x[1]": -1}),
    ],
)
def test_a_partly_observed_vector(family, x, wanted):
    assert_means(ppl.parse(f"data x[N]\nx ~ {family}").infer({"x": x}, seed=1), wanted)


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


LABELLED = {
    "mixture": "w ~ Dirichlet([2, 2])\ny ~ Mixture(w, [Normal(mu[1], 1), Normal(mu[2], 1)])",
    "labels": "w ~ Dirichlet([2, 2])\nz[1..N] ~ Categorical(w)\ny ~ Normal(mu[z], 1)",
    "coins": "w ~ Beta(2, 2)\nz[1..N] ~ Bernoulli(w)\ny ~ Normal(mu[z + 1], 1)",
    "chain": (
        "for k in 1..2: A[k] ~ Dirichlet([1, 1])\nz[1] ~ Categorical([0.5, 0.5])\n"
        "for t in 2..N: z[t] ~ Categorical(A[z[t - 1]])\ny ~ Normal(mu[z], 1)"
    ),
}


@pytest.mark.parametrize("name", LABELLED)
def test_exchangeable_labels_are_summarised_apart(name):
    y = np.random.default_rng(0).normal(np.repeat([-6, 6], [20, 40]))
    model = ppl.parse("data y[N]\nmu[1..2] ~ Normal(0, 10)\n" + LABELLED[name])
    posterior = model.infer({"y": y}, seed=1)
    assert posterior.converged, posterior.warnings
    means = posterior.mean("mu")
    assert np.sort(means) == pytest.approx([y[:20].mean(), y[20:].mean()], abs=0.06)
    if name == "labels":
        assert posterior.mean("w")[means.argmin()] == pytest.approx(22 / 64, abs=0.02)
        assert posterior.mean("z")[0] == pytest.approx(means.argmin() + 1, abs=0.01)


def test_the_larger_factor_of_a_product_is_integrated_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    w, y = rng.normal(x, 0.4), rng.normal(1.2 * x, 0.6)
    model = ppl.parse(
        "data w[N], y[N]\nb ~ Normal(0, 2)\nx[1..N] ~ Normal(0, 1)\n"
        "w ~ Normal(x, 0.4)\ny ~ Normal(b * x, 0.6)"
    )
    posterior = model.infer({"w": w, "y": y}, seed=1)
    assert any(step.step.startswith("integrated out") for step in posterior.plan)

    def log_density(b):  # x given w is Normal(w / 1.16, 0.16 / 1.16)
        sd = np.sqrt(0.36 + b**2 * 0.16 / 1.16)
        return norm.logpdf(b, 0, 2) + sum(norm.logpdf(v, b * u / 1.16, sd) for u, v in zip(w, y))

    assert_means(posterior, {"b": grid_mean(log_density, -1, 4)})


def test_chains_do_not_start_at_the_pole_of_a_noise_scale():
    rng = np.random.default_rng(0)
    y = rng.exponential(1, 150) + rng.normal(0, 0.8, 150)
    model = ppl.parse(
        "data y[N]\ns ~ HalfNormal(2)\ne[1..N] ~ Exponential(1)\ny ~ Normal(e - m, s)\n"
        "m ~ Normal(0, 3)"
    )
    posterior = model.infer({"y": y}, seed=1, warmup=100, draws=100, chains=2)
    assert 0.4 < posterior.mean("s") < 1.3


def test_a_costly_tree_is_drawn_now_and_then_and_joins_separated_modes():
    """Eleven spins pull so hard on one another that single flips never turn them all over."""
    model = ppl.parse(
        "h ~ Normal(0.05, 0.1)\ns[1..11] ~ Bernoulli(0.5)\n"
        "for i in 1..11:\n    factor h * s[i]\n"
        "    for j in 1..i - 1: factor 3 * (s[i] == s[j])"
    )
    posterior = model.infer(seed=1)
    assert any("now and then" in step.step for step in posterior.plan)
    up = np.arange(12)  # given how many are up, h is Gaussian and integrates in closed form
    agreeing = special.comb(up, 2) + special.comb(11 - up, 2)
    logs = np.log(special.comb(11, up)) + 3 * agreeing + 0.05 * up + (0.1 * up) ** 2 / 2
    mean_up = special.softmax(logs) @ up
    assert_means(posterior, {"s[1]": mean_up / 11, "h": 0.05 + 0.01 * mean_up})


@pytest.mark.parametrize("seed", range(4))
def test_a_region_beyond_a_step_is_weighed_or_reported(seed):
    y = np.array([-0.21, 0.44, -0.32, 1.17])
    model = ppl.parse(
        "data y[N]\nk ~ Exponential(1)\nx ~ Normal(k, k)\n"
        "y ~ VonMises(-0.8 * x - 0.35 * floor((x - 0.08) / 1.5), k)"
    )
    posterior = model.infer({"y": y}, seed=seed)
    k, x = np.meshgrid(np.geomspace(1e-3, 15, 400), np.linspace(-40, 60, 5001))
    centre = -0.8 * x - 0.35 * np.floor((x - 0.08) / 1.5)
    logs = np.log(k) - k + norm.logpdf(x, k, k) - len(y) * np.log(special.i0(k))
    far = special.softmax(logs + sum(k * np.cos(v - centre) for v in y))[x > 3].sum()
    assert far > 0.05
    assert not posterior.converged or posterior.prob("x > 3") == pytest.approx(far, abs=0.04)
