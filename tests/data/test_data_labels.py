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
from ppl.workflow.fit import _initial_values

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
    with pytest.raises(DataError, match=r"`old` \(t.csv, row 2\), `old.` \(t.csv, row 3\)"):
        ppl.parse(MEANS).check(saved("t.csv", "s,y\nold,1\nold.,2\n"))
    assert not ppl.parse('enum S = {old, "old."}\n' + MEANS).infer("t.csv").warnings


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


@settings(max_examples=40, deadline=None, database=None)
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


def test_row_numbers_that_sorting_left_do_not_pass_for_subjects_from_0():
    trials = {"subject": [0, 1, 2], "y": [1, 2, 3]}
    people = pd.DataFrame({"id": [2, 0, 1], "age": [30, 10, 20]}).sort_values("id")
    for ages in ({"age": people["age"]}, people[["age"]]):
        with pytest.raises(DataError, match="row numbers that sorting has left"):
            bound(AGES, [trials, ages], "age")
    named = pd.Series([30, 10, 20], [2, 0, 1]).rename_axis("Subject")
    for ages in (people, {"age": named}, people[["age"]].reset_index(drop=True)):
        assert list(bound(AGES, [trials, ages], "age").values()) == [10, 20, 30]


def test_evidence_with_a_shuffled_index_must_say_what_that_is():
    model, values = ppl.parse(MEANS + 'x ~ Normal(m["2"], 1)'), pd.Series({5: 1, 2: 7, 3: 4})
    with pytest.raises(Error, match="rename_axis"):
        model.infer(NUMERALS, given={"m": values})
    assert model.infer(NUMERALS, given={"m": values.rename_axis("s")}).mean("x") == pytest.approx(7)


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


def started(text, data, init):
    return _initial_values(ppl.parse(text).problem(data).bind(), gather(init))[1].tolist()


def test_initial_values_go_by_label():
    data = {"s": ["s2", "s10", "s1"], "y": [0, 0, 0]}
    for init in (
        {"m": pd.Series({"s1": 1, "s2": 2, "s10": 10})},
        saved("i.csv", "who,m\ns2,2\ns7,7\ns1,1\ns10,10\n"),
        saved("i.R", "m <- c(s2 = 2, s1 = 1, s10 = 10)"),
        {"m": [1, 10, 2]},
    ):
        assert started(MEANS, data, init) == [1, 10, 2]
    with pytest.raises(DataError, match="no value for `s10`"):
        started(MEANS, data, {"m": pd.Series({"s1": 1, "s2": 2, "s3": 3})})
    with pytest.raises(Error, match="`n` has an initial value"):
        started(MEANS, data, saved("i.csv", "who,m,n\ns2,2,0\ns1,1,0\ns10,10,0\n"))


def test_an_initial_value_may_be_a_label():
    text = MEANS + "z: S ~ Categorical([0.2, 0.3, 0.5])"
    assert started(text, NUMERALS, {"z": 3}) == [2]
    assert started(text, NUMERALS | {"s": list("abc")}, {"z": "c"}) == [3]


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


def test_matlab_arrays_that_may_be_columns_do_not_go_by_position():
    from scipy.io import savemat

    subjects = np.array(["s1", "s2", "s10"], object)
    savemat("d.mat", {"subject": subjects, "y": [1, 2, 3], "age": [21, 22, 30]})
    with pytest.raises(DataError, match="`subject` beside it has the labels of Subject in another"):
        bound(AGES, "d.mat", "age")
    savemat("d.mat", {"subject": subjects[[0, 2, 1]], "y": [1, 2, 3], "age": [21, 30, 22]})
    assert list(bound(AGES, "d.mat", "age").values()) == [21, 30, 22]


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


def test_a_new_numeral_among_the_fitted_ones_is_explained():
    model = ppl.parse('data dose[N]: Dose, y[N]\nb ~ Normal(0, 1)\ny ~ Normal(b * (dose > "2"), 1)')
    fit = model.infer({"dose": [2, 4, 6], "y": [0, 1, 1]})
    with pytest.raises(ModelError, match=r'(?s)order of their values.*\{"2", "3", "4", "6"\}'):
        fit.predict({"dose": [3]})
