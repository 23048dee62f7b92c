"""Factorisations and joins of arrays, by NumPy, by loops and by LAPACK."""

import subprocess
import sys

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, value_of, values_of
from scipy import stats

import ppl
from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.ir.interpreter import interpret
from ppl.ir.matrix_calls import MIN_LAPACK_ORDER
from ppl.ir.schedule import schedule
from ppl.ir.statements import RoutineCall
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.planner import plan_chain

pytestmark = pytest.mark.filterwarnings("error")
ORDERS = [MIN_LAPACK_ORDER - 1, MIN_LAPACK_ORDER]


def inputs(n):
    """A is neither symmetric nor heavy on its diagonal. S is positive definite."""
    rng = np.random.default_rng(n)
    A, Y = rng.normal(size=(n, n)), rng.normal(size=(3, n))
    A[0] *= np.sign(np.linalg.det(A))
    return {"A": A, "S": A @ A.T / n + np.eye(n), "Y": Y}


def normal(y, mean, cov):
    return stats.multivariate_normal(mean, cov).logpdf(y)


PROGRAMS = {
    "[logdet(A), logdet(S)]": lambda A, S, Y: np.linalg.slogdet([A, S])[1],
    "[logdet(i * S) for i in 1..3]": lambda A, S, Y: np.linalg.slogdet([S, 2 * S, 3 * S])[1],
    "[inverse(i * A) for i in 1..2]": lambda A, S, Y: np.linalg.inv([A, 2 * A]),
    "[cholesky(i * S) for i in 1..2]": lambda A, S, Y: np.linalg.cholesky([S, 2 * S]),
    "solve(A, transpose(Y))": lambda A, S, Y: np.linalg.solve(A, Y.T),
    "[solve(A, Y[i]) for i in 1..3]": lambda A, S, Y: np.linalg.solve(A, Y.T).T,
    "[solve(i * A, Y[1]) for i in 1..2]": lambda A, S, Y: np.linalg.solve(A, Y[0]) / [[1], [2]],
    "[solve(A + i * S, Y[i]) for i in 1..3]": lambda A, S, Y: [
        np.linalg.solve(A + i * S, y) for i, y in enumerate(Y, 1)
    ],
    "[logpdf(MvNormal(Y[i], S), 1..n) for i in 1..3]": lambda A, S, Y: [
        normal(np.arange(len(S)) + 1, y, S) for y in Y
    ],
    "[logpdf(MvNormal(Y[1], S), i * ones(n)) for i in 1..3]": lambda A, S, Y: [
        normal(np.full(len(S), i), Y[0], S) for i in (1, 2, 3)
    ],
    "[logpdf(MvNormal(Y[i], precision=i * S), ones(n)) for i in 1..3]": lambda A, S, Y: [
        normal(np.ones(len(S)), y, np.linalg.inv(i * S)) for i, y in enumerate(Y, 1)
    ],
    "logpdf(MvNormal(Y[1], S) if (1..n) == 1 else MvNormal(zeros(n), eye(n)), zeros(n))": (
        lambda A, S, Y: normal(0, Y[0, 0], S[0, 0]) + (len(S) - 1) * normal(0, 0, 1)
    ),
    "logpdf(MvNormal(Y[1], S), Y[2])": lambda A, S, Y: normal(Y[1], Y[0], S),
    "logpdf(Mixture([0.3, 0.7], [MvNormal(Y[1], S), MvNormal(Y[1], 1.1 * S)]), zeros(n))": (
        lambda A, S, Y: np.logaddexp(
            np.log(0.3) + normal(0 * Y[0], Y[0], S), np.log(0.7) + normal(0 * Y[0], Y[0], 1.1 * S)
        )
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [1, *ORDERS])
def test_values(route, n):
    names = [f"r{k}" for k in range(len(PROGRAMS))]
    program = f"n = {n}\n" + "".join(f"{name} = {text}\n" for name, text in zip(names, PROGRAMS))
    for text, found in zip(PROGRAMS, values_of(program, names, route, **inputs(n))):
        assert_close(found, PROGRAMS[text](**inputs(n)), 1e-8, 1e-9, text)


def densities(text, data, x):
    """The log density of the evidence, where `x` is the one unknown: compiled and interpreted."""
    bound = ppl.parse("x ~ Flat()\n" + text).problem(data).bind().bound
    builder = bound.builder
    terms = [*(item.table for item in bound.observations), *bound.constraints]
    terms += dict.fromkeys(guard.table for guard in builder.guards)
    blocks = [*schedule(builder.definitions, builder.cells.size), *terms]
    state = builder.cells.state()
    state[bound.randoms[0].target] = x
    return Kernel(blocks)(Chain(state, np.random.SeedSequence(1))), interpret(blocks, state)


@pytest.mark.parametrize("n", ORDERS)
def test_the_interpreter_agrees_with_the_kernel(n):
    text = """data A, S, Y[3, n]
for i in 1..3: Y[i] ~ MvNormal(x * A[1], x * S)
factor logdet(x * A) + sum(solve(x * A, Y[1])) + sum(inverse(x * A) + cholesky(x * S))"""
    A, S, Y = inputs(n).values()
    wanted = sum(normal(y, 2 * A[0], 2 * S) for y in Y) + np.linalg.slogdet(2 * A)[1]
    wanted += np.linalg.solve(2 * A, Y[0]).sum()
    wanted += (np.linalg.inv(2 * A) + np.linalg.cholesky(2 * S)).sum()
    assert_close(densities(text, inputs(n), 2.0), [wanted] * 2, 1e-9)


@pytest.mark.parametrize("n", [3, MIN_LAPACK_ORDER])
@pytest.mark.parametrize(
    "statement",
    [
        "factor sum(cholesky(S - x * eye(n)))",
        "Y[1] ~ MvNormal(zeros(n), S - x * eye(n))",
        "Y[1] ~ MvNormal(zeros(n), precision=S - x * eye(n))",
        "Y[1] ~ MvNormal(zeros(n), S + x * (A > 0))",
        "factor sum(inverse(diag(x - 2 + ((1..n) > 1))))",
        "factor logdet(diag(1 - x * ((1..n) == 2)) @ A)",
        "factor logdet(x * outer(Y[1], Y[2]))",
        "factor sum(solve(x * concat(A[2..n], [A[2] / 3 + A[3] / 7]), Y[1]))",
    ],
)
def test_a_state_with_no_factors_has_no_density(statement, n):
    for density in densities(f"data A, S, Y[3, n]\n{statement}", inputs(n), 2.0):
        assert not density > -np.inf


@pytest.mark.parametrize("call", ["cholesky(K)", "inverse(K)", "logdet(K)", "solve(K, K)"])
def test_a_fault_in_a_branch_that_is_not_taken_is_harmless(call):
    text = f"K = x * eye(2)\nfor i in 1..2: factor sum([{call}]) if x > i else 1"
    assert densities(text, {}, 0.0) == (2, 2)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n", [3, MIN_LAPACK_ORDER])
def test_units_do_not_make_a_matrix_singular(route, n):
    S, units = inputs(n)["S"], np.logspace(-12, 12, n)
    found = value_of("logdet(S)", route, S=S * np.outer(units, units))
    assert_close(found, np.linalg.slogdet(S)[1], 1e-8)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("concat(x[1], 5)", [2, 5]),
        ("concat(x[1])", [2]),
        ("concat(x[2..1], x, x[2..1])", [2, 1, 3]),
        ("concat(x[2..1], x, 7)[x[3] + 1]", 7),
        ("[sum(concat(x[1..i], 9, x[i..3]) * (1..5)) for i in 1..3]", [45, 50, 64]),
        ("concat(x[[x[2], x[1]]], 0)", [2, 1, 0]),
        ("kron(x, 1..49)", np.kron([2, 1, 3], np.arange(1, 50))),
        ("kron(x, 1..49)[49 * x[1] + 1]", 3),
        ("[sum(kron(x[1..i], x)) for i in 1..3]", [12, 18, 36]),
        ("logdet(eye(0)) + size(solve(inverse(cholesky(eye(0))), x[2..1]))", 0),
        ("solve([[2, 1, 0], [0, 1, 0], [0, 0, 3]], x)", [0.5, 1, 1]),
        ("[logdet(diag(x - i)) if x[2] > i else 9 for i in 0..2]", [np.log(6), 9, 9]),
    ],
)
def test_edges(route, text, wanted):
    assert_close(value_of(text, route, x=np.array([2.0, 1, 3])), wanted)


