"""What a prediction cannot get right it refuses, however the model is spelt."""

import numpy as np
import pandas as pd
import pytest

import ppl

X, Y = np.array([1.0, 2, 4, 7]), [2, 3, 9, 13]
QUIET = {"noise": 1e-12}
SLOPE = "data x[N], y[N]\nb ~ Normal(0, 10)\n"
ROWS = "for i in 1..N: "
KERNEL = ROWS + "K[i] = exp(-(x - x[i]) ^ 2 / 8) + 0.1 * ((1..N) == i)\n"


def fit_of(text, **data):
    return ppl.parse("data noise = 1\n" + text).infer(data or {"x": X, "y": Y}, seed=1, draws=50)


@pytest.mark.parametrize(
    "predictor",
    [
        "u = x / cumsum(x)[N]",
        "c[1] = x[1]\nfor i in 2..N: c[i] = c[i - 1] + x[i]\nu = x - c[N] / N",
        "m[1] = x[1]\nfor i in 2..N: m[i] = max(m[i - 1], x[i])\nu = x / m[N]",
        "r[N] = x[N]\nfor i in 1..N - 1: r[i] = r[i + 1] + x[i]\nu = x / r[1]",
        "z ~ Categorical(ones(N) / N)\nu = (z > 0) * x / cumsum(x)[N]",
        "u = (eye(N) - ones(N, N) / N) @ x",
        ROWS + "D[i] = abs(x - x[i])\n" + ROWS + "u[i] = mean(D[i])",
    ],
)
@pytest.mark.parametrize("outcome", ["y", "log(y)"])
def test_a_total_that_is_no_reduction_is_refused(predictor, outcome):
    fit = fit_of(f"{SLOPE}{predictor}\n{outcome} ~ Normal(b * u, 1)")
    for new in ([10, 20], [3]):
        with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
            fit.predict({"x": new})


@pytest.mark.parametrize("new", [[10, 20, 30, 40], [5, 2, 4, 7], [1, 2, 4, 9]])
def test_a_total_is_found_under_a_fixed_size(new):
    head = "data x[4], y[4]\nb ~ Normal(0, 10)\n"
    with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
        fit_of(head + "y ~ Normal(b * x / cumsum(x)[4], 1)").predict({"x": new})
    for predictor, expected in {
        "x / sum(x)": np.array(new) / 14,
        "cumsum(x)": np.cumsum(new),
    }.items():
        fit = fit_of(head + f"y ~ Normal(b * {predictor}, noise)")
        assert np.allclose(fit.predict({"x": new, **QUIET})["y"], fit["b"][..., None] * expected)


LABELLED = "data s[N]: S, x[S], y[S]\nb ~ Normal(0, 10)\n"
SUBJECTS = pd.DataFrame({"s": list("abcd"), "x": X, "y": Y})
NEW_SUBJECTS = [{"s": ["e", "f"], "x": [9, 3]}, {"s": ["e"], "x": [9]}]
SAME_SUBJECTS = {"s": list("abcd"), "x": [3, 5, 1, 9]}


def fit_of_subjects(text, table=SUBJECTS):
    return ppl.parse(f"data noise = 1\n{LABELLED}{text}").infer(table, seed=1, draws=50)


@pytest.mark.parametrize(
    "predictor",
    ["u = x / cumsum(x)[size(S)]", "for j in S:\n  D[j] = abs(x - x[j])\n  u[j] = mean(D[j])"],
)
def test_a_total_is_found_among_rows_that_are_labels(predictor):
    fit = fit_of_subjects(predictor + "\ny ~ Normal(b * u, 1)")
    for new in (*NEW_SUBJECTS, SAME_SUBJECTS):
        with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
            fit.predict(pd.DataFrame(new))


def test_a_total_of_the_labels_unknowns_is_kept_only_with_those_labels():
    text = "for j in S: a[j] ~ Normal(0, 1)\ny ~ Normal(b * x + cumsum(a)[size(S)], noise)"
    fit = fit_of_subjects(text)
    for new in NEW_SUBJECTS:
        with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
            fit.predict(pd.DataFrame(new))
    expected = fit["b"][..., None] * SAME_SUBJECTS["x"] + fit["a"].sum(-1, keepdims=True)
    assert np.allclose(fit.predict([pd.DataFrame(SAME_SUBJECTS), QUIET])["y"], expected)


