"""A query of predicted values describes the new rows; one of parameters is what it was in the fit.

Each query is worked out again in NumPy, draw by draw, from the parameters and the predictions.
"""

from types import SimpleNamespace

import numpy as np
import pytest

import ppl

X, NEW = np.array([1.0, 2.0, 4.0, 9.0]), np.array([10.0, 3.0, -2.0, 7.0, 5.0])
W, NEW_W = np.array([1.0, 1.0, 2.0, 3.0]), np.array([5.0, 1.0, 2.0, 2.0, 4.0])
FITTED = {"x": X, "w": W, "g": ["p", "p", "q", "q"], "y": [0.5, 1.0, 2.5, 4.0]}
ROWS = {"x": NEW, "w": NEW_W, "g": ["q", "p", "r", "q", "r"]}
GROUPS = ([1], [0, 3], [2, 4])
MODEL = """
data x[N], w[N], g[N]: G, y[N]
a ~ Normal(0, 3)
b ~ Normal(0, 3)
for j in G: u[j] ~ Normal(0, 1)
mu = a + b * ({predictor}) + u[g]
y ~ Normal(mu, 1)
query a, b, u, mu, d
"""
CENTRED = NEW - NEW.mean()

# Under mu = a + b * (x - mean(x)) + u[g], where the fitted mean is 4.
QUERIES = {
    "d = y[2] - y[1]": lambda v: v.y[1] - v.y[0],
    "d = mu[2] - mu[1]": lambda v: v.mu[1] - v.mu[0],
    "d = y[N]": lambda v: v.y[4],
    "d = y[N - 1]": lambda v: v.y[3],
    "d = y[size(y)]": lambda v: v.y[4],
    "d = y[[1, 3]]": lambda v: v.y[[0, 2]],
    "d = y[1..2]": lambda v: v.y[:2],
    "d = mean(y[1..2])": lambda v: v.y[:2].mean(),
    "d = mean(y[3..N])": lambda v: v.y[2:].mean(),
    "d = sort(y)[2]": lambda v: np.sort(v.y)[1],
    "d = sort(y)[(N + 1) // 2]": lambda v: np.median(v.y),
    "d = max(y) - y[1]": lambda v: v.y.max() - v.y[0],
    "d = y[argmax(x)]": lambda v: v.y[0],
    "top = argmax(x)\nd = mu[top]": lambda v: v.mu[0],
    "d = x[argmin(mu)]": lambda v: NEW[v.mu.argmin()],
    "d = y[2] > y[1]": lambda v: v.y[1] > v.y[0],
    "if x[2] > x[1]: d = y[2]\nelse: d = y[1]": lambda v: v.y[0],
    "m = mean(b * x)\nd = m / mean(x)": lambda v: v.b,
    "for k in 1..2: d[k] = y[k]": lambda v: v.y[:2],
    "for k in 1..2:\n  t = y[k] - y[3]\n  d[k] = 2 * t": lambda v: 2 * (v.y[:2] - v.y[2]),
    "def gap(v) = v[2] - v[1]\nd = gap(mu)": lambda v: v.mu[1] - v.mu[0],
    "e = exp(mu / 9)\nd = e[2] / e[1]": lambda v: np.exp((v.mu[1] - v.mu[0]) / 9),
    "d = (mu[N] - mu[1]) / (x[N] - x[1])": lambda v: (v.mu[4] - v.mu[0]) / -5,
    "run = x[N] - x[1]\nd = (mu[N] - mu[1]) / run": lambda v: (v.mu[4] - v.mu[0]) / -5,
    "d = y[2] - y[1] - b * (x[2] - x[1])": lambda v: v.y[1] - v.y[0] + 7 * v.b,
    "d = mu - mu[1]": lambda v: v.mu - v.mu[0],
    "for i in 1..N: d[i] = y[i] - y[1]": lambda v: v.y - v.y[0],
    "d = y[2..N] - y[1..N - 1]": lambda v: np.diff(v.y),
    "d = cumsum(y)[N]": lambda v: v.y.sum(),
    "d = y - mean(y)": lambda v: v.y - v.y.mean(),
    "d = y / sum(y)": lambda v: v.y / v.y.sum(),
    "d = mu == max(mu)": lambda v: v.mu == v.mu.max(),
    "d = softmax(mu)": lambda v: np.exp(v.mu) / np.exp(v.mu).sum(),
    "for i in 1..N: d[i] = sum(y <= y[i])": lambda v: v.y.argsort().argsort() + 1,
    "total = sum(y)\nd = y - total / N": lambda v: v.y - v.y.mean(),
    "d = sum(y > 0) / N": lambda v: (v.y > 0).mean(),
    "d = mean(y) / mean(x)": lambda v: v.y.mean() / NEW.mean(),
    "d = sum(w * mu) / sum(w)": lambda v: NEW_W @ v.mu / 14,
    "d = normalize(w) @ mu": lambda v: NEW_W @ v.mu / 14,
    "d = sum((a + b * x) * w / sum(w))": lambda v: NEW_W @ (v.a + v.b * NEW) / 14,
    "n = sum(w)\nshare = w / n\nd = sum(y) / n": lambda v: v.y.sum() / 14,
    "expected = b * sum(w)\nd = sum(y) - expected": lambda v: v.y.sum() - 14 * v.b,
    "c = x - mean(x)\nd = (c @ y) / (c @ c)": lambda v: CENTRED @ v.y / (CENTRED @ CENTRED),
    "d = sd(mu) / sd(y)": lambda v: v.mu.std() / v.y.std(),
    "for j in G: d[j] = mean(y[i] for i in 1..N if g[i] == j)": (
        lambda v: [v.y[rows].mean() for rows in GROUPS]
    ),
    "for j in G: m[j] = sum(y * (g == j))\nd = max(m)": (
        lambda v: max(v.y[rows].sum() for rows in GROUPS)
    ),
    # These repeat the model's own centring.
    "d = a + b * (x - mean(x))": lambda v: v.a + v.b * (NEW - 4),
    "d = y - b * (x - mean(x))": lambda v: v.y - v.b * (NEW - 4),
    "d = mean(a + b * (x - mean(x)))": lambda v: v.a + v.b * 0.6,
    "d = mean(a + b * (x[i] - mean(x)) for i in 1..N)": lambda v: v.a + v.b * 0.6,
    "d = sum((y - b * (x - mean(x)))^2)": lambda v: ((v.y - v.b * (NEW - 4)) ** 2).sum(),
    "line = a + b * (x - mean(x))\nd = line[1]": lambda v: v.a + 6 * v.b,
    "c = x - mean(x)\nd = mean(b * c)": lambda v: v.b * 0.6,
    "z ~ Normal(w - mean(w), 1e-12)\nd = z[1]": lambda v: 5 - 1.75,
    # These are about the parameters.
    "d = a - b * mean(x)": lambda v: v.a - 4 * v.b,
    "d = a - b * mean(x)\ngap = mean(y) - d": lambda v: v.a - 4 * v.b,
    "d = b * sd(x)": lambda v: v.b * X.std(ddof=1),
    "d = a + b * x[1]": lambda v: v.a + v.b,
    "d = a + b * x[1]\ntotal = cumsum(y)": lambda v: v.a + v.b,
    "d = mean(y) - mean(u)": lambda v: v.y.mean() - v.u[:2].mean(),
}


