"""Integrals, means, quantiles and modes of densities, against closed forms and SciPy."""

from dataclasses import replace
from itertools import pairwise
from math import inf, log, pi

import numpy as np
import pytest
from scipy import integrate, special, stats

from ppl.bind.solvers.averages import Dimension, UnnormalisedDensity
from ppl.errors import ModelError
from ppl.ir import maths as m
from ppl.ir.expr import UNBOUNDED, cell, data, node, symbol
from ppl.ir.frames import Builder, Frame
from ppl.ir.rows import Rows
from ppl.ir.statements import RoutineCall, Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

POSITIVE = (5e-324, inf, False)
REAL = (-inf, inf, False)


def normal(x, mean, sd):
    sd = data(sd)
    return m.gauss(x - mean, 1 / (sd * sd)) - (m.log(sd) + log(2 * pi) / 2)


def cauchy(x, loc, scale):
    z = (x - loc) * (1 / data(scale))
    return -m.log1p(z * z) - m.log(pi * data(scale))


def density_on(frame, log_density, *ranges):
    dimensions = [Dimension(x, data(lower), data(upper)) for x, lower, upper in ranges]
    return UnnormalisedDensity(frame, dimensions, log_density, "the belief", None)


class Program:
    """`build(density, x, y, *unknowns)` gives results. An unknown named s or w is positive."""

    def __init__(self, build, rows=1):
        names = build.__code__.co_varnames[3 : build.__code__.co_argcount]
        self.names = names
        self.builder = builder = Builder()
        frame = Frame(builder, Rows(rows))
        self.inputs = builder.cells.allocate(len(names))
        unknowns = [
            cell(at, POSITIVE if n[0] in "sw" else REAL) for at, n in zip(self.inputs, names)
        ]
        results = build(lambda *args: density_on(frame, *args), symbol(), symbol(), *unknowns)
        self.outputs = np.array([frame.store(result) for result in results])
        self.weights = builder.cells.allocate(len(results))
        weighted = m.weigh(cell(self.weights.repeat(rows)), cell(self.outputs.ravel()))
        blocks = [*builder.definitions, Table(self.outputs.size, weighted, builder.origin)]
        self.kernel = Kernel(blocks, builder.cells.mask([self.inputs]))
        self.chain = Chain(builder.cells.state(), np.random.SeedSequence(1))

    @property
    def calls(self):
        return [s for s in self.builder.definitions if isinstance(s, RoutineCall)]

    def __call__(self, *values):
        """The results on the first row, and the Jacobian of their sums over the rows."""
        state, jacobian = self.chain.state, []
        state[self.inputs] = values
        for weights in np.eye(len(self.weights)):
            state[self.weights] = weights
            self.kernel(self.chain)
            jacobian.append(self.chain.adjoint[self.inputs])
        return state[self.outputs[:, 0]], np.array(jacobian)

    def check(self, formula, *values):
        """Against a formula of the unknowns, and its central differences."""
        results, jacobian = self(*values)
        np.testing.assert_allclose(results, formula(*values), 1e-6, 1e-7, err_msg=str(values))
        scales = np.where(np.equal(values, 0), 1, np.abs(values))
        changes = [
            np.subtract(formula(*(values + h)), formula(*(values - h)))
            for h in np.diag(1e-6 * scales)
        ]
        rounding = 1e-9 * np.abs(results)[:, None]  # of those differences
        # The slope by a peak's centre c is as accurate as the integral, per unit of its width s.
        named = dict(zip(self.names, scales))
        sharpness = [named["c"] / named.get("s", inf) if n == "c" else 0 for n in self.names]
        errors = np.abs(jacobian * scales - (slopes := np.transpose(changes) / 2e-6))
        assert (
            errors <= 1e-4 * np.abs(slopes) + 2e-5 + rounding + 1e-6 * np.array(sharpness)
        ).all(), (values, slopes, errors)


