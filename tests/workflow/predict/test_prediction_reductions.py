"""Reductions over the fitted rows keep their values, so new rows do not bear on each other.

Each model is fitted with noise 1 and predicts with none, so predictions are exact in the draws.
"""

import numpy as np
import pytest

import ppl

X, NEW = np.array([1.0, 2.0, 4.0, 9.0]), np.array([10.0, 3.0, -2.0, 7.0])
G, NEW_G = np.array([1, 1, 2, 2]), np.array([2, 1, 2, 2])
Y = np.array([0.5, 1.0, 2.5, 4.0])
QUIET = {"noise": 1e-12}
Z = (NEW - X.mean()) / X.std(ddof=1)
GROUP_MEANS = np.array([1.5, 6.5])[NEW_G - 1]
ROWS = "for i in 1..N: u[i] = "

# How a predictor u is made from x and g, and its value on the new rows.
PREDICTORS = {
    "u = x - mean(x)": NEW - 4,
    "u = (x - mean(x)) / sd(x)": Z,
    "m = mean(x)\nv = sd(x)\n" + ROWS + "(x[i] - m) / v": Z,
    "def z(v) = (v - mean(v)) / sd(v)\nu = z(x)": Z,
    "def c(v) = v - mean(v)\ndef z(v) = c(v) / sd(c(v))\nu = z(x)": Z,
    "def m(v, n) = sum(v[i] for i in 1..n) / n\n" + ROWS + "x[i] - m(x, N)": NEW - 4,
    "u = (x - min(x)) / (max(x) - min(x))": (NEW - 1) / 8,
    "u = x - sum(x) / N": NEW - 4,
    "u = x - mean(concat(x, 9))": NEW - 5,
    "u = transpose(concat([ones(N)], [kron([2], x)])) @ solve(2 * eye(2), [2, 1])": NEW + 1,
    "u = x - sum(x) / size(x)": NEW - 4,
    "n = size(x)\nm = sum(x) / n\nfor i in 1..n: u[i] = x[i] - m": NEW - 4,
    "u = x / sqrt(x @ x)": NEW / np.sqrt(102),
    "u = x - ones(N) @ x / N": NEW - 4,
    "square = x ^ 2\nu = square - mean(square)": NEW**2 - 25.5,
    "u = x - mean(x[i] for i in 1..N if g[i] == 1)": NEW - 1.5,
    "u = x - mean(v for v in x)": NEW - 4,
    "u = normalize(x)": NEW / 16,
    "u = softmax(x)": np.exp(NEW) / np.exp(X).sum(),
    "for i in 1..N:\n  if g[i] == 1: v = x\n  else: v = -x\n  u[i] = mean(v)": [-4, 4, -4, -4],
    "u = x > mean(x)": NEW > 4,
    "u = x - x[1]": NEW - 1,
    "u = x - mean(x[1..2])": NEW - 1.5,
    "u = x - sort(x)[N // 2]": NEW - 2,
    "u = x - x[argmax(x)]": NEW - 9,
    "u = x - logsumexp(x)": NEW - np.log(np.exp(X).sum()),
    "data centre = mean(x)\nu = x - centre": NEW - 4,
    "u = x - mean(y)": NEW - 2,
    ROWS + "x[i] - mean(x[k] for k in 1..N if g[k] == g[i])": NEW - GROUP_MEANS,
    "for j in 1..2: m[j] = sum(x * (g == j)) / sum(g == j)\nu = x - m[g]": NEW - GROUP_MEANS,
    "for j in 1..max(g): m[j] = mean(x[k] for k in 1..N if g[k] == j)\nu = m[g]": GROUP_MEANS,
    ROWS + "sum(exp(-abs(x[i] - x)))": np.exp(-abs(NEW[:, None] - X)).sum(1),
    ROWS + "mean(x < x[i])": (NEW[:, None] > X).mean(1),
    ROWS + "sum(1 for k in 1..N if x[k] < x[i])": [4, 2, 0, 3],
    ROWS + "sum(1 / N for k in 1..N if x[i] <= x[k])": [0, 0.5, 1, 0.25],
    ROWS + "mean(1 if x[k] < x[i] else 0 for k in 1..N)": [1, 0.5, 0, 0.75],
    ROWS + "sum(x[k] < x[i] for k in 1..N if g[k] == g[i])": [2, 2, 0, 1],
    "def rank(v, a) = 1 + sum(1 for k in 1..size(v) if v[k] < a)\n" + ROWS + "rank(x, x[i])": [
        5,
        3,
        1,
        4,
    ],
    ROWS + "sum([x[i], g[i]])": NEW + NEW_G,
    "for i in 1..N:\n  d = x - mean(x)\n  u[i] = d[i] / sd(d)": Z,
    "for i in 1..N:\n  if x[i] > mean(x): u[i] = 1\n  else: u[i] = 0": NEW > 4,
    "for i in 1..N: M[i] = [x[i], g[i]]\n"
    "for k in 1..2: m[k] = mean(M[:, k])\n" + ROWS + "sum(M[i] - m)": NEW + NEW_G - 5.5,
}

