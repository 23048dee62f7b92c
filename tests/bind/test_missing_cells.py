"""`missing(x)`, in a model, in `--where`, and in each question that binds the model again."""

import numpy as np
import pytest
from engine_helpers import assert_close

import ppl

SKIPPING = """
data y[N]
p ~ Beta(1, 1)
for i in 1..N:
    if not missing(y[i]): y[i] ~ Bernoulli(p)
"""
Y = [1, None, 1, 0, None, 1]


def value(expression, declared="x[N]", **data):
    model = ppl.parse(f"data {declared}\nresult = {expression}\nquery result")
    return model.infer(data).mean("result")


def test_a_missed_trial_teaches_a_learner_nothing():
    model = ppl.parse("""
data reward[T]
value[1] = 0
for t in 1..T:
    value[t + 1] = value[t] if missing(reward[t]) else value[t] + 0.5 * (reward[t] - value[t])
query value
""")
    post = model.infer({"reward": [1, None, 1, None, 0]})
    assert_close(post.mean("value"), [0, 0.5, 0.5, 0.75, 0.75, 0.375])


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("missing(x)", [0, 1, 0]),
        ("missing(x[2..3])", [1, 0]),
        ("missing(x[x[1]])", 1),
        ("0 if missing(x) else x", [2, 0, 4]),
        ("mean(x[i] for i in 1..N if not missing(x[i]))", 3),
        ("sum(missing(x[i]) or x[i] > 3 for i in 1..N)", 2),
    ],
)
def test_of_a_vector(expression, wanted):
    assert_close(value(expression, x=[2, None, 4]), wanted)


def test_of_labels_matrices_numbers_and_defaults():
    assert_close(value("missing(x)", "x[N]: Side", x=["left", None, "right"]), [0, 1, 0])
    assert_close(value("missing(x[2])", "x[N, K]", x=[[1, 2], [None, 3]]), [1, 0])
    assert value("missing(x)", "x = NA") == 1
    assert value("missing(x)", "x = NA", x=3) == 0


def test_an_imputed_cell_is_still_missing():
    """A selection model: 1s are lost half of the time, and 0s a tenth."""
    model = ppl.parse("data y[N]\ny ~ Bernoulli(0.5)\nmissing(y) ~ Bernoulli(0.1 + 0.4 * y)")
    assert_close(model.infer({"y": [1, None]}).mean("y[2]"), 5 / 6)


@pytest.mark.parametrize(
    "text",
    [
        "z ~ Normal(0, 1)\nw = missing(z)",
        "w = missing(x + 1)",
        "def f(x) = missing(x)\nw = f(x)",
        "for i in 1..N:\n    r = x[i]\n    w[i] = missing(r)",
    ],
)
def test_only_an_input_can_be_tested(text):
    with pytest.raises(ppl.Error, match="`missing` tests an input"):
        ppl.parse(f"data x[N]\n{text}").infer({"x": [1, 2]})


def test_a_function_of_that_name_is_the_models_own():
    assert ppl.parse("def missing(x) = x + 1\nw = missing(2)\nquery w").infer().mean("w") == 3


def test_predictions_keep_the_blanks_of_the_design():
    post = ppl.parse(SKIPPING).infer({"y": Y}, seed=1)
    assert_close(post.mean("p"), 4 / 6)
    replicated = post.predict()
    assert np.isnan(replicated.mean("y")).tolist() == [y is None for y in Y]
    assert "one step" not in str(replicated)
    assert_close(post.predict({"N": 3}).mean("y"), [4 / 6] * 3, atol=0.03)


def test_a_prediction_keeps_the_fitted_mean_of_what_is_present():
    model = ppl.parse("""
data x[N], y[N]
centre = mean(x[i] for i in 1..N if not missing(x[i]))
b ~ Normal(1, 0.001)
for i in 1..N: y[i] ~ Normal(0 if missing(x[i]) else b * (x[i] - centre), 0.001)
""")
    post = model.infer({"x": [1, None, 3], "y": [-1, 0, 1]}, seed=1)
    assert_close(post.predict({"x": [None, 12]}).mean("y"), [0, 10], atol=0.01)


@pytest.mark.parametrize("text", [SKIPPING, "data y[N]\ny ~ Bernoulli(0.5 + 0.1 * missing(y))"])
def test_simulated_data_keep_the_blanks(text):
    model = ppl.parse(text)
    drawn = model.simulate({"y": Y}, seed=1).data_set()["y"]
    assert [y is None for y in drawn] == [y is None for y in Y]
    assert None not in model.simulate(set={"N": 4}, seed=1).data_set()["y"]


def test_filtering_passes_over_a_blank():
    filtered = ppl.parse(SKIPPING).filter({"y": Y}, query="p")
    assert_close(filtered.mean("p"), [2 / 3, 2 / 3, 3 / 4, 3 / 5, 3 / 5, 4 / 6])


def test_a_counterfactual_has_the_same_blanks():
    model = ppl.parse("""
data x[N]
gain ~ Normal(0, 1)
total = sum(gain * x[i] for i in 1..N if not missing(x[i]))
""")
    post = model.infer({"x": [1, None, 2]}, what_if={"gain": 2}, query="total", seed=1)
    assert_close(post.mean("total"), 6)


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("not missing(rt)", [1, 3, 4]),
        ("missing(key)", [3]),
        ("missing(rt) or rt > 0.5", [2, 3]),
        ("missing(rt) + missing(key) == 0", [1, 4]),
    ],
)
def test_where(condition, rows, tmp_path):
    path = tmp_path / "trials.csv"
    path.write_text("trial,rt,key\n1,0.3,left\n2,,right\n3,0.7,NA\n4,0.4,left\n")
    post = ppl.parse("data trial[N]\nkept = 1 * trial\nquery kept").infer(path, where=condition)
    assert post.mean("kept").tolist() == rows and not post.warnings


@pytest.mark.parametrize("option", ["do", "what_if"])
def test_a_covariate_that_is_set_is_no_longer_missing(option):
    text = "data x[2] = [1, NA]\ntotal = sum(-9 if missing(x[i]) else x[i] for i in 1..2)"
    fit = ppl.parse(text).infer(query="total", seed=1, **{option: {"x[2]": 3}})
    assert fit.mean("total") == 4
