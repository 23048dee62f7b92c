"""Long reductions on many rows: as loops, scans, joins and whole matrix products.

Each is held to NumPy, in the kernel and in the interpreter, and its gradient to differences.
"""

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import stats

import ppl
from ppl.inference.prior_draws import ApproximatePrior
from ppl.ir.dense_products import DenseProduct
from ppl.ir.interpreter import interpret
from ppl.ir.statements import Table
from ppl.ir.sum_loops import is_loop
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.table_fusion import with_loops_fused
from ppl.plan.label_symmetry import labelling_of
from ppl.plan.simplification import simplified

N, K = 403, 131  # neither fills its last vector
rng = np.random.default_rng(1)
X = rng.normal(size=(N, K))
P = rng.dirichlet(np.ones(K), (2, K))
u = rng.normal(size=N)
n = rng.integers(0, K + 1, N)
pick = rng.integers(1, K + 1, (N, K))
g = rng.integers(1, 200, N)
DATA = {"X": X, "P": P, "u": u, "n": n, "pick": pick, "g": g}
HEADER = """
data X[N, K], P[2, K, K], u[N], n[N], pick[N, K], g[N]
b[1..K] ~ Flat()
w[1..N] ~ Flat()
s ~ Flat()
factor sum(sin(1..size(r)) * sin(r))
"""
ks = np.arange(1, K + 1)
ts = np.arange(1, N + 1)


def iterated(b, w, s):
    v = b
    for _ in range(9):
        v = b + 0.9 * (P @ v).max(0)
    return v


def square(b, s):
    return np.cos(np.outer(b, b + s))


def over(reduction, x, first, last):
    """Of x[first..last] on each row, cut to the array."""
    windows = np.broadcast(np.maximum(first, 1), last)
    return np.array([reduction(x[start - 1 : end]) for start, end in windows])