# These are the new rows' own history, or their place among the new rows.
HISTORIES = {
    "u = cumsum(x)": NEW.cumsum(),
    ROWS + "x[max(i - 1, 1)]": NEW[[0, 0, 1, 2]],
    ROWS + "x[g[i]]": NEW[NEW_G - 1],
    ROWS + "sum(x * ((1..N) <= i))": NEW.cumsum(),
    ROWS + "mean(x[1..i])": NEW.cumsum() / [1, 2, 3, 4],
    ROWS + "sum(x[k] for k in 1..N if k <= i)": NEW.cumsum(),
    ROWS + "sum(x[k] * 0.5 ^ (i - k) for k in 1..i)": [10, 8, 2, 8],
    ROWS + "sum(1 for k in 1..N if k < i and x[k] < x[i])": [0, 0, 0, 2],
    "u[1] = x[1]\nfor i in 2..N: u[i] = u[i - 1] + x[i]": NEW.cumsum(),
    "u[1] = x[1] - mean(x)\nfor i in 2..N: u[i] = u[i - 1] + x[i] - mean(x)": (NEW - 4).cumsum(),
}


def fitted(predictor):
    head = "data x[N], g[N], y[N], noise = 1\nb ~ Normal(0, 3)\ny ~ Normal(b * u, noise)\n"
    return ppl.parse(head + predictor).infer({"x": X, "g": G, "y": Y}, seed=1, draws=20)


def predicted_predictor(fit, rows):
    new = fit.predict({"x": NEW[rows], "g": NEW_G[rows], **QUIET})
    return new["y"] / fit["b"][..., None]


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_a_row_is_predicted_alike_whatever_the_other_new_rows(predictor):
    fit, expected = fitted(predictor), np.asarray(PREDICTORS[predictor], float)
    for rows in ([0, 1, 2, 3], [1], [3, 0, 0, 2, 1, 1]):
        assert np.allclose(predicted_predictor(fit, rows), expected[rows], atol=1e-6)


@pytest.mark.parametrize("predictor", HISTORIES)
def test_a_history_is_that_of_the_new_rows(predictor):
    assert np.allclose(predicted_predictor(fitted(predictor), [0, 1, 2, 3]), HISTORIES[predictor])


@pytest.mark.parametrize(
    ("predictor", "among_the_new"),
    [
        ("sum(g * (x < x[i]))", [5, 2, 0, 3]),
        ("sum(g[k] for k in 1..N if x[k] < x[i])", [5, 2, 0, 3]),
        ("sum(1 for k in 1..N if x[k] < x[i] and g[k] == g[i])", [2, 0, 0, 1]),
        ("sum(1 for k in 1..N if x[k] < x[i] or (x[k] == x[i] and k < i))", [3, 1, 0, 2]),
    ],
)
def test_what_could_be_a_rank_or_a_history_is_refused(predictor, among_the_new):
    fit = fitted(ROWS + predictor)
    for rows in ([0, 1, 2, 3], [3]):
        with pytest.raises(ppl.UsageError, match="could rank a row among the fitted ones"):
            predicted_predictor(fit, rows)
    apart = fit.predict({"x": NEW, "g": NEW_G, **QUIET}, free=True)
    assert np.allclose(apart["y"] / fit["b"][..., None], among_the_new)


@pytest.mark.parametrize("count", ["sum(1 for k in 1..N if x[k] < x[i])", "sum(x < x[i])"])
def test_a_column_that_orders_an_outcomes_own_past_is_a_clock(count):
    fit = fitted(ROWS + f"sum(y[k] for k in 1..N if x[k] < x[i]) / (1 + {count})")
    new = fit.predict({"x": NEW, "y": [1, 2, 4, 8], **QUIET})
    assert np.allclose(new["y"] / fit["b"][..., None], [14 / 4, 4 / 2, 0, 6 / 3])


