"""What a program may do with labels, so that no answer depends on how they sort."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from labelled_tables import MEANS, NUMERALS, bound, saved
from numpy.testing import assert_allclose, assert_array_equal

import ppl
from ppl.data import Labels, gather
from ppl.errors import DataError, Error, ModelError

TREND = "data dose[N]: Dose, y[N]\nb ~ Normal(0, 1e6)\ny ~ Normal(b * (dose - 2), 1)\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


LEVELS = ["low", "mid", "high", "huge"]
FACTORS = {
    "pandas": lambda: {"dose": pd.Categorical(["high", "low"], LEVELS)},
    "polars": lambda: {"dose": pl.Series(["high", "low"], dtype=pl.Enum(LEVELS))},
    "R": lambda: saved(
        "d.R",
        'dose <- structure(c(3L, 1L), levels = c("low", "mid", "high", "huge"), class = "factor")',
    ),
}


@pytest.mark.parametrize("factor", FACTORS.values(), ids=FACTORS)
def test_declared_levels_keep_their_order(factor):
    data = [factor(), {"y": [2, -2]}]
    assert pickle.loads(pickle.dumps(gather(data))).find("dose").labels()[1] == tuple(LEVELS)
    assert ppl.parse(TREND).infer(data).mean("b") == pytest.approx(2)
    assert bound(TREND, data, "dose", where="dose > mid") == {"dose[1]": 3}
    bugs = ppl.load(saved("m.bug", "model { x ~ dnorm(dose[1], 1) }"))
    assert bugs.infer(factor()).mean("x") == pytest.approx(3)


def test_levels_survive_simulation():
    text = "data dose[N]: Dose, w[Dose], y[N]\nfor d in Dose: m[d] ~ Normal(w[d], 1e-3)\n"
    model = ppl.parse(text + "y ~ Normal(m[dose], 1)")
    design = {"dose": pd.Categorical(LEVELS, LEVELS), "w": [1, 2, 3, 4]}
    again = model.infer(model.simulate(design, seed=1).data_set())
    assert again.mean("m[high]") == pytest.approx(3, abs=0.01)
    recovery = model.recover(design, datasets=2, seed=1, workers=1)
    assert_allclose(recovery.truth["m[high]"], recovery.estimate["m[high]"], atol=0.02)


def test_which_labels_have_an_order():
    assert not Labels.found(["low", "high"], "").ordered
    assert not Labels.levels(["high", "Low"], False, "").ordered
    assert Labels.found(["2024-10-01", "2024-09-01"], "").ordered
    years = Labels.found(["2020", "999"], "")
    assert years == ("999", "2020")
    assert years.plus(["2021"]).ordered
    assert not years.plus(["2019"]).ordered


@pytest.mark.parametrize(
    "line",
    [
        "x ~ Normal(sum(dose - 2), 1)",
        "x ~ Normal(dose[1], 1)",
        "x ~ Normal(mean(dose), 1)",
        "x ~ Normal(dose[1] < dose[2], 1)",
        "dose ~ Binomial(3, 0.5)",
        "for d in Dose: x[d] ~ Normal(-d, 1)",
        "for i in 1..N:\n    d = dose[i]\n    x[i] ~ Normal(2 * d, 1)",
        "def twice(d) = 2 * d\nx ~ Normal(twice(dose[1]), 1)",
        "first = dose[1]\nx ~ Normal(sum(first + i for i in 1..2), 1)",
        "model inner():\n    d: Dose ~ Categorical([0.5, 0.5])\nx = expect(d + 1 in inner())",
    ],
)
def test_text_has_no_order(line):
    text, data = f"data dose[N]: Dose\n{line}", {"dose": ["low", "high"]}
    with pytest.raises(ModelError, match=r"(?s)needs an order.*enum Dose = \{high, low\}"):
        ppl.parse(text).check(data)
    ppl.parse(f"enum Dose = {{low, high}}\n{text}").check(data)


def test_where_needs_an_order_too():
    data = {"dose": ["low", "high", "mid"], "y": [1, 2, 3]}
    with pytest.raises(Error, match="needs an order"):
        bound(TREND, data, "y", where="dose > low")
    found = bound("enum Dose = {low, mid, high}\n" + TREND, data, "y", where="dose < high")
    assert list(found.values()) == [1, 3]
    days = {"day": ["2024-01-09", "2024-01-20"], "y": [1, 2]}
    assert bound("data y[N]\ny ~ Normal(0, 1)", days, "y", where='day > "2024-01-10"') == {
        "y[1]": 2
    }


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("x = m[2]", '"2"'),
        ("x = sum(m[[2, 3]])", '"2"'),
        ("x = sum(s == 3)", '"3"'),
        ("x = sum(s - 2)", '== "2"'),
        ("x = 1 if s[1] else 0", "=="),
        ("observe m[5] = 1", '"5"'),
        ("z: S ~ Categorical([0.2, 0.3, 0.5])\nobserve z = 3", '"3"'),
        ("query m[2]", '"2"'),
    ],
)
def test_a_bare_number_beside_numerals_is_refused(line, hint):
    with pytest.raises(ModelError) as caught:
        ppl.parse(MEANS + line).check(NUMERALS)
    assert hint in caught.value.hint


def test_numerals_that_count_are_their_numbers():
    post = ppl.parse(MEANS + "x = m[2] + sum(s == 3)").infer(NUMERALS | {"s": [1, 2, 3]})
    assert post.mean("x") == pytest.approx(21)


def test_a_model_quotes_numerals_and_may_step_along_them():
    text = 'for k in S: step[k] = m[k] - m[k - 1] if k > "2" else 0\nx = step["5"] + m["2"]'
    assert ppl.parse(MEANS + text).infer(NUMERALS).mean("x") == pytest.approx(20)


def test_in_options_and_questions_a_numeral_is_the_label():
    model = ppl.parse(MEANS + "z: S ~ Categorical([0.2, 0.3, 0.5])\nx = m[z]")
    post = model.infer(NUMERALS, seed=1)
    assert post.mean("m[2] + 0") == pytest.approx(10, abs=0.1)
    assert post.prob("z == 3") == pytest.approx(0.3, abs=0.03)
    assert model.infer(NUMERALS, query="m[3]").mean("m[3]") == pytest.approx(20, abs=0.1)
    for options in ({"given": {"z": 3}}, {"condition": "z == 3"}):
        assert model.infer(NUMERALS, do={"m[3]": 7}, query="x", **options).mean(
            "x"
        ) == pytest.approx(7)
    for options in ({"query": "m[1]"}, {"given": {"z": 1}}):
        with pytest.raises(ModelError, match="1 is not a label of S"):
            model.infer(NUMERALS, **options)


def test_a_label_is_read_by_the_enum_beside_it():
    text = 'data a[N]: A, b[N]: B\nfor k in B: w[k] = k == y\nx = sum(a == "y") + 10 * w[y]'
    assert ppl.parse(text).infer({"a": ["y", "z"], "b": ["v", "y"]}).mean("x") == 11
    truths = ppl.parse("data g[N]: G\nx = sum(g == true)")
    assert truths.infer({"g": ["yes", "no", "yes"]}).mean("x") == 2


@pytest.mark.parametrize("line", ["x = sum(a == b)", "for k in A: w[k] = 1\nx = sum(w[b])"])
def test_two_enums_do_not_meet_by_number(line):
    with pytest.raises(ModelError, match="one enum"):
        ppl.parse(f"data a[N]: A, b[N]: B\n{line}").check({"a": ["y", "z"], "b": ["x", "y"]})


def test_labels_that_look_alike():
    with pytest.raises(DataError, match=r"`Old` \(t.csv, row 3\), `old` \(t.csv, row 2\)"):
        ppl.parse(MEANS).check(saved("t.csv", "s,y\nold,1\nOld,2\n"))
    assert not ppl.parse("enum S = {old, Old}\n" + MEANS).infer("t.csv").warnings
    with pytest.raises(DataError, match=r"`old` \(t.csv, row 2\), `old.` \(t.csv, row 3\)"):
        ppl.parse(MEANS).check(saved("t.csv", "s,y\nold,1\nold.,2\n"))
    assert not ppl.parse('enum S = {old, "old."}\n' + MEANS).infer("t.csv").warnings


def test_missing_words_and_defaults():
    text, data = "data h[N]: H\nh ~ Categorical([0.5, 0.5])", {"h": ["null", "alt", "."]}
    found = bound("enum H = {null, alt}\n" + text, data, "h")
    assert_array_equal(list(found.values()), [1, 2, np.nan])
    coin = ppl.parse("data y[3] = [1, 1, NA]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)")
    assert coin.infer().mean("p") == pytest.approx(0.75)


def test_a_frame_given_as_a_matrix_keeps_its_levels():
    answers = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    text = "data m[N, K]: Answer\nx ~ Normal(sum(m), 1)"
    values = bound(text, {"m": pd.DataFrame({"q1": answers, "q2": answers})}, "m")
    assert list(values.values()) == [1, 1, 2, 2]


@pytest.mark.parametrize("doses", [[0, 10, 50], ["2024-01-01", "2024-01-02", "2024-03-01"]])
@pytest.mark.parametrize(
    "line",
    [
        "b ~ Normal(0, 1)\nx = b * dose",
        "x ~ Normal(dose, 1)",
        "x = log(dose)",
        "x = dose[1] - dose[2]",
        "dose ~ Poisson(3)",
        "model inner(d):\n    m ~ Normal(d, 1)\nx = expect(m in inner(dose[1]))",
    ],
)
def test_labels_with_values_do_not_compute_as_their_positions(line, doses):
    model = ppl.parse(f"data dose[N]: Dose\n{line}")
    with pytest.raises(ModelError, match="their positions, not their values"):
        model.check({"dose": doses})
    model.check({"dose": [1, 2, 3]})


def test_the_positions_of_numerals_can_be_asked_for():
    text = """data dose[N]: Dose, back = 1
