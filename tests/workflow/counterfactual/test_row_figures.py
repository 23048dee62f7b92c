"""A figure of all the rows follows a what-if, or keeps its value, only where the user says so."""

import numpy as np
import pytest

import ppl

X, W = np.array([1.0, 2.0, 4.0, 9.0]), np.array([1.0, 0.0, 0.0, 1.0])
Y = np.array([0.5, 1.0, 2.5, 4.0])
NEW = np.array([5.0, 2.0, 4.0, 9.0])
DATA = {"x": X, "w": W, "y": Y, "g": [1, 1, 2, 2]}
HEAD = "data x[N], w[N], g[N], y[N]\nb ~ Normal(0, 3)\nquery b, y\n"
LINEAR = "\ny ~ Normal(b * u, 1)"
GROUP_MEAN = "mean(x[k] for k in 1..N if g[k] == j)"


def imagined(text, what_if):
    return ppl.parse(HEAD + text).infer(DATA, what_if=what_if, seed=1, draws=10)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ Normal(b * (x - mean(x)), 1)",
        "m = mean(x)\nu = x - m" + LINEAR,
        "def z(v) = v / sd(v)\nu = z(x)" + LINEAR,
        "u = x - x[1]" + LINEAR,
        "v = log(x)\nu = v - sum(v) / N" + LINEAR,
        "data u[N] = x - mean(x)" + LINEAR,
        f"for j in 1..2: m[j] = {GROUP_MEAN}\nu = x - m[g]" + LINEAR,
        "x ~ Normal(0, 9)\nu = x - mean(x)" + LINEAR,
        "w ~ Normal(x, 1)\nu = w - mean(w)" + LINEAR,
    ],
)
def test_a_figure_that_could_be_either_is_refused(text):
    with pytest.raises(ppl.UsageError, match="does not say whether"):
        imagined(text, {"x[1]": 5})
    assert np.allclose(imagined(text, {"x[1]": 1})["y"], Y)


@pytest.mark.parametrize(
    ("text", "also", "shift"),
    [
        ("data m = mean(x)\nu = x - m", {}, [4, 0, 0, 0]),
        ("data s = sd(x)\nu = x / s", {}, (NEW - X) / X.std(ddof=1)),
        (f"data m[2] = [{GROUP_MEAN} for j in 1..2]\nu = x - m[g]", {}, [4, 0, 0, 0]),
        ("m = mean(x)\nu = x - m", {"m": 4}, [4, 0, 0, 0]),
        ("m = mean(x)\nu = x - m", {"m": "recomputed"}, [3, -1, -1, -1]),
        ("u = x - mean(x)", {"u": "recomputed"}, [3, -1, -1, -1]),
        (f"for j in 1..2: m[j] = {GROUP_MEAN}\nu = m[g]", {"m": "recomputed"}, [2, 2, 0, 0]),
        ("data c = mean(x)\nm = max(x[1..2])\nu = x - c + m", {"m": "recomputed"}, [7, 3, 3, 3]),
        # Here the change reaches no figure that an outcome reads.
        ("u = x + w - mean(w)", {}, [4, 0, 0, 0]),
        ("u = cumsum(x)", {}, [4, 4, 4, 4]),
        ("for i in 1..N: u[i] = sum([x[i], w[i]])", {}, [4, 0, 0, 0]),
        ("u = x\ntotal = sum(x)", {}, [4, 0, 0, 0]),
    ],
)
def test_each_meaning_can_be_written(text, also, shift):
    result = imagined(text + LINEAR, {"x[1]": 5, **also})
    assert np.allclose(result["y"], Y + result["b"][..., None] * np.asarray(shift))


def test_the_plan_names_the_constant():
    result = imagined("data m = mean(x)\nu = x - m" + LINEAR, {"x": NEW})
    assert ("held", ("m",)) in [(step.step, step.variables) for step in result.plan]


def test_a_total_that_one_outcome_reads_is_a_mechanism():
    model = ppl.parse("data dose[3] = [1, 2, 3], y = 7\ny ~ Normal(sum(dose), 1)")
    assert np.allclose(model.infer(what_if={"dose[1]": 3}, seed=1)["y"], 9)


def test_recomputing_alone_is_no_question():
    with pytest.raises(ppl.UsageError, match="sets nothing"):
        imagined("u = x - mean(x)" + LINEAR, {"u": "recomputed"})