@pytest.mark.parametrize("route", ROUTES)
def test_in_recurrences_and_functions(route):
    program = """def step(A, x) = solve(A + diag(x ^ 2), concat(x[2], x[1]))
r[1] = v
for t in 2..4: r[t] = step(A, r[t - 1])
s[1] = v
for t in 2..4: s[t] = solve(A, s[t - 1])
u[1..4] = concat(v[1], 2 * u[1..3])
"""
    A, r = np.array([[1.0, 2], [3, 1]]), [np.array([1.0, -2])]
    for _ in range(3):
        r.append(np.linalg.solve(A + np.diag(r[-1] ** 2), r[-1][::-1]))
    found = values_of(program, ["r", "s", "u"], route, A=A, v=r[0])
    assert_close(found[0], r)
    assert_close(found[1], [np.linalg.matrix_power(A, -k) @ r[0] for k in range(4)])
    assert_close(found[2], [1, 2, 4, 8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("solve([[1, 2, 3], [4, 5, 6], [7, 8, 9]], [1, 0, 0])", "inverse, but it is singular"),
        ("solve([[1, 2], [2, 4]], [z, 0])", "inverse, but it is singular"),
        ("solve(ones(2, 3), [1, 2])", r"`ones\(2, 3\)` must be a square matrix"),
        ("solve(eye(2), [1, 2, 3])", r"`\[1, 2, 3\]` is an array of shape \[3\]"),
        ("solve(eye(2), ones(2, 2, 2))", "a matrix with n rows"),
        ("solve(eye(2), 1)", "solve takes an array, but `1` is one number"),
        ("logdet([[0, 1], [1, 0]])", "its determinant is negative"),
        ("logdet(outer([0.1, 0.7], [0.3, 0.9]))", "it is singular"),
        ("logdet([[1, 0], [0, log(0)]])", "not all its elements are finite"),
        ("logdet([1, 2])", "logdet takes a matrix"),
        ("kron(eye(2), [1, 2])", "two matrices or two vectors"),
        ("concat(eye(2), [1, 2])", "rows have one shape"),
        ("concat(eye(2), eye(2), eye(3))", r"`eye\(3\)` is an array of shape \[3, 3\]"),
        pytest.param(f"concat({'1, ' * 100}1)", "100 arguments", id="concat of too many"),
        ("concat(1, Normal(0, 1))", "is a distribution, not a number"),
    ],
)
def test_messages(text, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.parse(f"z ~ Normal(0, 1)\nr = {text}").simulate(query=["r"], seed=1)


def test_a_model_may_use_the_names_for_its_own():
    program = """def solve(a) = a + 1
def concat(a, b) = a * b
kron = 3
logdet = concat(solve(kron), 2)
"""
    assert values_of(program, ["logdet"], "folded") == [8]


def test_joined_labels_are_labels():
    program = "enum Side = {left, right}\na = [right, left]\nr = concat(a, left) == left\n"
    assert_close(values_of(program, ["r"], "folded")[0], [0, 1, 1])


def test_a_solution_with_a_known_matrix_is_linear():
    model = ppl.parse("""data y = [1, 2], A = [[2, 1], [0, 1]]
b[1..2] ~ Normal(0, 1)
y ~ Normal(solve(A, b), 1)""")
    design = np.linalg.inv([[2, 1], [0, 1]])
    wanted = np.linalg.solve(design.T @ design + np.eye(2), design.T @ [1, 2])
    rows = model.infer(method="exact").to_dict()["variables"]
    assert_close([rows["b[1]"]["mean"], rows["b[2]"]["mean"]], wanted)


PROCESS = """data y[N]
s ~ LogNormal(0, 1)
K = [[exp(-abs(i - j) * s) for j in 1..N] for i in 1..N]
"""


def routines_in(text, n):
    bound = ppl.parse(text).problem({"y": np.sin(np.arange(n))}).bind().bound
    calls = (s for s in bound.builder.definitions if isinstance(s, RoutineCall))
    return [call.forward.__name__ for call in calls]


def test_a_large_observed_vector_takes_one_factorisation():
    text = PROCESS + "y ~ MvNormal(s * ones(N), K)"
    assert routines_in(text, MIN_LAPACK_ORDER) == ["given_covariance"]
    assert routines_in(text, MIN_LAPACK_ORDER - 1) == ["cholesky", "inverse"]


def test_vectors_with_unknowns_of_their_own_keep_them_in_sight():
    text = "a[1..2] ~ Normal(0, 1)\nfor i in 1..2: factor logpdf(MvNormal(a[i] * y, K), y)"
    assert routines_in(PROCESS + text, MIN_LAPACK_ORDER) == ["cholesky", "inverse_of_lower"]


def test_a_large_distribution_is_handed_to_an_inner_model():
    program = f"""model guess(d):
    z ~ Bernoulli(0.5)
    factor z * logpdf(d, zeros({MIN_LAPACK_ORDER}))
r = logit(expect(z in guess(MvNormal(zeros({MIN_LAPACK_ORDER}), S / 9))))
"""
    S = inputs(MIN_LAPACK_ORDER)["S"]
    assert_close(values_of(program, ["r"], "compiled", S=S)[0], normal(0 * S[0], None, S / 9), 1e-8)


def test_a_long_unknown_vector_is_drawn_and_non_centred():
    n = 210  # whose elements have enough terms for a loop
    model = ppl.parse(PROCESS + "f ~ MvNormal(zeros(N), K)\ny ~ StudentT(4, f, 1)")
    bound = model.problem({"y": np.zeros(n)}).bind().bound
    sampler = Sampler(plan_chain(bound.branch(), "auto", []), Settings(seed=1, chains=1))
    (chain,) = sampler.chains
    chain.state[sampler.coordinates] = 0.1
    assert np.isfinite(sampler.gradient(chain))


def test_small_matrices_do_not_import_scipy():
    script = f"""import sys, ppl
ppl.parse('''x ~ LogNormal(0, 1)
A = x * eye({MIN_LAPACK_ORDER - 1})
r = logdet(A) + sum(solve(A, A) + inverse(A) + cholesky(A))''').simulate(query=["r"], seed=1)
assert "scipy.linalg" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_blas_leaves_the_cores_to_the_chains():
    script = """import ctypes, os
os.environ.pop("OPENBLAS_NUM_THREADS", None)
from scipy.linalg import cython_blas
from ppl.native.blas import scipy_symbol
scipy_symbol("lapack", "dpotrf")
linked = ctypes.CDLL(cython_blas.__file__)
names = ["scipy_openblas_get_num_threads", "openblas_get_num_threads"]
assert all(getattr(linked, name)() == 1 for name in names if hasattr(linked, name))"""
    subprocess.run([sys.executable, "-c", script], check=True)