def predicted(query, predictor="x - mean(x)", rows=ROWS):
    model = ppl.parse(MODEL.format(predictor=predictor) + query)
    return model.infer(FITTED, seed=1, draws=10).predict(rows)


def assert_in_each_draw(new, right, names=("a", "b", "u", "mu", "y")):
    for draw in range(10):
        values = SimpleNamespace(**{name: new[name][0, draw] for name in names})
        np.testing.assert_allclose(1.0 * new["d"][0, draw], right(values), atol=1e-8)


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_agrees_with_the_predictions_beside_it(query):
    assert_in_each_draw(predicted(query), QUERIES[query])


@pytest.mark.parametrize(
    ("predictor", "query", "right"),
    [
        ("x - x[1]", "d = a - b * x[1]", lambda v: v.a - v.b),
        ("x - x[1]", "d = mean(b * (x - x[1]))", lambda v: 3.6 * v.b),
        ("x - x[1]", "d = (y[2] - y[1]) / (x[2] - x[1])", lambda v: (v.y[0] - v.y[1]) / 7),
        ("x - sum(x) / N", "d = mean(b * (x - sum(x) / N))", lambda v: 0.6 * v.b),
        ("x - sum(x) / N", "d = sum(b * w / N)", lambda v: 2.8 * v.b),
        ("x / N", "d = sum(b * (x / N))", lambda v: 23 / 4 * v.b),
        ("x", "d = sum(b * (x - mean(x))^2)", lambda v: CENTRED @ CENTRED * v.b),
        ("x * sd(y)", "d = b * x * sd(y)", lambda v: v.b * NEW * np.std(FITTED["y"], ddof=1)),
        ("x * sd(y)", "d = sd(y)", lambda v: v.y.std(ddof=1)),
    ],
)
def test_only_the_models_own_constants_are_held_in_a_summary(predictor, query, right):
    assert_in_each_draw(predicted(query, predictor), right)


