"""Prediction with labelled groups and a joined table. With no noise it is exact in the draws."""

import numpy as np
import pandas as pd
import pytest

import ppl

QUIET = {"noise": 1e-12}
MODEL = ppl.parse("""
data subject[N]: Subject, y[N], age[Subject], size_[Subject], noise = 1
b ~ Normal(0, 1)
y ~ Normal(b * (age[subject] - mean(age) + size_[subject]), noise)
""")
TRIALS = pd.DataFrame({"subject": ["s2", "s10", "s1", "s2"], "y": [3.0, 6, 2, 3]})
PEOPLE = pd.DataFrame(
    {"id": ["s2", "s7", "s1", "s10"], "age": [30, 70, 20, 40], "size_": [2, 7, 1, 10]}
)


def fitted(*tables):
    return MODEL.infer(list(tables or (TRIALS, PEOPLE)), seed=1, draws=20)


def predictor(fit, *parts):
    found = fit.predict([*parts, QUIET])["y"] / fit["b"][..., None]
    assert np.allclose(found, found[0, 0], atol=1e-6)
    return found[0, 0].round(5).tolist()


def rows(*subjects):
    return pd.DataFrame({"subject": subjects})


def test_the_fitted_table_serves_new_rows_and_new_labels():
    assert predictor(fitted(), rows("s10", "s7", "s1")) == [20, 47, -9]


@pytest.mark.parametrize("key", ["id", "Subject", "subject"])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_new_table_is_matched_by_label(order, key):
    people = pd.DataFrame({key: ["s0", "s2", "s5"], "age": [50, 31, 0], "size_": [5, 2, 0]})
    assert predictor(fitted(), rows("s2", "s0", "s1"), people.iloc[order]) == [3, 25, -9]


def test_a_new_table_alone_applies_to_the_fitted_rows():
    swapped = PEOPLE.assign(id=["s1", "s7", "s2", "s10"])
    assert predictor(fitted(), swapped) == [-9, 20, 2, -9]


def test_the_new_rows_may_carry_their_groups_values():
    new = rows("s0", "s2", "s0").assign(age=[50, 31, 50], size_=[5, 2, 5])
    assert predictor(fitted(), new) == [25, 3, 25]


def test_a_fitted_plain_list_keeps_its_labels():
    fit = fitted(TRIALS, {"age": [20, 40, 30], "size_": [1, 10, 2]})
    assert predictor(fit, rows("s2", "s10").assign(age=[31, 41])) == [3, 21]
    with pytest.raises(ppl.DataError, match=r"`size_`.* no value for `s0`"):
        fit.predict(rows("s2", "s10", "s0").assign(age=[1, 2, 3]))


def test_a_label_with_no_row_in_either_table_is_refused():
    with pytest.raises(ppl.DataError, match="no value for `s9`"):
        fitted().predict([rows("s9"), PEOPLE.iloc[:2]])


def test_a_plain_list_with_two_possible_orders_is_refused():
    with pytest.raises(ppl.DataError, match="either of two orders"):
        fitted().predict([rows("s0", "s1", "s10", "s2"), {"age": [1, 2, 3, 4]}])


def test_fitted_labels_keep_their_places():
    model = ppl.parse("""
data year[N]: Year, price[Year], y[N], noise = 1
b ~ Normal(0, 1)
y ~ Normal(b * cumsum(price)[year], noise)
""")
    fit = model.infer({"year": [2001, 2002], "price": [5, 7], "y": [0, 1]}, seed=1, draws=20)
    assert predictor(fit, pd.DataFrame({"year": [2003, 2002], "price": [11, 7]})) == [23, 12]


def test_a_groups_effect_is_held_unless_its_covariate_changes():
    model = ppl.parse("""
data subject[N]: Subject, y[N], age[Subject], noise = 1
b ~ Normal(0, 1)
for s in Subject: a[s] ~ Normal(b * age[s], 1)
y ~ Normal(a[subject], noise)
""")
    fit = model.infer([TRIALS, PEOPLE], seed=1, draws=500)
    new = fit.predict([rows("s7", "s2"), PEOPLE[::-1], QUIET])
    assert np.allclose(new["y[2]"], fit["a[s2]"])
    error = new["y[1]"] - 70 * fit["b"]
    assert error.std() == pytest.approx(1, abs=5 / np.sqrt(2 * error.size))
    with pytest.raises(ppl.UsageError, match=r"`age` changes the distribution of `a\[s2\]`"):
        fit.predict(rows("s2").assign(age=31))


def test_a_groups_label_may_pick_from_a_third_table():
    model = ppl.parse("""
data subject[N]: Subject, y[N], site[Subject]: Site, height[Site], noise = 1
b ~ Normal(0, 1)
y ~ Normal(b * height[site[subject]], noise)
""")
    sites = pd.DataFrame({"place": ["up", "down", "far"], "height": [9, 1, 5]})
    people = pd.DataFrame({"id": ["s1", "s10", "s2"], "site": ["up", "down", "up"]})
    fit = model.infer([TRIALS, people, sites], seed=1, draws=20)
    others = pd.DataFrame({"id": ["s0", "s2"], "site": ["far", "down"]})
    assert predictor(fit, rows("s2", "s1", "s0"), others) == [1, 9, 5]


def test_outcomes_with_a_row_for_each_label_are_predicted_for_the_new_labels():
    model = ppl.parse("""
data id[N]: Id, x[Id], w[Id], y[Id], noise = 1
b ~ Normal(0, 1)
y ~ Normal(b * (x + w), noise)
""")
    table = pd.DataFrame({"id": ["c", "a", "b"], "x": [3, 1, 2], "y": [3, 1, 2]})
    fit = model.infer([table, {"w": [10, 20, 30]}], seed=1, draws=20)
    assert predictor(fit, pd.DataFrame({"id": ["c", "b"], "x": [5, 4]})) == [24, 35]
    assert predictor(fit, pd.DataFrame({"id": ["d"], "x": [5], "w": [1]})) == [6]
    assert not fit.predict(pd.DataFrame({"id": ["c"], "x": [5]})).warnings


def test_rows_that_an_enum_lists_keep_their_reductions():
    model = ppl.parse("""
enum Site = {up, down, far}
data x[Site], y[Site], noise = 1
b ~ Normal(0, 1)
y ~ Normal(b * (x - mean(x)), noise)
""")
    fit = model.infer({"x": [1, 2, 3], "y": [-1, 0, 1]}, seed=1, draws=20)
    assert predictor(fit, {"x": [12, 4, 3]}) == [10, 2, 1]


def test_the_new_values_of_an_outcome_add_no_category():
    model = ppl.parse("""
data x[N], y[N]: C
for c in C: b[c] ~ Normal(0, 1)
for i in 1..N: y[i] ~ Categorical(softmax(b * x[i]))
""")
    fit = model.infer({"x": [1, 2, 3], "y": ["p", "q", "q"]}, seed=1, draws=20)
    alone = fit.predict({"x": [1, 2]})["y"]
    assert np.array_equal(fit.predict({"x": [1, 2], "y": ["q", "q"]})["y"], alone)
    with pytest.raises(ppl.DataError, match="`r` in `y` is not a label of C"):
        fit.predict({"x": [1, 2], "y": ["q", "r"]})
