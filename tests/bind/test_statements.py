"""What each statement means, and the graph that the statements make."""

import networkx as nx
import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, assert_means, values_of
from scipy import stats

import ppl

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=300)


def infer(text, data=None, **options):
    return ppl.parse(text).infer(data, seed=1, **options)


def reported(text, data=None, **options):
    return set(infer(text, data, **options).to_dict()["variables"])


def recurrence(x, step, first):
    values = [first]
    for value in x[1:]:
        values.append(step(values[-1], value))
    return np.array(values)


TURN = np.array([[0.6, -0.7], [0.7, 0.6]])
PROGRAMS = {
    "order is free": ("r = b + 1\nb = a * 2\na = x[1]", lambda x: 2 * x[0] + 1),
    "locals": ("for i in 1..n:\n  a = x[i]\n  b = a * a\n  r[i] = b + a", lambda x: x * x + x),
    "tabs and brackets": ("for i in 1..n:\n\tr[i] = (x[i] +  # more\n 1)", lambda x: x + 1),
    "a local in two loops": (
        "for i in 1..n:\n  a = x[i]\n  s[i] = a\nfor i in 1..n:\n  a = 2\n  r[i] = a * s[i]",
        lambda x: 2 * x,
    ),
    "an outer local": (
        "for i in 1..n:\n  a = x[i]\n  for j in 1..2: r[i, j] = a * j",
        lambda x: np.outer(x, [1, 2]),
    ),
    "a local vector": (
        "for i in 1..n:\n  a = [x[i], 1]\n  r[i] = a @ a",
        lambda x: x * x + 1,
    ),
    "branches": (
        "for i in 1..n:\n  if i == 1: r[i] = 0\n  elif i % 2: r[i] = x[i - 1]\n  else: r[i] = 5",
        lambda x: [5 if i % 2 else x[i - 1] if i else 0 for i in range(len(x))],
    ),
    "a local in branches": (
        "for i in 1..n:\n  if i < 3: a = 0\n  else: a = x[i - 2]\n  r[i] = a",
        lambda x: [0, 0, *x[:-2]],
    ),
    "an empty loop": ("r[1] = x[1]\nfor i in 2..1: r[i] = x[1000]", lambda x: x[:1]),
    "a triangle": (
        "for i in 1..n:\n  for j in 1..i: s[i, j] = x[j]\n  r[i] = sum(s[i, 1..i])",
        np.cumsum,
    ),
    "ragged slices": ("for i in 1..n:\n  s[i, 1..i] = x[1..i]\n  r[i] = s[i, i]", lambda x: x),
    "a gap": ("s[1] = x[1]\ns[4] = x[2]\nr = s[1] + s[4] + size(s)", lambda x: x[0] + x[1] + 4),
    "slices as targets": ("r[1..2] = x[2..3]\nr[3..4] = 7", lambda x: [x[1], x[2], 7, 7]),
    "columns as targets": ("for j in 1..2: r[1..n, j] = j * x", lambda x: np.outer(x, [1, 2])),
    "a loop over a vector": ("for k in [3, 1, 2]: r[k] = k * x[k]", lambda x: x[:3] * [1, 2, 3]),
    "a recurrence": (
        "r[1] = 0\nfor t in 2..n: r[t] = tanh(r[t - 1] + x[t])",
        lambda x: recurrence(x, lambda r, v: np.tanh(r + v), 0),
    ),
    "a recurrence by slices": ("r[1] = x[1]\nr[2..n] = r[1..n - 1] + x[2..n]", np.cumsum),
    "a backward recurrence": (
        "r[n] = x[n]\nfor t in 1..n - 1: r[t] = r[t + 1] + x[t]",
        lambda x: x[::-1].cumsum()[::-1],
    ),
    "a guarded recurrence": ("for t in 1..n: r[t] = x[t] + (r[t - 1] if t > 1 else 0)", np.cumsum),
    "names in a cycle": (
        "r[1] = 0\nfor t in 1..n: e[t] = x[t] - r[t]\nfor t in 2..n: r[t] = r[t-1] + e[t-1] / 2",
        lambda x: recurrence([0, *x[:-1]], lambda r, v: (r + v) / 2, 0),
    ),
    "a recurrence of vectors": (
        "r[1] = [1, 0]\nfor t in 2..n: r[t] = [[0.6, -0.7], [0.7, 0.6]] @ r[t - 1] + x[t]",
        lambda x: recurrence(x, lambda r, v: TURN @ r + v, np.array([1, 0])),
    ),
    "a normalised recurrence": (
        "r[1] = [0.5, 0.5]\nfor t in 2..n: r[t] = normalize(r[t - 1] * [exp(x[t]), 1] + 0.1)",
        lambda x: recurrence(
            x, lambda r, v: (w := r * [np.exp(v), 1] + 0.1) / w.sum(), np.array([0.5, 0.5])
        ),
    ),
    "a recurrence on all the past": (
        "r[1] = x[1]\nfor t in 2..n: r[t] = x[t] + mean(r[1..t - 1]) - mean(x[1..t - 1])",
        lambda x: x,
    ),
    "functions": (
        "def f(x, n) = x * n + g(x)\ndef g(a) = a ^ 2\nr = f(x, 2) + f(n=0, x=1)",
        lambda x: 2 * x + x * x + 1,
    ),
    "enums": (
        'enum E = {a, b, "c d"}\nenum F = {b, a}\ndef f(e) = e == E.b\n'
        'for e in E: s[e] = x[e] * f(e)\nr = [s[E.b], s[F.b], s["c d"]]',
        lambda x: [x[1], 0, 0],
    ),
    "free names": (
        "condition = x[1]\nfactor = 1\nlambda = 2\npi = 3\nmean = 4\nμ = 5\n`a.b` = 6\n"
        "r = condition + factor + lambda + pi + mean + μ + `a.b` + mean([pi()])",
        lambda x: x[0] + 21 + np.pi,
    ),
    "an intervention": ("a = x[1]\nr = 2 * a\ndo a = x[2]", lambda x: 2 * x[1]),
    "an intervention in a recurrence": (
        "r[1] = x[1]\nfor t in 2..n: r[t] = r[t - 1] + x[t]\ndo r[2] = 0",
        lambda x: [x[0], 0, *x[2:].cumsum()],
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_deterministic_programs(name, route):
    text, wanted = PROGRAMS[name]
    for n in (3, 75):
        (found,) = values_of(f"n = {n}\n{text}", ["r"], route, x=X[:n])
        assert_close(found, wanted(X[:n]))


COINS = "a ~ Bernoulli(0.3)\nb ~ Bernoulli(0.9 if a else 0.2)\n"
MEAN = "m ~ Normal(0, 1)\n"
POSTERIORS = {
    "data with a default": (MEAN + "data y = 2\ny ~ Normal(m, 1)", {}, {"m": 1}),
    "a default replaced": (MEAN + "data y = 2\ny ~ Normal(m, 1)", {"data": {"y": 4}}, {"m": 2}),
    "set": (MEAN + "data y = 2\ny ~ Normal(m, 1)", {"set": {"y": 4}}, {"m": 2}),
    "an unused column": (MEAN + "data y\ny ~ Normal(m, 1)", {"data": {"y": 2, "q": 1}}, {"m": 1}),
    "an empty cell": (
        MEAN + "data y[N]\ny ~ Normal(m, 1)",
        {"data": {"y": [1, None, 2]}},
        {"m": 1, "y[2]": 1},
    ),
    "no rows": (MEAN + "data y[N]\ny ~ Normal(m + 1, 1)", {"data": {"y": []}}, {"m": 0}),
    "a loop over the size of its own data": (
        MEAN + "data y = [1, 2]\nfor i in 1..size(y): y[i] ~ Normal(m, 1)",
        {},
        {"m": 1},
    ),
    "a function of data": (MEAN + "data y = 9\nlog(y) ~ Normal(m, 1)", {}, {"m": np.log(3)}),
    "observe": (COINS + "observe b = true", {}, {"a": 27 / 41}),
    "given": (COINS, {"given": {"b": True}}, {"a": 27 / 41}),
    "observe a derived value": (COINS + "s = a + b\nobserve s = 1", {}, {"a": 3 / 17}),
    "observe an element": (
        MEAN + "y[1..3] ~ Normal(m, 1)\nobserve y[2] = 2",
        {},
        {"m": 1, "y[3]": 1},
    ),
    "observe in a loop": (
        MEAN + "y[1..3] ~ Normal(m, 1)\nfor i in 1..2: observe y[i] = i",
        {},
        {"m": 1},
    ),
    "condition": (COINS + "condition a or b", {}, {"a": 30 / 44}),
    "a condition renormalises no parent": (
        MEAN + "x ~ Normal(m, 1)\ncondition x > 0",
        {},
        {"m": np.pi**-0.5},
    ),
    "condition in a loop": (
        "x[1..3] ~ Uniform(0, 1)\nfor i in 1..2: condition x[i] < x[i + 1]",
        {},
        {"x[1]": 0.25, "x[3]": 0.75},
    ),
    "factor": (MEAN + "for i in 1..2: factor i * m", {}, {"m": 3}),
    "do cuts incoming edges": (COINS + "do b = true", {}, {"a": 0.3}),
    "do reaches children": (COINS, {"do": {"a": True}}, {"b": 0.9}),
    "a choice of distributions": (
        "a ~ Bernoulli(0.5)\nx ~ Uniform(0, 1) if a else Uniform(0, 4)\nobserve x = 0.5",
        {},
        {"a": 0.8},
    ),
    "an invalid branch not taken": (
        MEAN + "x ~ Exponential(m) if m > 0 else Uniform(0, 1)\nobserve x = 2\nup = m > 0",
        {},
        {"up": 1},
    ),
    "a gather": (
        "data g[N] = [1, 2, 2], y[N] = [2, 3, 6]\na[1..2] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)",
        {},
        {"a[1]": 1, "a[2]": 3},
    ),
    "labels from a column": (
        "data g[N]: G, y[N]\nfor k in G: a[k] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)",
        {"data": {"g": ["z", "k", "k"], "y": [2, 3, 6]}},
        {"a[z]": 1, "a[k]": 3},
    ),
    "certain outcomes": (
        "a ~ Bernoulli(0.5)\nk ~ Binomial(3, 1 if a else 0.5)\nobserve k = 3",
        {},
        {"a": 8 / 9},
    ),
    "stable links": (
        MEAN + "data y = 0\ny ~ Bernoulli(sigmoid(m + 800))",
        {},
        {"m": -1},
    ),
    "ragged rows of data": (
        "data y\nfor i in 1..2:\n  a[i] ~ Normal(0, 1)\n  y[i] ~ Normal(a[i] + size(y[i]), 1)",
        {"data": {"y": [[3], [5, 5]]}},
        {"a[1]": 1, "a[2]": 2},
    ),
    "a ragged plate": (
        "data n[2] = [0, 2], y = [[9, 9], [1, 2]]\nfor i in 1..2:\n  a[i] ~ Normal(0, 1)\n"
        "  for j in 1..n[i]: y[i, j] ~ Normal(a[i], 1)",
        {},
        {"a[1]": 0, "a[2]": 1},
    ),
}


@pytest.mark.parametrize("name", POSTERIORS)
def test_posteriors(name):
    text, options, wanted = POSTERIORS[name]
    assert_means(infer(text, **options), wanted)


def test_default_report():
    text = (
        "data y[N] = [1, 2], k = 2\nm ~ Normal(0, 1)\nfixed = k + 1\ntwice = 2 * m\n"
        "for i in 1..N:\n  local = m\n  mu[i] = local\n  y[i] ~ Normal(mu[i], 1)\n"
        "`a.b` ~ Beta(1, 1)"
    )
    assert reported(text) == {"m", "twice", "a.b"}
    assert reported(text, {"y": [1, None]}) == {"m", "twice", "a.b", "y[2]"}
    assert reported(text + "\nquery mu[2], m") == {"mu[2]", "m"}
    assert reported(text, query="mu") == {"mu[1]", "mu[2]"}


def test_a_query_leaves_the_posterior_alone():
    assert_means(infer(COINS + "observe b = true\nquery a"), {"a": 27 / 41})


def test_labels_in_output():
    text = "enum W = {sun, rain}\nw: W ~ Categorical([0.5, 0.5])\nv: W ~ Categorical(eye(2)[w])"
    rows = infer(text, given={"v": "rain"}).to_dict()["variables"]
    assert rows["w"]["probabilities"] == {"sun": 0, "rain": 1}


def test_simulate_draws_data_but_keeps_fixed_elements():
    model = ppl.parse("data y[T]\nfor t in 2..T: y[t] ~ Normal(y[t - 1] + 1, 1e-9)")
    assert_close(model.simulate({"y": [5, 0, 0]}, seed=1)["y"], [5, 6, 7], 1e-6)


def test_simulate_takes_a_size():
    model = ppl.parse("data y[T]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
    assert model.simulate({"T": 7}, n=3, seed=1)["y"].shape == (3, 7)


def test_a_distribution_gives_its_shape():
    model = ppl.parse("f ~ MvNormal(zeros(3), eye(3))\nfor k in 1..2: A[k] ~ Dirichlet(ones(4))")
    drawn = model.simulate(seed=1)
    assert (drawn["f"].shape, drawn["A"].shape) == ((3,), (2, 4))


def test_an_invalid_parameter_has_zero_density_and_is_mentioned():
    posterior = infer("s ~ Normal(1, 1)\ndata y = 1\ny ~ Normal(0, s)")
    grid = np.linspace(1e-3, 9, 20_000)
    weights = stats.norm.pdf(grid, 1) * stats.norm.pdf(1, 0, grid)
    assert_means(posterior, {"s": np.average(grid, weights=weights)})
    assert any("zero density" in warning for warning in posterior.warnings)


HMM = """
data x[T], g[T], K = 3
mu[1..K] ~ Normal(0, 10)
b[1..2] ~ Normal(0, 1)
for k in 1..K: A[k] ~ Dirichlet(ones(K))
z[1] ~ Categorical(ones(K) / K)
for t in 2..T: z[t] ~ Categorical(A[z[t-1]])
for t in 1..T: x[t] ~ Normal(mu[z[t]] + b[g[t]], 1)
top = max(mu) + b[1]
"""


def test_graph_edges_say_how_a_parent_is_read():
    graph = ppl.parse(HMM).graph
    assert isinstance(graph, nx.DiGraph)
    wanted = {
        ("z[t]", "z[t]"): "lag",
        ("z[t]", "x[t]"): "same",
        ("A[k]", "z[t]"): "random gather",
        ("mu[1..K]", "x[t]"): "random gather",
        ("b[1..2]", "x[t]"): "gather",
        ("mu[1..K]", "top"): "whole",
        ("b[1..2]", "top"): "element",
    }
    assert {edge: graph.edges[edge]["index"][0] for edge in wanted} == wanted
    assert graph.nodes["x[t]"]["observed"] and not graph.nodes["z[t]"]["observed"]


def test_neither_graph_nor_tables_grow_with_the_data():
    model = ppl.parse("data y[N]\nm ~ Normal(0, 1)\nfor i in 1..N: y[i] ~ Normal(m, 1)")

    def counts(n):
        problem = model.problem({"y": np.arange(n)})
        bound = problem.bind().bound
        return len(problem.structure.graph), len(bound.randoms), len(bound.evidence)

    assert counts(10) == counts(1_000_000)


@pytest.mark.parametrize(
    "definition", ["x ~ Censored(Normal(m, 1), lower=0)", "h ~ Normal(m, 1)\nx = max(h, 0)"]
)
def test_a_condition_may_ask_for_the_mass_at_a_bound(definition):
    result = ppl.parse(f"m ~ Normal(0, 1)\n{definition}\ncondition x == 0\nquery m").infer(seed=1)
    assert result.converged
    assert result.mean("m") == pytest.approx(-(np.pi**-0.5), abs=0.06)


def test_data_that_do_replaces_are_not_called_uncovered():
    model = ppl.parse("data y[N] = [1, 2]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
    result = model.infer(do={"y[1]": 5})
    assert not result.warnings and result.mean("m") == pytest.approx(1)


def test_a_history_on_the_left_is_not_written_out():
    text = "data T = 20000, y[T] = ones(T)\nm ~ Normal(0, 1)\n"
    post = ppl.parse(text + "for t in 1..T: mean(y[1..t]) ~ Normal(m, 1)").infer()
    assert post.mean("m") == pytest.approx(20000 / 20001)
