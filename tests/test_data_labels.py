"""What has a label is matched by label, and no answer depends on how labels sort."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ppl
from ppl.data import Labels, gather
from ppl.errors import DataError, Error, ModelError

AGES = "data subject[N]: Subject, y[N], age[Subject]\ny ~ Normal(age[subject], 1)\n"
MEANS = "data s[N]: S, y[N]\nfor k in S: m[k] ~ Normal(0, 1e6)\ny ~ Normal(m[s], 1)\n"
TREND = "data dose[N]: Dose, y[N]\nb ~ Normal(0, 1e6)\ny ~ Normal(b * (dose - 2), 1)\n"
TRIALS = {"subject": ["s2", "s10", "s1", "s2"], "y": [1, 2, 3, 4]}
NUMERALS = {"s": [2, 3, 5], "y": [10, 20, 30]}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def bound(text, data, name, **options):
    """An input's values, by element."""
    stored = ppl.parse(text).problem(data, **options).bind().variable(name, None)
    return {stored.element_name(k): x for k, x in enumerate(stored.known.tolist())}


PEOPLE = {
    "csv": lambda: saved("p.csv", "subject,age\ns1,21\ns2,22\ns10,30\n"),
    "another name": lambda: saved("p.csv", "age,town,id\n21,x,s1\n22,x,s2\n30,y,s10\n"),
    "another case": lambda: saved("p.csv", "Subject,Age\ns1,21\ns2,22\ns10,30\n"),
    "more people": lambda: saved("p.csv", "id,age\ns7,?\ns1,21\ns2,22\ns10,30\n"),
    "row names": lambda: saved("p.csv", '"","age"\n"s1",21\n"s2",22\n"s10",30\n'),
    "named vector": lambda: saved("p.R", "age <- c(s1 = 21, s2 = 22, s10 = 30)"),
    "names attribute": lambda: saved(
        "p.R", 'age <- structure(c(21, 22, 30), .Names = c("s1", "s2", "s10"))'
    ),
    "R frame": lambda: saved(
        "p.R",
        'p <- structure(list(id = c("s1", "s2", "s10"), age = c(21, 22, 30)), '
        'class = "data.frame", row.names = c(NA, -3L))',
    ),
    "series": lambda: {"age": pd.Series([21, 22, 30], ["s1", "s2", "s10"])},
    "index": lambda: pd.DataFrame({"age": [21, 22, 30]}, ["s1", "s2", "s10"]),
    "polars": lambda: pl.DataFrame({"subject": ["s1", "s2", "s10"], "age": [21, 22, 30]}),
    "xarray": lambda: {"age": xr.DataArray([21, 22, 30], {"id": ["s1", "s2", "s10"]})},
    "plain list": lambda: {"age": [21, 30, 22]},
    "series with no index": lambda: {"age": pd.Series([21, 30, 22])},
}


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


def test_labels_do_not_pick_from_a_labelled_table_by_position():
    with pytest.raises(DataError, match=r"data age\[Subject\]"):
        bound(AGES.replace("age[Subject]", "age[J]"), [TRIALS, PEOPLE["another name"]()], "age")


def test_tables_that_share_a_size_must_be_in_one_order():
    files = [saved("x.csv", "id,x\na,1\nb,2\n"), saved("y.csv", "id,y\nb,2\na,1\n")]
    with pytest.raises(DataError, match="different orders"):
        ppl.parse("data x[N], y[N]\ny ~ Normal(x, 1)").check(files)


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


def test_a_series_of_evidence_goes_by_label():
    model = ppl.parse("enum S = {a, b}\nfor s in S: m[s] ~ Normal(0, 1)\nx ~ Normal(m[a], 1)")
    assert model.infer(given={"m": pd.Series({"b": 1, "a": 2})}).mean("x") == pytest.approx(2)


def test_a_value_need_be_constant_only_in_the_chosen_rows():
    trials = pd.DataFrame(TRIALS | {"age": [22, 30, 21, 23]})
    assert bound(AGES, trials, "age", where="y > 1")["age[s2]"] == 23


def test_where_spares_a_lookup_table_of_as_many_rows():
    trials = saved("t.csv", "subject,y\ns2,1\ns10,2\ns1,3\n")
    found = bound(AGES, [trials, PEOPLE["csv"]()], "age", where="y < 3")
    assert found == {"age[s10]": 30, "age[s2]": 22}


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
    (warning,) = ppl.parse(MEANS).infer(saved("t.csv", "s,y\nold,1\nold.,2\n")).warnings
    assert "`old` (t.csv, row 2), `old.` (t.csv, row 3)" in warning


