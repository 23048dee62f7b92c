"""`integral`, against closed forms and their differences."""

from math import exp, gamma, log, pi, sqrt

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, values_of
from scipy import special, stats
from solver_helpers import Compiled

import ppl

ROOT_2PI = sqrt(2 * pi)


def integral_of(body, bounds, size):
    names = ", ".join("pqr"[:size])
    passed = ", ".join(f"a[{k + 1}]" for k in range(size))
    return Compiled(f"def f(x, {names}) = {body}", f"integral(f, {bounds}, {passed})", size)


# The body, in x and the parameters p, q and r; the bounds; the integral; and some arguments.
CASES = {
    "moving bounds": (
        "exp(p * x)",
        "a[2], a[3]",
        lambda p, q, r: (exp(p * r) - exp(p * q)) / p,
        [(1, 0, 2), (-2, 3, -1), (0.5, 2, 2), (-1, 0, 1e40), (-1, 600, 650), (3, 1, 1.001)],
    ),
    "a bell anywhere": (
        "exp(-((x - p) / q) ^ 2 / 2)",
        "-inf, inf",
        lambda p, q: ROOT_2PI * q,
        [(0.3, 1), (1000, 0.01), (-3e7, 20), (1e-40, 1e-30), (8.5, 1e-3), (5, 1e20)],
    ),
    "a narrow bell on a slope": (
        "1 / r + (x - p) ^ 2 * exp(logpdf(Normal(p, q), x)) / q ^ 2",
        "0, a[3]",
        lambda p, q, r: 2,
        [(0.0625, 1e-5, 1), (5, 0.01, 1e12), (0.999, 1e-5, 1), (0.5, 1e-4, 1)],
    ),
    "a gamma kernel": (
        "exp((p - 1) * log(x) - q * x - lgamma(p))",
        "0, inf",
        lambda p, q: q**-p,
        [(0.02, 2), (0.5, 1e-9), (3, 1e9), (1e4, 1.0001)],
    ),
    "singular at both ends": (
        "x ^ (p - 1) * (1 - x) ^ (q - 1)",
        "0, 1",
        special.beta,
        [(0.5, 0.5), (0.1, 0.1), (2, 0.3), (1.5, 1.01), (300, 400)],
    ),
    "a singular end that moves": (
        "(p - x) ^ (q - 1) * x",
        "0, a[1]",
        lambda p, q: p ** (q + 1) / (q * (q + 1)),
        [(2, 0.5), (7.3, 0.2), (0.01, 1.5)],
    ),
    "a pole inside": (
        "abs(x - p) ^ (q - 1)",
        "0, 1",
        lambda p, q: (p**q + (1 - p) ** q) / q,
        [(0.3, 0.5), (0.5, 0.5), (0.77, 2)],
    ),
    "a log at the end": (
        "log(p - x)",
        "0, a[1]",
        lambda p: p * log(p) - p,
        [(1.5,), (40,)],
    ),
    "a step": (
        "exp(-x) if x > p else 0",
        "0, inf",
        lambda p: exp(-p),
        [(1,), (0.001,), (300,)],
    ),
    "a narrow window": (
        "x * (abs(x - p) < q)",
        "-inf, inf",
        lambda p, q: 2 * p * q,
        [(1234.5, 0.01), (-0.3, 2)],
    ),
    "a parabolic kernel": (
        "max(0, 1 - ((x - p) / q) ^ 2)",
        "-1000, 1000",
        lambda p, q: 4 * q / 3,
        [(17.3, 0.01)],
    ),
    "a support that moves": (
        "x * exp(logpdf(Uniform(p, q), x))",
        "-inf, inf",
        lambda p, q: (p + q) / 2,
        [(0, 1), (99, 99.1)],
    ),
    "a window with no centre in its formula": (
        "x * (1 - x) > p",
        "0, 7",
        lambda p: sqrt(1 - 4 * p),
        [(0.2499,)],
    ),
    "a train of windows": (
        "sin(50 * x) > p",
        "0, 2 * pi()",
        lambda p: 2 * np.arccos(p),
        [(0.999,)],
    ),
    "a soft window": (
        "Phi((x - p) / r) * Phi((q - x) / r)",
        "-inf, inf",
        lambda p, q, r: q - p,
        [(700, 701, 0.001)],
    ),
    "stairs": (
        "floor(x / p) * exp(-x)",
        "0, inf",
        lambda p: 1 / (exp(p) - 1),
        [(1,), (0.3,)],
    ),
    "heavy tails": (
        "(1 + x) ^ -p",
        "0, inf",
        lambda p: 1 / (p - 1),
        [(1.05,), (2,), (1e5,)],
    ),
    "a damped wave": (
        "exp(-x) * cos(p * x)",
        "inf, 0",
        lambda p: -1 / (1 + p * p),
        [(1,), (5,)],
    ),
    "no value at the end": (
        "x ^ p / (exp(x) - 1)",
        "0, inf",
        lambda p: gamma(p + 1) * special.zeta(p + 1),
        [(3,), (1.5,)],
    ),
    "no value in the middle": (
        "sin(p * x) / x",
        "-1, 1",
        lambda p: 2 * special.sici(p)[0],
        [(1,), (200,)],
    ),
    "no value far out": (
        "exp(x - p) / (1 + exp(x - p)) ^ 2 * x",
        "-inf, inf",
        lambda p: p,
        [(2,)],
    ),
    "a far tail": (
        "exp(logpdf(Normal(0, 1), x))",
        "a[1], inf",
        stats.norm.sf,
        [(-50,), (2,), (30,)],
    ),
    "a lognormal in a wide range": (
        "exp(logpdf(LogNormal(p, q), x)) + exp(-x)",
        "0, 1e25",
        lambda p, q: 2,
        [(0, 1), (20, 0.001), (-30, 2)],
    ),
    "a peak within a support": (
        "exp(logpdf(Beta(p, q), x)) + exp(-abs(x))",
        "-inf, inf",
        lambda p, q: 3,
        [(3494, 94740), (12600, 2.4)],
    ),
    "a peak with power tails, near an end": (
        "exp(logpdf(StudentT(50, p, q), x)) + exp(-x)",
        "0, inf",
        lambda p, q: 2,
        [(0.0034, 1e-4)],
    ),
    "many bells": (
        "sum(k * exp(logpdf(Normal(p * k, q), x)) for k in 1..40)",
        "-inf, inf",
        lambda p, q: 820,
        [(100, 0.01), (0.1, 1)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case):
    body, bounds, formula, arguments = CASES[case]
    compiled = integral_of(body, bounds, len(arguments[0]))
    for a in arguments:
        compiled.check(formula, *a, step=1e-6)


def test_a_peak_among_the_terms_of_a_long_sum():
    body = "sum(exp(logpdf(Normal(p * k, q if k == 777 else 300), x)) for k in 1..1000)"
    assert_close(integral_of(body, "-inf, inf", 2)(1.1, 1e-4)[0], 1000, rtol=1e-8)


def test_a_peak_that_only_an_inner_integral_shows():
    definitions = """
def inner(y, x, c) = exp(-1e4 * (x - c) ^ 2 - y ^ 2)
def outer(x, c) = integral(inner, -inf, inf, x, c)
"""
    assert_close(Compiled(definitions, "integral(outer, 0, inf, a[1])", 1)(700)[0], pi / 100, 1e-8)


def test_an_integral_within_an_integral():
    definitions = """
def inner(y, x, p) = exp(-p * (x + y))
def outer(x, p) = integral(inner, 0, x, x, p)
"""
    Compiled(definitions, "integral(outer, 0, inf, a[1])", 1).check(lambda p: 0.5 / p**2, 1.7)


@pytest.mark.parametrize("route", ROUTES)
def test_a_stepped_hazard_for_each_subject(route):
    program = """
def hazard(t, rates, boost) = boost * rates[1 + floor(t)]
for i in 1..3: result[i] = integral(hazard, 0, until[i], rates, i)
"""
    inputs = {"until": np.array([0, 1.5, 3]), "rates": np.array([1.0, 10, 100])}
    assert_close(values_of(program, ["result"], route, **inputs)[0], [0, 12, 333])


@pytest.mark.parametrize(
    ("body", "bounds", "message"),
    [
        ("1 / x", "0, 1", "must converge"),
        ("1 / x", "-1, 1", "must converge"),
        ("1 / x", "1, inf", "must converge"),
        ("1 / (1 - x) ^ 1.01", "0, 1", "must converge"),
        ("1 / (x - 0.3) ^ 2", "0, 1", "must converge"),
        ("1 / (x * log(x))", "2, inf", "must converge"),
        ("x / (1 + x ^ 2)", "-inf, inf", "must converge"),
        ("exp(x)", "0, inf", "must converge"),
        ("exp(-x) + 1e-200", "0, inf", "must converge"),
        ("1 / log(1 + exp(x))", "0, inf", "must converge"),
        ("sin(x)", "0, inf", "must converge"),
        ("tan(x)", "0, 2", "smooth enough"),
        ("sqrt(x)", "-1, 1", "must be a number between"),
        ("x", "0, log(-1)", "must be numbers"),
        ("[x, x]", "0, 1", "must give one number"),
    ],
)
def test_failures(body, bounds, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.parse(f"def f(x) = {body}\nr = integral(f, {bounds})").simulate(seed=1)


def test_steps_within_a_long_sum():
    body = "sum(sum(abs(x - k) < i / 1e4 for k in 1..200) ^ 2 for i in 1..30)"
    (found,) = values_of(f"def f(x) = {body}\nresult = integral(f, 0, 3.5)", ["result"], "folded")
    assert found == pytest.approx(3 * 2e-4 * 465)


def value_of(text):
    return ppl.parse(text).problem().bind().bound.variables["r"].known.item()


def test_a_high_power_is_a_narrow_peak():
    """Laplace's formula is exact to about 1 / n."""
    n = 1e7
    area = value_of(f"def f(x) = 1 + 1e3 * (27 / 4 * x * (1 - x)^2)^{n}\nr = integral(f, 0, 1)")
    assert area == pytest.approx(1 + 1e3 * np.sqrt(2 * np.pi / (13.5 * n)), rel=1e-6)


def test_hundreds_of_waves():
    area = value_of("def f(x) = sin(x)^2\nr = integral(f, 0, 2500)")
    assert area == pytest.approx(1250 - np.sin(5000) / 4, rel=1e-7)
