"""Exact inference against closed forms, SciPy and enumeration."""

import itertools
import re

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl
from ppl.errors import InferenceError, UsageError

LEVELS = [0.05, 0.5, 0.95]
Y, COUNTS, FLIPS = np.array([0.4, 1.9, 1.1]), np.array([2, 0, 5]), np.array([1, 1, 0])


def exact(text, data=None, **inputs):
    result = ppl.parse(text).infer(data, seed=1, **inputs)
    assert result.method == "exact", result.plan
    return result


def close(found, wanted, rtol=1e-8):
    np.testing.assert_allclose(found, wanted, rtol=rtol, atol=1e-10)


def assert_law(result, name, law):
    found = result.marginals[name]
    close(
        [found.mean[0], found.sd[0], *found.quantiles[0]], [law.mean(), law.std(), *law.ppf(LEVELS)]
    )


def assert_drawn(draws, mean):
    draws = np.ravel(draws)
    assert abs(draws.mean() - mean) <= 6 * draws.std() / np.sqrt(len(draws))


def enumerated(weight, *domains):
    """Every setting, its posterior probability, and the log evidence."""
    settings = np.array(list(itertools.product(*domains)))
    weights = np.array([weight(*setting) for setting in settings])
    return settings, weights / weights.sum(), np.log(weights.sum())


BETA, GAMMA = ("Beta(2, 3)", stats.beta(2, 3)), ("Gamma(2, 3)", stats.gamma(2, scale=1 / 3))
SQUARES = ((Y - 1) ** 2).sum() / 2
PAIRS = [
    (*BETA, "Bernoulli(w)", FLIPS, stats.bernoulli.pmf, "Beta(4, 4)", stats.beta(4, 4)),
    (
        *BETA,
        "Binomial(6, w)",
        COUNTS,
        lambda y, w: stats.binom.pmf(y, 6, w),
        "Beta(9, 14)",
        stats.beta(9, 14),
    ),
    (
        *BETA,
        "Geometric(w)",
        COUNTS,
        lambda y, w: stats.geom.pmf(y + 1, w),
        "Beta(5, 10)",
        stats.beta(5, 10),
    ),
    (
        "Uniform(0, 1)",
        stats.uniform(),
        "Bernoulli(w)",
        FLIPS,
        stats.bernoulli.pmf,
        "Beta(3, 2)",
        stats.beta(3, 2),
    ),
    (
        *GAMMA,
        "Poisson(2 * w)",
        COUNTS,
        lambda y, w: stats.poisson.pmf(y, 2 * w),
        "Gamma(9, 9)",
        stats.gamma(9, scale=1 / 9),
    ),
    (
        *GAMMA,
        "Exponential(w)",
        Y,
        lambda y, w: w * np.exp(-w * y),
        "Gamma(5, 6.4)",
        stats.gamma(5, scale=1 / 6.4),
    ),
    (
        *GAMMA,
        "Normal(1, precision=w)",
        Y,
        lambda y, w: stats.norm.pdf(y, 1, w**-0.5),
        "Gamma(3.5, 3.59)",
        stats.gamma(3.5, scale=1 / (3 + SQUARES)),
    ),
    (
        "InverseGamma(2, 3)",
        stats.invgamma(2, scale=3),
        "Normal(1, var=w)",
        Y,
        lambda y, w: stats.norm.pdf(y, 1, w**0.5),
        "InverseGamma(3.5, 3.59)",
        stats.invgamma(3.5, scale=3 + SQUARES),
    ),
    (
        "Normal(1, 1)",
        stats.norm(1),
        "Normal(w, 1)",
        Y,
        stats.norm.pdf,
        "Normal(1.1, 0.5)",
        stats.norm(1.1, 0.5),
    ),
]


@pytest.mark.parametrize("written, prior, family, y, likelihood, form, posterior", PAIRS)
def test_conjugate_pairs(written, prior, family, y, likelihood, form, posterior):
    result = exact(f"data y[N]\nw ~ {written}\nfor i in 1..N: y[i] ~ {family}", {"y": y})
    assert_law(result, "w", posterior)
    assert form in str(result)
    w = posterior.mean()
    close(result.log_evidence, np.log(prior.pdf(w) * likelihood(y, w).prod() / posterior.pdf(w)))
    assert result.to_dict()["variables"]["w"]["mcse"] == 0
    assert_drawn(result["w"], w)


