"""Posteriors whose mass lies in places that local steps do not cross between. Each is weighed."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special, stats
from scipy.special import expit, logsumexp
from warmed_chains import warmed_up

import ppl
from ppl.inference.mcmc import missed_mass

GROUPS = """
data c = [(7 * j) % 9 for j in 1..40]
s ~ HalfNormal(1)
for j in 1..40:
    a[j] ~ Normal(0, s)
    c[j] ~ Poisson(exp(1 + a[j]))
"""


def on_grid(log_density, low, high, of=lambda x: x):
    x = np.linspace(low, high, 400_001)
    logs = log_density(x)
    return float(np.exp(logs - logsumexp(logs)) @ of(x))


def log_integral(log_density, low, high):
    x = np.linspace(low, high, 40_001)
    return logsumexp(log_density(x)) + np.log(x[1] - x[0])


def spike_and_slab(counts, prior, slab):
    def log_evidence(sd):
        return sum(
            log_integral(
                lambda b, k=k: (
                    stats.norm.logpdf(b, 0, sd) + stats.poisson.logpmf(k, 30 * np.exp(b))
                ),
                -8 * sd,
                8 * sd,
            )
            * counts.count(k)
            for k in set(counts)
        )

    text = f"""
data k = {counts}
differ ~ Bernoulli({prior})
for j in 1..size(k):
    b[j] ~ Normal(0, {slab} if differ else 0.002)
    k[j] ~ Poisson(30 * exp(b[j]))
"""
    odds = log_evidence(slab) - log_evidence(0.002) + np.log(prior / (1 - prior))
    return text, {"differ": expit(odds)}


def two_roots(extra=""):
    def log_density(x):
        return stats.norm.logpdf(x, 0.8, 2) + stats.norm.logpdf(9, x**2, 0.4)

    text = "x ~ Normal(0.8, 2)\nseen ~ Normal(x ^ 2, 0.4)\nobserve seen = 9\n" + extra
    return text, {"x": on_grid(log_density, -5, 5)}


def many_roots(count):
    """Each element has two places, so the whole has 2^count modes."""
    centres = np.linspace(-1, 1, count)
    text = f"""
data seen = 4 * ones({count})
for i in 1..{count}:
    x[i] ~ Normal(2 * (i - 1) / {count - 1} - 1, 2)
    seen[i] ~ Normal(x[i] ^ 2, 0.3)
"""
    means = [
        on_grid(lambda x, m=m: stats.norm.logpdf(x, m, 2) + stats.norm.logpdf(4, x**2, 0.3), -4, 4)
        for m in centres
    ]
    return text, {f"x[{i}]": mean for i, mean in enumerate(means, 1)}


def selection():
    """Each coefficient has a switch of its own."""
    y = [0.1, 1.9, -2.6, 0.8, 3.1, -1.2]
    text = f"""
data y = {y}
for j in 1..6:
    used[j] ~ Bernoulli(0.5)
    b[j] ~ Normal(0, 2 if used[j] else 0.002)
    y[j] ~ Logistic(b[j], 0.6)
"""

    def log_evidence(seen, sd):
        def log_density(b):
            return stats.norm.logpdf(b, 0, sd) + stats.logistic.logpdf(seen, b, 0.6)

        return log_integral(log_density, -8 * sd, 8 * sd)

    odds = [log_evidence(seen, 2) - log_evidence(seen, 0.002) for seen in y]
    return text, {f"used[{j}]": expit(own) for j, own in enumerate(odds, 1)}


def thinned_counts(unknown_rate):
    seen = [2, 4, 3, 1, 5, 3, 2, 6, 3, 4, 0, 3, 2, 4, 5, 3, 1, 2, 4, 3]
    rate = "rate ~ Gamma(20, 20)" if unknown_rate else "rate = 1"
    text = f"""
data seen = {seen}
{rate}
crowded ~ Bernoulli(0.3)
for i in 1..20:
    n[i] ~ Poisson(rate * (60 if crowded else 4))
    seen[i] ~ Binomial(n[i], 0.05 if crowded else 0.8)
"""

    def log_evidence(mean):
        def log_density(r):
            counts = sum(stats.poisson.logpmf(k, mean * r) for k in seen)
            return counts + stats.gamma.logpdf(r, 20, scale=1 / 20)

        return log_integral(log_density, 0.1, 3) if unknown_rate else log_density(1.0)

    return text, {"crowded": expit(log_evidence(3.0) - log_evidence(3.2) + np.log(3 / 7))}


def beyond_a_step():
    text = """