def flat(averages):
    log_mass, means = averages
    return [log_mass, *means]


def by_scipy(log_density, edges, *quantities):
    """The log of the integral and the means, between edges that part every feature."""
    edges = sorted(edges)

    def integral(q):
        def f(x):
            return np.exp(log_density(x)) * q(x)

        return sum(
            integrate.quad(f, a, b, epsabs=0, epsrel=1e-12, limit=200)[0]
            for a, b in pairwise(edges)
        )

    mass = integral(lambda x: 1.0)
    return [log(mass), *(integral(q) / mass for q in quantities)]


def log_normal(x, mean, sd):
    return -(((x - mean) / sd) ** 2 + log(2 * pi)) / 2 - np.log(sd)


def log_cauchy(x, loc, scale):
    return -np.log1p(((x - loc) / scale) ** 2) - log(pi * scale)


def around(centre, width):
    return [centre + width * k for k in (-1e4, -300, -12, -3, 0, 3, 12, 300, 1e4)]


def conjugate(c, s):
    return [
        log_normal(c, 0, np.hypot(1, s)),
        c / (1 + s * s),
        s * s / (1 + s * s) + (c / (1 + s * s)) ** 2,
    ]


def wright(a):
    """The x at which x + exp(x) = a."""
    omega = special.wrightomega(a).real
    return log(omega) if a > 0 else a - omega


def looped(length, term):
    k = symbol((1, length, True))
    return node("sum", (data(length), term(k)), k, UNBOUNDED)


def log_share(cue):
    """Of the narrower of two categories."""
    logs = [normal(cue, 0, 1), normal(cue, 0, 2)]
    return logs[0] - m.logsumexp(logs)


LINE = (-inf, inf)
ndtr = special.ndtr

