"""What has a label is matched by label, whatever the order of its table's rows."""

import json

import numpy as np
import pandas as pd
import pytest
from fuzzing import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_tables import AGES, MEANS, NUMBERED, NUMERALS, PEOPLE, TRIALS, bound, saved
from numpy.testing import assert_allclose, assert_array_equal

import ppl
from ppl.data import gather
from ppl.errors import DataError


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("people", PEOPLE.values(), ids=PEOPLE)
def test_a_second_table_is_joined(people):
    found = bound(AGES, [pd.DataFrame(TRIALS), people()], "age")
    assert found == {"age[s1]": 21, "age[s10]": 30, "age[s2]": 22}


def test_the_trial_table_may_hold_a_value_for_each_label():
    trials = pd.DataFrame(TRIALS | {"age": [None, 30, 21, 22]})
    assert bound(AGES, trials, "age") == {"age[s1]": 21, "age[s10]": 30, "age[s2]": 22}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,age\ns1,21\ns2,22\n", "no value for `s10`"),
        ("id,age\ns1,21\ns2,22\nS10,30\n", "`S10` and `s10` differ"),
        ("id,age\ns1,21\ns2,22\ns10,30\ns2,23\n", r"(?s)two values for `s2`.*row 3.*row 5"),
        ("id,age\na,21\nb,22\nc,30\n", "no column of p.csv holds labels of Subject"),
        ("age\n21\n22\n30\n", "no column of p.csv holds labels of Subject"),
        ("id,mate,age\ns1,s2,21\ns2,s10,22\ns10,s1,30\n", "`id` and `mate`"),
        ("id,age\ns1,21\ns10,\ns2,22\n", r"age\[s10\]` is missing \(p.csv, row 3\)"),
    ],
)
def test_a_join_in_doubt_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        bound(AGES, [TRIALS, saved("p.csv", table)], "age")


def test_row_numbers_do_not_pass_for_numbered_subjects():
    people = saved("p.csv", '"","id","age"\n"1",2,22\n"2",1,21\n')
    found = bound(AGES, [{"subject": [1, 2], "y": [0, 0]}, people], "age")
    assert found == {"age[1]": 21, "age[2]": 22}


def test_a_table_with_no_key_follows_an_enum_line():
    model = "enum Site = {south, north}\ndata k[Site]\nx ~ Normal(k[north], 1)"
    assert bound(model, saved("k.csv", "k\n9\n1\n"), "k") == {"k[south]": 9, "k[north]": 1}
    with pytest.raises(DataError, match="`id` holds N, S"):
        bound(model, saved("k.csv", "id,k\nN,1\nS,9\n"), "k")


def test_a_header_in_another_case_is_not_dropped():
    files = [saved("a.csv", "y\n1\n2\n"), saved("b.csv", "Y\n5\n6\n")]
    with pytest.raises(DataError, match=r"b\.csv"):
        ppl.parse("data y[N]\ny ~ Normal(0, 1)").check(files)
    assert bound("data y[N], Y[N]\ny ~ Normal(Y, 1)", files, "Y") == {"Y[1]": 5, "Y[2]": 6}


def test_outcomes_with_no_label_are_not_lost_unseen():
    counts = {"k": pd.Series({"a": 1, "b": 2, "c": 3})}
    with pytest.raises(DataError, match="no label of S: c"):
        ppl.parse("enum S = {a, b}\ndata k[S]\nk ~ Poisson(1)").check(counts)
    model = ppl.parse("data s[N]: S, k[S]\nk ~ Poisson(size(s))")
    assert "leaves out c" in model.check(counts | {"s": ["a", "b"]})[0]


@pytest.mark.parametrize(
    "matrix",
    [
        lambda: {"k": pd.DataFrame([[1, 2], [3, 4]], ["b", "a"], ["b", "a"])},
        lambda: saved("k.csv", "from,k[b],k[a]\nb,1,2\na,3,4\n"),
        lambda: saved(
            "k.R", 'k <- matrix(c(1, 3, 2, 4), 2, dimnames = list(c("b", "a"), c("b", "a")))'
        ),
    ],
)
def test_both_axes_of_a_matrix_are_matched(matrix):
    found = bound("enum S = {a, b}\ndata k[S, S]\nx ~ Normal(k[a, b], 1)", matrix(), "k")
    assert found == {"k[a,a]": 4, "k[a,b]": 3, "k[b,a]": 2, "k[b,b]": 1}


