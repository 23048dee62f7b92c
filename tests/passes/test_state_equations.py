"""Linear recurrences as Gaussian blocks, against dense algebra and a Kalman smoother."""

from string import Template

import numpy as np
import pytest
from scipy import linalg, signal, stats

import ppl
from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.plan.planner import plan_chain

T = 230  # too long to be written out
Y = np.cumsum(np.random.default_rng(0).normal(size=T)) / 3
OBSERVED = "data y[T]\nquery x\nfor t in 1..T: y[t] ~ Normal(x[t], $r)\n"
NOISE = "for t in 1..T: e[t] ~ Normal(0, $s)\n"
MORE_NOISE = "for t in 1..T: f[t] ~ Normal(0, $s)\n"


def filtered(numerator, denominator):
    """The matrix from inputs to outputs of a difference equation."""
    return signal.lfilter(numerator, denominator, np.eye(T), axis=0)


def ar(a):
    return filtered([1], [1, -a])


def lag(matrix):
    return filtered([0, 1], [1]) @ matrix


def rotation(a):
    steps = np.array([np.linalg.matrix_power([[a, 0.3], [-0.3, a]], k)[0] for k in range(T)])
    return np.hstack([filtered(response, [1]) for response in steps.T])


# Each with x as a function of a: its mean, and its matrix in unknowns that have the sd s.
RECURRENCES = {
    "first order": (
        NOISE + "x[1] = e[1]\nfor t in 2..T: x[t] = $a * x[t-1] + e[t]",
        lambda a: (0, ar(a)),
    ),
    "second order, with a constant": (
        NOISE + "x[1] = e[1] + $a\nx[2] = $a * x[1] + e[2] + $a\n"
        "for t in 3..T: x[t] = $a * x[t-1] - 0.4 * x[t-2] + e[t] + $a",
        lambda a: (a * filtered([1], [1, -a, 0.4]).sum(1), filtered([1], [1, -a, 0.4])),
    ),
    "a moving average that cannot be inverted": (
        NOISE + "x[1] = e[1]\nfor t in 2..T: x[t] = $a * x[t-1] + e[t] + 2 * $a * e[t-1]",
        lambda a: (0, filtered([1, 2 * a], [1, -a])),
    ),
    "in units of the noise": (
        "for t in 1..T: e[t] ~ Normal(0, 1)\n"
        "for t in 1..T: x[t] = ($a * x[t-1] if t > 1 else 0) + $s * e[t]",
        lambda a: (0, ar(a)),
    ),
    "running total": (NOISE + "x = $a * cumsum(e)", lambda a: (0, a * ar(1))),
    "twice a running total": (
        NOISE + "x = cumsum(cumsum($a * e))",
        lambda a: (0, a * ar(1) @ ar(1)),
    ),
    "local linear trend": (
        NOISE + MORE_NOISE + "x[1] = e[1]\nslope[1] = f[1]\nfor t in 2..T:\n"
        "    x[t] = x[t-1] + slope[t-1] + e[t]\n    slope[t] = $a * slope[t-1] + f[t]",
        lambda a: (0, np.hstack([ar(1), ar(1) @ lag(ar(a))])),
    ),
    "two states that share their noise": (
        NOISE + "x[1] = e[1]\nslope[1] = e[1] / 2\nfor t in 2..T:\n"
        "    x[t] = x[t-1] + slope[t-1] + e[t]\n    slope[t] = $a * slope[t-1] + e[t] / 2",
        lambda a: (0, ar(1) + ar(1) @ lag(ar(a)) / 2),
    ),
    "level and season": (
        NOISE + MORE_NOISE + "season[1] = f[1]\n"
        "for t in 2..T: season[t] = f[t] - sum(season[max(1, t-3)..t-1])\n"
        "x = season + $a * cumsum(e)",
        lambda a: (0, np.hstack([a * ar(1), filtered([1], [1, 1, 1, 1])])),
    ),
    "vector": (
        "for t in 1..T: e[t, 1..2] ~ Normal(0, $s)\nA = [[$a, 0.3], [-0.3, $a]]\n"
        "v[1, 1..2] = e[1]\nfor t in 2..T: v[t, 1..2] = A @ v[t-1] + e[t]\n"
        "for t in 1..T: x[t] = v[t, 1]",
        lambda a: (0, rotation(a)),
    ),
    "backwards in time": (
        NOISE + "x[T] = e[T]\nfor t in 1..T-1: x[t] = $a * x[t+1] + e[t]",
        lambda a: (0, ar(a).T),
    ),
    "many subjects, and a drift that they share": (
        NOISE + "b ~ Normal(0, $s)\n"
        "for t in 1..T: x[t] = ($a * x[t-10] if t > 10 else 0) + b + e[t]",
        lambda a: (0, filtered([1], [1, *[0] * 9, -a]) @ np.c_[np.eye(T), np.ones(T)]),
    ),
    "beside states that are drawn": (
        NOISE + "w[1] ~ Normal(0, $s)\nfor t in 2..T: w[t] ~ Normal($a * w[t-1], $s)\n"
        "x = w + cumsum(e)",
        lambda a: (0, np.hstack([ar(a), ar(1)])),
    ),
    "no noise": (
        "start ~ Normal(0, $s)\nb ~ Normal(0, $s)\n"
        "x[1] = start + b\nfor t in 2..T: x[t] = $a * x[t-1] + b",
        lambda a: (0, np.c_[ar(a)[:, 0], ar(a).sum(1)]),
    ),
}
NOISY = [name for name in RECURRENCES if name != "no noise"]
FIRST_ORDER = RECURRENCES["first order"][0]
PRIORS = "a ~ Normal(0, 1)\ns ~ LogNormal(0, 1)\nr ~ LogNormal(0, 1)\n"