def test_the_number_of_rows_is_held_as_a_value_but_not_as_a_place():
    rows = [0, 1, 2, 3, 0, 1]
    assert np.allclose(predicted_predictor(fitted(ROWS + "i / N"), rows), np.arange(1, 7) / 4)
    assert np.allclose(predicted_predictor(fitted(ROWS + "i > N / 2"), rows), np.arange(6) > 1)
    assert np.allclose(predicted_predictor(fitted(ROWS + "i == N"), rows), np.arange(6) == 5)


def test_the_plan_names_what_is_held():
    new = fitted("u = (x - mean(x)) / sd(x)").predict({"x": [1], "g": [1]})
    assert ("mean(x)", "sd(x)") in [step.variables for step in new.plan]


def test_a_prior_may_read_the_outcome():
    model = ppl.parse("data y[N], noise = 1\nm ~ Normal(mean(y), 10 * sd(y))\ny ~ Normal(m, noise)")
    fit = model.infer({"y": Y}, seed=1, draws=20)
    assert np.allclose(fit.predict({"N": 1, **QUIET})["y"][..., 0], fit["m"])
    assert np.allclose(fit.predict(QUIET)["y"][..., 3], fit["m"])
    assert "one step ahead" not in [step.step for step in fit.predict().plan]


def test_the_number_of_categories_may_come_from_the_outcome():
    model = ppl.parse("data y[N]\nK = max(y)\np ~ Dirichlet(ones(K))\ny ~ Categorical(p)")
    new = model.infer({"y": [1, 3, 3]}, seed=1).predict({"N": 1})["y"]
    assert (new == 3).mean() == pytest.approx(0.5, abs=5 * 0.5 / np.sqrt(new.size))


def test_a_mean_of_group_effects_is_over_the_fitted_groups():
    model = ppl.parse("""
data g[N]: G, y[N], noise = 1
for j in G: a[j] ~ Normal(0, 3)
y ~ Normal(a[g] - mean(a), noise)
""")
    fit = model.infer({"g": ["m", "z"], "y": [1, 3]}, seed=1, draws=20)
    new = fit.predict({"g": ["z", "b"], **QUIET})
    assert np.allclose(new["y[1]"], fit["a[z]"] - fit["a"].mean(-1))


@pytest.mark.parametrize("centre", ["mean(age)", "mean(age[j] for j in G)", "mean(age[g])"])
def test_a_covariate_of_groups_is_centred_on_the_fitted_groups(centre):
    model = ppl.parse(f"""
data g[N]: G, age[G], y[N], noise = 1
b ~ Normal(0, 3)
y ~ Normal(b * (age[g] - {centre}), noise)
""")
    fit = model.infer({"g": ["m", "z"], "age": [20, 30], "y": [1, 3]}, seed=1, draws=20)
    new = fit.predict({"g": ["z", "b"], "G": ["b", "z"], "age": [60, 30], **QUIET})
    assert np.allclose(new["y"], fit["b"][..., None] * [5, 35])


def test_a_summary_of_the_predictions_is_over_the_new_rows():
    model = ppl.parse("""
data x[N], y[N]
b ~ Normal(0, 3)
y ~ Normal(b * (x - mean(x)), 1)
exposure = sum(x)
rate = sum(y) / exposure
intercept = -b * mean(x)
query rate, intercept, b
""")
    new = model.infer({"x": X, "y": Y}, seed=1, draws=20).predict({"x": [10, 20]})
    assert np.allclose(new["rate"], new["y"].sum(-1) / 30)
    assert np.allclose(new["intercept"], -4 * new["b"])


def test_shares_of_one_total_are_not_rows():
    model = ppl.parse("""
data v[K], y[K]
b ~ Normal(0, 1)
y ~ Multinomial(10, exp(b * v) / sum(exp(b * v)))
""")
    fit = model.infer({"v": [0, 1], "y": [3, 7]}, seed=1)
    assert (fit.predict({"v": [0, 1, 2]})["y"].sum(-1) == 10).all()


def test_a_new_group_has_no_fitted_mean():
    fit = fitted(ROWS + "x[i] - mean(x[k] for k in 1..N if g[k] == g[i])")
    with pytest.raises(ppl.ModelError, match="reads the fitted rows"):
        fit.predict({"x": [1], "g": [3]})


OBSERVER = """
model observer(centre):
    m ~ Normal({prior}, 1)
    d ~ Normal(m, 1)
"""