def test_where_drops_labels_and_by_shares_them():
    data = [pd.DataFrame(TRIALS), PEOPLE["csv"]()]
    assert bound(AGES, data, "age", where="subject != s10") == {"age[s1]": 21, "age[s2]": 22}
    model = ppl.parse(AGES + "for s in Subject: m[s] ~ Normal(age[s], 1)")
    for source in (data, pd.DataFrame(TRIALS | {"age": [22, 30, 21, 22]})):
        fits = model.infer_each(source, by="subject", workers=1)
        assert_allclose(fits["s10"].mean("m"), [21, 30, 22])


@pytest.mark.parametrize("form", ["csv", "another name", "series", "R frame"])
def test_a_joined_table_chooses_trials(form):
    data = [pd.DataFrame(TRIALS), PEOPLE[form]()]
    assert list(bound(AGES, data, "y", where="age < 25").values()) == [1, 3, 4]
    assert list(bound(AGES, data, "y", where=["age > 21 and y > 1", "age < 30"]).values()) == [4]
    model = ppl.parse(AGES + "m ~ Normal(sum(y), 1)")
    fits = model.infer_each(data, by="age", workers=1)
    assert {age: fits[age].mean("m") for age in fits} == pytest.approx({"21": 3, "22": 5, "30": 2})


def test_a_table_that_supplies_no_input_chooses_by_label():
    data = [pd.DataFrame(NUMERALS), saved("p.csv", "id,arm\n5,a\n3,b\n2,b\n")]
    assert list(bound(MEANS, data, "y", where="arm == a").values()) == [30]


def test_a_new_subject_is_looked_up_in_the_fitted_table():
    people = saved("p.csv", "id,age\ns7,70\ns1,21\ns2,22\ns10,30\n")
    fit = ppl.parse(AGES + "z ~ Normal(0, 1)").infer([TRIALS, people], seed=1)
    new = pd.DataFrame({"subject": ["s7", "s2"]})
    for data in (new, [new, people]):
        assert_allclose(fit.predict(data).mean("y"), [70, 22], atol=0.2)


def test_values_are_not_taken_for_the_key():
    model = "data s[N]: S, rank[S], age[S], mate[S]: S\nx = sum(age[mate[s]] * rank[s])"
    people = saved("p.csv", "s,rank,mate,age\n2,1,1,22\n1,2,2,21\n")
    assert bound(model, [pd.DataFrame({"s": [1, 2, 1]}), people], "age") == {
        "age[1]": 21,
        "age[2]": 22,
    }
    sites = saved("k.csv", "site,k\nb,9\na,1\n")
    text = "data site[Site]: Site, k[Site]\nx = k[site[a]]"
    assert ppl.parse(text).infer(sites).mean("x") == 1


def test_a_value_need_be_constant_only_in_the_chosen_rows():
    trials = pd.DataFrame(TRIALS | {"age": [22, 30, 21, 23]})
    assert bound(AGES, trials, "age", where="y > 1")["age[s2]"] == 23


def test_where_spares_a_lookup_table_of_as_many_rows():
    trials = saved("t.csv", "subject,y\ns2,1\ns10,2\ns1,3\n")
    found = bound(AGES, [trials, PEOPLE["csv"]()], "age", where="y < 3")
    assert found == {"age[s10]": 30, "age[s2]": 22}


STUDY = ppl.parse("""
data subject[N]: Subject, item[N]: Item, y[N], age[Subject], arm[Subject]: Arm
b ~ Normal(0, 1)
for a in Arm: lift[a] ~ Normal(0, 2)
for s in Subject: u[s] ~ Normal(b * age[s] + lift[arm[s]], 1)
for k in Item: v[k] ~ Normal(0, 1)
y ~ Normal(u[subject] + v[item], 0.5)
""")
WORDS = st.from_regex(r"[a-c][a-c0-9]{0,2}", fullmatch=True)
NAMES = st.one_of(
    st.lists(kind, min_size=5, max_size=5, unique=True)
    for kind in (WORDS, st.integers(0, 6).map(str))
)
WRITERS = {
    "frame": lambda table, _: table,
    "csv": lambda table, name: table.to_csv(f"{name}.csv", index=False) or f"{name}.csv",
    "json": lambda table, name: table.to_json(f"{name}.json", orient="records") or f"{name}.json",
    "xlsx": lambda table, name: table.to_excel(f"{name}.xlsx", index=False) or f"{name}.xlsx",
}


