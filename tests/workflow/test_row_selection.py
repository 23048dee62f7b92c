"""Which rows `where` keeps, and which groups `by` makes."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.data import gather
from ppl.errors import DataError, UsageError

PLAIN = "data y[N]\nm ~ Normal(sum(y), 1)\n"
LABELLED = "data subject[N]: Subject\n" + PLAIN
JOINED = "data age[Subject]\n" + LABELLED
TRIALS = pd.DataFrame({"subject": ["s1", "s2", "s3"] * 2, "y": [1, 2, 4, 8, 16, 32]})
PEOPLE = pd.DataFrame({"id": ["s3", "s1", "s2"], "age": [40, 17, 30]})


def kept(text, data, where):
    return ppl.parse(text).problem(data, where=where).bind().variable("y", None).known.tolist()


def totals(text, data, by):
    fits = ppl.parse(text).infer_each(data, by=by, workers=1)
    return {key: round(fits[key].mean("m")) for key in fits}


@pytest.mark.parametrize("model", [JOINED, LABELLED])
def test_the_key_of_a_joined_table_chooses_trials(model):
    data = [TRIALS, PEOPLE]
    assert kept(model, data, "id != s3") == [1, 2, 8, 16]
    assert kept(model, data, "id != s3 and age > 20") == [2, 16]
    assert totals(model, data, "id") == {"s1": 9, "s2": 18, "s3": 36}
    with pytest.raises(DataError, match="`id` and `partner`"):
        kept(model, [TRIALS, PEOPLE.assign(partner=["s1", "s2", "s3"])], "id != s3")


@pytest.mark.parametrize("model", [JOINED, LABELLED, PLAIN])
@pytest.mark.parametrize("labels", [{}, {"s1": 7, "s2": 1, "s3": 3}])
def test_a_table_of_subjects_may_call_its_key_as_the_trials_do(model, labels):
    tables = (TRIALS, PEOPLE.rename(columns={"id": "subject"}))
    data = [x.assign(subject=[labels.get(s, s) for s in x["subject"]]) for x in tables]
    assert kept(model, data, "age >= 18") == [2, 4, 16, 32]
    assert kept(model, data, ["age >= 18", f"subject != {labels.get('s2', 's2')}"]) == [4, 32]
    assert totals(model, data, "age") == {"17": 9, "30": 18, "40": 36}


def test_a_second_table_of_trials_is_no_table_of_subjects():
    with pytest.raises(DataError, match="supplied twice"):
        kept(LABELLED, [TRIALS, TRIALS.iloc[:3]], "y > 0")


@pytest.mark.parametrize(
    "use",
    [
        "y ~ Normal(age[subject], 1)",
        "c = log(age) - mean(age)\ny ~ Normal(c[subject], 1)",
        "for s in 1..S: u[s] ~ Normal(age[s], 1)\ny ~ Normal(u[subject], 1)",
    ],
)
def test_rows_that_are_picked_by_position_are_not_renumbered(use):
    model = f"data subject[N], y[N], age[S]\n{use}"
    trials = pd.DataFrame({"subject": [1, 1, 1, 2, 2], "y": [1, 2, 3, 4, 5]})
    data = [trials, pd.DataFrame({"id": [1, 2, 3, 4], "age": [17, 30, 60, 70]})]
    with pytest.raises(DataError, match="`subject` picks by position"):
        kept(model, data, "age >= 18")
    assert kept(model, data, "age < 65") == [1, 2, 3, 4, 5]
    assert kept(model, data, "y > 1") == [2, 3, 4, 5]


DATED = pd.DataFrame({"day": ["2024-03-11", "2024-03-12", "2024-04-01"], "y": [1, 2, 4]})


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("day > 2024-03-11", [2, 4]),
        ("day != 2024-03-11", [2, 4]),
        ("2024-03-20 > day and y > 1", [2]),
        ("day > 2024-03-11T12:00", [2, 4]),
        ('day <= "2024-03-12"', [1, 2]),
        ("day > 19793", [2, 4]),
    ],
)
def test_a_date_may_be_written_bare(where, rows):
    assert kept(PLAIN, DATED, where) == rows
    assert kept(PLAIN, DATED.assign(day=pd.to_datetime(DATED["day"])), where) == rows


@pytest.mark.parametrize("date", ["11/03/2024", "2024-3-11", "2024-03"])
def test_another_spelling_of_a_date_is_not_arithmetic(date):
    with pytest.raises(UsageError, match="not an ISO date"):
        kept(PLAIN, DATED, f"day > {date}")


def test_serial_numbers_are_not_compared_with_a_date():
    with pytest.raises(UsageError, match="serial numbers"):
        kept(PLAIN, DATED.assign(day=45362), "day > 2024-03-11")


def test_labels_that_look_alike_do_not_choose_different_rows():
    tasks = ["practice", "Practice", "test", "rest"]
    table = pd.DataFrame({"task": tasks, "planned": tasks[:1] * 4, "y": [1, 2, 4, 8]})
    cells = r"`Practice` \(the data, row 2\), `practice` \(the data, row 1\)"
    for where in ("task != practice", 'task == "Practice"', "task == planned"):
        with pytest.raises(DataError, match=cells):
            kept(PLAIN, table, where)
    with pytest.raises(DataError, match=cells):
        totals(PLAIN, table, "task")
    assert kept(PLAIN, table, "task == test") == [4]
    assert kept(PLAIN, table, "task != practice and task != Practice") == [4, 8]
    declared = "enum Task = {practice, Practice, test, rest}\n" + PLAIN
    assert kept(declared, table, "task != practice") == [2, 4, 8]


def test_a_label_of_one_column_is_not_sought_in_another():
    table = TRIALS.assign(task=list("aaabbb"))
    with pytest.raises(UsageError, match="no row has the value `s1`"):
        kept(PLAIN, table, "task != s1 and subject != s2")


NUMBERED = TRIALS.assign(subject=[7, 8, 17] * 2)


@pytest.mark.parametrize("where", ["subject != 77", "subject == 7 or 77 == subject"])
def test_a_number_that_is_no_label_is_refused(where):
    for model in (LABELLED, 'enum Subject = {"7", "8", "17"}\n' + LABELLED):
        with pytest.raises(UsageError, match="no row has the value 77 in `subject`"):
            kept(model, NUMBERED, where)


def test_a_label_need_not_be_among_the_rows_that_are_left():
    assert kept(LABELLED, NUMBERED, ["subject != 7", "subject != 7.0"]) == [2, 4, 16, 32]
    assert kept(LABELLED, TRIALS, ["y > 8", "subject != s1"]) == [16, 32]
    listed = 'enum Subject = {"7", "8", "17", "77"}\n' + LABELLED
    assert len(kept(listed, NUMBERED, "subject != 77")) == 6


@pytest.mark.parametrize(
    ("where", "is_doubted"),
    [("subject != 77", True), ("subject != 17", False), ("y != 0", False), ("rt != 9", False)],
)
def test_an_integer_that_no_row_has_is_a_warning_in_any_other_column(where, is_doubted):
    data = NUMBERED.assign(rt=NUMBERED["y"] / 10)
    warnings = ppl.parse(PLAIN).infer(data, where=where).warnings
    assert any("no row has the value" in warning for warning in warnings) == is_doubted


def test_long_identifiers_keep_every_digit():
    ids = [123456789012345678, 123456789012345679, 5]
    table = pd.DataFrame({"who": ids, "mate": ids[:1] * 3, "y": [1, 2, 4]})
    assert kept(PLAIN, table, "who != 123456789012345678") == [2, 4]
    assert kept(PLAIN, table, "who != 123456789012345677") == [1, 2, 4]
    assert kept(PLAIN, table, "who == mate or who == 5") == [1, 4]


def test_another_process_is_sent_only_its_rows(tmp_path):
    (tmp_path / "t.csv").write_text("y,z\n" + "".join(f"{k},0\n" for k in range(5000)))
    part = gather(tmp_path / "t.csv").find("y").take(np.array([7, 4000]))
    sent = pickle.dumps(part)
    assert pickle.loads(sent).numbers().tolist() == [7, 4000]
    assert len(sent) < 2000