# What to build, its formula, and some values of the unknowns.
AVERAGES = {
    "a bell anywhere": (
        lambda d, x, y, c, s: flat(
            d(normal(x, 0, 1) + normal(x, c, s), (x, *LINE)).averages([x, x * x])
        ),
        conjugate,
        [(0.5, 1), (2, 1e-4), (100, 0.01), (-3, 1e4)],
    ),
    "noise that grows": (
        lambda d, x, y, c, s: flat(d(normal(x, c, s * x), (x, 0.5, 0.85)).averages([x])),
        lambda c, w: by_scipy(
            lambda x: log_normal(c, x, w * x),
            np.clip([0, *around(c, w), 9], 0.5, 0.85),
            lambda x: x,
        ),
        [(0.6, 0.12), (0.7, 1e-4), (1.1, 0.02), (0.3, 2)],
    ),
    "a heavy prior and a far cue": (
        lambda d, x, y, c, s: flat(
            d(cauchy(x, 0, 1e-3) + normal(x, c, s), (x, *LINE)).averages([x])
        ),
        lambda c, s: by_scipy(
            lambda x: log_cauchy(x, 0, 1e-3) + log_normal(c, x, s),
            [*around(0, 1e-3), *around(c, s)],
            lambda x: x,
        ),
        [(1e-3, 2e-3), (4.5, 1), (1000, 0.1), (7, 1)],
    ),
    "two heavy tails": (
        lambda d, x, y, c, s: flat(d(cauchy(x, 0, 1) + cauchy(x, c, s), (x, *LINE)).averages([x])),
        lambda c, s: [log_cauchy(c, 0, 1 + s), c / (1 + s)],
        [(1, 1), (1e4, 1), (30, 1e-4)],
    ),
    "singular at both ends": (
        lambda d, x, y, a, b: flat(
            d(m.xlogy(a - 1, x) + m.xlogy(b - 1, 1 - x), (x, 0, 1)).averages([x])
        ),
        lambda a, b: [special.betaln(a, b), a / (a + b)],
        [(0.5, 0.5), (0.1, 0.1), (2, 0.3), (1.5, 1.01), (3000, 4000), (1.001, 1.001)],
    ),
    "a singular end that moves": (
        lambda d, x, y, a, w, c: flat(
            d(m.xlogy(a - 1, x - c) - w * (x - c), (x, c, inf)).averages([x, m.log(x - c)])
        ),
        lambda a, w, c: [special.gammaln(a) - a * log(w), c + a / w, special.digamma(a) - log(w)],
        [(0.8, 2, 1), (3, 1e-6, 0), (3, 1e4, -1), (5000, 1, 2)],
    ),
    "a gamma": (
        lambda d, x, y, a, w: flat(
            d(m.xlogy(a - 1, x) - w * x, (x, 0, inf)).averages([x, m.log(x)])
        ),
        lambda a, w: [special.gammaln(a) - a * log(w), a / w, special.digamma(a) - log(w)],
        [(0.3, 2), (0.1, 1e-9), (2, 1e12)],
    ),
    "a tail that barely has a mean": (
        lambda d, x, y, a, s: flat(d(-(a + 1) * m.log(x), (x, s, inf)).averages([x])),
        lambda a, s: [-a * log(s) - log(a), a * s / (a - 1)],
        [(1.05, 2), (3, 1e-5), (1.5, 1e9)],
    ),
    "kinks": (
        lambda d, x, y, c, s, a: flat(
            d(-m.absolute((x - c) / s), (x, *LINE)).averages([m.absolute(x - a)])
        ),
        lambda c, s, a: [log(2 * s), abs(a - c) + s * np.exp(-abs(a - c) / s)],
        [(1, 1, 2), (0.05, 1e-4, 0.0501), (-3, 1e3, 10)],
    ),
    "steps that move": (
        lambda d, x, y, a, b: flat(
            d(cauchy(x, 0, 1) + m.constraint(x < b), (x, *LINE)).averages([x > a])
        ),
        lambda a, b: [stats.cauchy.logcdf(b), 1 - stats.cauchy.cdf(a) / stats.cauchy.cdf(b)],
        [(0.3, 1), (-1e3, -5), (2, 2.001)],
    ),
    "a needle on a floor": (
        lambda d, x, y, c, s: flat(
            d(m.logsumexp([normal(x, c, s), data(0.0)]), (x, 0, 1)).averages([x])
        ),
        lambda c, s: [log(2), (c + 0.5) / 2],
        [(0.31, 1e-3), (0.99, 1e-3)],
    ),
    "a log scale": (
        lambda d, x, y, c, s: flat(d(normal(m.log(x), c, s) - m.log(x), (x, 0, inf)).averages([x])),
        lambda c, s: [0, np.exp(c + s * s / 2)],
        [(0, 1), (10, 1e-3), (-20, 4)],
    ),
    "a bell and a quadratic step": (
        lambda d, x, y, c, s, a: flat(
            d(
                normal(x, c, s)
                + m.log(
                    m.select(m.sigmoid(m.gauss(x, 1) - m.gauss(x, 0.25) + a) > 0.5, 0.98, 0.02)
                ),
                (x, *LINE),
            ).averages([x > 0.1])
        ),
        lambda c, s, a: by_scipy(
            lambda x: log_normal(x, c, s) + log(0.98 if a > 0.375 * x * x else 0.02),
            [*around(c, s), 0.1, *np.sqrt(max(a, 0) / 0.375) * np.array([-1, 1])],
            lambda x: x > 0.1,
        ),
        [(0.5, 1, 1), (0, 2, -1), (-3, 0.4, 5), (0.3, 1, 1e-6)],
    ),
    "a step that algebra cannot solve": (
        lambda d, x, y, c, a: flat(
            d(normal(x, c, 1) + m.constraint(x + m.exp(x) > a), (x, *LINE)).averages([x])
        ),
        lambda c, a: [
            special.log_ndtr(c - wright(a)),
            stats.truncnorm.mean(wright(a) - c, inf, c),
        ],
        [(0.5, 1), (0, -3), (0, 1e5), (2, -40)],
    ),
    "such a step in a heavy tail": (
        lambda d, x, y, a: flat(d(cauchy(x, 0, 1), (x, *LINE)).averages([x + m.exp(x) < a])),
        lambda a: [0, stats.cauchy.cdf(wright(a))],
        [(1,), (-1e3,), (1e9,)],
    ),
    "a window between the nodes": (
        lambda d, x, y, a, w: flat(
            d(m.constraint(m.exp(x - a) - (x - a) < 1 + w), (x, -10, 10)).averages([])
        ),
        lambda a, w: [log(np.ptp([special.lambertw(-np.exp(-1 - w), k).real for k in (0, -1)]))],
        [(1.234, 0.5), (1.234, 1e-3), (-9.97, 1e-4)],
    ),
    "a needle that algebra cannot place": (
        lambda d, x, y, a, s: flat(
            d(
                m.logsumexp([normal(x + m.exp(x), a, s) + m.softplus(x), data(0.0)]), (x, 0, 1)
            ).averages([])
        ),
        lambda a, s: [log(2)],
        [(2, 0.01), (1.3, 1e-2)],
    ),
    "stairs": (
        lambda d, x, y, c, w: flat(d(normal(x, c, 1), (x, *LINE)).averages([m.floor(x / w)])),
        lambda c, w: [0, ndtr(c - w * np.arange(-299, 301)).sum() - 300],
        [(0.3, 1), (2, 5), (1, 0.25)],
    ),
    "one stair of many": (
        lambda d, x, y, c, w: flat(
            d(cauchy(x, c, 1) + m.constraint(m.equal(m.floor(x / w), 3000)), (x, *LINE)).averages(
                []
            )
        ),
        lambda c, w: [log(np.arctan(w / (1 + (3000 * w - c) * (3001 * w - c))) / pi)],
        [(1, 1), (2, 1e-3)],
    ),
    "a pole that algebra cannot place": (
        lambda d, x, y, a: flat(
            d(m.softplus(x) - m.log(m.absolute(x + m.exp(x) - a)) / 2, (x, -1, 2)).averages([])
        ),
        lambda a: [log(2 * (2 + np.exp(2) - a) ** 0.5 + 2 * (a + 1 - np.exp(-1)) ** 0.5)],
        [(2,), (0.1,)],
    ),
    "a boundary that algebra cannot solve": (
        lambda d, x, y, c, a: flat(
            d(normal(x, c, 1) + normal(y, 0, 1), (x, *LINE), (y, *LINE)).averages(
                [x + y + m.exp(x + y) < a]
            )
        ),
        lambda c, a: [0, ndtr((wright(a) - c) / 2**0.5)],
        [(0.5, 1), (-2, 3)],
    ),
    "more steps than one scan keeps": (
        lambda d, x, y, c, w: flat(d(normal(x, c, 1), (x, *LINE)).averages([m.sin(w * x) > 0])),
        lambda c, w: [0, sum((-1.0) ** k * ndtr(c - k * pi / w) for k in range(-200, 201))],
        [(0.3, 0.2), (0.3, 2), (1, 4)],
    ),
    "steps in a loop": (
        lambda d, x, y, w: flat(
            d(cauchy(x, 0, 1), (x, *LINE)).averages([looped(3, lambda k: x > k * w)])
        ),
        lambda w: [0, stats.cauchy.sf(w * np.arange(1, 4)).sum()],
        [(0.7,), (100,)],
    ),
    "the larger of two": (
        lambda d, x, y, c, a: flat(
            d(normal(x, c, 1) + normal(y, 0, 2), (x, *LINE), (y, *LINE)).averages(
                [m.maximum(x, y) < a]
            )
        ),
        lambda c, a: [0, ndtr(a - c) * ndtr(a / 2)],
        [(0.5, 1), (3, -1)],
    ),
    "a thin ridge with heavy tails": (
        lambda d, x, y, c, s: flat(
            d(cauchy(x, 0, 1) + cauchy(y, x, s) + cauchy(y, c, 1), (x, *LINE), (y, *LINE)).averages(
                [y]
            )
        ),
        lambda c, s: [log_cauchy(c, 0, 2 + s), c * (1 + s) / (2 + s)],
        [(1, 1), (3, 1e-3)],
    ),
    "probability matching": (
        lambda d, x, y, c, s: flat(
            d(
                normal(x, c, s) + normal(y, 0, s) + log_share(x - y), (x, *LINE), (y, *LINE)
            ).averages([])
        ),
        lambda c, s: by_scipy(
            lambda u: log_normal(u, c, s * 2**0.5) + special.log_expit(log(2) - 0.375 * u * u),
            around(c, s)[2:-2],
        ),
        [(0.5, 1), (6, 2)],
    ),
    "a large offset": (
        lambda d, x, y, c, s: flat(
            d(normal(x, c + 1e6, s) - 1e5, (x, 1e6, 2e6)).averages([x - 1e6])
        ),
        lambda c, s: [special.log_ndtr(c / s) - 1e5, stats.truncnorm.mean(-c / s, inf, c, s)],
        [(1, 1), (-40, 2), (5000, 0.1)],
    ),
    "two narrow modes": (
        lambda d, x, y, c, s: flat(d(normal(x * x, c, s), (x, -1e3, 1e4)).averages([x < 0, x * x])),
        lambda c, s: by_scipy(
            lambda x: log_normal(x * x, c, s),
            [*around(c**0.5, s / c**0.5), *around(-(c**0.5), s / c**0.5)],
            lambda x: x < 0,
            lambda x: x * x,
        ),
        [(4, 1e-3), (2.5e5, 1)],
    ),
    "many far cues in a loop": (
        lambda d, x, y, c: flat(
            d(
                cauchy(x, 0, 1) + looped(30, lambda k: cauchy(x, c + k / 30, 1)), (x, *LINE)
            ).averages([x])
        ),
        lambda c: by_scipy(
            lambda x: log_cauchy(x, 0, 1) + log_cauchy(x, c + np.arange(1, 31) / 30, 1).sum(),
            around(c, 0.3),
            lambda x: x,
        ),
        [(1,), (3e3,)],
    ),
    "a diagonal ridge in a square": (
        lambda d, x, y, s: flat(d(normal(x, y, s), (x, 0, 1), (y, 0, 1)).averages([x * y])),
        lambda s: [
            log(mass := 1 - s * (2 / pi) ** 0.5),
            (1 / 3 - s / (2 * pi) ** 0.5 + s**3 * (2 / pi) ** 0.5 / 3) / mass,
        ],
        [(0.1,), (1e-5,)],
    ),
    "a far tail of a bell": (
        lambda d, x, y, a, b: flat(
            d(normal(x, 0, 1) + m.constraint(a * x > b), (x, *LINE)).averages([])
        ),
        lambda a, b: [special.log_ndtr(-b / abs(a))],
        [(1, 100), (-2, 60), (1, -3), (1, 0)],
    ),
    "two bells": (
        lambda d, x, y, c, s: flat(
            d(
                normal(x, 0, 1) + normal(y, 0, 1) + normal(x + y, c, s), (x, *LINE), (y, *LINE)
            ).averages([x, y])
        ),
        lambda c, s: [log_normal(c, 0, (2 + s * s) ** 0.5), *[c / (2 + s * s)] * 2],
        [(1, 1), (3, 1e-3)],
    ),
    "a triangle": (
        lambda d, x, y, a, b: flat(
            d(m.xlogy(a - 1, x) + m.xlogy(b - 1, y), (x, 0, 1), (y, 0, 1 - x)).averages([y])
        ),
        lambda a, b: [special.betaln(a, b + 1) - log(b), b / (a + b + 1)],
        [(2, 3), (0.5, 0.7)],
    ),
    "a small disc": (
        lambda d, x, y, c, s: flat(
            d(m.constraint((x - c) ** 2 + (y - c) ** 2 < s * s), (x, 0, 1), (y, 0, 1)).averages([x])
        ),
        lambda c, s: [log(pi * s * s), c],
        [(0.4, 0.2), (0.731, 1e-3)],
    ),
    "two measurements and a band": (
        lambda d, x, y, c, s, w: flat(
            d(
                normal(x, c, s) + normal(y, 0, 1) + m.log(m.select((x - y) ** 2 < w * w, 0.9, 0.1)),
                (x, *LINE),
                (y, *LINE),
            ).averages([])
        ),
        lambda c, s, w: [
            log(0.1 + 0.8 * (ndtr((w - c) / np.hypot(1, s)) - ndtr((-w - c) / np.hypot(1, s))))
        ],
        [(1, 1, 1), (3, 1000, 2), (0.5, 1e-3, 0.1)],
    ),
}