def study(subjects, items, arms, trial_order, people_order, write, where, key):
    """The evidence, and every posterior mean in the order of the labels that were passed."""
    rng = np.random.default_rng(0)
    rows = [(subjects[k % 5], items[k % 3], round(rng.normal(), 2), k) for k in range(12)]
    trials = pd.DataFrame(rows, columns=["subject", "item", "y", "trial"])
    ages, sides = [0.5, 1.5, -1.5, 2.5, 0.25], [arms[k % 2] for k in range(5)]
    people = pd.DataFrame({"subject": subjects, "age": ages, "arm": sides})
    people = people.rename(columns={"subject": key})
    tables = {"trials": trials.iloc[trial_order], "people": people.iloc[people_order]}
    post = STUDY.infer([write(table, name) for name, table in tables.items()], where=where)
    names = [f"u[{x}]" for x in subjects[1:]] + [f"v[{x}]" for x in items[:3]]
    names += ["b", *(f"lift[{x}]" for x in arms[:2])]
    return [post.log_evidence, *map(post.mean, names)]


@settings(max_examples=EXAMPLES // 5, deadline=None, database=None)
@given(
    st.tuples(NAMES, NAMES, NAMES),
    st.permutations(range(12)),
    st.permutations(range(5)),
    st.sampled_from(list(WRITERS)),
    st.sampled_from([None, "trial % 5 != 0", "age != 0.5"]),
    st.sampled_from(["subject", "id"]),
)
def test_shuffling_and_renaming_change_nothing(labels, trials, people, form, where, key):
    plain = list("abcde")
    expected = study(plain, plain, plain, range(12), range(5), WRITERS["frame"], where, "subject")
    found = study(*labels, trials, people, WRITERS[form], where, key)
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ('"",id,age\n1,s3,30\n2,s1,10\n3,s2,20\n', "no column of p.csv holds labels"),
        ('"",id,age\n1,103,30\n2,101,10\n3,102,20\n', "no column of p.csv holds labels"),
        ("order,id,age\n1,3,30\n2,1,10\n3,4,40\n", "`order` in p.csv counts the rows"),
        ("id,who,age\n1,3,30\n2,1,10\n3,4,40\n", "`id` in p.csv counts the rows"),
    ],
)
def test_row_numbers_do_not_overrule_identifiers(people, message):
    with pytest.raises(DataError, match=message):
        bound(AGES, [NUMBERED, saved("p.csv", people)], "age")


def test_identifiers_may_count_the_rows():
    people = saved("p.csv", "id,name,age\n1,Cy,10\n2,Al,20\n3,Bo,30\n")
    assert list(bound(AGES, [NUMBERED, people], "age").values()) == [10, 20, 30]


def test_a_table_with_shuffled_codes_is_no_plain_list():
    text = "enum Dose = {low, high}\ndata cost[Dose]\nx ~ Normal(cost[low], 1)"
    with pytest.raises(DataError, match="`code` holds 1, 2"):
        bound(text, saved("p.csv", "code,cost\n2,20\n1,10\n"), "cost")


def test_means_grouped_by_two_columns_are_a_table():
    trials = pd.DataFrame({"s": list("bbaa"), "c": list("xyxx"), "y": [1, 2, 3, 5]})
    means = trials.groupby(["s", "c"]).mean()
    assert list(bound(MEANS, means, "y").values()) == [4, 1, 2]
    assert gather({"y": means["y"]}).find("y").shape == (3,)


def test_a_folder_is_stacked_in_counting_order(tmp_path):
    for day in (1, 2, 10):
        saved(f"day{day}.csv", f"y\n{day}\n")
    assert_array_equal(gather(tmp_path).find("y").numbers(), [1, 2, 10])


def test_a_list_of_series_is_matched_by_their_index():
    rows = [pd.Series({"b": 2, "a": 1}), pd.Series({"a": 3, "b": 4})]
    text = "enum C = {a, b}\ndata m[2, C]\nx ~ Normal(sum(m), 1)"
    assert list(bound(text, {"m": rows}, "m").values()) == [1, 2, 3, 4]