def model(text, a="a", s="s", r="r"):
    return ppl.parse(Template(OBSERVED + text).substitute(a=a, s=s, r=r))


def by_dense_algebra(name, a, s, r, y=Y):
    """The log evidence, and the mean and sd of x."""
    mean, matrix = RECURRENCES[name][1](a)
    seen = ~np.isnan(y)
    residuals = (y - mean)[seen]
    design = np.vstack([matrix[seen] / r, np.eye(matrix.shape[1]) / s])
    sides = np.append(residuals / r, np.zeros(matrix.shape[1]))
    q, triangle = np.linalg.qr(design)
    spread = linalg.solve_triangular(triangle.T, matrix.T, lower=True)
    log_evidence = (
        -np.sum((sides - q @ (q.T @ sides)) ** 2) / 2
        - np.log(abs(s * np.diag(triangle))).sum()
        - seen.sum() * np.log(r * np.sqrt(2 * np.pi))
    )
    return log_evidence, mean + spread.T @ q.T @ sides, np.linalg.norm(spread, axis=0)


@pytest.mark.parametrize("name", RECURRENCES)
def test_the_exact_answer_with_gaps_and_a_forecast(name):
    y = Y.copy()
    y[[0, 7, *range(50, 70), *range(T - 5, T)]] = np.nan
    posterior = model(RECURRENCES[name][0], 0.8, 0.5, 0.7).infer({"y": y}, method="exact")
    log_evidence, mean, sd = by_dense_algebra(name, 0.8, 0.5, 0.7, y)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-7)
    assert posterior.mean("x") == pytest.approx(mean, abs=1e-8)
    assert posterior.sd("x") == pytest.approx(sd, rel=1e-8)