@pytest.mark.parametrize("name", AVERAGES)
def test_averages_and_their_gradients(name):
    build, formula, settings = AVERAGES[name]
    program = Program(build)
    for values in settings:
        program.check(formula, *values)


def test_an_island_that_algebra_cannot_place():
    """Where the inner lines just touch it, its area is exact but the slopes are rougher."""

    def build(d, x, y, c, a):
        r = x * x + y * y
        density = d(normal(x, c, 1) + normal(y, 0, 1), (x, *LINE), (y, *LINE))
        return density.averages([r + m.exp(r) < a])[1]

    def share(c, a):
        return stats.ncx2.cdf(wright(a), 2, c * c)

    program = Program(build)
    for c, a in [(0.5, 4), (-2, 30), (1, 1.01)]:
        results, jacobian = program(c, a)
        assert results[0] == pytest.approx(share(c, a), rel=2e-6)
        slopes = [share(c + 1e-6, a) - share(c - 1e-6, a), share(c, a + 1e-6) - share(c, a - 1e-6)]
        assert jacobian[0] == pytest.approx(np.array(slopes) / 2e-6, rel=1e-2)


@pytest.mark.parametrize(
    "test",
    [
        lambda x, a: m.exp(log_share(x)) > a,
        lambda x, a: log_share(x) > m.log(a),
        lambda x, a: m.minimum(1 / (1 + m.exp(normal(x, 0, 2) - normal(x, 0, 1))), 1) > a,
        lambda x, a: (1 - a) * m.exp(normal(x, 0, 1)) > a * m.exp(normal(x, 0, 2)),
    ],
)
def test_the_likelier_of_two_gaussian_categories_needs_no_solver(test):
    program = Program(
        lambda d, x, y, c, a: d(normal(x, c, 1), (x, *LINE)).averages([test(x, a)])[1]
    )

    def share(c, a):
        edge = np.sqrt(max(log(2) - special.logit(a), 0) / 0.375)
        return [ndtr(edge - c) - ndtr(-edge - c)]

    assert not program.calls
    for values in [(0.5, 0.5), (-2, 0.1), (1, 0.7)]:
        program.check(share, *values)


