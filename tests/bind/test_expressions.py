"""Every operator and function against NumPy: on data, which is folded, and on random values."""

import re

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, value_of, values_of
from scipy import special, stats

import ppl
from ppl.bind.builtin_functions import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("error")

# x and y are real, p lies in (0, 1); all three are vectors of one length n.
ELEMENTWISE = {
    "x + y - 2 * p / y": lambda x, y, p: x + y - 2 * p / y,
    "x // y + 100 * (x % y)": lambda x, y, p: x // y + 100 * (x % y),
    "p ^ x + p ** 2 + x ^ 3 + x ^ -2": lambda x, y, p: p**x + p**2 + x**3 + x**-2.0,
    "-x ^ 2 + 2 ^ -p + 2 ^ p ^ 2": lambda x, y, p: -(x**2) + 2**-p + 2 ** (p**2),
    "(x < y) + 2 * (x <= x) + 4 * (x > y) + 8 * (x >= y)": lambda x, y, p: 3 + 11 * (x > y),
    "(floor(x) == floor(y)) - (floor(x) != 0)": lambda x, y, p: (
        1 * (x // 1 == y // 1) - (x // 1 != 0)
    ),
    "-1 < x <= y < 2": lambda x, y, p: (x > -1) & (x <= y) & (y < 2),
    "x > 0 and y > 0 or not p > 0.3": lambda x, y, p: (x > 0) & (y > 0) | (p <= 0.3),
    "log(x) if x > 0 else sqrt(-x)": lambda x, y, p: np.where(x > 0, np.log(abs(x)), abs(x) ** 0.5),
    "exp(x) + log(p) + log10(p)": lambda x, y, p: np.exp(x) + np.log(p) + np.log10(p),
    "log1p(p) + expm1(x) + sqrt(p)": lambda x, y, p: np.log1p(p) + np.expm1(x) + np.sqrt(p),
    "abs(x) + 10 * sign(y)": lambda x, y, p: abs(x) + 10 * np.sign(y),
    "floor(x) + 10 * ceil(y) + round(9 * x)": lambda x, y, p: (
        np.floor(x) + 10 * np.ceil(y) + np.round(9 * x)
    ),
    "sin(x) + cos(y) + tan(p) + pi()": lambda x, y, p: np.sin(x) + np.cos(y) + np.tan(p) + np.pi,
    "atan2(x, y) + tanh(x)": lambda x, y, p: np.arctan2(x, y) + np.tanh(x),
    "sigmoid(x) + logit(p) + softplus(y)": lambda x, y, p: (
        special.expit(x) + special.logit(p) + np.logaddexp(0, y)
    ),
    "lgamma(x) + erf(y)": lambda x, y, p: special.gammaln(x) + special.erf(y),
    "Phi(x) + probit(p)": lambda x, y, p: special.ndtr(x) + special.ndtri(p),
    "xlogy(x, p) + xlogy(x > 9, 0)": lambda x, y, p: x * np.log(p),
    "min(x, y) + 3 * max(x, 0, y)": lambda x, y, p: np.fmin(x, y) + 3 * np.fmax(x, y).clip(0),
    "logpdf(Normal(y, p), x)": lambda x, y, p: stats.norm.logpdf(x, y, p),
    "quantile(Normal(y, 2), p)": lambda x, y, p: stats.norm.ppf(p, y, 2),
    "mode(Normal(y, 2))": lambda x, y, p: y,
    "entropy(Normal(y, p))": lambda x, y, p: stats.norm.entropy(y, p),
    "quantile(Poisson(3), p)": lambda x, y, p: stats.poisson.ppf(p, 3),
    "logmass(Truncated(Normal(y, p), lower=x))": lambda x, y, p: stats.norm.logsf(x, y, p),
    "cdf(Normal(y, p), x)": lambda x, y, p: stats.norm.cdf(x, y, p),
}
OF_VECTORS = {
    "sum(x)": lambda x, y, p: x.sum(),
    "prod(p + 0.6)": lambda x, y, p: (p + 0.6).prod(),
    "mean(x * y)": lambda x, y, p: (x * y).mean(),
    "sd(x + 1e6)": lambda x, y, p: (x + 1e6).std(ddof=1),
    "[min(x), max(x)]": lambda x, y, p: [x.min(), x.max()],
    "[any(x > 0), any(x > 9), all(p > 0), all(x < max(x))]": lambda x, y, p: [1, 0, 1, 0],
    "[argmax(x), argmin(x), argmax(x > 0)]": lambda x, y, p: (
        np.array([x.argmax(), x.argmin(), (x > 0).argmax()]) + 1
    ),
    "logsumexp(1000 * x)": lambda x, y, p: special.logsumexp(1000 * x),
    "[normal_weights(4) @ (x[1] + normal_nodes(4)) ^ k for k in [0, 2, 4]]": lambda x, y, p: [
        stats.norm(x[0]).moment(k) for k in (0, 2, 4)
    ],
    "x @ y": lambda x, y, p: x @ y,
    "cumsum(x)": lambda x, y, p: x.cumsum(),
    "softmax(x + 1000)": lambda x, y, p: special.softmax(x + 1000),
    "normalize(p)": lambda x, y, p: p / p.sum(),
    "sort(round(3 * x))": lambda x, y, p: np.sort(np.round(3 * x)),
    "x - mean(x)": lambda x, y, p: x - x.mean(),
    "x[2..size(x)] - x[1..size(x) - 1]": lambda x, y, p: np.diff(x),
    "x[2..2]": lambda x, y, p: x[1:2],
    "x[[3, 1, 3]]": lambda x, y, p: x[[2, 0, 2]],
    "y[argmax(x)]": lambda x, y, p: y[x.argmax()],
    "y[1 + (x > 0)]": lambda x, y, p: y[1 * (x > 0)],
    "x * ones(size(x)) + zeros(size(x))": lambda x, y, p: x,
    "[x[i] * i for i in 1..size(x) if i % 2 == 1]": lambda x, y, p: (x * np.arange(1, len(x) + 1))[
        ::2
    ],
    "[sum(x[j] for j in 1..i - 1) for i in 1..size(x)]": lambda x, y, p: x.cumsum() - x,
    "[max(x[1..i]) for i in 1..size(x)]": lambda x, y, p: np.maximum.accumulate(x),
    "sum(v ^ 2 for v in x)": lambda x, y, p: x @ x,
    "sum(x[i] * y[j] for i in 1..size(x) for j in 1..3)": lambda x, y, p: x.sum() * y[:3].sum(),
    "sum(log(v) for v in x if v > 0)": lambda x, y, p: np.log(x[x > 0]).sum(),
    "mean(v for v in x if v > 0)": lambda x, y, p: x[x > 0].mean(),
    "min(v for v in x if v > 0)": lambda x, y, p: x[x > 0].min(),
    "prod(1 + v / 9 for v in x if v > 0)": lambda x, y, p: (1 + x[x > 0] / 9).prod(),
    "logsumexp(v for v in x if v < 0)": lambda x, y, p: special.logsumexp(x[x < 0]),
    "all(v > 0 for v in x if v > 0)": lambda x, y, p: 1,
    "[sum(x[2..1]), prod(x[2..1]), any(x[2..1] > 0), all(x[2..1] > 0)]": lambda x, y, p: [0, 1] * 2,
}
# A is n x 3, S is n x n and positive definite, v has length n.
OF_MATRICES = {
    "v @ A": lambda A, S, v: v @ A,
    "S @ v": lambda A, S, v: S @ v,
    "transpose(A) @ S @ A": lambda A, S, v: A.T @ S @ A,
    "A[2] + A[1, :]": lambda A, S, v: A[1] + A[0],
    "A[:, 2] * v": lambda A, S, v: A[:, 1] * v,
    "A[2, 2..3]": lambda A, S, v: A[1, 1:],
    "A[1..2, [3, 1]]": lambda A, S, v: A[:2][:, [2, 0]],
    "A[2][3]": lambda A, S, v: A[1, 2],
    "A[argmax(v)]": lambda A, S, v: A[v.argmax()],
    "[size(A), size(A, 1), size(A, 2)]": lambda A, S, v: [A.size, *A.shape],
    "[sum(A), max(A), mean(A), sd(A)]": lambda A, S, v: [A.sum(), A.max(), A.mean(), A.std(ddof=1)],
    "[[v[1], 2], [3, A[2, 1]]]": lambda A, S, v: [[v[0], 2], [3, A[1, 0]]],
    "[A[1], 2 * A[2]]": lambda A, S, v: [A[0], 2 * A[1]],
    "[A[i] * v[i] for i in 1..size(v)]": lambda A, S, v: A * v[:, None],
    "[[S[i, j] - j for j in 1..2] for i in 1..2]": lambda A, S, v: S[:2, :2] - [1, 2],
    "outer(v, A[1])": lambda A, S, v: np.outer(v, A[0]),
    "diag(v) + eye(size(v))": lambda A, S, v: np.diag(v + 1),
    "diag(S)": lambda A, S, v: np.diag(S),
    "cholesky(S)": lambda A, S, v: np.linalg.cholesky(S),
    "inverse(S)": lambda A, S, v: np.linalg.inv(S),
    "inverse(S + outer(v, S[1]))": lambda A, S, v: np.linalg.inv(S + np.outer(v, S[0])),
    "inverse([[0, v[1]], [v[2], 0]])": lambda A, S, v: [[0, 1 / v[1]], [1 / v[0], 0]],
    "solve(S + outer(v, S[1]), v)": lambda A, S, v: np.linalg.solve(S + np.outer(v, S[0]), v),
    "solve(S + outer(v, S[1]), A)": lambda A, S, v: np.linalg.solve(S + np.outer(v, S[0]), A),
    "solve([[0, v[1]], [v[2], 0]], [1, 2])": lambda A, S, v: [2 / v[1], 1 / v[0]],
    "logdet(S + outer(v, v))": lambda A, S, v: np.linalg.slogdet(S + np.outer(v, v))[1],
    "kron(A, [[1, v[1]], [0, 2]])": lambda A, S, v: np.kron(A, [[1, v[0]], [0, 2]]),
    "kron(A[1], v)": lambda A, S, v: np.kron(A[0], v),
    "concat(7, v, A[1, 2], A[2])": lambda A, S, v: np.r_[7, v, A[0, 1], A[1]],
    "concat(A, [A[1]], -A)": lambda A, S, v: np.r_[A, A[:1], -A],
    "A if v[1] > 0 else -A": lambda A, S, v: A * np.sign(v[0]),
}


def check_together(table, route, **inputs):
    """One program holds the whole table, so that it is compiled once."""
    names = [f"r{k}" for k in range(len(table))]
    program = "".join(f"{name} = {text}\n" for name, text in zip(names, table))
    for text, found in zip(table, values_of(program, names, route, **inputs)):
        assert_close(found, table[text](**inputs), 1e-9, 1e-10, text)


def vectors(n):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(2, n))
    x[:2] = -abs(x[0]), abs(x[1])
    return {"x": x, "y": y, "p": rng.uniform(0.05, 0.95, n)}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [3, 67])
