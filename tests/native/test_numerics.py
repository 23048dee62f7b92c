"""The arithmetic beneath the samplers: elementary and special functions, and gradients."""

import ctypes

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import special as reference
from scipy import stats

import ppl
from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.derivative import _PARTIALS
from ppl.ir.expr import cell, make
from ppl.ir.maths import log
from ppl.ir.ops import OPS, TINY
from ppl.ir.schedule import schedule
from ppl.ir.statements import Cells, Origin, Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.plan.planner import plan_chain
from ppl.plan.pruning import prune
from ppl.routines import abi, special

SEED = np.random.SeedSequence(1)


def compiled(op, *columns):
    """An operation on each row in native code: its values, and its partial derivatives."""
    cells, count = Cells(), len(columns[0])
    inputs = [cells.allocate(count) if np.ndim(column) else None for column in columns]
    output, origin = cells.allocate(count), Origin(op)
    for where, column in zip(inputs, columns):
        if where is not None:
            cells.preset(where, column)
    expr = make(op, *(c if w is None else cell(w) for w, c in zip(inputs, columns)))
    tables = [Table(count, expr, origin, output), Table(count, cell(output), origin)]
    chain = Chain(cells.state(), SEED)
    Kernel(tables, cells.mask(w for w in inputs if w is not None))(chain)
    return chain.state[output], [None if w is None else chain.adjoint[w] for w in inputs]


def whole_range():
    rng = np.random.default_rng(0)
    edges = [0, 5e-324, 1e-310, 2.0**-1022, 1, 709.78, 709.79, 745.1, 745.2, 1.79e308, np.inf]
    sizes = [2 ** rng.uniform(-1074, 1023.9, 20_000), rng.uniform(0, 760, 20_000), edges]
    sizes += [rng.uniform(0, 2, 20_000), 1 + np.arange(-99, 99) * 2.0**-53, [np.nan]]
    return np.concatenate([*sizes, -np.concatenate(sizes)])


ELEMENTARY = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("op", ELEMENTARY)
def test_vectorised_functions_are_good_to_a_few_ulp(op):
    x = whole_range()
    found, _ = compiled(op, x)
    with np.errstate(all="ignore"):
        wanted = ELEMENTARY[op](x.astype(np.longdouble)).astype(float)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    assert (abs(found[finite] - wanted[finite]) <= 4 * np.spacing(abs(wanted[finite]))).all()


WIDE = [1e-3, 0.4, 1, 7.5, 24.9, 25.1, 300, 1e4]
SHARES = [0, 1e-300, 1e-12, 0.01, 0.3, 0.5, 0.9, 1 - 1e-12, 1]
SPECIAL = {
    "log_ndtr": (reference.log_ndtr, [-np.inf, -1e150, -1e3, -30.1, -29.9, -1, 0, 5, 30, np.inf]),
    "ndtri": (reference.ndtri, [*SHARES, -1, 2, np.nan]),
    "log_rising": (
        lambda a, n: np.array([np.log(x + np.arange(k)).sum() for x, k in zip(a, n)]),
        [*WIDE, 1e9, 1e25],
        [0, 1, 12, 13, 500],
    ),
    "digamma": (reference.digamma, [*WIDE, 1e-200, 1e200, -0.3, -7.5]),
    "log_bessel": (lambda order, x: np.log(reference.ive(order, x)), [0, 1], [0, *WIDE]),
    "von_mises_turns": (lambda x, k: stats.vonmises.cdf(x, k) - 0.5, [-7, -1, 0, 3], WIDE[:6]),
    "log_gamma_tail": (
        lambda a, x, upper: np.log(
            np.where(upper, reference.gammaincc(a, x), reference.gammainc(a, x))
        ),
        WIDE,
        [0, *WIDE, np.inf],
        [0, 1],
    ),
    "log_beta_tail": (lambda a, b, x: np.log(reference.betainc(a, b, x)), WIDE, WIDE, SHARES),
}