@pytest.mark.parametrize(
    "asking",
    [
        ROWS + "expect(m in observer(mean(x)) given d = x[i] - min(x))",
        "def seen(v, own) = expect(m in observer(mean(v)) given d = own - min(v))\n"
        f"{ROWS}seen(x, x[i])",
    ],
)
def test_what_is_passed_to_an_observer_is_held(asking):
    fit = fitted(OBSERVER.format(prior="centre") + asking)
    assert np.allclose(predicted_predictor(fit, [0]), (4 + 9) / 2)


def test_an_observer_may_not_reduce_the_new_rows():
    asking = ROWS + "expect(m in observer(x) given d = x[i])"
    with pytest.raises(ppl.UsageError, match="pass in the number"):
        predicted_predictor(fitted(OBSERVER.format(prior="mean(centre)") + asking), [0])


def test_probabilities_over_the_rows_still_sum_to_one():
    fit = fitted("p = ones(N) / N\nchange ~ Categorical(p)\n" + ROWS + "(i > change) + i / N")
    expected = (fit["change"] < 2) + 2 / 4
    assert np.allclose(predicted_predictor(fit, [0, 1, 2, 3, 0])[..., 1], expected)


def test_a_count_goes_with_a_sum_within_each_row():
    model = ppl.parse("""
data x[S, T], y[S, T], noise = 1
b ~ Normal(0, 1)
for s in 1..S:
    total[s] = sum(x[s])
    y[s] ~ Normal(b * (x[s] - total[s] / T), noise)
""")
    fit = model.infer({"x": [[1, 3]], "y": [[1, 2]]}, seed=1, draws=20)
    assert np.allclose(fit.predict({"x": [[3, 4, 8]], **QUIET})["y[1,3]"], 3 * fit["b"])


def test_a_sum_over_features_follows_the_new_inputs():
    model = ppl.parse("""
data w[D], y, noise = 1
b[1..D] ~ Normal(0, 1)
mu = sum(w * b)
y ~ Normal(mu, noise)
""")
    fit = model.infer({"w": [1, 2], "y": 1}, seed=1, draws=20)
    assert np.allclose(fit.predict({"w": [5, 6], **QUIET})["y"], fit["b"] @ [5, 6])


@pytest.mark.parametrize("number", ["c = dose * N", "data c = dose * N", "c = dose * mean(x)"])
def test_a_number_keeps_its_reductions_but_follows_a_new_setting(number):
    fit = fitted(f"data dose = 1\n{number}\nu = c * x + sum(c * x)")
    new = fit.predict({"x": [1], "g": [1], "dose": 3, **QUIET})
    assert np.allclose(new["y[1]"], 12 * (1 + 16) * fit["b"])


@pytest.mark.parametrize(
    "distribution",
    [
        "Multinomial(n, softmax(b * (v - mean(v)) / sd(v)))",
        "Multinomial(n, softmax(b * z))",
        "Multinomial(n, exp(b * z) / sum(exp(b * z)))",
        "Multinomial(n, normalize(exp(b * v * 3 / max(v))))",
        "Multinomial(n, softmax(b * v * 2 / (sum(v) / K)))",
        "Multinomial(n, exp(b * v * 2 / (sum(v) / K)) / sum(exp(b * v * 2 / (sum(v) / K))))",
        "Multinomial(n, w / sum(w))\nw = exp(b * v * 14 / (v @ v))",
        "Multinomial(n, w / total)\nw = exp(b * v * 6 / s)\ntotal = sum(w)\ns = sum(v)",
        "Multinomial(n, exp(u - logsumexp(u)))\nu = b * v * 2 * K / sum(v)",
        "Multinomial(n, [w[k] / sum(w[j] for j in 1..K) for k in 1..K])\nw = exp(b * z)",
        "Multinomial(n, exp(u - log(sum(exp(u)))))\nu = b * v * 6 / sum(v)",
        "Multinomial(n, w / (ones(K) @ w))\nw = exp(b * v * 6 / sum(v))",
        "Multinomial(n, 2 * w / (2 * sum(w)))\nw = exp(b * v * 6 / sum(v))",
        "Multinomial(n, p=exp(b * z) / sum(exp(b * z)))",
        "Multinomial(p=exp(b * v - max(v)) / sum(exp(b * v - max(v))), n=n)",
    ],
)
def test_within_probabilities_only_the_total_follows_the_new_inputs(distribution):
    """On the fitted `v`, each of these is softmax(b * v)."""
    head = "data v[K], y[K], n = 10\nb ~ Normal(0, 1)\nz = (v - mean(v)) / sd(v)\ny ~ "
    fit = ppl.parse(head + distribution).infer({"v": [1, 2, 3], "y": [1, 2, 7]}, seed=1, draws=20)
    v = np.array([2, 4, 6, 0])
    n = 10**6
    weights = np.exp(fit["b"][..., None] * v)
    expected = weights / weights.sum(-1, keepdims=True)
    assert fit.predict({"v": v, "n": n})["y"] / n == pytest.approx(expected, abs=5 * 0.5 / n**0.5)


