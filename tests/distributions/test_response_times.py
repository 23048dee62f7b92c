"""The families of response times, against series, quadrature and a simulated walk."""

import decimal
import functools
import itertools
from decimal import Decimal

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, value_of, values_of
from scipy import special, stats

import ppl
from ppl.distributions.diffusion import Wiener
from ppl.distributions.law import Site
from ppl.ir.expr import cell, data
from ppl.ir.frames import Builder
from ppl.ir.interpreter import interpret
from ppl.ir.mean_excess import mean_excess
from ppl.ir.statements import Origin, Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.discontinuities import is_discontinuous
from ppl.passes.stable_shares import joint_with_stable_shares
from ppl.plan.pruning import prune

FALSE_ALARM = 1e-6
# Each series cancels by over 100 digits at the end of the range that suits the other.
PRECISE = decimal.Context(prec=160, Emin=decimal.MIN_EMIN)
STARTS = [1e-9, 0.01, 0.3, 0.5, 0.5001, 0.85, 1 - 1e-9]
TIMES = [0.002, 0.01, 0.04, 0.1, 0.17, 0.199999, 0.2, 0.25, 0.6, 2, 7, 25]


def sine(x):
    term = total = x
    for k in range(2, 160, 2):
        term *= -x * x / (k * (k + 1))
        total += term
    return total


@functools.cache
def precise_pi():
    x = Decimal(3)
    for _ in range(6):
        x += sine(x)
    return x