def test_a_decision_by_an_averaged_estimate():
    """The inner lines run across the step, whichever unknown comes first."""

    def build(d, x, y, c, s):
        share = m.exp(log_share(x - y))
        is_right = share * (x + y) / 2 + (1 - share) * x > 0
        log_density = normal(x, c, s) + normal(y, -1, 1)
        return [
            d(log_density, *ranges).averages([is_right])[1][0]
            for ranges in ([(x, *LINE), (y, *LINE)], [(y, *LINE), (x, *LINE)])
        ]

    def formula(c, s):
        """Given the gap u = x - y, the step is linear in x."""
        sd = np.hypot(s, 1)

        def right(u):
            least = special.expit(log(2) - 0.375 * u * u) * u / 2
            return ndtr((c + (u - c - 1) * (s / sd) ** 2 - least) * sd / s)

        return by_scipy(lambda u: log_normal(u, c + 1, sd), around(c, sd)[2:-2], right)[1:] * 2

    program = Program(build)
    for values in [(0.5, 1), (2, 0.5), (-1, 3)]:
        program.check(formula, *values)


def test_data_alone_are_integrated_at_once_and_rows_not_taken_are_not():
    x, shapes = symbol(), np.array([0.5, -1.0, 3.0])
    frame = Frame(Builder(), Rows(3))
    gamma = m.xlogy(data(shapes - 1), x) - x
    log_mass, [mean] = density_on(frame.branch(data(shapes > 0)), gamma, (x, 0, inf)).averages([x])
    assert not frame.builder.definitions
    assert log_mass.value[::2] == pytest.approx(special.gammaln(shapes[::2]))
    assert mean.value[::2] == pytest.approx(shapes[::2])
    assert np.isnan(mean.value[1])


