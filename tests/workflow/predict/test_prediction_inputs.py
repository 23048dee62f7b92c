"""How new inputs meet the fitted ones: named columns, replaced tables, and what is missing."""

import json

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli import main

QUIET = {"noise": 1e-12}
REGRESSION = ppl.parse("""
data X[N, K], y[N], w[K] = 1, noise = 1
b[1..K] ~ Normal(0, 100)
y ~ Normal(X @ (b * w), noise)
""")
AGES = """
data subject[N]: Subject, x[N], y[N], age[Subject], noise = 1
c ~ Normal(0, 1)
y ~ Normal(c * age[subject] + x, noise)
"""
ONE_ROW_EACH = pd.DataFrame(
    {"subject": ["s1", "s2", "s10"], "age": [20, 30, 60], "x": [100, 0, 0], "y": [102, 3, 6]}
)


def frame(**columns):
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def regression():
    return REGRESSION.infer({"X": frame(a=[1, 0], b=[0, 1]), "y": [1, 50]}, seed=1, draws=20)


@pytest.fixture(scope="module")
def ages():
    return ppl.parse(AGES).infer(ONE_ROW_EACH, seed=1, draws=20)


@pytest.mark.parametrize(
    "new",
    [
        {"X": frame(b=[3], a=[2])},
        {"X": frame(a=[2], b=[3])},
        {"X": frame(c=[0], b=[3], a=[2])},
        {"X": [[2, 3]]},
        pd.DataFrame({"X[b]": [3], "X[a]": [2]}),
        pd.DataFrame({"X[2]": [3], "X[1]": [2]}),
    ],
)
def test_named_columns_meet_the_coefficients_that_were_fitted_to_them(regression, new):
    predicted = regression.predict([new, QUIET])["y"][..., 0]
    assert np.allclose(predicted, regression["b"] @ [2, 3])


@pytest.mark.parametrize(
    "new",
    [
        {"X": frame(a=[2], c=[3])},
        {"X": frame(b=[3])},
        {"X": frame(b=[3], a=[2]), "w": [1, 2]},  # which order would `w` follow?
    ],
)
def test_columns_that_cannot_be_matched_by_name_are_refused(regression, new):
    with pytest.raises(ppl.DataError, match="does not have the columns of the fitted one"):
        regression.predict(new)


def test_a_named_vector_meets_its_parameters_by_name():
    model = ppl.parse("data w[K], y, noise = 1\nb[1..K] ~ Normal(0, 1)\ny ~ Normal(w @ b, noise)")
    fit = model.infer({"w": pd.Series({"a": 1, "b": 2}), "y": 3}, seed=1, draws=20)
    new = fit.predict({"w": pd.Series({"b": 5, "a": 7}), **QUIET})
    assert np.allclose(new["y"], fit["b"] @ [7, 5])


@pytest.mark.parametrize("slope", ["b[1]", "b[t]"])
def test_an_outcomes_columns_may_be_renamed_unless_they_have_parameters(slope):
    size = "1" if slope == "b[1]" else "T"
    model = ppl.parse(f"""
data x[S, T], y[S, T], noise = 1
b[1..{size}] ~ Normal(0, 1)
for s in 1..S:
    for t in 1..T: y[s, t] ~ Normal({slope} * x[s, t], noise)
""")
    fit = model.infer({"x": frame(mon=[1], tue=[2]), "y": [[1, 2]]}, seed=1, draws=20)
    new = {"x": frame(tue=[3], mon=[4]), **QUIET}
    if slope == "b[1]":
        assert np.allclose(fit.predict(new)["y"][..., 0, :], fit["b"] * [3, 4])
    else:
        with pytest.raises(ppl.DataError, match="the fit had mon, tue"):
            fit.predict(new)


def test_a_table_with_one_row_for_each_label_is_replaced_like_any_other(ages):
    new = ages.predict([frame(subject=["s2"], x=[0]), QUIET])
    assert np.allclose(new["y"][..., 0], 30 * ages["c"])
    with pytest.raises(ppl.DataError, match="no value was supplied for `x`") as caught:
        ages.predict(frame(subject=["s10", "s2", "s1"]))
    assert caught.value.hint.startswith("add `x` to the new data")


@pytest.mark.parametrize("people", [[], [frame(id=["s2"], age=[31])]])
def test_a_new_label_with_no_value_points_to_the_new_data(ages, people):
    with pytest.raises(ppl.DataError, match="no value for `new`") as caught:
        ages.predict([frame(subject=["new", "s2"], x=[0, 0]), *people])
    assert caught.value.hint.startswith("give `age` for `new` in the new data")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.ppl").write_text(AGES.replace("noise = 1", "noise = 0.001"))
    ONE_ROW_EACH.to_csv("fit.csv", index=False)

    def run(*options):
        with pytest.raises(SystemExit):
            main(["run", "m.ppl", "--seed", "1", "--json", *options])
        return capsys.readouterr()

    return run


def mean_of_first(output):
    return json.loads(output.out)["variables"]["y[1]"]["mean"]


def test_every_file_of_predict_is_used(run):
    frame(id=["s1"], age=[80]).to_csv("older.csv", index=False)
    frame(subject=["s1"], x=[0]).to_csv("rows.csv", index=False)
    output = run("--data", "fit.csv", "--predict", "older.csv", "--predict", "rows.csv")
    assert mean_of_first(output) == pytest.approx(8, abs=0.001)


def test_the_new_rows_may_be_another_sheet_of_the_fitted_workbook(run):
    with pd.ExcelWriter("book.xlsx") as book:
        ONE_ROW_EACH.to_excel(book, sheet_name="fit", index=False)
        frame(subject=["s2"], x=[1]).to_excel(book, sheet_name="new", index=False)
    options = ("--data", "book.xlsx", "--sheet", "fit", "--predict", "book.xlsx")
    assert "use --predict-sheet" in run(*options).err
    assert mean_of_first(run(*options, "--predict-sheet", "new")) == pytest.approx(4, abs=0.001)


def test_an_unknown_sheet_is_blamed_on_the_workbook_of_the_new_rows(run):
    frame(subject=["s2"], x=[1]).to_excel("new.xlsx", sheet_name="later", index=False)
    options = ("--data", "fit.csv", "--predict-sheet", "latter", "--predict")
    message = run(*options, "new.xlsx").err
    assert "no sheet `latter` in new.xlsx" in message and "did you mean `later`" in message
    message = run(*options, "fit.csv").err
    assert "only .xlsx files have sheets" in message and "--data" not in message