def test_outcomes_that_covary_are_predicted_only_for_the_fitted_labels():
    fit = fit_of_subjects("y ~ MvNormal(b * x, noise * (eye(size(S)) + 1))")
    new = fit.predict([pd.DataFrame(SAME_SUBJECTS), {"noise": 1e-20}])
    assert np.allclose(new["y"], fit["b"][..., None] * SAME_SUBJECTS["x"])
    with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
        fit.predict(pd.DataFrame(NEW_SUBJECTS[0]))


def test_a_label_may_read_the_one_that_it_names():
    text = "data mate[S]: S\nfor j in S: y[j] ~ Normal(b * x[mate[j]], noise)"
    fit = fit_of_subjects(text, SUBJECTS.assign(mate=list("dcba")))
    new = fit.predict([pd.DataFrame(SAME_SUBJECTS), QUIET])
    assert np.allclose(new["y"], fit["b"][..., None] * [9, 1, 5, 3])


@pytest.mark.parametrize("total", ["x[i] / cumsum(x)[N]", "t[i] / cumsum(t)[N]"])
@pytest.mark.parametrize("before", ["<", ">"])
def test_a_total_is_found_beside_a_history_that_a_column_orders(total, before):
    past = f"sum(y[k] for k in 1..N if t[k] {before} t[i])"
    text = f"data t[N]\n{SLOPE}{ROWS}y[i] ~ Normal(b * {past} + {total}, 1)"
    fit = fit_of(text, x=X, y=Y, t=[2, 1, 4, 3])
    for new in ({"x": [9, 3], "t": [2, 1]}, {"x": [9], "t": [5]}):
        with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
            fit.predict(new | {"y": new["x"]})


def test_a_total_is_found_where_a_column_numbers_the_rows():
    text = f"data r[N]\n{SLOPE}{ROWS}u[r[i]] = TERM\ny ~ Normal(b * u[r], noise)"
    data, new = {"x": X, "y": Y, "r": [2, 1, 3, 4]}, {"x": [9, 3], "r": [2, 1], **QUIET}
    with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
        fit_of(text.replace("TERM", "x[i] / cumsum(x)[N]"), **data).predict(new)
    fit = fit_of(text.replace("TERM", "x[i] / sum(x)"), **data)
    assert np.allclose(fit.predict(new)["y"], fit["b"][..., None] * [9 / 14, 3 / 14])


@pytest.mark.parametrize(
    "switch", ["on ~ Bernoulli(0.05)", "c ~ Normal(0, 1)\non = max(c - 1.6, 0)"]
)
def test_a_total_is_found_though_most_draws_switch_it_off(switch):
    text = f"{SLOPE}{switch}\ny ~ Normal(b * x + on * x / cumsum(x)[N], 1)"
    fit = ppl.parse(text).infer({"x": X, "y": Y}, seed=1, draws=500)
    with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
        fit.predict({"x": [9, 3]})


def test_a_total_over_new_trials_of_the_fitted_subjects_is_refused():
    text = "data x[T], y[S, T]\nb ~ Normal(0, 9)\nfor s in 1..S: y[s] ~ "
    with pytest.raises(ppl.UsageError, match="would depend on the other new rows"):
        fit_of(text + "Normal(b * x / cumsum(x)[T], 1)", x=X, y=[Y, Y]).predict({"x": [1, 3]})
    ranked = "Normal(b * [sum(x * (x < x[t])) for t in 1..T], 1)"
    with pytest.raises(ppl.UsageError, match="could rank a row among the fitted ones"):
        fit_of(text + ranked, x=X, y=[Y, Y]).predict({"x": [1, 3]})
    vectors = fit_of(text + "MvNormal(b * x, eye(T) + 1)", x=X, y=[Y, Y])
    assert vectors.predict({"x": 2 * X})["y"].shape[2:] == (2, 4)