@pytest.mark.parametrize("route", ["python", "native"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name, route):
    formula, *axes = SPECIAL[name]
    columns = [grid.ravel().astype(float) for grid in np.meshgrid(*axes)]
    function = getattr(special, name) if route == "python" else native(getattr(special, name))
    found = np.array([function(*row) for row in zip(*(column.tolist() for column in columns))])
    with np.errstate(all="ignore"):
        wanted = formula(*columns)
    beyond = (wanted < -600) & name.endswith("_tail")  # where SciPy underflows
    assert (found[beyond] < -590).all()
    assert_close(found[~beyond], wanted[~beyond], 1e-9, 1e-10)


def test_no_special_function_is_left_out():
    assert {name for name, f in vars(special).items() if hasattr(f, "exported")} == set(SPECIAL)


def test_numpy_exports_the_variates():
    library = ctypes.CDLL(np.random._generator.__file__)
    names = [name for name in vars(abi) if name.startswith("random_")]
    assert names and all(hasattr(library, name) for name in names)


REAL, POSITIVE, SHARE = (-3, 3), (0.3, 6), (0.05, 0.95)
DOMAINS = {
    **dict.fromkeys(["add", "sub", "mul", "weigh", "min", "max", "atan2"], (REAL, REAL)),
    **dict.fromkeys(["div", "mod", "gauss", "von_mises_turns"], (REAL, POSITIVE)),
    **dict.fromkeys(["neg", "abs", "exp", "expm1", "tanh", "sigmoid", "softplus"], (REAL,)),
    **dict.fromkeys(["erf", "ndtr", "sin", "cos", "floor"], (REAL,)),
    **dict.fromkeys(["log", "log10", "log1p", "sqrt", "lgamma"], (POSITIVE,)),
    **dict.fromkeys(["lt", "le", "eq"], (REAL, REAL)),
    "pow": (POSITIVE, REAL),
    "log_rising": (POSITIVE, POSITIVE),
    "tan": (SHARE,),
    "ndtri": (SHARE,),
    "log_ndtr": ((-60, 5),),
    "log_gamma_tail": (POSITIVE, POSITIVE, 1.0),
    "log_beta_tail": (POSITIVE, POSITIVE, SHARE),
}


@pytest.mark.parametrize("rows", [2, 37])
@pytest.mark.parametrize("op", DOMAINS)
def test_partial_derivatives(op, rows):
    rng, step = np.random.default_rng(rows), 1e-6
    columns = [rng.uniform(*ends, rows) if np.ndim(ends) else ends for ends in DOMAINS[op]]
    values, partials = compiled(op, *columns)
    assert_close(values, OPS[op].compute(*columns), 1e-10)
    for k, partial in enumerate(partials):
        if partial is not None:
            sides = [
                1.0 * OPS[op].compute(*(c + shift * (j == k) for j, c in enumerate(columns)))
                for shift in (step, -step)
            ]
            assert_close(partial, (sides[0] - sides[1]) / (2 * step), 1e-5, 1e-6)


def test_no_derivative_is_left_out():
    assert set(_PARTIALS) - set(DOMAINS) == {"log_bessel"}  # VonMises, below, has it


SPD = "(outer(x, x) + diag(exp(x)))"
FACTORS = [
    f"sum(sin(cholesky({SPD})))",
    f"sum(sin(inverse({SPD})))",
    "sum(sin(inverse(outer(x, x ^ 2) + 9 * eye(n))))",
    f"logpdf(MvNormal(x, {SPD}), x ^ 2)",
    f"logpdf(MvNormal(x, precision={SPD}), x ^ 2)",
    f"logpdf(Wishart(n + exp(x[1]), {SPD}), eye(n) + {SPD})",
    "logpdf(Dirichlet(exp(x)), softmax(sin(x)))",
    "sum(logpdf(VonMises(x[1], exp(3 * x)), x))",
    "sum(logpdf(Truncated(Gamma(exp(x), 2), upper=exp(x[1]) + 1), 0.5))",
    "sum(logpdf(Truncated(StudentT(exp(x), x[2], 2), lower=x[1] - 9), 0.5))",
    "prod(1 + x / 9) + sd(x) + logsumexp(x) + max(x) - min(x)",
    "prod(x * ((1..n) > 1))",
    "sum(sin(cumsum(x))) + sort(x) @ (1..n)",
    "sum(sqrt(x) if x > 0 else log(-x))",
    "x[argmax(x)] ^ 2 + sum(x[1 + (x > 0)] * x)",
    "sum(r)\nr[1] = x[1]\nfor t in 2..n: r[t] = tanh(r[t - 1] * x[t] + x[1])",
    "r[n, 1]\nr[1] = x[1..2]\nfor t in 2..n: r[t] = softmax(r[t - 1] * x[t])",
]


@pytest.mark.parametrize("n", [3, 11, 70])
@pytest.mark.parametrize("text", FACTORS)
def test_gradients_of_programs(text, n):
    bound = ppl.parse(f"n = {n}\nx[1..n] ~ Flat()\nfactor {text}").problem().bind().bound
    cells, inputs = bound.builder.cells, bound.randoms[0].target
    blocks = [*schedule(bound.builder.definitions, cells.size), *prune(bound)[0].terms]
    kernel, chain = Kernel(blocks, cells.mask([inputs])), Chain(cells.state(), SEED)
    rng, step = np.random.default_rng(n), 1e-6
    point = rng.normal(size=n)

    def density(at):
        chain.state[inputs] = at
        return kernel(chain)

    assert np.isfinite(density(point))
    gradient = chain.adjoint[inputs]
    for direction in rng.normal(size=(3, n)):
        change = density(point + step * direction) - density(point - step * direction)
        assert gradient @ direction == pytest.approx(change / (2 * step), rel=1e-4, abs=1e-6)


GAUSSIAN_BLOCKS = [
    "x[1] ~ Normal(0, s[1])\nfor t in 2..6: x[t] ~ Normal(r * x[t - 1], s[2])\ny ~ Normal(x, s[3])",
    "b[1..3] ~ Normal(r, s[1])\ny ~ Normal(b[1] + b[2] * (1..6) + b[3] * (1..6) ^ r, s[2] + s[3])",
    "m ~ Normal(0, 3)\ng[1..3] ~ Normal(m, s)\ny ~ Normal(r * g[[1, 1, 2, 3, 3, 3]], s[1])",
]


@pytest.mark.parametrize("text", GAUSSIAN_BLOCKS)
def test_rotations_and_cholesky_give_one_density_and_gradient(text):
    head = "data y = [1, -2, 0.5, 3, 2, 2.5]\ns[1..3] ~ Gamma(2, 2)\nr ~ Beta(2, 2)\n"
    bound, point, step = ppl.parse(head + text).problem().bind().bound, [0.3, -0.4, 0.1, 0.7], 1e-6
    found = []
    for off in ([], ["cholesky"]):
        sampler = Sampler(plan_chain(bound, "auto", off), Settings(seed=1))
        assert sampler.plan.integrated.by_rotations == bool(off)
        chain, cells = sampler.chains[0], sampler.coordinates
        nudged = []
        for nudge in step * np.concatenate([np.eye(4), -np.eye(4), np.zeros((1, 4))]):
            chain.state[cells] = point + nudge
            nudged.append(sampler.gradient(chain))
        slopes = np.subtract(nudged[:4], nudged[4:8]) / (2 * step)
        assert_close(chain.adjoint[cells], slopes, 1e-5, 1e-7)
        found.append(nudged[-1])
    assert_close(*found)


def test_a_log_may_lie_below_that_of_the_least_double():
    posterior = ppl.parse("u ~ Normal(0, 1000)\nfar = log(sigmoid(u)) < -800").infer(seed=1)
    assert posterior.mean("far") == pytest.approx(stats.norm.cdf(-0.8), abs=0.025)
    share = cell(1, (TINY, 1, False))
    assert not (log(share) < -800).is_data