@pytest.mark.parametrize(
    ("query", "right"),
    [
        ("d = mu[1, 3] - mu[2, 1]", lambda v: v.mu[0, 2] - v.mu[1, 0]),
        ("d = mean(y[1])", lambda v: v.y[0].mean()),
        ("for s in 1..S: d[s] = sum(mu[s]) / T", lambda v: v.mu.mean(1)),
        ("for t in 1..T: d[t] = mean(y[:, t])", lambda v: v.y.mean(0)),
        ("d = mean(b[1] * (x - mean(x)))", lambda v: 3 * v.b[0]),
        ("d = -mean(b) * mean(x)", lambda v: -2 * v.b.mean()),
    ],
)
def test_queries_of_new_trials_for_the_fitted_subjects(query, right):
    model = ppl.parse(f"""
data x[T], y[S, T]
for s in 1..S:
    b[s] ~ Normal(0, 1)
    mu[s] = b[s] * (x - mean(x))
    y[s] ~ Normal(mu[s], 1)
{query}
query b, mu, d
""")
    fit = model.infer({"x": [1, 2, 3], "y": [[1, 2, 4], [3, 1, 0]]}, seed=1, draws=10)
    assert_in_each_draw(fit.predict({"x": [2, 4, 6, 8]}), right, ("b", "mu", "y"))


@pytest.mark.parametrize(
    "query",
    [
        "d = y[4] - y[1]",
        "e = mu[4]\nd = 2 * e",
        "for k in 1..2:\n  t = y[k + 2]\n  d[k] = t",
        "e = x[4]\nif e > 0: d = y[1]\nelse: d = 0",
        "for j in G: d[j] = mean(y[i] for i in 1..N if g[i] == j)",
    ],
)
def test_a_summary_that_the_new_rows_do_not_give_is_left_out(query):
    new = predicted(query, rows={"x": [5, 6], "w": [1, 1], "g": ["p", "p"]})
    (warning,) = new.warnings
    assert new.converged and warning.startswith("`d` is left out")
    assert "y[2]" in new.summary() and "d" not in new.summary()


SERIES = """
data y[T]
m ~ Normal(0, 1)
def rise(x, t) = x[t] - x[t - 1]
for t in 2..T:
    last = y[t - 1]
    mu[t] = last + m
    y[t] ~ Normal(mu[t], 1)
    {in_loop}
{query}
query m, d
"""
RECORD = np.array([0.0, 10.0, 30.0, 60.0])


def one_step_ahead(query="", in_loop="", **options):
    text = SERIES.format(query=query, in_loop=in_loop)
    fit = ppl.parse(text).infer({"y": [0, 1, 2]}, seed=1, draws=10)
    return fit.predict({"y": RECORD}, **options)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("d = y[T]", lambda y, m: y[..., -1]),
        ("d = mean(y)", lambda y, m: y.mean(-1)),
        ("d = mean(y[T - 1..T]) - mean(y[1..T - 2])", lambda y, m: y @ [-0.5, -0.5, 0.5, 0.5]),
        ("for t in 1..T: d[t] = sum(y[1..t])", lambda y, m: y.cumsum(-1)),
        ("high = y > 10\nd = sum(high)", lambda y, m: (y > 10).sum(-1)),
        ("d = sum(y[t] - mu[t] for t in 2..T)", lambda y, m: y.sum(-1) - 40 - 3 * m),
        ("d = sum(y[t] * y[t - 1] for t in 2..T)", lambda y, m: y[..., 1:] @ RECORD[:-1]),
        ("d = y[2..T] * y[1..T - 1]", lambda y, m: y[..., 1:] * RECORD[:-1]),
        ("d = sum(rise(y, t) for t in 2..T)", lambda y, m: y.sum(-1) - 40),
        (
            "for t in 1..T: d[t] = m + sum(y[k] for k in 1..t - 1)",
            lambda y, m: m[..., None] + [0, 0, 10, 40],
        ),
        ("end = y[T]\nd ~ Normal(end + m, 1e-9)", lambda y, m: 60 + m),
    ],
)
def test_a_query_of_a_series_reads_its_predictions_after_the_recorded_rows(query, expected):
    new = one_step_ahead(query)
    assert not new.warnings
    assert np.allclose(new["d"], expected(new["y"], new["m"]))


def test_a_temporary_that_a_query_shares_leaves_the_model_on_the_record():
    new = one_step_ahead("d = sum(e[2..T])\nquery mu", "e[t] = y[t] - last")
    assert np.allclose(new["d"], new["y"].sum(-1) - 40)
    assert np.allclose(new["mu[4]"], 30 + new["m"])


def test_a_question_to_the_prediction_of_a_series_reads_its_predictions():
    new = one_step_ahead("d = m")
    assert new.mean("sum(y)") == pytest.approx(new["y"].sum(-1).mean())


@pytest.mark.parametrize(
    "query",
    [
        "d = y[T] + m",
        "high = y > 10\nruns = sum(high[t] != high[t - 1] for t in 2..T)\nd = runs / T",
        "for t in 1..T: d[t] = sum(y[k] for k in 1..T if k < t)",
    ],
)
def test_a_query_that_could_mean_the_record_or_the_predictions_is_left_out(query):
    new = one_step_ahead(query)
    assert "`d` is left out" in new.warnings[0]
    assert "d" not in new
    free = one_step_ahead(query, free=True)
    assert not free.warnings and "d" in free