def test_missing_words_and_defaults():
    text, data = "data h[N]: H\nh ~ Categorical([0.5, 0.5])", {"h": ["null", "alt", "."]}
    found = bound("enum H = {null, alt}\n" + text, data, "h")
    assert_array_equal(list(found.values()), [1, 2, np.nan])
    coin = ppl.parse("data y[3] = [1, 1, NA]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)")
    assert coin.infer().mean("p") == pytest.approx(0.75)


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
}


def study(subjects, items, arms, trial_order, people_order, write, where):
    """The evidence, and every posterior mean in the order of the labels that were passed."""
    rng = np.random.default_rng(0)
    rows = [(subjects[k % 5], items[k % 3], round(rng.normal(), 2), k) for k in range(12)]
    trials = pd.DataFrame(rows, columns=["subject", "item", "y", "trial"])
    ages, sides = [0.5, 1.5, -1.5, 2.5, 0.25], [arms[k % 2] for k in range(5)]
    people = pd.DataFrame({"subject": subjects, "age": ages, "arm": sides})
    tables = {"trials": trials.iloc[trial_order], "people": people.iloc[people_order]}
    post = STUDY.infer([write(table, name) for name, table in tables.items()], where=where)
    names = [f"u[{x}]" for x in subjects[1:]] + [f"v[{x}]" for x in items[:3]]
    names += ["b", *(f"lift[{x}]" for x in arms[:2])]
    return [post.log_evidence, *map(post.mean, names)]


@settings(max_examples=40, deadline=None, database=None)
@given(
    st.tuples(NAMES, NAMES, NAMES),
    st.permutations(range(12)),
    st.permutations(range(5)),
    st.sampled_from(list(WRITERS)),
    st.sampled_from([None, "trial % 5 != 0"]),
)
def test_shuffling_and_renaming_change_nothing(labels, trials, people, form, where):
    plain = list("abcde")
    expected = study(plain, plain, plain, range(12), range(5), WRITERS["frame"], where)
    assert_allclose(study(*labels, trials, people, WRITERS[form], where), expected, atol=1e-9)


NUMBERED = {"subject": [1, 2, 3], "y": [1, 2, 3]}


@pytest.mark.parametrize("ids", [["s2", "s10", "s1"], [3, 1, 2]])
def test_a_plain_list_must_not_contradict_the_labels_beside_it(ids):
    trials = {"subject": ids, "y": [1, 2, 3]}
    with pytest.raises(DataError, match="`id` beside it has the labels of Subject in another"):
        bound(AGES, [trials, {"id": ids, "age": [7, 8, 9]}], "age")
    for people in ({"id": sorted(ids), "age": [7, 8, 9]}, {"age": [7, 8, 9]}):
        assert list(bound(AGES, [trials, people], "age").values()) == [7, 8, 9]


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ('"",id,age\n1,s3,30\n2,s1,10\n3,s2,20\n', "no column of p.csv holds labels"),
        ('"",id,age\n1,103,30\n2,101,10\n3,102,20\n', "no column of p.csv holds labels"),
        ("order,id,age\n1,3,30\n2,1,10\n3,4,40\n", "`order` in p.csv counts the rows"),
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


def test_a_frame_given_as_a_matrix_keeps_its_levels():
    answers = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    text = "data m[N, K]: Answer\nx ~ Normal(sum(m), 1)"
    values = bound(text, {"m": pd.DataFrame({"q1": answers, "q2": answers})}, "m")
    assert list(values.values()) == [1, 1, 2, 2]


def test_a_key_may_give_declared_labels_by_number():
    text = "enum Dose = {low, high}\ndata dose[N]: Dose, cost[Dose]\nx ~ Normal(cost[dose], 1)"
    table = saved("t.csv", "dose,cost\n2,20\n1,10\n2,20\n")
    assert bound(text, table, "cost") == {"cost[low]": 10, "cost[high]": 20}


@pytest.mark.parametrize(("ids", "warned"), [([3, 1, 2], True), ([1, 2, 3], False)])
def test_plain_numbers_that_pick_from_shuffled_rows_warn(ids, warned):
    model = ppl.parse("data subject[N], y[N], age[S]\ny ~ Normal(age[subject], 1)")
    people = pd.DataFrame({"id": ids, "age": [30, 10, 20]})
    for ages in (people, {"age": people.set_index("id")["age"]}):
        warnings = model.check([NUMBERED, ages])
        assert any("picks from `age` by position" in x for x in warnings) == warned