def test_a_row_not_taken_leaves_the_gradient_alone():
    def build(d, x, y, c, s):
        taken = data(np.array([1.0, 0.0]))
        density = d(normal(x, c + data(np.array([0, np.nan])), s), (x, *LINE))
        density = replace(density, frame=density.frame.branch(taken))
        means = [density.averages([q])[1][0] for q in (x > 1, x + m.exp(x) > 1, x * x)]
        return [m.select(taken, mean, 0) for mean in means]

    program = Program(build, rows=2)
    program.check(lambda c, s: [ndtr((c - 1) / s), ndtr(c / s), c * c + s * s], 0.3, 2)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: -m.log(x), "must have a finite integral"),
        (lambda x: cauchy(x, 0, 1), "and so must what is averaged"),
        (lambda x: m.log(x - 1) - x, "must be a number"),
        (lambda x: m.log(1 + (m.sin(1e4 * x) > 0)) - x, "must be smooth enough"),
    ],
)
def test_what_cannot_be_integrated_is_refused(log_density, message):
    x = symbol()
    with pytest.raises(ModelError, match=f"the belief.* {message}"):
        density_on(Frame(Builder(), Rows(1)), log_density(x), (x, 0, inf)).averages([x])


POSITIONS = {
    "a bell": (
        lambda d, x, y, c, s, p: [
            (f := d(normal(x, c, s) - 5000, (x, *LINE))).quantile(p),
            f.mode(),
        ],
        lambda c, s, p: [stats.norm.ppf(p, c, s), c],
        [(1, 2, 0.3), (100, 1e-3, 0.99), (0, 1, 1e-30)],
    ),
    "a gamma from a bound that moves": (
        lambda d, x, y, a, c, p: [
            (f := d(m.xlogy(a - 1, x - c) - x, (x, c, inf))).quantile(p),
            f.mode(),
        ],
        lambda a, c, p: [stats.gamma.ppf(p, a, c), c + max(a - 1, 0)],
        [(3, 1, 0.5), (0.3, 2, 0.2), (500, -7, 0.9)],
    ),
    "a heavy tail": (
        lambda d, x, y, c, p: [d(cauchy(x, c, 1), (x, *LINE)).quantile(p)],
        lambda c, p: [stats.cauchy.ppf(p, c)],
        [(1, 0.6), (5, 1e-9), (0, 0.999)],
    ),
    "a kink": (
        lambda d, x, y, c, a: [d(a * x - m.absolute(x - c), (x, -10, 10)).mode()],
        lambda c, a: [c if abs(a) < 1 else 10 * np.sign(a)],
        [(1, 0.5), (2, 1.1), (2, -3)],
    ),
    "the higher of two peaks": (
        lambda d, x, y, c, s: [
            d(m.logsumexp([normal(x, -20, 1), normal(x, c, s) - log(1e3)]), (x, *LINE)).mode()
        ],
        lambda c, s: [c if s < 1e-3 else -20],
        [(7, 0.999e-3), (7, 1.001e-3)],
    ),
    "a cusp that algebra cannot place": (
        lambda d, x, y, a, p: [
            (f := d(m.softplus(x) - 9 * m.absolute(x + m.exp(x) - a), (x, *LINE))).quantile(p),
            f.mode(),
        ],
        lambda a, p: [wright(stats.laplace.ppf(p, a, 1 / 9)), wright(a)],
        [(2, 0.3), (-1, 0.9)],
    ),
    "a marginal": (
        lambda d, x, y, c, p: [
            (f := d(normal(y, c, 3) + normal(x, y, 4), (x, *LINE), (y, *LINE))).quantile(p),
            f.mode(),
        ],
        lambda c, p: [stats.norm.ppf(p, c, 5), c],
        [(1, 0.2)],
    ),
}


