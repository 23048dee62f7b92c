"""Initial values and evidence are matched by label, as data are."""

import pandas as pd
import pytest
from labelled_tables import MEANS, NUMERALS, saved

import ppl
from ppl.data import gather
from ppl.errors import DataError, Error
from ppl.workflow.initial_cells import initial_cells


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_series_of_evidence_goes_by_label():
    model = ppl.parse("enum S = {a, b}\nfor s in S: m[s] ~ Normal(0, 1)\nx ~ Normal(m[a], 1)")
    assert model.infer(given={"m": pd.Series({"b": 1, "a": 2})}).mean("x") == pytest.approx(2)


def test_evidence_with_a_shuffled_index_must_say_what_that_is():
    model, values = ppl.parse(MEANS + 'x ~ Normal(m["2"], 1)'), pd.Series({5: 1, 2: 7, 3: 4})
    with pytest.raises(Error, match="rename_axis"):
        model.infer(NUMERALS, given={"m": values})
    assert model.infer(NUMERALS, given={"m": values.rename_axis("s")}).mean("x") == pytest.approx(7)


def started(text, data, init):
    return initial_cells(ppl.parse(text).problem(data).bind(), gather(init))[1].tolist()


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