ROWS = "for i in 1..N: r[i] = "
LOOPS = {
    "r = X @ b": lambda b, w, s: X @ b,
    "r = w @ X": lambda b, w, s: w @ X,
    "r = X @ (s * exp(b))": lambda b, w, s: X @ (s * np.exp(b)),
    ROWS + "sum(X[i, k] * b[k] for k in 1..K)": lambda b, w, s: X @ b,
    ROWS + "sum(X[i] * b)": lambda b, w, s: X @ b,
    ROWS + "sum(X[i, k] * b[K + 1 - k] for k in 1..K)": lambda b, w, s: X @ b[::-1],
    ROWS + "sum(X[i, k] * b[k] for k in 1..n[i])": lambda b, w, s: (X * (ks <= n[:, None])) @ b,
    ROWS + "sum(b[pick[i, k]] / k for k in 1..K)": lambda b, w, s: (b[pick - 1] / ks).sum(1),
    ROWS + "mean(exp(-(w[i] - b[k]) ^ 2 * s ^ 2) for k in 1..K)": lambda b, w, s: np.exp(
        -((w[:, None] - b) ** 2) * s**2
    ).mean(1),
    ROWS + "sum(log(X[i, k]) * b[k] for k in 1..K if X[i, k] > 0)": lambda b, w, s: (
        np.log(np.where(X > 0, X, 1)) @ b
    ),
    ROWS + "mean(sqrt(b[k] + 9) * X[i, k] for k in 1..K if w[i] > X[i, k] - 3)": lambda b, w, s: (
        np.mean(np.sqrt(b + 9) * X, 1, where=w[:, None] > X - 3)
    ),
    ROWS + "sum(u[k] * exp(-(i - k) * s ^ 2) for k in 1..N if k < i)": lambda b, w, s: (
        np.tril(np.exp(-np.abs(ts[:, None] - ts) * s**2), -1) @ u
    ),
    ROWS + "sum(w[1 + (s > X[i, k])] * b[k] for k in 1..K)": lambda b, w, s: w[1 * (s > X)] @ b,
    "v[1] = b\nr = v[10]\nfor t in 2..10:\n  for j in 1..K:\n"
    "    v[t, j] = b[j] + 0.9 * max(P[a, j] @ v[t - 1] for a in 1..2)": iterated,
}
SQUARE = "A = cos(outer(b, b + s))\n"
PRODUCTS = {
    SQUARE + "r = (X @ A) @ b": lambda b, w, s: X @ square(b, s) @ b,
    SQUARE + "r = (X @ transpose(A)) @ b": lambda b, w, s: X @ square(b, s).T @ b,
    SQUARE + "r = (transpose(A) @ transpose(X)) @ w": lambda b, w, s: square(b, s).T @ X.T @ w,
    SQUARE + "r = (A @ A) @ b / K": lambda b, w, s: square(b, s) @ square(b, s) @ b / K,
    SQUARE + "r = (P[2] @ A[:, 3..90]) @ b[1..88]": lambda b, w, s: (
        P[1] @ square(b, s)[:, 2:90] @ b[:88]
    ),
}
FEW_TERMS = {
    ROWS + "mean(w[1..i])": lambda b, w, s: np.cumsum(w) / ts,
    ROWS + "sum(s * w[k] for k in 1..N if k < i)": lambda b, w, s: s * (np.cumsum(w) - w),
    ROWS + "max(w[k] for k in 1..i)": lambda b, w, s: np.maximum.accumulate(w),
    ROWS + "prod(1 + w[k] / 9 for k in 1..i - 1)": lambda b, w, s: (
        np.cumprod(1 + w / 9) / (1 + w / 9)
    ),
    ROWS + "mean(w[k] for k in 1..N if g[k] == g[i])": lambda b, w, s: np.array(
        [w[g == each].mean() for each in g]
    ),
    ROWS + "sum(w[k] for k in 1..i if g[k] == g[i] and u[k] > 0)": lambda b, w, s: (
        np.tril(g[:, None] == g) @ (w * (u > 0))
    ),
    ROWS + "sum(w[k] * (g[k] == g[i]) for k in 1..N)": lambda b, w, s: (g[:, None] == g) @ w,
    ROWS + "min(w[k] for k in 1..N if abs(u[k] - u[i]) < 0.05)": lambda b, w, s: np.array(
        [w[np.abs(u - each) < 0.05].min() for each in u]
    ),
    ROWS + "mean(w[k] for k in 1..N if g[k] % 3 == g[i] % 3)": lambda b, w, s: np.array(
        [w[g % 3 == each].mean() for each in g % 3]
    ),
    ROWS + "mean(w[i..N])": lambda b, w, s: over(np.mean, w, ts, N),
    ROWS + "sum(s * w[k] for k in 1..N if k > i)": lambda b, w, s: s * over(np.sum, w, ts + 1, N),
    ROWS + "sum(w[i - k] for k in 1..i - 1)": lambda b, w, s: over(np.sum, w, 1, ts - 1),
    ROWS + "mean(w[max(1, i - 99)..i])": lambda b, w, s: over(np.mean, w, ts - 99, ts),
    ROWS + "max(w[k] for k in 1..N if abs(k - i) <= 70)": lambda b, w, s: over(
        np.max, w, ts - 70, ts + 70
    ),
    ROWS + "sum(u[k] * w[k] for k in i - 80..i + 9 if k > 0 and k <= N)": lambda b, w, s: over(
        np.sum, u * w, ts - 80, ts + 9
    ),
    ROWS + "sum(w[i..i + 89]) if i <= N - 89 else s": lambda b, w, s: np.where(
        ts <= N - 89, over(np.sum, w, ts, ts + 89), s
    ),
    ROWS + "sum(X[1 + i % 2, k] * b[k] for k in 1 + n[i]..K)": lambda b, w, s: (
        (X[ts % 2] * (ks > n[:, None])) @ b
    ),
    # Rows that stand for others may themselves lie in the branch that is not taken.
    ROWS + "sum(w[k] for k in 1..N if k < 9 + g[i] % 3) if u[i] > 1 else s": lambda b, w, s: (
        np.where(u > 1, np.cumsum(w)[7 + g % 3], s)
    ),
    ROWS + "s * (sd([w[k] for k in 1..N if abs(k - i) < 3]))": lambda b, w, s: np.array(
        [s * w[np.abs(ts - t) < 3].std(ddof=1) for t in ts]
    ),
}


def bound_joint(program):
    return simplified(ppl.parse(HEADER + program).problem(DATA).bind().bound).joint


def assert_right(joint, terms, reference):
    blocks = joint.program(terms)
    cells = joint.cells
    inputs = np.concatenate([r.target for r in sorted(joint.randoms, key=lambda r: r.count)])
    kernel = Kernel(blocks, cells.mask([inputs]))
    chain = Chain(cells.state(), np.random.SeedSequence(1))
    by_count = {r.count: r.target for r in joint.randoms}
    rng = np.random.default_rng(2)
    point = np.zeros(len(chain.state))
    point[inputs] = rng.normal(size=len(inputs))

    def density(at):
        b, w, s = (at[by_count.get(count, np.zeros(count, int))] for count in (K, N, 1))
        r = reference(b, w, s[0])
        return np.sin(np.arange(1, len(r) + 1)) @ np.sin(r)

    chain.state[inputs] = point[inputs]
    assert interpret(blocks, chain.state.copy()) == pytest.approx(density(point), abs=1e-8)
    assert kernel(chain) == pytest.approx(density(point), abs=1e-8)
    step = np.zeros(len(point))
    step[inputs] = 1e-8 * rng.normal(size=len(inputs))
    change = density(point + step) - density(point - step)
    assert chain.adjoint[inputs] @ step[inputs] == pytest.approx(change / 2, rel=1e-4)