@pytest.mark.parametrize("name", POSITIONS)
def test_quantiles_and_modes_and_their_gradients(name):
    build, formula, settings = POSITIONS[name]
    program = Program(build)
    for values in settings:
        program.check(formula, *values)


def test_a_probability_that_has_underflowed_needs_no_digits():
    def build(density, x, _, c):
        return flat(density(normal(x, 0, 1), (x, -inf, inf)).averages([m.sigmoid(x) * (x > c)]))

    program = Program(build)
    for c in np.linspace(37.5, 38.6, 23):
        (_, probability), _ = program(c)
        assert 0 <= probability < 1e-300


def test_a_small_island_beside_another_boundary():
    def build(density, x, y, a, b, r):
        disc = x * x - 2 * a * x + a * a + y * y - 2 * b * y + b * b - r * r
        level = disc * (y - 2.5) * (2 + m.sigmoid(x + y))
        plane = density(normal(x, 0, 1) + normal(y, 0, 1), (x, -inf, inf), (y, -inf, inf))
        return plane.averages([level > 0])[1]

    program = Program(build)
    for a, b in np.random.default_rng(0).normal(0, 0.5, (8, 2)):
        (probability,), _ = program(a, b, 0.1)
        island = stats.ncx2.cdf(0.1**2, 2, a * a + b * b)
        assert probability == pytest.approx(special.ndtr(-2.5) + island, rel=1e-5)