def test_elementwise(route, n):
    check_together(ELEMENTWISE, route, **vectors(n))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [3, 8, 64, 65, 131])
def test_vectors(route, n):
    check_together(OF_VECTORS, route, **vectors(n))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [2, 9, 70])
def test_matrices(route, n):
    rng = np.random.default_rng(n)
    A, v = rng.normal(size=(n, 3)), rng.normal(size=n)
    check_together(OF_MATRICES, route, A=A, S=A @ A.T + np.eye(n), v=v)


def test_no_function_is_left_out():
    used = set(re.findall(r"(\w+)\(", " ".join([*ELEMENTWISE, *OF_VECTORS, *OF_MATRICES])))
    assert set(FUNCTIONS) <= used


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("text", "x", "wanted"),
    [
        ("[x // 2, x % 2, x % -2, -x // -2]", -7, [-4, 1, -1, -4]),
        ("[round(x), round(-x), round(x + 1)]", 0.5, [1, -1, 2]),
        ("[sign(x), x ^ 0, x ^ 2, xlogy(x, x), not x]", 0, [0, 1, 0, 0, 1]),
        ("[true + x, false * x, x and 3, x or 0]", 2, [3, 0, 1, 1]),
        ("[x < inf, exp(-inf * x), min(x, inf)]", 2, [1, 0, 2]),
        ("[log(sigmoid(-x)), log(1 - sigmoid(x))]", 30, [-np.logaddexp(0, 30)] * 2),
        ("[softplus(x), sigmoid(-x), tanh(x)]", 1000, [1000, 0, 1]),
        ("logsumexp([log(x), log(x)])", 0, -np.inf),
        ("softmax([log(x), 0])", 0, [0, 1]),
        ("1 / x if x != 0 else 5", 0, 5),
        ("[1, 2][x] if x <= 2 else 7", 3, 7),
        ("x <= 2 and [1, 2][x] > 0", 3, 0),
        ("[sqrt(x ^ 2), (x ^ 2) ^ 0.5, abs(x) ^ 1]", -3, [3, 3, 3]),
        ("(x + 1e16) - 1e16", 2, 2),
        ("[x // 49, x / 49 == 1]", 49, [1, 1]),
    ],
)
def test_edges(route, text, x, wanted):
    assert_close(value_of(text, route, x=x), wanted)


