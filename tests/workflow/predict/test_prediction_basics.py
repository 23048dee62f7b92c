"""Posterior prediction. Noise of 1e-6 shows exactly which draws were kept."""

import numpy as np
import pytest

import ppl

GROUPS = ppl.parse("""
data y[N], g[N]: G
for j in G: a[j] ~ Normal(0, 10)
for i in 1..N: y[i] ~ Normal(a[g[i]], 1)
for i in 1..N: centre[i] = a[g[i]]
query a, centre
""")


def close(a, b):
    return np.allclose(a, b, atol=1e-4)


def unrelated(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 6 / np.sqrt(a.size)


def test_groups_match_by_label_and_new_ones_are_drawn():
    fit = GROUPS.infer({"y": [5.0, -5.0], "g": ["m", "z"]}, seed=1)
    new = fit.predict({"g": ["z", "b"]})
    assert np.array_equal(new["centre[1]"], fit["a[z]"])
    assert unrelated(new["centre[2]"], fit["a[m]"])
    assert new.sd("y[2]") == pytest.approx(101**0.5, rel=6 / np.sqrt(8000))
    noise = new["y[1]"] - fit["a[z]"]
    assert noise.std() == pytest.approx(1, abs=6 / np.sqrt(8000)) and unrelated(noise, fit["a[z]"])
    assert np.array_equal(fit.predict({"g": ["z"]}, seed=2)["y"], fit.predict({"g": ["z"]}, 2)["y"])


@pytest.mark.parametrize(
    "latent",
    [
        "data y[N], x[N]\nfor i in 1..N: z[i] ~ Normal(m, 1)",
        "data y[N], x[N]\nz[1..N] ~ Normal(m, 1)",
        "data y[N], x[N]\nz ~ Normal(m + 0 * x, 1)",
        "data y, x\nn = size(x)\nfor i in 1..n: z[i] ~ Normal(m, 1)",
    ],
)
def test_row_latents_are_kept_only_for_the_same_rows(latent):
    model = ppl.parse(f"{latent}\nm ~ Normal(0, 0.000001)\ny ~ Normal(z + x, 0.000001)")
    fit = model.infer({"y": [3.0, 4.0], "x": [0, 0]}, seed=1, draws=500)
    assert close(fit.predict()["y"], [3, 4])
    new = fit.predict({"x": [10, 20]})["y"]
    assert new.mean((0, 1)) == pytest.approx([10, 20], abs=6 / np.sqrt(new.size / 2))
    assert fit.predict({"x": [1, 2, 3]})["y"].shape[2] == 3


def test_coefficients_are_kept_though_as_many_as_the_rows():
    model = ppl.parse(
        "data X[N, D], y[N]\nb[1..D] ~ Normal(0, 9)\ny ~ Normal(X @ b, 0.000001)\nquery b"
    )
    fit = model.infer({"X": np.eye(2), "y": [3.0, 4.0]}, seed=1)
    assert close(fit.predict({"X": [[1, 1], [2, 0]], "y": [0, 0]})["y"], [7, 6])


def test_supplied_causes_and_given_parameters_are_held():
    model = ppl.parse(
        "data x[N], y[N]\nx ~ Normal(0, 1)\nb ~ Normal(0, 9)\nc ~ Normal(0, 9)\n"
        "y ~ Normal(b * x + c, 0.000001)"
    )
    fit = model.infer({"x": [1.0], "y": [3.0]}, given={"c": 1}, seed=1)
    assert close(fit.predict({"x": [5, 6]})["y"], [11, 13])
    again = fit.predict()
    assert close(again["y"], 2 * again["x"] + 1) and again["x"].std() > 0.5


def test_a_series_is_continued():
    model = ppl.parse(
        "data y[T]\nd ~ Normal(0, 9)\ny[1] ~ Normal(0, 1)\n"
        "for t in 2..T: y[t] ~ Normal(y[t-1] + d, 0.000001)"
    )
    fit = model.infer({"y": [1.0, 3.0]}, seed=1)
    assert close(fit.predict({"y": [1, 3, None, None]})["y"][..., 1:], [3, 5, 7])


def test_a_function_of_data_is_predicted_on_its_own_scale():
    model = ppl.parse("data y[N]\nm ~ Normal(0, 9)\nfor i in 1..N: log(y[i]) ~ Normal(m, 0.000001)")
    assert close(model.infer({"y": [np.e]}, seed=1).predict({"N": 3})["log(y)"], [1, 1, 1])


def test_an_exact_result_answers_every_question_from_the_same_draws():
    fit = GROUPS.infer({"y": [5.0], "g": ["m"]}, seed=1)
    assert fit.mean("2 * a[m]") == pytest.approx(2 * fit["a[m]"].mean(), rel=1e-12)


def test_faults_and_warnings():
    fit = GROUPS.infer({"y": [5.0], "g": ["m"]}, seed=1)
    with pytest.raises(ppl.DataError, match="did you mean `g`"):
        fit.predict({"gg": ["m"]})
    with pytest.raises(ppl.DataError, match="no value was supplied for `g`"):
        fit.predict({"y": [1.0]})
    model = ppl.parse("data y[N]\nz[1..N] ~ Normal(0, 1)\ncondition z > 0\ny ~ Normal(z, 1)")
    fit = model.infer({"y": [1.0]}, seed=1)
    assert not fit.predict().warnings and "do not obey" in fit.predict({"N": 2}).warnings[0]


@pytest.mark.parametrize("inputs", ["x[N], y[N]", "z[N], x[N], y[N]", "x, z, y[N]"])
def test_a_column_that_is_never_read_still_counts_the_new_rows(inputs):
    model = ppl.parse(f"data {inputs}\nm ~ Normal(0, 1)\nfor i in 1..N: y[i] ~ Normal(m, 1e-6)")
    fit = model.infer({"x": [1, 2, 3], "y": [2, 2, 2], "z": [0, 0, 0]}, seed=1)
    new = fit.predict({"x": [1, 2], **({} if "x[N]" in inputs else {"N": 2})})
    assert new["y"].shape[2:] == (2,) and close(new["y"], 2)


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("log(y / c[g]) ~ Normal(b * x, noise)", "log(y / c)"),
        ("log(y / y[1]) ~ Normal(b * x, noise)", "log(y / y)"),
        ("for i in 1..N: log(y[i] / c[g[i]]) ~ Normal(b * x[i], noise)", "log(y / c)"),
        ("for i in 1..N: log(c[g[i]] / y[i]) ~ Normal(b * x[i], noise)", "log(c / y)"),
    ],
)
def test_a_function_of_several_arrays_is_predicted_for_each_row(statement, name):
    model = ppl.parse("data x[N], y[N], g[N], c[J], noise = 1\nb ~ Normal(0, 1)\n" + statement)
    fit = model.infer({"x": [1, 2], "y": [2, 3], "g": [1, 1], "c": [4]}, seed=1, draws=20)
    for new in ({}, {"x": [5, 6, 7], "g": [1, 1, 1]}):
        expected = fit["b"][..., None] * new.get("x", [1, 2])
        assert fit.predict({**new, "noise": 1e-12})[name] == pytest.approx(expected, abs=1e-6)
