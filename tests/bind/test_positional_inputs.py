"""Inputs that go by position, which the data's own identifiers must not contradict."""

import numpy as np
import pandas as pd
import pytest
from labelled_tables import AGES, NUMBERED, PEOPLE, TRIALS, bound, saved

import ppl
from ppl.errors import DataError


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_labels_do_not_pick_from_a_labelled_table_by_position():
    with pytest.raises(DataError, match=r"data age\[Subject\]"):
        bound(AGES.replace("age[Subject]", "age[J]"), [TRIALS, PEOPLE["another name"]()], "age")


def test_tables_that_share_a_size_must_be_in_one_order():
    files = [saved("x.csv", "id,x\na,1\nb,2\n"), saved("y.csv", "id,y\nb,2\na,1\n")]
    with pytest.raises(DataError, match="different orders"):
        ppl.parse("data x[N], y[N]\ny ~ Normal(x, 1)").check(files)


@pytest.mark.parametrize("ids", [["s2", "s10", "s1"], [3, 1, 2]])
def test_a_plain_list_must_not_contradict_the_labels_beside_it(ids):
    trials = {"subject": ids, "y": [1, 2, 3]}
    with pytest.raises(DataError, match="`id` beside it has the labels of Subject in another"):
        bound(AGES, [trials, {"id": ids, "age": [7, 8, 9]}], "age")
    for people in ({"id": sorted(ids), "age": [7, 8, 9]}, {"age": [7, 8, 9]}):
        assert list(bound(AGES, [trials, people], "age").values()) == [7, 8, 9]


def test_labels_in_another_order_are_caught_through_a_computed_variable():
    text = "data subject[N]: Subject, y[N], age[S]\nc = age - 20\ny ~ Normal(c[subject], 1)"
    with pytest.raises(DataError, match="labels its values in another order"):
        bound(text, [TRIALS, PEOPLE["another name"]()], "age")


@pytest.mark.parametrize("second", ["who,y\nb,2\na,1\nc,3\n", "id,y\nb,2\nc,3\nd,4\n"])
def test_rows_that_pair_up_must_have_their_identifiers_in_step(second):
    data = [saved("x.csv", "id,x\na,1\nb,2\nc,3\n"), saved("y.csv", second)]
    with pytest.raises(DataError, match="rows are in different orders"):
        bound("data x[N], y[N]\ny ~ Normal(x, 1)", data, "y")


def test_headers_and_an_index_that_share_a_size_must_be_in_step():
    text = "data X[N, K], b[K]\ny ~ Normal(sum(X @ b), 1)"
    design, weights = pd.DataFrame({"a": [1], "b": [2]}), pd.Series({"b": 5, "a": 7})
    with pytest.raises(DataError, match="share the size K"):
        bound(text, {"X": design, "b": weights}, "b")
    assert bound(text, {"X": design, "b": weights.sort_index()}, "b") == {"b[1]": 7, "b[2]": 5}


PICKS = {
    "directly": "y ~ Normal(age[subject], 1)",
    "through an unknown": "for s in 1..S: u[s] ~ Normal(age[s], 1)\ny ~ Normal(u[subject], 1)",
    "through a local": "for i in 1..N:\n    a = age[subject[i]]\n    y[i] ~ Normal(a, 1)",
}


@pytest.mark.parametrize("use", PICKS.values(), ids=PICKS)
def test_plain_numbers_do_not_pick_from_rows_that_are_numbered_otherwise(use):
    model = ppl.parse(f"data subject[N], y[N], age[S]\n{use}")
    people = pd.DataFrame({"id": [3, 1, 2], "age": [30, 10, 20], "rank": [2, 1, 3]})
    for table in (people, people.assign(row=[1, 2, 3]), {"age": people.set_index("id")["age"]}):
        with pytest.raises(DataError, match="`subject` picks from `age` by position"):
            model.check([NUMBERED, table])
    assert not model.check([NUMBERED, people.iloc[[1, 2, 0]].assign(rank=[3, 1, 2])])