@pytest.mark.parametrize("program", LOOPS)
def test_a_long_sum_is_a_loop(program):
    joint = bound_joint(program)
    assert any(map(is_loop, joint.definitions))
    assert max(statement.count for statement in joint.definitions) < N * K / 10
    assert_right(joint, joint.terms, LOOPS[program])


@pytest.mark.parametrize("program", PRODUCTS)
def test_a_whole_product_goes_to_blas(program):
    joint = bound_joint(program)
    assert any(DenseProduct.of(s) for s in joint.definitions if isinstance(s, Table))
    assert_right(joint, joint.terms, PRODUCTS[program])


@pytest.mark.parametrize("program", FEW_TERMS)
def test_prefixes_and_filters_take_no_more_terms_than_they_need(program):
    joint = bound_joint(program)
    assert not any(map(is_loop, joint.definitions))
    assert sum(statement.count for statement in joint.definitions) < 20 * N
    assert_right(joint, joint.terms, FEW_TERMS[program])


@pytest.mark.parametrize("program", [p for p in LOOPS if "v[" not in p])
def test_a_loop_within_the_term_that_reads_it(program):
    header = HEADER.replace(
        "factor sum(sin(1..size(r)) * sin(r))", "for j in 1..size(r): factor sin(j) * sin(r[j])"
    )
    joint = simplified(ppl.parse(header + program).problem(DATA).bind().bound, ["sums"]).joint
    terms = with_loops_fused(joint.terms, joint.definitions)
    is_guarded = any(term.origin.role == "guard" for term in terms)  # which reads the loop too
    assert is_guarded or not any(map(is_loop, joint.program(terms)))
    assert_right(joint, terms, LOOPS[program])


@pytest.mark.parametrize("program", [*LOOPS, *PRODUCTS, *FEW_TERMS])
def test_of_data_alone_they_are_data(program):
    values = {"b": rng.normal(size=K), "w": rng.normal(size=N), "s": 0.7}
    model = ppl.parse(HEADER.split("\n")[1] + "\ndata b[K], w[N], s\n" + program)
    stored = model.problem(DATA | values).bind().bound.variables["r"]
    assert_close(stored.known, (LOOPS | PRODUCTS | FEW_TERMS)[program](**values), atol=1e-10)


def test_the_code_of_a_loop_does_not_depend_on_the_size_of_the_data():
    model = ppl.parse("data X[N, K], y[N]\nb[1..K] ~ Flat()\ny ~ Bernoulli(sigmoid(X @ b))")
    kernels = []
    for shape in [(500, 70), (5000, 300)]:
        data = {"X": rng.normal(size=shape), "y": rng.integers(0, 2, shape[0])}
        joint = simplified(model.problem(data).bind().bound).joint
        kernels.append(Kernel(joint.program(joint.terms), joint.mask(joint.randoms)))
    small, large = (kernel._words[0] for kernel in kernels)  # the address of the code
    assert small == large


def test_terms_whose_own_lengths_depend_on_the_symbol():
    """The density of each component's k-th element is a sum over the elements before it."""
    y = rng.normal(size=(400, 12))
    covariance = np.eye(12) + 0.5
    law = "Mixture([0.3, 0.7], [MvNormal(m * ones(12), S), MvNormal(zeros(12), eye(12))])"
    model = ppl.parse(f"data y[N, 12], S[12, 12], m\nfor i in 1..N: r[i] = logpdf({law}, y[i])")
    found = model.simulate({"y": y, "S": covariance, "m": 0.2}, query=["r"])["r"]
    first = stats.multivariate_normal(np.full(12, 0.2), covariance).pdf(y)
    assert_close(found, np.log(0.3 * first + 0.7 * stats.norm.pdf(y).prod(1)))