def test_a_line_that_just_touches_a_closed_boundary():
    def build(density, y, _, x, a, b):
        disc = x * x - 2 * a * x + a * a + y * y - 2 * b * y + b * b - 0.09
        level = disc * (y - 2.5) * (2 + m.sigmoid(x + y))
        return density(normal(y, 0, 1), (y, -inf, inf)).averages([level > 0])[1]

    program = Program(build)
    rng = np.random.default_rng(0)
    for depth in np.logspace(-14, -6, 200):
        a, b = rng.normal(0, 0.5, 2)
        (probability,), _ = program(a + 0.3 - depth, a, b)
        chord = 2 * np.sqrt(0.6 * depth) * stats.norm.pdf(b)
        assert probability == pytest.approx(special.ndtr(-2.5) + chord, abs=1e-7)


def test_a_heavy_tail_whose_power_drifts_is_right_or_fails():
    def build(density, x, _, s):
        return density(-(1 + s) * m.log(x), (x, 1, inf)).averages([m.log(x)])[1]

    program = Program(build)
    for shape in (0.05, 0.1, 0.15, 0.2):
        (mean,), _ = program(shape)
        assert np.isnan(mean) or mean == pytest.approx(1 / shape, rel=2e-5)
    assert program(0.3)[0] == pytest.approx(1 / 0.3, rel=1e-6)