@pytest.mark.parametrize(
    "evidence, orders",
    [
        ("data y = [1, 3, 3, 2, 3]\nfor i in 1..5: y[i] ~ Categorical(w)", 1),
        ("data y = [1, 1, 3]\ny ~ Multinomial(5, w)", 20),
    ],
)
def test_dirichlet(evidence, orders):
    result = exact(f"w ~ Dirichlet([1, 2, 3])\nnext ~ Categorical(w)\n{evidence}")
    before, after = np.array([1, 2, 3]), np.array([2, 3, 6])
    close(result.mean("w"), after / 11)
    close(result.sd("w"), np.sqrt(stats.dirichlet(after).var()))
    close(result.marginals["next"].probabilities[0], after / 11)
    logs = [special.gammaln(a).sum() - special.gammaln(a.sum()) for a in (after, before)]
    close(result.log_evidence, np.log(orders) + logs[0] - logs[1])
    close(result["w"].sum(-1), 1)


def test_an_unknown_mean_and_precision():
    result = exact(
        "data y[N]\ntau ~ Gamma(2, 3)\nm ~ Normal(1, precision=2 * tau)\n"
        "for i in 1..N: y[i] ~ Normal(m, precision=tau)",
        {"y": Y},
    )
    rate = 3 + ((Y - Y.mean()) ** 2).sum() / 2 + 2 * 3 / 5 * (Y.mean() - 1) ** 2 / 2
    assert_law(result, "tau", stats.gamma(3.5, scale=1 / rate))
    assert_law(result, "m", stats.t(7, (2 + Y.sum()) / 5, np.sqrt(rate / 3.5 / 5)))
    close(
        result.log_evidence, stats.multivariate_t(np.ones(3), 1.5 * (np.eye(3) + 0.5), 4).logpdf(Y)
    )
    assert_drawn(result["tau"] * (result["m"] - (2 + Y.sum()) / 5) ** 2, 1 / 5)


def test_predictions_missing_cells_and_linear_functions_of_conjugate_pairs():
    coin = exact(
        "data y[N]\np ~ Beta(2, 3)\nfor i in 1..N: y[i] ~ Bernoulli(p)\n"
        "next ~ Binomial(4, p)\nloss = 1 - 2 * p",
        {"y": [1, None, 1, 0]},
    )
    close(coin.mean("y[2]"), 0.5)
    close(coin.marginals["next"].probabilities[0], stats.betabinom(4, 4, 4).pmf(range(5)))
    assert_law(coin, "loss", stats.beta(4, 4, -1, 2))
    close(coin.prob("p > 0.3"), stats.beta(4, 4).sf(0.3))
    counts = exact("data y = 4\nr ~ Gamma(2, 3)\ny ~ Poisson(r)\nnext ~ Poisson(2 * r)")
    assert_law(counts, "next", stats.nbinom(6, 4 / 6))


def conditioned(mean, cov, seen, values):
    """A Gaussian's mean and covariance given some of its coordinates, and their log density."""
    own = cov[np.ix_(seen, seen)]
    gain = cov[:, seen] @ np.linalg.inv(own)
    log = stats.multivariate_normal(mean[seen], own).logpdf(values)
    return mean + gain @ (values - mean[seen]), cov - gain @ cov[seen], log


def test_regression_with_a_gap_a_contrast_and_a_prediction():
    design = np.array([[1, -1], [1, 0.5], [1, 2], [1, 3]])
    result = exact(
        "data X[N, D], y[N]\nb[1..D] ~ Normal(1, 2)\ny ~ Normal(X @ b, 0.5)\ngap = b[1] - 3 * b[2]",
        {"X": design, "y": [*Y, None]},
    )
    loads = np.vstack([np.eye(2), [[1, -3]], design])
    cov = 4 * loads @ loads.T + np.diag([0, 0, 0, *[0.25] * 4])
    mean, cov, log = conditioned(loads.sum(1), cov, [3, 4, 5], Y)
    for name, k in {"b[1]": 0, "b[2]": 1, "gap": 2, "y[4]": 6}.items():
        close([result.mean(name), result.sd(name)], [mean[k], np.sqrt(cov[k, k])])
    close(result.log_evidence, log)
    assert_drawn((result["b[1]"] - mean[0]) * (result["b[2]"] - mean[1]), cov[0, 1])


def test_kalman_smoothing():
    y = np.random.default_rng(0).normal(size=40).cumsum()
    y[[7, 39]] = np.nan
    result = exact(
        "data y[T]\nx[1] ~ Normal(0, 1)\nfor t in 2..T: x[t] ~ Normal(x[t-1], 1)\n"
        "for t in 1..T: y[t] ~ Normal(x[t], 2)",
        {"y": y},
    )
    walk, seen = np.minimum.outer(*[np.arange(1.0, 41)] * 2), np.flatnonzero(~np.isnan(y))
    cov = np.block([[walk, walk], [walk, walk + 4 * np.eye(40)]])
    mean, cov, log = conditioned(np.zeros(80), cov, 40 + seen, y[seen])
    close([result.mean("x"), result.sd("x")], [mean[:40], np.sqrt(np.diag(cov)[:40])])
    close([result.sd("y[40]"), result.log_evidence], [np.sqrt(cov[-1, -1]), log])


