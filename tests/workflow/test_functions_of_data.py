"""A function of data on the left of `~`: its blank cells, and data sets that are drawn for it."""

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import special, stats

import ppl
from ppl.workflow.generative_form import generative

MEAN = "data y[N], x[N]\nm ~ Normal(0, 1)\ndef logged(v) = log(v)\n"
BLANK = {"y": [np.e, None, np.e**3], "x": [1, None, 1]}


@pytest.mark.parametrize(
    "statement",
    [
        "log(y) ~ Normal(m, 1)",
        "logged(y / x) ~ Normal(m * x, 1)",
        "log(max(y, 0.01)) ~ Normal(m, 1)",
        "(3 if y > 10 else 1) ~ Normal(m, 1)",
        "for i in 1..N: log(y[i]) ~ Normal(m * x[i], 1)",
        "for i in 1..N: log(y[i..i]) ~ MvNormal([m], eye(1))",
    ],
)
def test_a_blank_cell_is_no_evidence(statement):
    fit = ppl.parse(MEAN + statement).infer(BLANK, method="exact")
    assert_close(fit.mean("m"), 4 / 3)
    assert_close(fit.log_evidence, stats.multivariate_normal(cov=1 + np.eye(2)).logpdf([1, 3]))


def test_a_blank_row_is_predicted_and_left_out_of_the_other_questions():
    model = ppl.parse(MEAN + "log(y) ~ Normal(m, 1)")
    fit = model.infer(BLANK, seed=1)
    assert_close(fit.predict().mean("`log(y)`"), [4 / 3] * 3, atol=0.06)
    assert len(ppl.compare({"one": fit, "other": fit}).warnings) == 0


def test_a_predictive_check_has_the_recorded_values_of_each_branch():
    program = "data y[S, T], key[T]\np ~ Beta(1, 1)\nfor s in 1..S: for t in 1..T - 1:\n"
    program += "    if t == 1: (y[s, t] == key[t]) ~ Bernoulli(p)\n"
    program += "    else: (y[s, t] == key[t]) ~ Bernoulli(1 - p)"
    inputs = {"y": [[1, None, 1], [2, 2, 1]], "key": [1, 2, 1]}
    fit = ppl.parse(program).infer(inputs, seed=1)
    ((_, values),) = fit.predict().replicated.values()
    assert_close(values, [[1, np.nan], [0, 1]])
    assert fit.plot("predictive").axes


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("log(y) ~ MvNormal(m * ones(N), eye(N))", "only part of it is blank"),
        ("(y - mean(y)) ~ Normal(m, 1)", r"`y\[2\]` is missing"),
    ],
)
def test_a_blank_that_other_values_need_is_refused(statement, fault):
    with pytest.raises(ppl.Error, match=fault):
        ppl.parse(MEAN + statement).infer(BLANK)


def drawn(program, inputs, count=4000):
    structure = generative(ppl.parse(program).problem(inputs))
    model = ppl.parse(program)
    model.structure = structure
    return model.simulate(inputs, n=count, query=["y"], seed=1)["y"]


@pytest.mark.parametrize(
    ("statement", "function"),
    [
        ("log(y / x) ~ Normal(1, 2)", lambda y: np.log(y / [1, 50])),
        ("for i in 1..N: (x[i] / y[i]) ~ Normal(1 + 0 * x[i], 2)", lambda y: [1, 50] / y),
        ("logit(y) ~ MvNormal([1, 1], [[4, 3], [3, 4]])", special.logit),
    ],
)
def test_the_function_of_the_drawn_data_has_the_distribution(statement, function):
    values = function(drawn(f"data y[N], x[N]\n{statement}", {"x": [1, 50]}))
    assert_close([values.mean(0), values.std(0)], [[1, 1], [2, 2]], atol=0.15)


def test_a_drawn_choice_feeds_later_trials():
    program = "data y[N]\n(y[1] == 1) ~ Bernoulli(0.3)\n"
    program += "for t in 2..N: (y[t] == 1) ~ Bernoulli(1 if y[t - 1] == 7 else 0)"
    y = drawn(program, {"y": [1, 7, 7]})
    assert {tuple(row) for row in y} == {(1, 7, 1), (7, 1, 7)}
    assert (y[:, 0] == 1).mean() == pytest.approx(0.3, abs=0.04)
    with pytest.raises(ppl.Error, match="the data do not give it just two values"):
        drawn(program, {"y": [1, 7, 3]})


@pytest.mark.parametrize(
    ("declaration", "test", "inputs"),
    [
        ("y[N]", "y == 1", {"N": 30}),
        ("y[N]", "y > 0.5", {"y": np.linspace(0, 1, 30)}),
        ("y[N]: Side", "y == left", {"y": ["left", "right", "up"] * 10}),
    ],
)
def test_recovery(declaration, test, inputs):
    model = ppl.parse(f"data {declaration}\np ~ Beta(1, 1)\n({test}) ~ Bernoulli(p)")
    recovery = model.recover(inputs, datasets=8, workers=1, seed=1)
    assert not recovery.warnings
    assert recovery.figures["p"]["rmse"] < 0.15


def test_a_function_that_determines_no_input_is_refused():
    with pytest.raises(ppl.Error, match=r"`sum\(y\)` cannot be simulated"):
        ppl.parse("data y[3]\nm ~ Normal(0, 1)\nsum(y) ~ Normal(m, 1)").recover(seed=1)


def test_a_censored_time_that_is_its_own_limit_needs_its_record():
    program = "data t[N], event[N]\nr ~ Gamma(2, 1)\n"
    program += "t ~ Censored(Exponential(r), upper=inf if event else t)"
    fit = ppl.parse(program).infer({"t": [1, 2], "event": [1, 0]}, seed=1)
    assert fit.predict()["t[2]"].max() == 2
    assert fit.predict({"event": [1, 1]})["t[2]"].max() > 2
    with pytest.raises(ppl.Error, match=r"`t\[2\]` cannot be drawn, since it is its own bound"):
        fit.predict({"event": [1, 0]})