def test_a_key_may_give_declared_labels_by_number():
    text = "enum Dose = {low, high}\ndata dose[N]: Dose, cost[Dose]\nx ~ Normal(cost[dose], 1)"
    table = saved("t.csv", "dose,cost\n2,20\n1,10\n2,20\n")
    assert bound(text, table, "cost") == {"cost[low]": 10, "cost[high]": 20}


def test_row_numbers_that_sorting_left_do_not_pass_for_subjects_from_0():
    trials = {"subject": [0, 1, 2], "y": [1, 2, 3]}
    people = pd.DataFrame({"id": [2, 0, 1], "age": [30, 10, 20]}).sort_values("id")
    for ages in ({"age": people["age"]}, people[["age"]]):
        with pytest.raises(DataError, match="row numbers that sorting has left"):
            bound(AGES, [trials, ages], "age")
    named = pd.Series([30, 10, 20], [2, 0, 1]).rename_axis("Subject")
    for ages in (people, {"age": named}, people[["age"]].reset_index(drop=True)):
        assert list(bound(AGES, [trials, ages], "age").values()) == [10, 20, 30]


def test_a_joined_table_brings_only_the_labels_of_the_rows_in_use():
    text = "data arm[Subject]: Arm\n" + AGES + "for a in Arm: lift[a] ~ Normal(0, 1)\nn = size(Arm)"
    people = saved("p.csv", "id,age,arm\ns1,21,a\ns2,22,b\ns10,30,a\ns7,70,pilot\n")
    model, data = ppl.parse(text), [pd.DataFrame(TRIALS), people]
    assert model.infer(data, where="age != 22", query="n").mean("n") == 1
    assert model.infer(data, query="n").mean("n") == 2
    fit = ppl.parse(text.replace("(age[subject]", "(lift[arm[subject]] + age[subject]")).infer(data)
    new = fit.predict(pd.DataFrame({"subject": ["s7"]}), seed=1)
    assert_allclose([new.mean("y")[0], new["y"].std()], [70, 2**0.5], atol=0.2)


@pytest.mark.parametrize(
    ("key", "ids"),
    [
        ("id", ["P01", "P02", "P03", "P04"]),
        ("id", [1, 2, 3, 44]),
        ("id", [1, 2, 2, 4]),
        ("subject_id", [101, 102, 103, 104]),
        ("who", ["sub-01", "sub-02", "sub-03", "sub-04"]),
        ("who", [2, 1, 3, 44]),
        ("who", [1, 2, None, 4]),
    ],
)
def test_a_flawed_key_does_not_hand_the_join_to_another_column(key, ids):
    trials = pd.DataFrame({"subject": [1, 2, 3, 4], "y": 0})
    people = pd.DataFrame({key: ids, "test_order": [3, 4, 2, 1], "age": [20, 30, 40, 60]})
    with pytest.raises(DataError, match=f"`{key}` seems to name each Subject too"):
        bound(AGES, [trials, people], "age")
    named = people.rename(columns={"test_order": "Subject"})
    assert list(bound(AGES, [trials, named], "age").values()) == [60, 40, 20, 30]


def test_a_partner_is_not_taken_for_a_mistyped_subject():
    people = saved("p.csv", "who,partner,age\ns1,s2,21\ns2,s10,22\nS10,s1,30\n")
    with pytest.raises(DataError, match="`who` seems to name each Subject too"):
        bound(AGES, [TRIALS, people], "age")


def test_names_and_scores_are_no_rivals_of_a_key():
    people = saved(
        "p.csv", "who,name,code,score,age\n3,Cy,P03,1,30\n1,Al,P01,2,10\n2,Bo,P02,2,20\n"
    )
    assert list(bound(AGES, [NUMBERED, people], "age").values()) == [10, 20, 30]


@pytest.mark.parametrize(
    ("table", "cause"), [("id,age\n", "p.csv has no rows"), ("id,age\n,1\n,2\n", "`id` is empty")]
)
def test_a_table_with_nothing_to_join_says_why(table, cause):
    with pytest.raises(DataError, match=cause):
        bound(AGES, [TRIALS, saved("p.csv", table)], "age")