x ~ Normal(0, 1)
y ~ Normal(0, 1)
seen ~ Normal(x + y + (-3.6 if x > 2.4 and y > 0 else 0), 0.05)
observe seen = -0.5
far = x > 2.4 and y > 0
"""
    x, y = np.meshgrid(*2 * [np.linspace(-5, 5, 2001) + 0.0025], sparse=True)
    far = (x > 2.4) & (y > 0)
    density = np.exp(-0.5 * (x**2 + y**2 + ((x + y - 3.6 * far + 0.5) / 0.05) ** 2))
    return text, {"far": (density * far).sum() / density.sum()}


def mirror_beside_a_mixture():
    text = """
data gap = [3.1, 2.9, 3.0, 11.0, 3.05]
place ~ Uniform(990, 1010)
gap ~ Mixture([0.9, 0.1], [Normal(abs(place - 1000), 0.2), Normal(abs(place - 1000), 6)])
"""
    return text, {"place": 1000.0}


def rare_component():
    """The prior seldom draws the spike, and the data then favour it."""
    text = """
data y = [0.0003, -0.0002, 0.0001]
m ~ Mixture([0.002, 0.998], [Normal(0, 0.0005), Normal(0, 3)])
y ~ Laplace(m, 0.05)
near = abs(m) < 0.002
"""

    def log_density(m):
        prior = 0.002 * stats.norm.pdf(m, 0, 0.0005) + 0.998 * stats.norm.pdf(m, 0, 3)
        return np.log(prior) + sum(stats.laplace.logpdf(y, m, 0.05) for y in (3e-4, -2e-4, 1e-4))

    return text, {"near": on_grid(log_density, -1, 1, lambda m: abs(m) < 0.002)}


def frozen_by_a_condition():
    """Only all three counts at once can change, and they are too wide to sum out."""
    text = """