@pytest.mark.parametrize(
    "model",
    [
        ROWS + "\n  if y[i] < 10: y[i] ~ Normal(b * x[i], 1)",
        ROWS + "y[i] ~ Normal(b * x[i], 1 if y[i] < 10 else 2)",
        "low = y < 10\n" + ROWS + "y[i] ~ Normal(b * x[i], 1 + low[i])",
        "y ~ Normal(b * x, sqrt(y))",
        ROWS + "y[i] ~ Censored(d=Normal(b * x[i], 1 + (y[i] < 10)), upper=99)",
    ],
)
def test_an_outcome_is_not_predicted_from_its_own_value(model):
    fit = fit_of(SLOPE + model)
    for new in (None, {"x": [3]}, {"x": [3], "y": [5]}):
        with pytest.raises(ppl.UsageError, match=r"(?s)depends on its own value.*Censored"):
            fit.predict(new)


@pytest.mark.parametrize(
    ("evidence", "is_obeyed"),
    [
        ("condition a > 0", False),
        ("condition min(a) > 0", False),
        ("factor -sum(a ^ 2)", False),
        ("condition a[1] < a[2]", True),
        ("condition a[1] < max(y)", True),
    ],
)
def test_a_prediction_fails_if_evidence_restricts_a_fresh_draw(evidence, is_obeyed):
    text = f"data g[N]: G, y[N]\nfor j in G: a[j] ~ Normal(0, 9)\n{evidence}\ny ~ Normal(a[g], 1)"
    fit = ppl.parse(text).infer({"g": list("aabb"), "y": Y}, seed=1)
    assert fit.predict().converged and fit.predict({"g": ["b"]}).converged
    new = fit.predict({"g": ["c"]})
    assert new.converged == is_obeyed == (not new.warnings)


def test_free_rows_are_a_data_set_of_their_own():
    fit = fit_of(SLOPE + "y ~ Normal(b * x / cumsum(x)[N], noise)")
    new = fit.predict({"x": [1, 3], **QUIET}, free=True)
    assert np.allclose(new["y"], fit["b"][..., None] * [0.25, 0.75])


@pytest.mark.parametrize(
    "knots",
    [
        "kn = x[[1, 2]]",
        "kn = x[1..2]",
        "kn = sort(x)[[3, 2]]",
        "data at[2] = [4, 2]\nkn = x[at]",
        "for k in 1..2: kn[k] = x[k]",
        "for k in 1..2: kn[k] = x[3 - k + 1]",
        "for k in 1..2: kn[k] = sort(x)[k * N // 3]",
        "data from[2] = [1, 2], to[2] = [4, 2]\nfor k in 1..2: kn[k] = mean(x[from[k]..to[k]])",
        "def q(v, p) = sort(v)[ceil(p * size(v))]\nkn = [q(x, k / 4) for k in 1..3]",
    ],
)
def test_knots_are_those_of_the_fitted_rows(knots):
    fit = fit_of(f"{SLOPE}{knots}\ny ~ Normal(b * (x - kn[2]), noise)")
    for new in ([10], [30, 10, 20]):
        expected = fit["b"][..., None] * (np.array(new) - 2)
        assert np.allclose(fit.predict({"x": new, **QUIET})["y"], expected)


@pytest.mark.parametrize(
    "model",
    ["y[1..2] ~ Normal(b * x[1..2], noise)", "for k in 1..2: y[k] ~ Normal(b * x[k], noise)"],
)
def test_rows_that_are_listed_to_be_predicted_are_the_new_ones(model):
    fit = fit_of(f"{SLOPE}{model}\ny[3..N] ~ Normal(b * x[3..N], noise)")
    assert np.allclose(fit.predict({"x": [5, 6, 7], **QUIET})["y"], fit["b"][..., None] * [5, 6, 7])


def test_an_input_that_acts_through_held_draws_is_refused():
    fit = fit_of(SLOPE + "data dose = 1\nm ~ Normal(b * dose, 1)\ny ~ Normal(m * x + dose, noise)")
    with pytest.raises(ppl.UsageError, match="`dose` changes the distribution of `m`"):
        fit.predict({"dose": 2})


def test_further_groups_leave_the_fitted_ones_held():
    text = "data g[N], u[J], y[N]\nb ~ Normal(0, 9)\na ~ Normal(b * u, 1)\ny ~ Normal(a[g], noise)"
    fit = fit_of(text, g=[1, 1, 2, 2], u=[1, 5], y=Y)
    assert np.allclose(fit.predict({"g": [3, 2], "u": [1, 5, 9], **QUIET})["y[2]"], fit["a[2]"])
    with pytest.raises(ppl.UsageError, match=r"`u` changes the distribution of `a\[2\]`"):
        fit.predict({"u": [1, 20]})