def test_a_regression_on_a_loop_is_still_solved_exactly():
    y = X @ np.ones(K) + u
    model = ppl.parse("data X[N, K], y[N]\nb[1..K] ~ Normal(0, 1)\ny ~ Normal(X @ b, 1)")
    posterior = model.infer({"X": X, "y": y})
    assert posterior.method == "exact"
    assert_close(posterior.mean("b"), np.linalg.solve(X.T @ X + np.eye(K), X.T @ y), rtol=1e-8)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (ROWS + "sum(X[i, k + 1] * b[k] for k in 1..K)", r"index 132 is outside X"),
        (ROWS + "mean(w[k] for k in 1..N if g[k] == i)", "mean needs at least 1 value"),
        (ROWS + "max(w[k] for k in 1..i - 1)", "max needs at least 1 value"),
        (ROWS + "sum(X[i, k] * c[k] for k in 1..K)\nc = b[0..K]", "index 0 is outside b"),
        (ROWS + "sum(u[k] * r[k] for k in 1..N)", "depends on itself|circle|cycle"),
        (ROWS + "sum(b[k] for k in 1..K if (n[k] / 2) / (n[i] / 2) > 1)", "must be a number"),
        (ROWS + "sum(b[k] for k in 1..K if log(n[k]) - log(n[i]) > 1)", "must be a number"),
    ],
)
def test_faults_in_long_reductions_are_still_found(program, message):
    with pytest.raises(ppl.ModelError, match=message):
        bound_joint(program)


def test_a_missing_value_matters_only_where_it_is_read():
    gappy = np.where(ks <= n[:, None], X, np.nan)
    program = ROWS + "sum(X[i, k] * b[k] for k in 1..n[i])"
    joint = simplified(ppl.parse(HEADER + program).problem(DATA | {"X": gappy}).bind().bound).joint
    assert_right(joint, joint.terms, LOOPS[program])
    with pytest.raises(ppl.DataError, match="is missing"):
        ppl.parse(HEADER + "r = X @ b").problem(DATA | {"X": gappy}).bind()


@pytest.mark.parametrize(
    "total",
    ["W[i] @ r", "sum(r[k] for k in 1..N if A[i, k]) / N", "sum(W[i, k] * r[k] for k in 1..N)"],
)
def test_zeros_of_a_triangle_keep_a_recurrence_from_being_a_circle(total):
    """Most terms of the last rows count, so they would be a loop."""
    program = f"""
data A[N, N]
W = A / N
r[1..300] = w[1..300]
for i in 301..N: r[i] = s + {total}
"""

    def reference(b, w, s):
        r = list(w[:300])
        while len(r) < N:
            r.append(s + sum(r) / N)
        return np.array(r)

    problem = ppl.parse(HEADER + program).problem(DATA | {"A": np.tri(N, k=-1)})
    joint = simplified(problem.bind().bound).joint
    assert_right(joint, joint.terms, reference)


def test_a_filter_that_closes_no_circle_leaves_a_recurrence_its_loop():
    joint = bound_joint(
        "v[1] = b\nr = v[4]\nfor t in 2..4:\n  for j in 1..K:\n"
        "    v[t, j] = sum(X[j, k] * v[t - 1, k] for k in 1..K if k != j) / 12"
    )
    step = (X[:K] - np.diag(np.diag(X))) / 12
    assert any(map(is_loop, joint.definitions))
    assert_right(joint, joint.terms, lambda b, w, s: step @ step @ step @ b)


def test_rows_of_a_product_that_are_not_taken_cannot_spoil_the_gradient():
    joint = bound_joint(
        "L = sqrt(outer(w, exp(b)))\nC = L @ outer(b, s * (1..8)) / 900\n"
        + ROWS
        + "sum(C[i]) if w[i] > 0 else 0"
    )
    assert any(DenseProduct.of(s) for s in joint.definitions if isinstance(s, Table))
    assert_right(
        joint, joint.terms, lambda b, w, s: np.sqrt(np.outer(w * (w > 0), np.exp(b))) @ b * s / 25
    )


def test_data_are_compared_alike_however_many_rows_there_are():
    model = ppl.parse(
        "data t[N], M\nfor i in 1..M: r[i] = sum(1 for k in 1..N if abs(t[k] - t[i]) <= 0.3)"
    )
    few, many = (
        model.problem({"t": 1000 + ts / 10, "M": rows}).bind().bound.variables["r"].known
        for rows in (40, N)
    )
    assert list(few) == list(many[:40])