@pytest.mark.parametrize(
    ("subjects", "ids"),
    [
        ("abcd", "dcba"),
        ("aabb", "dcba"),
        ([1, 2, 3, 4], [4, 3, 2, 1]),
        ([7, 7, 8, 8], [9, 8, 7, 6]),
    ],
)
def test_a_table_of_subjects_does_not_choose_trials_by_position(subjects, ids):
    trials = pd.DataFrame({"subject": list(subjects), "y": [0.5, 1.5, 2.5, 3.5]})
    people = pd.DataFrame({"id": list(ids), "age": [20.5, 20.5, 60.5, 60.5]})
    model = "data y[N]\ny ~ Normal(0, 1)"
    with pytest.raises(DataError, match="match them by label"):
        bound(model, [trials, people], "y", where="age > 40")
    joined = bound("data subject[N]: S\n" + model, [trials, people], "y", where="age > 40")
    ages = dict(zip(people["id"], people["age"]))
    assert list(joined.values()) == list(trials["y"][trials["subject"].map(ages) > 40])
    for flags in (people[["age"]], people.assign(id=list(subjects))):
        assert list(bound(model, [trials, flags], "y", where="age > 40").values()) == [2.5, 3.5]


PAIRED = "data x[N], y[N]\ny ~ Normal(x, 1)"


@pytest.mark.parametrize("where", [None, "x > 1"])
def test_a_shuffled_series_does_not_pair_with_one_in_its_first_order(where):
    x = pd.Series([3.0, 1.0, 2.0, 4.0])
    with pytest.raises(DataError, match="reset_index"):
        bound(PAIRED, {"x": x, "y": x.sort_values()}, "y", where=where)
    for y in (list(x), x, x.set_axis([2, 5, 7, 8])):
        assert bound(PAIRED, {"x": x, "y": y}, "y", where=where)["y[1]"] == 3


@pytest.mark.parametrize("ids", [["a", "b", "c"], [11, 12, 13]])
def test_identifiers_in_step_excuse_an_index_that_is_not(ids):
    first = pd.DataFrame({"id": ids, "x": [0.5, 1.5, 2.5]})
    second = pd.DataFrame({"who": ids[::-1], "y": [3.5, 2.5, 1.5]})
    assert bound(PAIRED, [first, second.sort_values("who")], "y")["y[1]"] == 1.5
    with pytest.raises(DataError, match="different orders"):
        bound(PAIRED, [first, second], "y")


@pytest.mark.parametrize("names", [["c", "s"], [None, None], ["cond", "who"]])
def test_swapped_levels_of_an_index_are_compared_level_by_level(names):
    trials = pd.DataFrame({"s": list("aabb"), "c": list("xyxy"), "v": [1, 2, 3, 4]})
    x = trials.groupby(["s", "c"])["v"].mean()
    swapped = x.swaplevel().rename_axis(names)
    assert list(bound(PAIRED, {"x": x, "y": swapped}, "y").values()) == [1, 2, 3, 4]
    with pytest.raises(DataError, match="different orders"):
        bound(PAIRED, {"x": x, "y": swapped.sort_index()}, "y")


@pytest.mark.parametrize("lowest", [0, 1])
def test_counts_of_whole_numbers_go_by_those_numbers(lowest):
    answers = pd.Series([0, 1, 1, 1, 2, 2]) + lowest
    counts, model = answers.value_counts(), "p ~ Dirichlet([1, 1, 1])\nk ~ Multinomial(6, p)"
    with pytest.raises(DataError, match="sort_index"):
        bound("data k[K]\n" + model, {"k": counts}, "k")
    for line, k in (("data k[K]", counts.sort_index()), ("data a[N]: A, k[A]", counts)):
        assert list(bound(f"{line}\n{model}", {"k": k, "a": answers}, "k").values()) == [1, 3, 2]


@pytest.mark.parametrize("labels", [["a", "b"], [1, 2]])
def test_a_square_matrix_has_its_rows_and_columns_in_one_order(labels):
    text, d = "data d[K, K]\nx ~ Normal(sum(d), 1)", pd.DataFrame([[0, 5], [6, 0]], labels, labels)
    assert list(bound(text, {"d": d}, "d").values()) == [0, 5, 6, 0]
    with pytest.raises(DataError, match="two axes of `d`"):
        bound(text, {"d": d[labels[::-1]]}, "d")


def test_matlab_arrays_that_may_be_columns_do_not_go_by_position():
    from scipy.io import savemat

    subjects = np.array(["s1", "s2", "s10"], object)
    savemat("d.mat", {"subject": subjects, "y": [1, 2, 3], "age": [21, 22, 30]})
    with pytest.raises(DataError, match="`subject` beside it has the labels of Subject in another"):
        bound(AGES, "d.mat", "age")
    savemat("d.mat", {"subject": subjects[[0, 2, 1]], "y": [1, 2, 3], "age": [21, 30, 22]})
    assert list(bound(AGES, "d.mat", "age").values()) == [21, 30, 22]