for i in 1..3: n[i] ~ Poisson(1.4)
condition n[1] == n[2] and n[2] == n[3] and n[1] <= 2
"""
    weights = stats.poisson.pmf(range(3), 1.4) ** 3
    return text, {"n[1]": weights @ np.arange(3) / weights.sum()}


def far_from_the_prior():
    """The data are either near their mean or very noisy, and no draw of the prior is near it."""
    y = 800 + np.linspace(-4, 4, 15)
    text = f"data y = {y.round(3).tolist()}\nm ~ StudentT(3, 0, 2)\ns ~ HalfCauchy(2)\n"
    return text + "y ~ Normal(m, s)\nnear = m > 400", {"near": 1.0}


def unknown_frequency():
    rng = np.random.default_rng(5)
    t = rng.uniform(0, 150, 30).round(2)
    y = (np.cos(11.3 * t) + rng.normal(0, 0.5, 30)).round(2)
    w = np.linspace(0, 60, 300_001)
    logs = stats.norm.logpdf(y, np.cos(np.outer(w, t)), 0.5).sum(1) - 0.1 * w
    text = f"data t = {t.tolist()}, y = {y.tolist()}\nw ~ Exponential(0.1)\n"
    return text + "y ~ Normal(cos(w * t), 0.5)", {"w": special.softmax(logs) @ w}


def count_that_pins_a_size():
    n = np.arange(1, 60)
    weights = stats.poisson.pmf(n, 12) * stats.norm.pdf(40, 3 * n, np.hypot(0.6 * n, 0.02))
    text = "n ~ Poisson(12)\nsize ~ Normal(3, 0.6)\ny ~ Normal(n * size, 0.02)\nobserve y = 40"
    return text, {"n": np.average(n, weights=weights)}


def sign_of_a_loading():
    """The joint peaks have a much larger loading than the draws, and so other odds."""
    rng = np.random.default_rng(2)
    k = rng.binomial(15, special.expit(1.2 * rng.normal(size=30)))
    a, trait = np.linspace(-3, 3, 601), np.linspace(-5, 5, 201)
    chances = special.expit(np.outer(a, trait))[..., None]
    each = np.tensordot(stats.binom.pmf(k, 15, chances), stats.norm.pdf(trait), (1, 0))
    weights = special.softmax(np.log(each).sum(1) + stats.norm.logpdf(a, 1, 1))
    text = f"data k = {k.tolist()}\na ~ Normal(1, 1)\nf[1..30] ~ Normal(0, 1)\n"
    return text + "k ~ Binomial(15, sigmoid(a * f))", {"a": weights @ a}


def indicator_on_raw_years():
    """A sliver of the model with a slope stands on the null model's broad mode, and hides its
    width."""
    year = np.repeat(np.arange(1991.0, 2021), 4)
    y = (3 + 0.042 * (year - 2005) + np.tile([-1.2, -0.4, 0.4, 1.2], 30)).round(3)
    flat = np.eye(120) + 100**2
    covariances = (flat, flat + np.outer(year, year))
    logs = [-(np.linalg.slogdet(c)[1] + y @ np.linalg.solve(c, y)) / 2 for c in covariances]
    text = f"data year = {year.tolist()}, y = {y.tolist()}\nm ~ Bernoulli(0.5)\n"
    text += "a ~ Normal(0, 100)\nb ~ Normal(0, 1)\ns ~ LogNormal(0, 0.001)\n"
    return text + "y ~ Normal(a + b * year if m else a, s)", {"m": special.softmax(logs)[1]}


def switches_that_gate_counts():
    """No site can turn on or off unless its count changes too, and 12 make 4,096 combinations."""
    text = "for s in 1..12:\n    on[s] ~ Bernoulli(0.5)\n    n[s] ~ Poisson(30 * on[s])\n"
    text += "    seen[s] ~ Binomial(n[s], 0.02)\n    observe seen[s] = 0"
    return text, {f"on[{s}]": special.expit(-0.6) for s in range(1, 13)}


def pairs_that_change_sign_together():
    text = "for s in 1..3:\n    a[s] ~ Normal(0, 1)\n    b[s] ~ Normal(0, 1)\n"
    text += "    condition a[s] * b[s] > 1\nalike = all(a > 0) or all(a < 0)"
    return text, {"a[1]": 0, "a[2]": 0, "a[3]": 0, "alike": 0.25}


def factors_of_a_number():
    a = np.array([1, 2, 3, 4, 6, 8, 12, 24])
    weights = 0.9 ** (a + 24 / a)
    text = "a ~ Geometric(0.1)\nb ~ Geometric(0.1)\ncondition a * b == 24\nfar = a == 1 or b == 1"
    return text, {"far": (weights[0] + weights[-1]) / weights.sum()}


CASES = {
    "factors of a number": factors_of_a_number,
    "pairs that change sign together": pairs_that_change_sign_together,
    "switches that gate counts": switches_that_gate_counts,
    "an indicator on raw years": indicator_on_raw_years,
    "far from the prior": far_from_the_prior,
    "unknown frequency": unknown_frequency,
    "a count that pins a size": count_that_pins_a_size,
    "the sign of a loading": sign_of_a_loading,
    "spike and slab": lambda: spike_and_slab([22, 39, 30, 42, 21, 33, 27], 0.5, 0.25),
    "spike and slab, seldom drawn": lambda: spike_and_slab([17, 43, 30, 45, 19, 33], 0.002, 0.3),
    "spike and slab, 150 wide": lambda: spike_and_slab([23, 38, 30, 36, 24] * 30, 0.5, 0.13),
    "spike and slab, with no second mode": lambda: spike_and_slab([30] * 130, 0.9, 0.03),
    "two roots": two_roots,
    "two roots beside a hierarchy": lambda: two_roots(GROUPS),
    "two roots beside a count": lambda: two_roots("n ~ Poisson(3)\nfactor -0.1 * n"),
    "ten pairs of roots": lambda: many_roots(10),
    "selection": selection,
    "stuck switch": lambda: thinned_counts(unknown_rate=False),
    "stuck switch with a rate": lambda: thinned_counts(unknown_rate=True),
    "beyond a step": beyond_a_step,
    "mirror beside a mixture": mirror_beside_a_mixture,
    "rare component": rare_component,
    "frozen by a condition": frozen_by_a_condition,
}


@pytest.mark.parametrize("name", CASES)
def test_separated_regions_are_weighed(name):
    text, wanted = CASES[name]()
    assert_means(ppl.parse(text).infer(seed=1), wanted)


@pytest.mark.parametrize("method", ["gibbs", "slice", "metropolis", "nuts"])
def test_other_chains_weigh_them_too(method):
    text, wanted = two_roots()
    assert_means(ppl.parse(text).infer(seed=1, method=method), wanted)


def test_regions_that_cannot_be_weighed_are_reported():
    """Hundreds of narrow modes, of which a search finds only some."""
    model = ppl.parse("x ~ Normal(0, 300)\nseen ~ Normal(cos(x), 0.02)\nobserve seen = 0.3")
    posterior = model.infer(seed=1)
    assert not posterior.converged
    assert any("separated" in warning for warning in posterior.warnings)


def test_many_modes_that_overlap_are_no_fault():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(4, 8)), rng.normal(0, 3, 4)
    text = """
