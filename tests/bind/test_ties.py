"""Ties that hold probability, against enumeration in integers and fractions."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import ppl

TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
JAR = """model jar(n, p):
    h ~ Bernoulli(0.5)
    for k in 1..n: x[k] ~ Bernoulli(p if h else 1 - p)
model jars(n, p):
    h ~ Categorical([0.4, 0.4, 0.2])
    for k in 1..n: x[k] ~ Bernoulli([p, 1 - p, 0.01][h])
"""


def fit(source, **data):
    return ppl.parse(source).infer(data, seed=1)


@pytest.mark.parametrize("op", TESTS)
@pytest.mark.parametrize("test", ["a/10 - b/10 {} 0.2", "0.2 + b/10 - a/10 {} 0", "0 {} d"])
def test_a_difference_of_proportions(op, test):
    source = "a ~ Binomial(10, 0.7)\nb ~ Binomial(10, 0.5)\nd = a/10 - b/10 - 0.2\n"
    k = np.arange(11)
    joint = np.outer(stats.binom.pmf(k, 10, 0.7), stats.binom.pmf(k, 10, 0.5))
    gap = k[:, None] - k - 2
    holds = TESTS[op](gap if test.startswith("a") else -gap, 0)
    assert fit(f"{source}q = {test.format(op)}").mean("q") == pytest.approx(joint[holds].sum())


def test_a_question_agrees_with_the_model():
    post = fit("k ~ DiscreteUniform(0, 10)\np = 0.1*k\nq = p > 0.6")
    assert post.mean("q") == pytest.approx(4 / 11)
    assert post.prob("p > 0.6") == pytest.approx(4 / 11)
    assert post.prob("p == 0.3") == pytest.approx(1 / 11)
    assert post.prob("k >= 0.1 * 3 * 10") == pytest.approx(8 / 11)


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        ("abs(sum((2*s - 1)*y)) >= abs(sum(y))", lambda total: abs(total) >= 7),
        ("walk[N] > 0.1", lambda total: total > 1),
        ("walk[N] - 0.1 == 0", lambda total: total == 1),
    ],
)
def test_sign_flips(test, holds):
    source = f"""data y[N] = [0.1, 0.2, -0.3, 0.4, 0.5, -0.2]
s[1..N] ~ Bernoulli(0.5)
walk[1] = (2*s[1] - 1)*y[1]
for i in 2..N: walk[i] = walk[i - 1] + (2*s[i] - 1)*y[i]
q = {test}"""
    totals = np.array(list(itertools.product([-1, 1], repeat=6))) @ [1, 2, -3, 4, 5, -2]
    assert fit(source).mean("q") == pytest.approx(holds(totals).mean())


def test_a_long_sum_in_draws():
    source = """data n[N]
m ~ Normal(0, 1)
s[1..N] ~ Bernoulli(sigmoid(m / 10))
total = sum((2*s - 1) * n / 10)
whole = sum((2*s - 1) * n)
agrees = (total >= 0) == (whole >= 0) and (total == 0) == (whole == 0)"""
    post = fit(source, n=[1, 2, 3] * 40)
    assert post.prob("whole == 0") > 0.01
    assert post.mean("agrees") == 1
    assert post.prob("total > 0") == post.prob("whole > 0")


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("0.5^k > 0", 1),
        ("0.5^k > 0.5^90", Fraction(89, 100)),
        ("(j > 50) - 0.5^k < 0", Fraction(1, 2)),
        ("d > 0", Fraction(99, 200)),
        ("1e15 + k + 0.5 > 1e15 + 50", Fraction(51, 100)),
        ("1e-30 * k - 1e-30 * j > 0", Fraction(99, 200)),
        ("1700000000.000002 > 1700000000.000001 + 0 * k", 1),
    ],
)
def test_small_true_differences_are_kept(test, expected):
    source = "k ~ DiscreteUniform(1, 100)\nj ~ DiscreteUniform(1, 100)\nd = 0.5^k - 0.5^j\n"
    assert fit(f"{source}q = {test}\nquery q, d").mean("q") == pytest.approx(float(expected))


def test_a_continuous_comparison_has_no_slack():
    post = fit("x ~ Uniform(0, 1)\ny = 1 + 1e-13 * x\nq = y > 1 + 0.5e-13")
    assert post.mean("q") == pytest.approx(0.5, abs=0.05)  # over 4 standard errors


@pytest.mark.parametrize("n", [2, 6, 100])
@pytest.mark.parametrize("p", ["0.85", "p"])
def test_balanced_evidence_leaves_an_observer_undecided(n, p):
    source = f"""{JAR}data d[R, N]
p ~ Uniform(0.55, 0.9)
for i in 1..R:
    b[i] = expect(h in jar(N, {p}) given x = d[i])
    one[i] = expect(h == 1 in jars(N, {p}) given x = d[i])
    two[i] = expect(h == 2 in jars(N, {p}) given x = d[i])
decided = any(b > 0.5) or any(b < 0.5) or any(one > two) or any(one - two < 0)
tied = all(b == 0.5) and all(one == two)
query decided, tied"""
    beads = np.repeat([1, 0], n // 2)
    post = fit(source, d=[beads, np.random.default_rng(1).permutation(beads)])
    assert post.mean("decided") == 0
    assert post.mean("tied") == 1


def test_a_belief_that_just_reaches_its_criterion():
    source = f"""{JAR}data d[N]
b = expect(h in jar(N, 0.85) given x = d)
q = b >= 0.85 and b <= 0.85 and b > 0.5
query q"""
    assert fit(source, d=[1] * 51 + [0] * 50).mean("q") == 1


def test_a_staircase_compares_its_own_level():
    source = """level[1] = 0