@pytest.mark.parametrize(
    "running_total",
    ["total = cumsum(y)", "total[1] = y[1]\nfor i in 2..N: total[i] = total[i - 1] + y[i]"],
)
def test_a_query_along_the_rows_leaves_a_baseline_held(running_total):
    fit = fitted(f"u = x - x[1]\n{running_total}\nquery b, total")
    new = fit.predict({"x": NEW, **QUIET})
    assert np.allclose(new["y"], fit["b"][..., None] * (NEW - 1))
    assert np.allclose(new["total"], new["y"].cumsum(-1))


def test_a_lapse_is_spread_over_the_new_options():
    text = "data v[K], y[K], n = 10\ny ~ Multinomial(n, 0.8 * v / sum(v) + 0.2 / K)\nquery y"
    fit = ppl.parse(text).infer({"v": [1, 2], "y": [3, 7]}, seed=1)
    shares = fit.predict({"v": [0, 1, 3, 4], "n": 10**6}).mean("y") / 10**6
    assert shares == pytest.approx([0.05, 0.15, 0.35, 0.45], abs=5 * 0.5 / 10**3)


@pytest.mark.parametrize(
    ("alpha", "weights"),
    [("exp(6 * v / sum(v))", np.exp), ("exp(3 * v / K)", np.exp), ("v / sum(v)", np.abs)],
)
def test_concentrations_hold_a_figure_that_normalises_nothing(alpha, weights):
    text = f"data v[K], y[K], c = 1\ny ~ Dirichlet(c * {alpha})\nquery y"
    fit = ppl.parse(text).infer({"v": [1, 2, 3], "y": [0.2, 0.3, 0.5]}, seed=1)
    v = np.array([2, 1, 4, 3])
    shares = fit.predict({"v": v, "c": 1e10}).mean("y")
    assert shares == pytest.approx(weights(v) / weights(v).sum(), abs=1e-4)


OPTIONS = {"v": [1, 2, 3], "y": [3, 6, 11], "r": [1, 2, 2], "z": [[3, 6, 11], [5, 5, 10]]}


@pytest.mark.parametrize(
    "text",
    [
        "data y[K]\ny ~ Multinomial(20, softmax(b * {}))",
        "data y[K]\nw = exp(b * {})\ny ~ Multinomial(20, 0.9 * w / sum(w) + 0.1 / K)",
        "data y[K], r[K]\np = softmax(b * v)\ny ~ Multinomial(20, p)\nr ~ Normal(p + {}, 1)",
        "data z[S, K]\nfor s in 1..S: z[s] ~ Multinomial(20, softmax(b * {}))",
        "data z[S, K]\nfor s in 1..S: z[s] ~ MvNormal(b * {}, eye(K) + 1)",
    ],
)
def test_a_total_cannot_hide_behind_one_that_the_rows_share(text):
    def predicted(term):
        model = ppl.parse("data v[K]\nb ~ Normal(0, 1)\n" + text.format(term))
        return model.infer(OPTIONS, seed=1, draws=10, chains=1).predict({"v": [1, 2, 9]})

    with pytest.raises(ppl.UsageError, match="depend on the other new rows"):
        predicted("v / cumsum(v)[K]")
    predicted("cumsum(v)")  # a history is no total


def test_a_total_cannot_hide_among_the_shares_of_labels():
    text = "data option[N]: Option, v[Option], y[Option]\nb ~ Normal(0, 1)\n"
    text += "y ~ Multinomial(20, softmax(b * v / cumsum(v)[size(v)]))"
    rows = [{"option": x, "v": v, "y": y} for x, v, y in zip("abc", (1, 2, 3), (3, 6, 11))]
    fit = ppl.parse(text).infer(rows, seed=1, draws=10, chains=1)
    with pytest.raises(ppl.UsageError, match="depend on the other new rows"):
        fit.predict([{"option": x, "v": v} for x, v in zip("abd", (1, 2, 9))])