def by_images(u, w):
    reach = 3 + int(12 * u.sqrt())
    first = (-w * w / (2 * u)).exp()
    up, down, bend = (-2 * (1 + w) / u).exp(), (-2 * (1 - w) / u).exp(), (-4 / u).exp()
    total = w + sum(
        ((w + 2 * k) * up**k + (w - 2 * k) * down**k) * bend ** (k * (k - 1) // 2)
        for k in range(1, reach)
    )
    return first * total / (2 * precise_pi() * u**3).sqrt()


def by_eigenfunctions(u, w):
    pi = precise_pi()
    q = (-pi * pi * u / 2).exp()
    earlier, current, cosine = 0, sine(pi * w), sine(pi * (Decimal("0.5") - w))
    total = 0
    for k in range(1, 3 + int(9 / u.sqrt())):
        total += k * current * q ** (k * k)
        earlier, current = current, 2 * cosine * current - earlier
    return pi * total


def wiener_log_joint(route, *columns):
    """At (upper, t, boundary, drift, start, onset, drift_sd)."""
    builder = Builder()
    cells, columns = builder.cells, np.broadcast_arrays(*columns)
    count = len(columns[0])
    read = []
    for column in columns[1:]:
        cells.preset(where := cells.allocate(count), column)
        read.append(cell(where))
    law = Wiener(Site(builder.root(), "Wiener", None), *read[1:])
    target = cells.allocate(count)
    table = Table(count, law.log_joint(data(columns[0]), read[0]), Origin("test"), target)
    chain = Chain(cells.state(), np.random.SeedSequence(1))
    Kernel([table])(chain) if route == "compiled" else interpret([table], chain.state)
    return chain.state[target]


@pytest.mark.parametrize(
    ("series", "times"),
    [(by_images, [1e-9, 1e-5, *TIMES]), (by_eigenfunctions, [*TIMES, 1e3, 1e7])],
)
def test_the_first_passage_density_agrees_with_each_series(series, times):
    upper, u, start = np.array(list(itertools.product([0, 1], times, STARTS))).T
    with decimal.localcontext(PRECISE):
        distances = [1 - Decimal(w) if side else Decimal(w) for side, w in zip(upper, start)]
        values = [series(Decimal(t), w) for t, w in zip(u, distances)]
    standard = np.array([float(x.ln(decimal.Context(Emin=decimal.MIN_EMIN))) for x in values])
    w = np.array(distances, float)
    for route, (a, drift, sd) in itertools.product(ROUTES, [(1, 0, 0), (2, 3, 0), (0.5, -40, 2)]):
        t, v = a * a * u, np.where(upper, drift, -drift)
        widening = 1 + sd * sd * t
        drifting = ((sd * a * w) ** 2 + 2 * v * a * w - v * v * t) / (2 * widening)
        wanted = standard - 2 * np.log(a) + drifting - np.log(widening) / 2
        assert_close(
            wiener_log_joint(route, upper, t, a, drift, start, 0, sd), wanted, 1e-14, 1e-11
        )


def test_drift_sd_averages_over_the_drift():
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    each = wiener_log_joint("folded", 1, 0.9, 1.4, 0.7 + 1.2 * z, 0.3, 0.2, 0)
    mixed = wiener_log_joint("folded", [1, 1], 0.9, 1.4, 0.7, 0.3, 0.2, 1.2)
    assert_close(mixed[0], special.logsumexp(each, b=weights / weights.sum()))


def walk(rng, boundary, drifts, start, step):
    """Exit times, negative at 0. A Brownian bridge says whether a step touched a boundary."""
    x, exits = np.full(len(drifts), start * boundary), []
    for count in itertools.count(0.5):
        moved = x + drifts * step + rng.normal(0, np.sqrt(step), len(x))
        limit = rng.exponential(step / 2, len(x))
        low, high = x * moved < limit, (boundary - x) * (boundary - moved) < limit
        exits += [-count * step] * low.sum() + [count * step] * (high & ~low).sum()
        x, drifts = moved[~(low | high)], drifts[~(low | high)]
        if not len(x):
            return exits


@pytest.mark.parametrize("parameters", [(1.2, 0, 0.5, 0), (1.5, -2, 0.8, 0), (1, 1, 0.3, 2)])
def test_draws_agree_with_a_simulated_walk(parameters):
    boundary, drift, start, sd = parameters
    model = ppl.parse("data a, v, w, sd\n(upper, t) ~ Wiener(a, v, w, 0.25, drift_sd=sd)")
    drawn = model.simulate({"a": boundary, "v": drift, "w": start, "sd": sd}, n=40_000, seed=1)
    rng = np.random.default_rng(1)
    walked = walk(rng, boundary, rng.normal(drift, sd, 20_000), start, step=0.002)
    signed = np.where(drawn["upper"], 1, -1) * (drawn["t"] - 0.25)
    assert stats.ks_2samp(signed, walked).pvalue > FALSE_ALARM


def panels(edges):
    """The nodes and weights of Gauss's rule on each."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * (nodes + 1) / 2).ravel(), (widths * weights / 2).ravel()


STEPS, STEP_WEIGHTS = panels(np.append(0, [*np.geomspace(1e-9, 0.7, 30), *range(1, 50)]))

# The points lie on both sides of each change of formula.
TAILS = {
    "Wiener(1, 0, 0.5, 0)": [1e-4, 0.05, 0.199, 0.2, 3, 500],
    "Wiener(2, -20, 0.999, 0)": [1e-3, 0.1, 0.79, 0.81, 20],
    "Wiener(1, 2, 0.1, 0, 3)": [1e-4, 0.01, 0.199, 0.2, 1, 100],
    "Wald(1, 1e-6)": [1e-9, 1e-3, 1, 1e8, 1e10],
    "Wald(2, 50)": [0.01, 1, 2, 15, 800, 1e5],
    "Ballistic(0.5, 1, 2, 1)": [0.002, 0.04, 0.3, 1, 15, 25, 1e4, 1e12],
    "Ballistic(1e-7, 1, -30, 1)": [0.01, 1, 30, 1e9],
    "Ballistic(1, 1, 20, 1)": [1e-6, 0.03, 0.1, 10, 1e6],
    "ExGaussian(0, 1, 1e-7)": [-300, -3, 0, 3, 300],
    "ExGaussian(0, 1, 0.1)": [-100, -3, -1, 5, 1e4],
    "ExGaussian(0, 1, 1e7)": [-100, -13, -11, 0, 5],
}


@pytest.mark.parametrize("text", TAILS)
def test_each_tail_is_the_integral_of_the_density(text):
    x = np.array(TAILS[text], float)
    program = f"below = logmass(Truncated({text}, upper=x))\nabove = logmass(Truncated({text}, x))"
    below, above = values_of(program, ["below", "above"], "folded", x=x)
    assert_close(np.logaddexp(below, above), np.zeros(len(x)), atol=1e-10)
    outward = np.where(below < above, -1, 1)[:, None] * STEPS
    if text.startswith("ExGaussian"):
        points, slopes = x[:, None] + np.sinh(outward), np.cosh(outward)
    else:
        points = slopes = x[:, None] * np.exp(outward)
    densities = value_of(f"logpdf({text}, x)", "folded", x=points)
    wanted = special.logsumexp(densities, 1, slopes * STEP_WEIGHTS)
    assert_close(np.minimum(below, above), wanted, 1e-11, 1e-9)


@pytest.mark.parametrize(
    ("span", "drift", "sd"), [(0.5, 2, 1), (1, -3, 1), (1e-7, 30, 1), (0.03, 1, 0.1), (0, -40, 1)]
)
def test_the_ballistic_density_is_a_mean_over_starts(span, drift, sd):
    t = np.array([0.02, 0.1, 0.4, 1, 3, 12, 60, 1e9])
    shares, weights = panels(np.linspace(0, 1, 401))
    distance = 1 - span * shares[:, None]
    logs = stats.norm.logpdf(distance / t, drift, sd) + np.log(distance / t**2)
    wanted = special.logsumexp(logs, 0, weights[:, None]) - stats.norm.logcdf(drift / sd)
    found = value_of(f"logpdf(Ballistic({span}, 1, {drift}, {sd}), t)", "folded", t=t)
    assert_close(found, wanted, 1e-11, 1e-10)


def test_the_mean_excess_gives_the_normal_tail():
    x = np.append(np.linspace(0, 10, 200), np.geomspace(10, 1e9, 200))
    mills = np.sqrt(np.pi / 2) * special.erfcx(x / np.sqrt(2))
    assert_close(1 / (x + mean_excess(x)), mills, 5e-15, 0)
    far = x[x > 1e3]
    assert_close(mean_excess(far), 1 / (far + 2 / (far + 3 / far)), 5e-15, 0)


def test_an_exgaussian_with_a_tiny_tail_is_normal():
    x = np.array([-30.0, 0, 2, 30])
    assert_close(
        value_of("logpdf(ExGaussian(0, 1, 1e-13), x)", "folded", x=x), stats.norm.logpdf(x)
    )


def test_a_ballistic_quantile_may_be_sought_among_all_doubles():
    law = "Ballistic(0.5, 1, 2, 1)"
    assert_close(value_of(f"cdf({law}, quantile({law}, 0.3))", "folded"), 0.3)


@pytest.mark.parametrize(
    "statement",
    [
        "(c, t) ~ Wiener(s, s, sigmoid(s), s / 9, s)",
        "t ~ ExGaussian(s, s, s)",
        "t ~ Ballistic(s, 2 * s, s, s)",
        "t ~ Censored(Wald(s, s), upper=1)",
    ],
)
def test_a_change_of_formula_is_no_step(statement):
    """A step would excuse divergences, and start a search for further modes."""
    model = ppl.parse(f"data c[2] = [0, 1], t[2] = [0.5, 1]\ns ~ Gamma(2, 2)\n{statement}")
    joint, _ = prune(model.problem().bind().bound)
    assert not is_discontinuous(joint)
    assert joint_with_stable_shares(joint).terms == joint.terms  # which would triple the work
