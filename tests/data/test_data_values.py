"""Mappings, frames, JSON, NumPy archives and `--set` values."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ppl.data import gather, parse_value
from ppl.errors import DataError

NAN = np.nan


def supplied(value):
    return gather({"x": value}).find("x")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, 3),
        (None, NAN),
        (np.float32(0.5), 0.5),
        ([], []),
        (range(3), [0, 1, 2]),
        ([True, None], [1, NAN]),
        ([1, "2.5", "NA", False], [1, 2.5, NAN, 0]),
        ([[1, None], None], [[1, NAN], [NAN, NAN]]),
        ([np.array([1, 2]), (3, 4)], [[1, 2], [3, 4]]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, NAN]),
        (np.ma.array([1.0, 2.0], mask=[1, 0]), [NAN, 2]),
        (np.zeros((0, 3)), np.zeros((0, 3))),
    ],
)
def test_values(value, expected):
    assert_array_equal(supplied(value).numbers(), np.array(expected, float), strict=True)
    assert supplied(value).padding is None


def test_ragged_lists_are_padded():
    x = supplied([[1, None], [], [3]])
    assert_array_equal(x.numbers(), [[1, NAN], [NAN, NAN], [3, NAN]])
    assert_array_equal(x.padding, [[0, 0], [1, 1], [0, 1]])
    assert_array_equal(supplied([[["a"], ["b", "a"]], [["b"]]]).labels()[0][1], [[1, -1], [-1, -1]])


def test_labels_of_values():
    assert supplied([10, 3.0, 2.5, None]).labels()[1] == ("2.5", "3", "10")
    assert supplied([True, False]).labels()[1] == ("false", "true")
    assert len(supplied([2**60, 2**60 + 1]).labels()[1]) == 2
    assert supplied("sunny").labels() == (0, ("sunny",))


def test_the_callers_array_is_not_shared():
    array = np.ones(2)
    x = supplied(array)
    array[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        x.numbers()[1] = 5
    assert_array_equal(x.numbers(), [1, 1])


@pytest.mark.parametrize("value", [{"a": 1}, [1, [2]], lambda: 0, 1j, np.array([1j]), {1, 2}])
def test_an_unusable_value_matters_only_when_used(value):
    data = pickle.loads(pickle.dumps(gather({"x": value, "y": 1})))
    assert data.find("y").numbers() == 1
    with pytest.raises(DataError, match="`x`"):
        data.find("x")


def test_sources_must_agree_unless_overridden():
    data = gather([{"a": [1, 2], "b": 1}, None, {"a": [1.0, "2"], "b": 2}])
    assert_array_equal(data.find("a").numbers(), [1, 2])
    assert data.find("A") is None
    assert data.names() == ["a", "b"]
    with pytest.raises(DataError, match="twice"):
        data.find("b")
    b = data.with_values({"b": 7}, "--set").find("b")
    assert (b.numbers(), b.origin) == (7, "--set")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(library):
    frames = pytest.importorskip(library)
    columns = {"Wait Time": [1.5, None], "g": ["b", None], "ok": [None, True], "n": [None, 2]}
    frame = frames.DataFrame(columns)
    for each in [frame, frame.convert_dtypes()] if library == "pandas" else [frame, frame.lazy()]:
        data = gather(each)
        assert_array_equal(data.find("wait_time").numbers(), [1.5, NAN])
        assert_array_equal(data.find("g").labels()[0], [0, -1])
        assert_array_equal(data.find("n").numbers(), [NAN, 2])
        assert data.find("ok").is_boolean
    assert_array_equal(supplied(frame["n"]).numbers(), [NAN, 2])
    assert_array_equal(supplied(list(frame["n"])).numbers(), [NAN, 2])
    matrix = supplied(frame[["Wait Time", "ok"]])
    assert_array_equal(matrix.numbers(), [[1.5, NAN], [NAN, 1]])
    assert matrix.column_labels == ("Wait Time", "ok")


def test_a_named_index_is_a_column():
    frame = pytest.importorskip("pandas").DataFrame({"g": ["a", "b"], "x": [1, 2]})
    assert gather(frame.set_index("g")).find("g").labels()[1] == ("a", "b")


def test_pandas_missing_value_in_a_list():
    assert_array_equal(supplied([1, pytest.importorskip("pandas").NA]).numbers(), [1, NAN])


def test_json(tmp_path):
    path = tmp_path / "d.json"
    path.write_text(json.dumps({"m": [[1, 2], [3, None]], "about": {"by": "lab"}}))
    assert_array_equal(gather(path).find("m").numbers(), [[1, 2], [3, NAN]])
    path.write_text(json.dumps([{"X": 1, "on[a]": 0}, {"on[a]": 1}]))
    assert_array_equal(gather(path).find("x").numbers(), [1, NAN])
    assert gather(path).find("on").shape == (2, 1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.json", '{"a":\n [1, ?]}', r"d.json:2:6"),
        ("d.json", '{"a": 1, "a": 2}', "twice"),
        ("d.json", "[1, 2]", "names no variable"),
        ("d.xls", "", "does not read .xls"),
        ("d.xlsx", "a,b", "Excel"),
        ("d.npz", "a,b", "not an .npz"),
    ],
)
def test_unreadable_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        gather(tmp_path / name)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "trials.csv").touch()
    with pytest.raises(DataError, match=r"did you mean `trials\.csv`"):
        gather(tmp_path / "trails.csv")


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.eye(2), g=np.array(["b", "a"]), o=np.array([{}]))
    data = gather(tmp_path / "d.npz")
    assert_array_equal(data.find("x").numbers(), np.eye(2))
    assert_array_equal(data.find("g").labels()[0], [1, 0])
    with pytest.raises(DataError, match="never loaded"):
        data.find("o")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3", 3),
        (" -.5e1 ", -5.0),
        ("TRUE", True),
        ("NA", None),
        ("007", "007"),
        ("light rain", "light rain"),
        ("[[1, NA], [false, 2.5]]", [[1, None], [False, 2.5]]),
        ("[a, light rain, 'x,y', \"1\"]", ["a", "light rain", "x,y", "1"]),
        ("[1, 2", "[1, 2"),
    ],
)
def test_parse_value(text, expected):
    assert repr(parse_value(text)) == repr(expected)