@pytest.mark.parametrize("index", ["x > 0", "ok", "kept", "not (x < 0)"])
def test_a_mask_is_no_index_even_if_all_of_it_is_true(index):
    model = ppl.parse(f"data x[N], ok[N]\nkept = x < 9\nr = mean(x[{index}])")
    with pytest.raises(ppl.ModelError, match="holds true and false"):
        model.simulate({"x": [1.0, 2.0], "ok": [True, True]})


def test_ones_are_an_index():
    model = ppl.parse("data x[N], g[N]\nr = mean(x[g]) + sum(x[1 + (x > 1)])")
    assert model.simulate({"x": [1.0, 2.0], "g": [1, 1]}, query=["r"])["r"] == 4


def test_a_gap_in_a_default_is_called_missing():
    with pytest.raises(ppl.DataError, match=r"`x\[2\]` is missing"):
        ppl.parse("data x[N] = [1, NA, 3]\nr = mean(x)").check()


def test_a_column_of_one_input_is_not_taken_for_an_unknown_of_a_like_name():
    model = ppl.parse("data u[N], y[N]\nU ~ Normal(0, 1)\ny ~ Normal(U * u, 1)")
    rows = [{"u": 1, "y": 3}, {"u": 1, "y": 0}]
    assert model.infer(rows).mean("U") == pytest.approx(1)