def test_a_flat_prior_has_no_evidence_and_may_be_improper():
    result = exact("data y = 2\nm ~ Flat()\ny ~ Normal(m, 3)")
    assert_law(result, "m", stats.norm(2, 3))
    assert result.log_evidence is None
    with pytest.raises(InferenceError, match="improper"):
        exact("data y = 2\na ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 3)")


def test_a_loopy_network_with_computed_nodes_conditions_and_an_intervention():
    text = (
        "a ~ Bernoulli(0.3)\nb ~ Binomial(3, 0.8 if a else 0.4)\nc ~ DiscreteUniform(-1, b)\n"
        "s = a + b * c\ny ~ Normal(s, 2)\nobserve y = 1.5\ncondition b + c != 2\nfactor -a / 2"
    )

    def weight(a, b, c, cut=False):
        own = b == 2 if cut else stats.binom.pmf(b, 3, 0.8 if a else 0.4)
        prior = (0.3 if a else 0.7) * own * (c <= b) / (b + 2)
        return prior * stats.norm.pdf(1.5, a + b * c, 2) * (b + c != 2) * np.exp(-a / 2)

    for do in ({}, {"b": 2}):
        result = exact(text, do=do)
        settings, p, log = enumerated(
            lambda *s, do=do: weight(*s, bool(do)), (0, 1), range(4), range(-1, 4)
        )
        a, b, c = settings.T
        close(
            [result.mean("a"), result.mean("c"), result.mean("s")], [p @ a, p @ c, p @ (a + b * c)]
        )
        close([result.log_evidence, result.prob("a and c > 0")], [log, p @ (a * (c > 0))])
        assert_drawn(result["a"] * result["c"], p @ (a * c))


def test_forward_backward_with_a_gap():
    moves, means = np.array([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]]), np.array([0, 1, 3])
    x = np.array([0.2, 2.5, np.nan, 0.9, -1])
    result = exact(
        "data x[T], A[3, 3], mu[3]\nz[1] ~ Categorical(ones(3) / 3)\n"
        "for t in 2..T: z[t] ~ Categorical(A[z[t-1]])\nfor t in 1..T: x[t] ~ Normal(mu[z[t]], 1)",
        {"x": x, "A": moves, "mu": means},
    )

    def weight(*z):
        return moves[z[:-1], z[1:]].prod() * np.nanprod(stats.norm.pdf(x, means[list(z)])) / 3

    z, p, log = enumerated(weight, *[range(3)] * 5)
    close(result.marginals["z"].probabilities, np.tensordot(p, np.eye(3)[z], 1))
    close([result.log_evidence, result.mean("x[3]")], [log, p @ means[z[:, 2]]])
    assert_drawn(result["z[2]"] == result["z[3]"], p @ (z[:, 1] == z[:, 2]))


def test_any_and_sum_over_a_hundred_parents():
    causes = "for i in 1..100: c[i] ~ Bernoulli(0.02)\n"
    some = exact(causes + "e ~ Bernoulli(0.9 if any(c) else 0.1)\nobserve e = true")
    mass = 0.9 - 0.8 * 0.98**100
    close(some.mean("c"), 0.02 * 0.9 / mass)
    close(some.log_evidence, np.log(mass))
    counted = exact(causes + "n = sum(c)\ny ~ Normal(n, 1)\nobserve y = 5")
    weights = stats.binom.pmf(range(101), 100, 0.02) * stats.norm.pdf(5, range(101))
    close(counted.marginals["n"].probabilities[0], weights / weights.sum())
    close(counted.mean("c"), weights @ np.arange(101) / weights.sum() / 100)
    close(counted.log_evidence, np.log(weights.sum()))
    for result in (some, counted):
        largest = re.search(r"at most ([\d,]+) entries", result.plan[0].why)[1]
        assert int(largest.replace(",", "")) < 1_000_000


def test_a_switch_between_gaussian_models():
    result = exact(
        "data v = 1, h = 4\ncommon ~ Bernoulli(0.3)\na ~ Normal(0, 3)\nb ~ Normal(0, 3)\n"
        "v ~ Normal(a, 1)\nh ~ Normal(a if common else b, 2)"
    )
    covs = [np.array([[9, 9, s], [9, 10, s], [s, s, 13.0]]) for s in (0, 9)]
    parts = [conditioned(np.zeros(3), cov, [1, 2], np.array([1, 4])) for cov in covs]
    weights = np.array([0.7, 0.3]) * np.exp([log for *_, log in parts])
    p, laws = weights / weights.sum(), [stats.norm(m[0], np.sqrt(c[0, 0])) for m, c, _ in parts]
    close([result.mean("common"), result.log_evidence], [p[1], np.log(weights.sum())])
    close(result.mean("a"), p @ [law.mean() for law in laws])
    close(p @ [law.cdf(result.marginals["a"].quantiles[0]) for law in laws], LEVELS)
    assert_drawn(result["common"] * result["a"], p[1] * laws[1].mean())