@pytest.mark.parametrize("form", ["csv", "another name"])
def test_two_tables_may_give_a_label_the_same_value(form):
    trials = pd.DataFrame(TRIALS | {"age": [22, 30, 21, 22]})
    assert list(bound(AGES, [trials, PEOPLE[form]()], "age").values()) == [21, 30, 22]
    assert list(bound(AGES, [trials, PEOPLE[form]()], "y", where="age < 25").values()) == [1, 3, 4]
    with pytest.raises(DataError, match="supplied twice"):
        bound(AGES, [trials.replace(30, 31), PEOPLE[form]()], "age")


def test_simulated_data_with_a_row_a_subject_read_back_as_written():
    design = pd.DataFrame({"subject": ["s1", "s2", "s10"], "age": [21, 22, 30]})
    written = ppl.parse(AGES).simulate(design, seed=1).data_set()
    assert bound(AGES, written, "age") == {"age[s1]": 21, "age[s10]": 30, "age[s2]": 22}


ROW_EACH = {"subject": ["s1", "s2", "s10"], "y": [1, 2, 3], "age": [21, 22, 30]}


@pytest.mark.parametrize("line", ["", "enum Subject = {s1, s10, s2}\n"])
@pytest.mark.parametrize("more", [{}, {"trial": [1, 2, 3]}, {"mate": ["s1", "s10", "s2"]}])
def test_lists_that_could_be_a_table_are_refused(line, more):
    data = ROW_EACH | more
    for source in (data, saved("d.json", json.dumps(data))):
        with pytest.raises(DataError, match="`subject` beside it has the labels of Subject"):
            bound(line + AGES, source, "age")


def test_such_lists_are_refused_wherever_they_are_read():
    doubt = "beside it has the labels of Subject in another order"
    with pytest.raises(DataError, match=doubt):
        bound("enum Subject = {s1, s10, s2}\n" + AGES, ROW_EACH, "age", where="y > 1")
    with pytest.raises(DataError, match=doubt):
        bound(AGES, None, "age", set=ROW_EACH)
    with pytest.raises(DataError, match=doubt):
        bound(AGES, ROW_EACH | {"subject": [3, 1, 2], "trial": [1, 2, 3]}, "age")
    wide = "data subject[N]: Subject, m[2, Subject]\nx ~ Normal(sum(m), 1)"
    with pytest.raises(DataError, match=doubt):
        bound(wide, ROW_EACH | {"m": [[1, 2, 3]] * 2}, "m")
    fit = ppl.parse(AGES + "b ~ Normal(0, 1)").infer(pd.DataFrame(ROW_EACH), seed=1)
    with pytest.raises(DataError, match=doubt):
        fit.predict({"subject": ["s9", "s8"], "age": [50, 40]})


def test_a_plain_list_that_can_be_no_column_goes_by_position():
    rows = {"subject": ROW_EACH["subject"], "y": [1, 2, 3]}
    for data in (
        ROW_EACH | {"Subject": ["s1", "s10", "s2"]},
        ROW_EACH | {"subject": ["s1", "s10", "s2"]},
        ROW_EACH | TRIALS,
        [rows, {"age": [21, 22, 30]}],
    ):
        assert bound(AGES, data, "age") == {"age[s1]": 21, "age[s10]": 22, "age[s2]": 30}


def test_data_with_a_row_a_subject_can_be_recovered():
    model = ppl.parse(AGES.replace("age[subject]", "b * age[subject]") + "b ~ Normal(0, 1)")
    truth = model.simulate(pd.DataFrame(ROW_EACH), seed=1)
    truth.save("fake.json")
    assert abs(model.infer("fake.json").mean("b") - truth["b"]) < 5 / np.hypot.reduce([21, 22, 30])
    assert model.recover(pd.DataFrame(ROW_EACH), datasets=3, seed=1, workers=1).count == 3


def test_a_list_of_rows_is_a_table():
    people = [{"id": "s1", "age": 21}, {"id": "s2", "age": 22}, {"id": "s10", "age": 30}]
    trials = pd.DataFrame(TRIALS).to_dict("records")
    assert list(bound(AGES, [trials, people], "age").values()) == [21, 30, 22]
    assert list(bound(MEANS, [{"s": 1, "y": 3}] * 2, "y")) == [
        "y[1]",
        "y[2]",
    ]
    with pytest.raises(DataError, match=r"(?s)named fields.*pandas Series"):
        bound(AGES, TRIALS | {"age": {"s1": 21}}, "age")