def test_each_row_may_take_the_mean_of_its_large_group():
    """There are more pairs of rows than the limit on terms."""
    x, dose = rng.normal(size=60_000), rng.integers(1, 4, 60_000) / 10
    model = ppl.parse(
        "data x[N], dose[N]\n" + ROWS + "mean(x[k] for k in 1..N if dose[k] == dose[i])"
    )
    means = model.problem({"x": x, "dose": dose}).bind().bound.variables["r"].known
    assert_close(means[:9], [x[dose == each].mean() for each in dose[:9]], atol=1e-12)


def test_a_linear_recurrence_through_a_loop_is_solved_exactly():
    size, steps = 66, 6
    A, y = X[:size, :size] / 12, X[:steps, :size]
    model = ppl.parse("""
data A[K, K], y[T, K]
e[1..T, 1..K] ~ Normal(0, 1)
x[1] = e[1]
for t in 2..T: x[t] = A @ x[t - 1] + e[t]
y ~ Normal(x, 1)
""")
    posterior = model.infer({"A": A, "y": y})
    M = np.linalg.inv(np.eye(y.size) - np.kron(np.eye(steps, k=-1), A))  # x = M e
    expected = np.linalg.solve(M.T @ M + np.eye(y.size), M.T @ y.ravel())
    assert posterior.method == "exact"
    assert_close(posterior.mean("e").ravel(), expected, atol=1e-9)


def test_a_scale_within_a_loop_does_not_hide_that_it_is_gaussian():
    model = ppl.parse("""
data X[N, K], y[N]
b[1..K] ~ Normal(0, 1)
s ~ HalfNormal(1)
for i in 1..N: y[i] ~ Normal(sum(s * X[i, k] * b[k] for k in 1..K), 1)
""")
    steps = model.explain({"X": rng.normal(size=(110_000, 20)), "y": rng.normal(size=110_000)})
    assert any(step.variables == ("b",) and "integrated out" in step.step for step in steps)


@pytest.mark.parametrize(
    ("mean", "is_symmetric"),
    [
        ("sum(exp(a[c] * u[k]) for k in 1..i)", True),
        ("sum(exp(a[c] * u[k] * u[i]) for k in 1..N)", True),
        ("sum(exp(a[c] * u[k]) + c * (k == 7) for k in 1..i)", False),
        ("sum(exp(a[c] * u[k]) for k in 1..i - c)", False),
    ],
)
def test_labels_are_exchanged_through_scans_and_loops(mean, is_symmetric):
    model = ppl.parse(f"""
data u[N], y[N]
a[1..2] ~ Normal(0, 1)
p ~ Dirichlet([2, 2])
for i in 1..N: y[i] ~ Mixture(p, [Normal({mean}, 1) for c in 1..2])
""")
    bound = model.problem({"u": u, "y": X[:, 0]}).bind().bound
    assert labelling_of(bound, simplified(bound).joint).exchangeable == is_symmetric


def test_the_budget_for_checking_priors_counts_the_terms_of_a_loop():
    model = ppl.parse("data u[N]\ns ~ Normal(0, 1)\n" + ROWS + "sum(exp(s * u[i] * u))")
    assert ApproximatePrior(model.problem({"u": u}).bind().bound.branch()).work > N * N / 10


@pytest.mark.parametrize("total", ["W[i] @ r", "sum(W[i, k] * r[k] + 1 for k in 1..N) - N"])
@pytest.mark.parametrize("size", [6, 150])
def test_an_overflow_does_not_linger_behind_the_zeros_of_a_triangle(total, size):
    model = ppl.parse(f"data W[N, N]\ns ~ Flat()\n{ROWS}exp(s) + {total}\nfactor r[N]")
    W = np.tri(size, k=-1) / size
    joint = simplified(model.problem({"W": W}).bind().bound).joint
    kernel = Kernel(joint.program(joint.terms))
    chain = Chain(joint.cells.state(), np.random.SeedSequence(1))
    (s,) = joint.randoms
    for value in (800, 0):
        chain.state[s.target] = value
        density = kernel(chain)
    assert density == pytest.approx((1 + 1 / size) ** (size - 1))


@pytest.mark.parametrize(("size", "rate", "limit"), [(50_000, "1", "2"), (110_000, "s", "10")])
def test_too_many_terms_are_refused_before_any_is_computed(size, rate, limit):
    total = f"sum(cos({rate} * (x[i] - x[k])) for k in 1..N)"
    model = ppl.parse(f"data x[N]\ns ~ Normal(0, 1)\nfor i in 1..N: r[i] = {total}")
    with pytest.raises(ppl.LimitError, match=f"past the limit of {limit},000,000,000"):
        model.problem({"x": np.linspace(0, 1, size)}).bind()