@pytest.mark.parametrize("name", NOISY)
def test_the_density_and_gradient_of_the_parameters(name):
    bound = model(PRIORS + RECURRENCES[name][0]).problem({"y": Y}).bind().bound.branch()
    plan = plan_chain(bound, off=["non_centre"])
    assert plan.names(plan.continuous) == ("a", "s", "r")
    sampler = Sampler(plan, Settings(seed=1, chains=1))
    (chain,) = sampler.chains
    order = np.argsort(["asr".index(each.random.origin.name) for each in plan.block])
    coordinates = sampler.coordinates[order]

    def reference(point):
        return (
            by_dense_algebra(name, point[0], *np.exp(point[1:]))[0] + stats.norm.logpdf(point).sum()
        )

    def density(point):
        chain.state[coordinates] = point
        return sampler.gradient(chain)

    point = np.array([0.7, -0.6, -0.2])
    slopes = [(density(point + h) - density(point - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert density(point) == pytest.approx(reference(point), abs=1e-7)
    assert chain.adjoint[coordinates] == pytest.approx(slopes, rel=1e-6, abs=1e-6)


def test_a_long_series_equals_the_kalman_smoother():
    """Its gap is so long that a's power underflows."""
    a, s, r, length = 0.6, 0.5, 0.7, 5000
    y = np.random.default_rng(1).normal(size=length)
    y[1000:3000] = np.nan
    means, variances = np.zeros((2, length))
    mean = variance = log_evidence = 0.0
    for t in range(length):
        mean, variance = a * mean, a * a * variance + s * s
        if not np.isnan(y[t]):
            total = variance + r * r
            log_evidence -= ((y[t] - mean) ** 2 / total + np.log(2 * np.pi * total)) / 2
            mean, variance = mean + variance / total * (y[t] - mean), variance * r * r / total
        means[t], variances[t] = mean, variance
    for t in reversed(range(length - 1)):
        predicted = a * a * variances[t] + s * s
        gain = a * variances[t] / predicted
        means[t] += gain * (means[t + 1] - a * means[t])
        variances[t] += gain * gain * (variances[t + 1] - predicted)

    posterior = model(FIRST_ORDER, a, s, r).infer({"y": y}, method="exact")
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-7)
    assert posterior.mean("x") == pytest.approx(means, abs=1e-10)
    assert posterior.sd("x") == pytest.approx(np.sqrt(variances), rel=1e-10)


def test_a_switch_in_the_coefficient():
    text = "z ~ Bernoulli(0.5)\nquery z\n" + FIRST_ORDER
    posterior = model(text, "(0.97 if z else 0.98)", 0.5, 0.7).infer({"y": Y}, method="exact")
    (on, on_mean, _), (off, off_mean, _) = (
        by_dense_algebra("first order", a, 0.5, 0.7) for a in (0.97, 0.98)
    )
    p = 1 / (1 + np.exp(off - on))
    assert posterior.mean("z") == pytest.approx(p)
    assert posterior.mean("x") == pytest.approx(p * on_mean + (1 - p) * off_mean)


def test_an_unknown_scale_that_all_the_noise_shares():
    scale = "1 / sqrt(tau)"
    text = "tau ~ Gamma(2, 3)\n" + FIRST_ORDER
    posterior = model(text, 0.8, scale, scale).infer({"y": Y}, method="exact")
    shape = 1.5 * (ar(0.8) @ ar(0.8).T + np.eye(T))
    assert posterior.log_evidence == pytest.approx(stats.multivariate_t(None, shape, 4).logpdf(Y))
    _, _, sd = by_dense_algebra("first order", 0.8, 1, 1)
    variance = (3 + 0.75 * Y @ np.linalg.solve(shape, Y)) / (1 + T / 2)
    assert posterior.sd("x") == pytest.approx(sd * np.sqrt(variance))


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_states_are_drawn_back_by_a_chain(method):
    text = "r ~ Uniform(0.6999, 0.7001)\n" + FIRST_ORDER
    posterior = model(text, 0.8, 0.5).infer({"y": Y}, method=method, seed=1, draws=500)
    _, mean, sd = by_dense_algebra("first order", 0.8, 0.5, 0.7)
    assert (abs(posterior.mean("x") - mean) < 5 * sd / np.sqrt(2000)).all()
    assert posterior.sd("x") == pytest.approx(sd, rel=5 / np.sqrt(2 * 2000))


@pytest.mark.parametrize(
    "text",
    [
        NOISE + "x[1] = e[1]\nfor t in 2..T: x[t] = tanh(x[t-1]) + e[t]",
        NOISE + "x[1] = e[1]\nfor t in 2..T: x[t] = x[t-1] * e[t]",
        NOISE + "x = exp(cumsum(e))",
    ],
)
def test_a_recurrence_that_is_not_linear_is_left_alone(text):
    near_miss = model(text, s=0.1, r=1)
    with pytest.raises(ppl.Error, match="has no closed form"):
        near_miss.infer({"y": Y}, method="exact")
    assert plan_chain(near_miss.problem({"y": Y}).bind().bound.branch()).integrated is None


def test_a_recurrence_that_amplifies_rounding_is_flagged():
    posterior = model(FIRST_ORDER, 1.5, 0.5, 0.7).infer({"y": Y}, seed=1, draws=100)
    assert not posterior.converged
    assert "rounding errors swamp it" in " ".join(posterior.warnings)


@pytest.mark.parametrize(("width", "is_factored"), [(10, True), (30, False)])
def test_a_band_that_costs_more_than_the_longest_trajectory_is_left_to_nuts(width, is_factored):
    lattice = ppl.parse(f"""data y[N, M] = outer(sin(1..200), cos(1..{width}))
a ~ Uniform(0, 0.5)
e[1..N, 1..M] ~ Normal(0, 1)
for i in 1..N:
    for j in 1..M:
        if i == 1 or j == 1: x[i, j] = e[i, j]
        else: x[i, j] = a * (x[i - 1, j] + x[i, j - 1]) + e[i, j]
y ~ Normal(x, 1)""")
    block = plan_chain(lattice.problem().bind().bound.branch()).integrated
    assert (block is not None) == is_factored