def test_a_change_point_outlasts_a_new_number_of_rows():
    text = f"data y[N]\nz ~ DiscreteUniform(1, N)\n{ROWS}y[i] ~ Normal(10 * (i >= z), noise)"
    new = fit_of(text, y=Y).predict({"N": 6, **QUIET})
    assert np.allclose(new["y"], [0, 0, 10, 10, 10, 10])


def test_an_input_that_reaches_no_prediction_is_refused():
    fit = fit_of(SLOPE + "data pull = 1\nfactor -pull * b ^ 2\ny ~ Normal(b * x, 1)")
    with pytest.raises(ppl.UsageError, match="`pull` bears on nothing"):
        fit.predict({"pull": 2})


@pytest.mark.parametrize("effects", ["a[1..N] ~ Normal(0, 9)", "e[1..N] ~ Normal(0, 1)\na = 9 * e"])
def test_groups_are_no_rows_though_declared_as_many(effects):
    fit = fit_of(
        f"data g[N], y[N]\n{effects}\ny ~ Normal(a[g], noise)\nquery a", g=[1, 1, 2, 2], y=Y
    )
    assert np.allclose(fit.predict({"g": [2, 1], **QUIET})["y"], fit["a"][..., [1, 0]])


@pytest.mark.parametrize("unknowns", ["z[1..10] ~ Normal(0, 1)", "e[1..10] ~ Normal(0, 1)\nz = -e"])
def test_the_rows_unknowns_are_drawn_afresh_though_declared_longer(unknowns):
    fit = fit_of(f"data x[N], y[N]\n{unknowns}\n{ROWS}y[i] ~ Normal(x[i] + z[i], noise)")
    error = fit.predict({"x": X + 1, **QUIET})["y[4]"] - 8
    assert error.mean() == pytest.approx(0, abs=5 / np.sqrt(error.size))


@pytest.mark.parametrize(
    "level",
    [
        "l[1] ~ Normal(0, 10)\nfor t in 2..N: l[t] ~ Normal(l[t - 1], 1)",
        "e[1..N] ~ Normal(0, 1)\nl = cumsum(e)",
        KERNEL + "l ~ MvNormal(zeros(N), K)",
        KERNEL + "e[1..N] ~ Normal(0, 1)\nl = cholesky(K) @ e",
    ],
)
def test_unknowns_that_link_the_rows_are_not_forgotten(level):
    fit = fit_of(f"data x[N], y[N]\n{level}\ny ~ Normal(l, 1)")
    for new in ({"x": [*X, 8], "y": [*Y, None]}, {"x": [3]}):
        with pytest.raises(ppl.UsageError, match=r"links the rows"):
            fit.predict(new)
    assert fit.predict({"x": [3]}, free=True)["y"].shape[2:] == (1,)


def test_an_observed_series_may_have_an_unknown_for_each_row():
    text = "data y[T]\ne[2..T] ~ Normal(0, 1)\ny[2..T] ~ Normal(y[1..T - 1] + e[2..T], noise)"
    new = fit_of(text + "\nquery e", y=Y).predict({"y": [1, None, None], **QUIET})
    assert np.allclose(new["y[3]"], 1 + new["e[2]"] + new["e[3]"])


def test_outcomes_that_covary_over_the_rows_are_not_forgotten():
    fit = fit_of(SLOPE + KERNEL + "y ~ MvNormal(b * x, K)")
    with pytest.raises(ppl.UsageError, match="empty cells"):
        fit.predict({"x": [3]})


def test_a_new_subject_has_a_latent_series_of_its_own():
    text = """
data x[S, T], y[S, T]
for s in 1..S:
    e[s, 1..T] ~ Normal(0, 1)
    y[s] ~ Normal(x[s] + cumsum(e[s]), 1)
"""
    fit = fit_of(text, x=[X, X], y=[Y, Y])
    assert fit.predict({"x": [[1, 2]]})["y"].shape[2:] == (1, 2)


def test_an_intervention_on_a_fitted_row_does_not_pass_to_a_new_one():
    with pytest.raises(ppl.UsageError, match="sets a fitted row"):
        fit_of(SLOPE + "y ~ Normal(b * x, 1)\ndo y[1] = 100").predict({"x": [3]})