data x[N, 8], y[N]
for d in 1..8:
    on[d] ~ Bernoulli(0.5)
    b[d] ~ Normal(0, 1.5 if on[d] else 0.1)
y ~ Normal(x @ b, 0.8)
"""
    settings = np.indices([2] * 8).reshape(8, -1).T
    covariances = [x * np.where(on, 1.5, 0.1) ** 2 @ x.T + 0.64 * np.eye(4) for on in settings]
    weights = special.softmax([stats.multivariate_normal.logpdf(y, cov=c) for c in covariances])
    wanted = {f"on[{d + 1}]": chance for d, chance in enumerate(weights @ settings)}
    assert_means(ppl.parse(text).infer({"x": x, "y": y}, seed=1), wanted)


@pytest.mark.parametrize("seed", [1, 10, 12, 16])
def test_a_narrow_group_beside_a_hierarchy_is_weighed(seed):
    """The other groups make the log density so noisy that the narrow region does not stand out."""
    y = np.array([10, 4, 13, 10, 4, 10, 4, 6, 5, 10, 11, 14])
    tally = [6, 5, 4, 2, 10, 9, 9, 4, 4, 2, 6, 3, 15, 2, 3, 6, 3, 11, 7, 0, 22, 4, 10, 16, 4]
    text = """
data y[N], tally[J]
varied ~ Bernoulli(0.5)
level ~ LogNormal(2.5, 0.3)
shape = 10 if varied else 300
risk[1..N] ~ Gamma(shape, shape)
y ~ Poisson(level * risk)
tau ~ LogNormal(-0.4, 0.3)
u[1..J] ~ Normal(0, tau)
tally ~ Poisson(exp(2 + u))
"""
    levels = np.exp(stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000), 2.5, 0.3))[:, None]
    narrow, wide = (stats.nbinom.pmf(y, k, k / (k + levels)).prod(1).mean() for k in (300, 10))
    posterior = ppl.parse(text).infer({"y": y, "tally": tally}, seed=seed)
    assert_means(posterior, {"varied": wide / (narrow + wide)})


def test_one_outlier_among_many_groups_keeps_its_second_mode():
    y = np.random.default_rng(0).normal(size=400)
    y[0] = 12
    model = ppl.parse("data y[N]\nb[1..N] ~ StudentT(4, 0, 1)\ny ~ StudentT(4, b, 0.7)")

    def log_density(b):
        return stats.t.logpdf(b, 4) + stats.t.logpdf(12, 4, b, 0.7)

    assert_means(model.infer({"y": y}, seed=1), {"b[1]": on_grid(log_density, -100, 100)})


def test_counts_under_a_product_reach_every_factorisation():
    text = "for k in 1..3: n[k] ~ Geometric(0.15)\ncondition n[1] * n[2] * n[3] == 24\n"
    posterior = ppl.parse(text + "lopsided = max(n) == 24\nquery n, lopsided").infer(seed=1)
    settings = np.indices([25] * 3).reshape(3, -1).T
    settings = settings[settings.prod(1) == 24]
    weights = special.softmax(np.log(0.85) * settings.sum(1))
    wanted = {"n[1]": weights @ settings[:, 0], "lopsided": weights @ (settings.max(1) == 24)}
    assert_means(posterior, wanted)


@pytest.mark.parametrize(("distance", "are_joined"), [(0, True), (200, False)])
def test_crossing_ripples_does_not_join_two_distant_groups_of_them(distance, are_joined):
    groups = f"[Normal(-{distance}, 4), Normal({distance}, 4)]"
    warmup = warmed_up(f"x ~ Mixture([0.5, 0.5], {groups})\nfactor cos(3 * x)")
    for number, chain in enumerate(warmup.sampler.chains):
        chain.state[warmup.sampler.coordinates] = distance * (-1) ** number
    assert missed_mass.local_steps_join_modes(warmup) == are_joined


def test_a_region_is_explored_beside_a_chain_that_never_moved():
    warmup = warmed_up("x ~ Mixture([0.5, 0.5], [Normal(-20, 3), Normal(20, 1)])\nfactor -x / 1e4")
    warmup.modes.clear()
    sampler = warmup.sampler
    trace = np.random.default_rng(1).normal(20, 1, (len(sampler.chains), 200, 1))
    trace[0] = -29
    for chain, draws in zip(sampler.chains, trace):
        chain.state[sampler.coordinates] = draws[-1]
    _, other, *_ = missed_mass.regions_of_chains(warmup, trace, run_work=1e6)
    assert (other.centre[0], other.scale[0]) == pytest.approx((20, 1), abs=0.3)
