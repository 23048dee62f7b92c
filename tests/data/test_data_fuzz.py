"""Whatever a file holds, the result is a dataset or one of ppl's own errors."""

import csv
import json
from contextlib import suppress

import pytest
from fuzzing import EXAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ppl.data import gather, parse_value
from ppl.errors import Error

pytestmark = pytest.mark.filterwarnings("error")
fuzz = settings(max_examples=EXAMPLES, deadline=None, database=None)

TABLE = [*',,;\t"\n\n\n #.-', "x", "y[1]", "y[a]", "1", "234", "NA", "yes", "mean", "sep=", "é"]
RECTANGULAR = ["x[] ", "y[,1] ", "y[,2] ", "y[,0]", "\n", "1 ", "NA ", "END", "#", "["]
R_ATOMS = st.sampled_from(["1", "2L", "0", "-1.5", "NA", "T", "Inf", "'a'", "NULL", "1:4", "2:2"])
R_VALUES = st.recursive(
    R_ATOMS,
    lambda values: st.builds(
        lambda function, arguments: f"{function}({','.join(map(''.join, arguments))})",
        st.sampled_from(["c", "list", "structure", "matrix", "array", "rep", "as.integer"]),
        st.lists(st.tuples(st.sampled_from(["", "", "x=", "dim=", "levels="]), values), max_size=3),
    ),
    max_leaves=8,
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values) | st.dictionaries(st.sampled_from(["x", "y[1]"]), values),
    max_leaves=12,
)


def pieces(choices):
    return st.lists(st.sampled_from(choices), max_size=40).map("".join)


CONTENTS = {
    ".csv": pieces(TABLE),
    ".dat": pieces(TABLE) | pieces(RECTANGULAR).map("x[] ".__add__),
    ".R": R_VALUES.map("x <- {}".format),
    ".txt": R_VALUES.map("list(x = {})".format),
    ".json": JSON_VALUES.map(lambda value: json.dumps({"x": value})) | JSON_VALUES.map(json.dumps),
    ".npz": st.text(),
    ".xlsx": st.text(),
}


def check_every_variable(source):
    with suppress(Error):
        data = gather(source)
        for name in data.names():
            with suppress(Error):
                supplied = data.find(name)
                codes, labels = supplied.labels()
                assert codes.shape == supplied.shape
                used = set(codes.ravel().tolist()) - {-1}
                every = set(range(len(labels)))
                assert used <= every if labels.declared else used == every
                assert supplied.numbers().shape == supplied.shape
                assert not supplied.is_text


@pytest.mark.parametrize("suffix", CONTENTS)
@fuzz
@given(st.data())
def test_any_file(tmp_path_factory, suffix, data):
    path = tmp_path_factory.getbasetemp() / f"fuzz{suffix}"
    path.write_bytes(data.draw(CONTENTS[suffix].map(str.encode) | st.binary()))
    check_every_variable(path)


@fuzz
@given(pieces([*"[],'\" ", "1", "a", "NA", "-", "e9"]) | st.text())
def test_any_option_value(text):
    check_every_variable({"x": parse_value(text)})


@fuzz
@given(
    st.lists(st.tuples(st.text('ab ,;"\n|'), st.floats(allow_nan=False)), min_size=1),
    st.sampled_from(",;\t"),
)
def test_written_tables_come_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    rows = [("first", 0.5), *rows]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("note", "x"), *rows])
    assert_array_equal(gather(path).find("x").numbers(), [x for _, x in rows])