steps[1] = 0
for t in 1..12:
    up[t] ~ Bernoulli(0.6)
    level[t + 1] = level[t] + (0.1 if up[t] and level[t] <= 0.3 or level[t] == 0 else -0.1)
    steps[t + 1] = steps[t] + (1 if up[t] and steps[t] <= 3 or steps[t] == 0 else -1)
agrees = all(round(10 * level) == steps)
query agrees"""
    assert fit(source).mean("agrees") == pytest.approx(1)


def test_a_value_that_decays_stays_positive():
    source = """r[1..6] ~ Bernoulli(0.1)
v[1] = 0.5
for t in 1..6: v[t + 1] = v[t] + 0.999 * (r[t] - v[t])
q = v[7] > 0
query q"""
    assert fit(source).mean("q") == pytest.approx(1)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("q = sign(p - 0.6) == 0", 1 / 11),
        ("q = argmax([0.6, p]) == 1", 7 / 11),
        ("observe p = 0.3\nq = k == 3", 1),
        ("model m():\n    j ~ DiscreteUniform(0, 3)\nq = expect(0.1*j > 0.3 in m()) + 0*k", 0),
    ],
)
def test_other_ways_to_compare(lines, expected):
    source = f"k ~ DiscreteUniform(0, 10)\np = 0.1*k\n{lines}\nquery q"
    assert fit(source).mean("q") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("expression", "on_paper"),
    [
        ("floor(k / 100 * 100)", lambda k: k),
        ("ceil(1.1 * k)", lambda k: -(-11 * k // 10)),
        ("round(100 * (1.005 + k / 100))", lambda k: 101 + k),
        ("round(-100 * (1.005 + k / 100))", lambda k: -101 - k),
        ("floor(10.7 - 0.1 * k)", lambda k: (107 - k) // 10),
        ("(k / 10) // 0.1", lambda k: k),
        ("0.05 * k % 0.1", lambda k: 0.05 * (k % 2)),
        ("floor((k ^ 3) ^ (1 / 3))", lambda k: k),
        ("100 * cdf(DiscreteUniform(1, 100), k * 0.7 / 0.7)", lambda k: k),
    ],
)
def test_steps_fall_where_they_do_on_paper(expression, on_paper):
    expected = on_paper(np.arange(101))
    of_unknown = fit(f"k ~ DiscreteUniform(0, 100)\nx = {expression}")
    assert of_unknown.mean("x") == pytest.approx(expected.mean(), abs=1e-9)
    of_data = fit(f"for k in 0..100: x[k + 1] = {expression}\nquery x")
    assert of_data.mean("x") == pytest.approx(expected, abs=1e-9)


def test_a_value_that_is_truly_short_of_a_step_stays_short():
    post = fit("x = [floor(3 - 1e-9), ceil(1e-20), 1e-20 % 1 > 0, 2.5 % inf, -0.25 // 1]\nquery x")
    assert post.mean("x").tolist() == [2, 1, 1, 2.5, -1]


@pytest.mark.parametrize(
    ("statement", "likelihood"),
    [
        ("data y = 0\ny ~ Bernoulli(0.6 - 0.1 * k)", lambda k: 0.4 + k / 10),
        ("data y = 1\ny ~ Categorical([0.4, k * 0.1, 0.6 - k * 0.1])", lambda k: 1 + 0 * k),
        ("data y = 0\ny ~ Poisson(0.6 - 0.1 * k)", lambda k: np.exp(k / 10)),
        ("data y = 2\ny ~ Binomial(0.1 * k * 10, 0.5)", lambda k: stats.binom.pmf(2, k, 0.5)),
        ("data y = 0.3\ny ~ Uniform(0.1 * k, 1)", lambda k: (k <= 3) / (10 - k)),
        ("data y = 0.4\ny ~ Uniform(0, 0.7 - 0.1 * k)", lambda k: (k <= 3) / (7 - k)),
        (
            "data y = 3\ny ~ Truncated(Poisson(2), lower=0.1 * k * 10)",
            lambda k: (k <= 3) / stats.poisson.sf(k - 1, 2),
        ),
    ],
)
def test_rounding_rules_out_no_point_of_a_grid(statement, likelihood):
    post = fit(f"k ~ DiscreteUniform(0, 6)\n{statement}")
    k = np.arange(7)
    assert post.mean("k") == pytest.approx(np.average(k, weights=likelihood(k)))
    assert not post.warnings


@pytest.mark.parametrize(
    ("source", "mean"),
    [
        ("x ~ Categorical([0.8, 0.2, 1 - 0.8 - 0.2])", 1.2),
        ("data share = 0.55\nx ~ Beta(1, 1)\n(100 * share) ~ Binomial(100, x)", 56 / 102),
        ("e[1..0.3 / 0.1] ~ Normal(1, 1)\nx = sum(e) + sum(ones(0.7 / 0.1))", 10),
        ("e ~ Normal([1, 2, 3], 1)\nx = e[0.3 / 0.1]", 3),
        ("data y = 0.3\nx ~ Gamma(1, 1)\ny ~ Censored(Exponential(x), upper=3 * 0.1)", 1 / 1.3),
        ("data y = 0.3\nx ~ Gamma(1, 1)\ny ~ Pareto(x, 3 * 0.1)", 2),
    ],
)
def test_data_that_miss_a_whole_number_or_a_bound_by_rounding(source, mean):
    assert fit(source).mean("x") == pytest.approx(mean)
