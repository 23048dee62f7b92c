"""What a prediction carries from the fit, and how it follows a recorded series.

Most models are fitted with noise 1 and predict with none, so predictions are exact in the draws.
"""

import numpy as np
import pytest

import ppl

QUIET = {"noise": 1e-12}
ERRORS = 5  # standard errors


def fit_of(text, **data):
    return ppl.parse("data noise = 1\n" + text).infer(data, seed=1, draws=500)


def unrelated(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < ERRORS / np.sqrt(a.size)


def steps(prediction):
    return {step.step: step.variables for step in prediction.plan}


@pytest.mark.parametrize("again", [{}, {"u": [-5, 5]}])
def test_groups_with_an_observed_array_of_their_own_keep_their_parameters(again):
    text = """
data u[J], g[N], y[N]
for j in 1..J:
    th[j] ~ Normal(0, 10)
    u[j] ~ Normal(th[j], 1)
y ~ Normal(th[g], noise)
"""
    fit = fit_of(text, u=[-5, 5], g=[1, 2], y=[-5, 5])
    assert np.allclose(fit.predict({"g": [2, 1], **again, **QUIET})["y"], fit["th"][..., ::-1])


@pytest.mark.parametrize(
    "coefficients",
    [
        "b ~ Normal(zeros(size(X, 2)), 10)",
        "b ~ Normal(prior, 10)",
        "b ~ MvNormal(prior, eye(2))",
        "for k in 1..size(X, 2): b[k] ~ Normal(0, 10 / sd(X[:, k]))",
        "b[1..size(X[1])] ~ Normal(0, 10)",
    ],
)
def test_coefficients_are_not_rows_however_they_are_written(coefficients):
    text = f"data X, y, prior\n{coefficients}\ny ~ Normal(X @ b, noise)"
    fit = fit_of(text, X=np.eye(2), y=[1, 2], prior=[0, 1])
    for new in ([[1, 1]], [[1, 1], [2, 0]]):
        assert np.allclose(fit.predict({"X": new, **QUIET})["y"], fit["b"] @ np.transpose(new))


@pytest.mark.parametrize(
    "reference", ["observe b[1] = 2", "data b[2]", "do b[1] = 2"], ids=["observe", "data", "do"]
)
def test_a_partly_known_array_keeps_its_values_and_its_draws(reference):
    text = (
        f"data x[N], y[N]\nb[1..2] ~ Normal(0, 9)\n{reference}\ny ~ Normal(b[1] + b[2] * x, noise)"
    )
    known = {"b": [2, None]} if "data" in reference else {}
    fit = fit_of(text, x=[1, 2], y=[3, 4], **known)
    assert np.allclose(fit.predict({"x": [5], **QUIET})["y[1]"], 2 + 5 * fit["b[2]"])
    error = fit.predict()["y[2]"] - 2 - 2 * fit["b[2]"]
    assert error.std() == pytest.approx(1, abs=ERRORS / np.sqrt(2 * error.size))


def test_an_observed_cause_that_is_not_supplied_again_keeps_its_value():
    text = "data c, x[N], y[N]\nc ~ Normal(0, 9)\nb ~ Normal(0, 9)\ny ~ Normal(c + b * x, noise)"
    fit = fit_of(text, c=3, x=[1], y=[4])
    assert np.allclose(fit.predict({"x": [2], **QUIET})["y[1]"], 3 + 2 * fit["b"])


@pytest.mark.parametrize("times", [[3, 4], [3, 4, 5]])
def test_new_trials_keep_the_subjects_but_not_the_trials_own_unknowns(times):
    text = """
data y[S, T], x[T]
for s in 1..S:
    b[s] ~ Normal(0, 10)
    for t in 1..T:
        e[s, t] ~ Normal(0, 1)
        y[s, t] ~ Normal(b[s] * x[t] + e[s, t], noise)
query b, e
"""
    fit = fit_of(text, y=[[1, 2], [-1, -2]], x=[1, 2])
    new = fit.predict({"x": times, **QUIET})
    assert np.allclose(new["y"], fit["b"][..., None] * times + new["e"])
    assert unrelated(new["e[1,1]"], fit["e[1,1]"])


def test_a_new_setting_keeps_the_rows_unknowns_unless_it_causes_them():
    text = """
data y[N], dose
for i in 1..N:
    own[i] ~ Normal(0, 1)
    response[i] ~ Normal(dose, 1)
    y[i] ~ Normal(own[i] + response[i], noise)
query own, response
"""
    fit = fit_of(text, y=[1, 2], dose=0)
    new = fit.predict({"dose": 50})
    assert np.array_equal(new["own"], fit["own"])
    assert new["response"].mean() == pytest.approx(50, abs=ERRORS / np.sqrt(new["own"].size))


def test_a_forecast_in_the_model_follows_its_new_input():
    text = (
        "data x[N], y[N], at\nb ~ Normal(0, 9)\ny ~ Normal(b * x, 1)\nnext ~ Normal(b * at, noise)"
    )
    fit = fit_of(text + "\nquery b, next", x=[1], y=[2], at=1)
    assert np.allclose(fit.predict({"at": 7, **QUIET})["next"], 7 * fit["b"])


def test_a_censored_parameter_is_carried_to_more_groups():
    text = """
data g[N]: G, y[N]
for j in G: a[j] ~ Censored(Normal(0, 3), lower=0)
y ~ Normal(a[g], noise)
"""
    fit = fit_of(text, g=["m", "z"], y=[0.5, 2])
    assert np.allclose(fit.predict({"g": ["z", "b"], **QUIET})["y[1]"], fit["a[z]"])


def test_a_function_of_a_whole_vector_is_predicted_for_each_row():
    fit = fit_of("data y[N]\nm ~ Normal(0, 9)\nlog(y) ~ Normal(m, noise)", y=[1, 2])
    assert fit.predict({"N": 3})["log(y)"].shape[2:] == (3,)


AUTOREGRESSION = """
data y[T]
r ~ Normal(0, 1)
y[1] ~ Normal(0, noise)
for t in 2..T: y[t] ~ Normal(r * y[t - 1], noise)
"""


def test_a_series_is_predicted_from_its_record_and_its_gaps_from_draws():
    fit = fit_of(AUTOREGRESSION, y=[1, 2, 1])
    new, r = fit.predict({"y": [4, None, 3, None, None], **QUIET}), fit["r"]
    assert np.allclose(new["y"], np.stack([0 * r, 4 * r, 4 * r**2, 3 * r, 3 * r**2], -1))
    assert steps(new)["one step ahead"] == ("y",)


def test_a_series_runs_free_if_asked_or_if_it_has_no_record():
    fit = fit_of(AUTOREGRESSION, y=[1, 2, 1])
    for new in (fit.predict({"y": [4, 4], **QUIET}, free=True), fit.predict({"T": 2, **QUIET})):
        assert np.allclose(new["y"], 0) and steps(new)["free running"] == ("y",)


def test_with_no_new_data_the_record_is_the_fitted_one():
    fit = fit_of(AUTOREGRESSION, y=[1, 20, None, 30])
    new = fit.predict()
    for error in (new["y[2]"] - fit["r"], new["y[4]"] - fit["r"] * new["y[3]"]):
        assert error.std() == pytest.approx(1, abs=ERRORS / np.sqrt(2 * error.size))
    assert "free running" in steps(fit.predict(free=True))


def test_a_gap_in_the_fitted_record_is_filled_without_sight_of_the_later_rows():
    walk = ppl.parse("data y[T]\nd ~ Normal(0, 0.001)\nfor t in 2..T: y[t] ~ Normal(y[t-1] + d, 1)")
    data = {"y": [0, None, 10]}
    fit = walk.infer(data, seed=1)
    for new in (fit.predict(), fit.predict(data)):
        last = new["y[3]"]
        assert last.mean() == pytest.approx(0, abs=ERRORS * np.sqrt(2 / last.size))
        assert last.std() == pytest.approx(np.sqrt(2), abs=ERRORS / np.sqrt(last.size))


def test_the_order_of_an_autoregression_is_not_its_length():
    text = """
data y[T], p = 2
for k in 1..p:
    phi[k] ~ Normal(0, 1)
    y[k] ~ Normal(0, 1)
for t in p + 1..T: y[t] ~ Normal(phi @ y[t - p..t - 1], noise)
"""
    fit = fit_of(text, y=[1, 2, 1, 3])
    assert np.allclose(fit.predict({"y": [4, 5, 6], **QUIET})["y[3]"], fit["phi"] @ [4, 5])


LEARNERS = """
data choice[S, T], reward[S, T]
for s in 1..S:
    beta[s] ~ Gamma(2, 1)
    Q[s, 1] = zeros(2)
    for t in 1..T:
        {reward}
        p[s, t] = softmax(beta[s] * Q[s, t])
        choice[s, t] ~ Categorical(p[s, t])
        Q[s, t + 1] = Q[s, t] + 0.5 * (reward[s, t] - Q[s, t]) * ((1..2) == choice[s, t])
query p, beta
"""


@pytest.mark.parametrize("reward", ["", "reward[s, t] ~ Bernoulli(0.5)"])
def test_fitted_learners_keep_their_parameters_and_their_histories(reward):
    data = {"choice": [[1, 1, 2], [2, 1, 2]], "reward": [[1, 1, 0], [1, 0, 1]]}
    fit = fit_of(LEARNERS.format(reward=reward), **data)
    for new in (fit.predict(), fit.predict(data)):
        assert np.allclose(new["p"], fit["p"])
        chosen, chance = new["choice[1,3]"] == 1, fit["p[1,3,1]"].mean()
        assert chosen.mean() == pytest.approx(chance, abs=ERRORS * 0.5 / np.sqrt(chosen.size))
    others = fit.predict({**data, "choice": [[2, 2, 2], [1, 1, 1]]})
    assert unrelated(others["beta[1]"], fit["beta[1]"])
    assert "does not update the fresh draws of `beta`" in others.warnings[0]
    assert not others.converged


def test_a_record_fails_only_where_it_would_inform_a_fresh_unknown():
    text = """
data g: G, y[T]
for j in G: a[j] ~ Normal(0, 5)
e[2..T] ~ Normal(0, 1)
for t in 2..T: y[t] ~ Normal(a[g] + y[t - 1] + e[t], 1)
"""
    fit = fit_of(text, g="old", y=[1, 2, 3])
    assert not fit.predict({"g": "new", "y": [1, 5, None]}).converged
    for new in (
        fit.predict({"g": "old", "y": [1, 5, None]}),
        fit.predict({"g": "new", "y": [1, None, None]}),  # no `~` covers the first row
        fit.predict({"g": "new", "y": [1, 5, None]}, free=True),
    ):
        assert new.converged and not new.warnings


def test_reading_its_own_size_makes_no_series_of_an_outcome():
    text = "data g[N]: G, y[N]\nfor j in G: a[j] ~ Normal(0, 5)\n"
    fit = fit_of(text + "for i in 1..size(y): y[i] ~ Normal(a[g[i]], 1)", g=["a", "b"], y=[1, 2])
    new = fit.predict({"g": ["c", "c"], "y": [1, 2]})
    assert new.converged and steps(new)["ancestral sampling"] == ("a", "y")


def test_a_start_that_copies_the_record_is_no_own_value():
    text = "data y[T]\nr ~ Normal(0, 1)\n"
    text += "for t in 1..T: m[t] = y[t] if t == 1 else r * y[max(t - 1, 1)]\n"
    fit = fit_of(text + "for t in 2..T: y[t] ~ Normal(m[t], noise)", y=[1, 2, 1])
    assert np.allclose(fit.predict({"y": [4, 5, None], **QUIET})["y[3]"], 5 * fit["r"])


@pytest.mark.parametrize("limit", ["inf if event[n] else time[n]", "temporary", "computed[n]"])
def test_a_censored_rows_own_time_is_its_limit(limit):
    text = f"""
data g[N]: G, time[N], event[N]
for j in G: rate[j] ~ Gamma(2, 1)
for n in 1..N:
    temporary = inf if event[n] else time[n]
    computed[n] = temporary
    time[n] ~ Censored(Exponential(rate[g[n]]), upper={limit})
"""
    rows = {"time": [0.1, 0.5], "event": [1, 0]}
    new = fit_of(text, g=["a", "a"], **rows).predict({"g": ["b", "b"], **rows})
    assert new.converged and new["time[2]"].max() == 0.5 < new["time[1]"].max()


def test_a_query_may_read_a_censored_outcome_in_its_loop():
    text = """
data y[N]
m ~ Normal(0, 1)
for n in 1..N:
    y[n] ~ Censored(Normal(m, 1), upper=1)
    twice[n] = 2 * y[n]
query twice
"""
    new = fit_of(text, y=[0.1, 1]).predict()
    assert np.allclose(new["twice"], 2 * new["y"])


def test_a_setting_that_only_a_query_reads_keeps_its_value():
    text = "data x[N], y[N]\nb ~ Normal(0, 9)\ny ~ Normal(b * x, 1)\nd = b + c\nquery b, d\n"
    fit = fit_of(text + "c ~ Normal(0, 1)\nobserve c = 30", x=[1], y=[2])
    for new in (None, {"x": [5]}):
        assert np.allclose(fit.predict(new)["d"], fit["b"] + 30)
    fit = fit_of(text + "data c\nc ~ Normal(0, 1)", x=[1], y=[2], c=30)
    assert np.allclose(fit.predict({"x": [5]})["d"], fit["b"] + 30)
    assert np.allclose(fit.predict({"c": 10})["d"], fit["b"] + 10)


@pytest.mark.parametrize("mean", ["b", "0"], ids=["evidence", "the only outcome"])
def test_an_observed_number_that_causes_no_other_is_an_outcome(mean):
    fit = fit_of(
        f"b ~ Normal(0, 1)\nc ~ Normal({mean}, noise)\nobserve c = 3\nd = c + 1\nquery b, d"
    )
    assert np.allclose(fit.predict(QUIET)["d"], 1 + (fit["b"] if mean == "b" else 0))


def test_the_plan_names_a_censored_outcome():
    fit = fit_of("data y[N]\nm ~ Normal(0, 1)\ny ~ Censored(Normal(m, 1), upper=2)", y=[1, 2])
    assert steps(fit.predict())["ancestral sampling"] == ("y",)


def test_a_function_of_a_series_cannot_run_free():
    text = "data y[T]\nd ~ Normal(0, 1)\nfor t in 2..T: log(y[t]) ~ Normal(log(y[t-1]) + d, noise)"
    fit = fit_of(text, y=[1, 2, 4])
    assert np.allclose(fit.predict({"y": [np.e, 1], **QUIET})["log(y)[2]"], 1 + fit["d"])
    with pytest.raises(ppl.UsageError, match="cannot run on its own draws"):
        fit.predict(free=True)


INDEPENDENT_ROWS = [
    "b ~ Normal(0, 2)\ny ~ Normal(b * x, 1)",
    "for j in G: a[j] ~ Normal(m, 1)\nm ~ Normal(0, 2)\ny ~ Normal(a[g] + x, 1)",
    "for j in G: a[j] ~ Normal(0, 2)\nobserve a[1] = 1\ny ~ Normal(a[g] * x, 1)",
    "m ~ Normal(0, 2)\nz ~ Normal(m * x, 1)\ny ~ Normal(z, 0.5)",
    "b ~ Normal(0, 2)\nfor i in 1..size(y): y[i] ~ Normal(b * (x[i] - x[1]), exp(x[i] / 3))",
    "for j in G: a[j] ~ Normal(0, 1)\nz[1..N] ~ Normal(0, 2)\ny ~ Normal(a[g] + z * x, 1)",
    "m ~ Normal(0, 2)\nx ~ Normal(m, 1)\ny ~ Normal(m + x, 1)",
]


@pytest.mark.parametrize("text", INDEPENDENT_ROWS)
def test_prediction_equals_appending_blank_rows(text):
    model = ppl.parse("data x[N], g[N]: G, y[N]\n" + text)
    old = {"x": [1.0, 2.0, -1.0], "g": ["a", "b", "b"], "y": [2.0, 3.0, 0.0]}
    new = {"x": [3.0, None if "x ~" in text else 0.5, -2.0], "g": ["c", "a", "b"], "y": [None] * 3}
    longer = {name: old[name] + new[name] for name in old}
    if "x ~" in text:  # a supplied cause is held, but in a blank row it would be evidence
        new["x"] = longer["x"][3:] = [None] * 3
    blank = model.infer(longer, query="y", seed=1)
    predicted = model.infer(old, seed=1).predict(new)["y"]
    count = predicted[..., 0].size
    for row in range(3):
        mean, sd = blank.mean(f"y[{row + 4}]"), blank.sd(f"y[{row + 4}]")
        assert predicted[..., row].mean() == pytest.approx(mean, abs=ERRORS * sd / np.sqrt(count))
        assert predicted[..., row].std() == pytest.approx(sd, rel=ERRORS / np.sqrt(2 * count))


@pytest.mark.parametrize("known", ["observe b[1] = 1", "data b[3] = [1, 2, 3]"])
def test_parameters_that_form_a_chain_are_no_series(known):
    chain = "b[1] ~ Normal(0, 1)\nfor k in 2..3: b[k] ~ Normal(b[k - 1], spread)"
    text = f"data g[N], y[N], spread = 1\n{chain}\n{known}\ny ~ Normal(b[g], noise)"
    fit = fit_of(text, g=[2, 3], y=[1, 2], **({"b": [1, None, None]} if "data" in known else {}))
    new = fit.predict({"g": [3, 1], "spread": 1, **QUIET})
    assert np.allclose(new["y[1]"], fit["b[3]"]) and np.allclose(new["y[2]"], 1)


def test_an_observed_mediator_follows_a_new_setting():
    text = (
        "data m[N], y[N], dose\nb ~ Normal(0, 1)\nm ~ Normal(dose, noise)\ny ~ Normal(b * m, noise)"
    )
    fit = fit_of(text, m=[1, 2], y=[1, 2], dose=1)
    assert np.allclose(fit.predict({"dose": 5, **QUIET})["y[1]"], 5 * fit["b"])


def test_a_new_label_may_not_redefine_a_fitted_one():
    text = """
data g[N]: G, y[N]
J = size(G)
for j in 1..J - 1: a[j] ~ Normal(0, 3)
a[J] = -sum(a[1..J - 1])
y ~ Normal(a[g], noise)
"""
    fit = fit_of(text, g=["a", "b"], y=[1, -1])
    assert np.allclose(fit.predict({"g": ["b"], **QUIET})["y[1]"], -fit["a[1]"])
    with pytest.raises(ppl.UsageError, match=r"another statement defines `a\[2\]`"):
        fit.predict({"g": ["b", "c"]})


def test_a_measurement_of_a_new_rows_unknown_is_not_ignored():
    text = "data seen[N], y[N]\nx[1..N] ~ Normal(0, 3)\nseen ~ Normal(x, 1)\ny ~ Normal(x, noise)"
    fit = fit_of(text, seen=[1, 2], y=[1, 2])
    with pytest.raises(ppl.UsageError, match="`seen` bear on `y` through `x`"):
        fit.predict({"seen": [5]})
    assert not fit.predict({"N": 1}).warnings