def test_many_independent_switches():
    k = np.arange(300) % 11
    result = exact(
        "data k[N]\nfor i in 1..N:\n  fair[i] ~ Bernoulli(0.5)\n  p[i] ~ Beta(1, 1)\n"
        "  k[i] ~ Binomial(10, 0.5 if fair[i] else p[i])",
        {"k": k},
    )
    mass = stats.binom.pmf(k, 10, 0.5) + 1 / 11
    fair = 1 - 1 / 11 / mass
    close([result.mean("fair"), result.mean("p")], [fair, fair / 2 + (1 - fair) * (k + 1) / 12])
    close(result.log_evidence, np.log(mass / 2).sum())


def test_a_change_point_over_conjugate_rates():
    y = np.array([1, 0, 2, 6, 4, 7])
    result = exact(
        "data y[T]\nlast ~ DiscreteUniform(1, T - 1)\na ~ Exponential(1)\nb ~ Exponential(1)\n"
        "for t in 1..T: y[t] ~ Poisson(a if t <= last else b)",
        {"y": y},
    )

    def mass(part):
        return (
            special.factorial(part.sum())
            / (1.0 + len(part)) ** (1 + part.sum())
            / special.factorial(part).prod()
        )

    last, p, log = enumerated(lambda k: mass(y[:k]) * mass(y[k:]) / 5, range(1, 6))
    close(result.marginals["last"].probabilities[0], p)
    close(
        [result.mean("a"), result.log_evidence],
        [p @ ((1 + y.cumsum()[:5]) / (1 + last[:, 0])), log],
    )


def test_draws_on_demand_are_repeatable():
    one, other = (
        exact("a ~ Bernoulli(0.3)\nb ~ Bernoulli(0.5)\ncondition a != b") for _ in range(2)
    )
    assert one.draws is None
    assert one.sample(77)["a"].shape == (1, 77) and (one["a"] != one["b"]).all()
    assert (other.sample(77)["a"] == one["a"]).all()


def test_past_the_limit_exact_refuses_and_auto_samples():
    dense = ppl.parse(
        "for i in 1..40: s[i] ~ Bernoulli(0.5)\n"
        "for i in 1..40:\n  for j in 1..i-1: factor 0.01 * (s[i] == s[j])"
    )
    with pytest.raises(UsageError, match="50,000,000 entries"):
        dense.infer(method="exact")
    row = dense.infer(seed=1).to_dict()["variables"]["s[1]"]
    assert abs(row["mean"] - 0.5) < 5 * row["mcse"]
    switches = "m ~ Normal(0, 1)\nfor i in 1..30:\n  z[i] ~ Bernoulli(0.5)\n"
    switches += "  y[i] ~ Normal(m * z[i], 1)\n  observe y[i] = 1"
    with pytest.raises(UsageError, match="4,096 joint settings"):
        ppl.parse(switches).infer(method="exact")


def test_a_prediction_with_no_closed_form_is_named_and_not_its_parent():
    model = ppl.parse("data y = 9\na ~ Normal(9, 1)\ny ~ Normal(a, 1)\nfuture ~ Poisson(a)")
    with pytest.raises(UsageError, match="`future` has no closed form"):
        model.infer(method="exact")


def test_with_no_closed_form_exact_refuses_and_auto_samples():
    model = ppl.parse("data y = 2\nm ~ Laplace(0, 1)\ny ~ Normal(m, 1)")
    with pytest.raises(UsageError, match="`m` has no closed form"):
        model.infer(method="exact")
    mass, first = (
        integrate.quad(lambda m, k=k: m**k * np.exp(-abs(m) - (m - 2) ** 2 / 2), -20, 20)[0]
        for k in (0, 1)
    )
    row = model.infer(seed=1).to_dict()["variables"]["m"]
    assert abs(row["mean"] - first / mass) < 5 * row["mcse"]


def test_impossible_evidence():
    with pytest.raises(InferenceError, match="impossible"):
        exact("a ~ Bernoulli(0.5)\nb ~ Bernoulli(0.5)\ncondition a and b\ncondition a != b")


def test_a_discrete_quantile_is_one_of_the_values():
    model = ppl.parse("c ~ Categorical([0.2, 0.3, 0.5])\nb ~ Bernoulli(0.2)\np ~ Beta(1, 1)")
    rows = model.infer().to_dict()["variables"]
    quantiles = {name: [rows[name][key] for key in ("q5", "q50", "q95")] for name in "cb"}
    assert quantiles == {"c": [1, 2, 3], "b": [0, 0, 1]}