for d in Dose: w[d] = 10 * (1..size(Dose))[d]
x = w[dose[1]] + w[dose[1] - back] + sum(dose > "0")"""
    assert ppl.parse(text).infer({"dose": [50, 0, 10]}, query="x").mean("x") == 52


@pytest.mark.parametrize(
    ("body", "question"),
    [
        ("m ~ Normal(2 * d, 1)", "expect(m in inner(dose[1]))"),
        ("e = d\n    m ~ Normal(e, 1)", "expect(m in inner(d=dose[1]))"),
        ("m ~ Normal(0, 1)", "expect(m + d in inner(dose[1]))"),
        ("m ~ Normal(expect(v in core(d)), 1)", "expect(m in inner(dose[1]))"),
        ("m ~ Normal(d, 1)\n    o ~ Normal(m, 1)", "expect(m in inner(0) given o = dose[1])"),
    ],
)
def test_labels_keep_their_rules_in_an_inner_model(body, question):
    text = "data dose[N]: Dose\nmodel core(c):\n    v ~ Normal(c, 1)\n"
    text += f"model inner(d):\n    {body}\nx = {question}"
    with pytest.raises(ModelError, match="needs an order"):
        ppl.parse(text).check({"dose": ["low", "high"]})
    ppl.parse("enum Dose = {low, high}\n" + text).check({"dose": ["low", "high"]})


def test_a_new_numeral_among_the_fitted_ones_is_explained():
    model = ppl.parse('data dose[N]: Dose, y[N]\nb ~ Normal(0, 1)\ny ~ Normal(b * (dose > "2"), 1)')
    fit = model.infer({"dose": [2, 4, 6], "y": [0, 1, 1]})
    with pytest.raises(ModelError, match=r'(?s)order of their values.*\{"2", "3", "4", "6"\}'):
        fit.predict({"dose": [3]})
