"""Folders, sheets, dates, and the files of other programs."""

import datetime
import json
import pickle
import sys
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import ppl
from ppl.cli import main
from ppl.data import gather
from ppl.errors import DataError, UsageError

pyreadstat = pytest.importorskip("pyreadstat")
rdata = pytest.importorskip("rdata")

NAN = np.nan
MEAN = ppl.parse("data y[N]\nm ~ Normal(0, 1e6)\ny ~ Normal(m, 1)")


def spelt(supplied):
    codes, labels = supplied.labels()
    return [labels[code] if code >= 0 else None for code in codes]


def folder(path, files):
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_folder_is_stacked_by_column_name(tmp_path):
    files = {
        "s2.csv": "Y;on[b];on[a]\n0,5;1;2\n",
        "s1.csv": "on[a],on[b],y,note\n3,4,1,x\n5,6,2,y\n",
        "s3.json": '[{"y": 4, "on[a]": 7, "on[b]": 8}]',
        ".hidden.csv": "y\n9\n",
        "~$s1.xlsx": "",
    }
    data = gather(folder(tmp_path, files))
    assert spelt(data.find("file")) == ["s1", "s1", "s2", "s3"]
    assert_array_equal(data.find("y").numbers(), [1, 2, 0.5, 4])
    assert_array_equal(data.find("on").numbers(), [[3, 4], [5, 6], [2, 1], [7, 8]])
    assert data.find("y").place((2,)).endswith("s2.csv, row 2")
    assert not data.warnings
    with pytest.raises(DataError, match=r"s2\.csv has no column `note`"):
        data.find("note")
    assert MEAN.infer(tmp_path, where="file != s2").mean("m") == pytest.approx(7 / 3)


def test_a_folder_of_matlab_files(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"y": [1, 2], "age": 20})
    scipy.io.savemat(tmp_path / "b.mat", {"y": [3, 4, 5], "age": 30})
    assert_array_equal(gather(tmp_path).find("age").numbers(), [20, 20, 30, 30, 30])


def test_a_folder_tells_what_it_leaves_out(tmp_path):
    with pytest.raises(DataError, match="holds no data file"):
        gather(tmp_path)
    assert "s2.xls" in gather(folder(tmp_path, {"s1.csv": "y\n1\n", "s2.xls": ""})).warnings[0]
    with pytest.raises(DataError, match="may count twice"):
        gather(folder(tmp_path, {"s1.tsv": "y\n1\n"}))


def test_sheets(tmp_path, capsys):
    book = workbook(tmp_path / "b.xlsx", pilot=[["y"], [1]], main=[["y"], [5], [7]])
    with pytest.raises(DataError, match="--sheet"):
        MEAN.infer(book)
    assert MEAN.infer(book, sheet="main").mean("m") == pytest.approx(6)
    with pytest.raises(UsageError, match="did you mean `main`"):
        MEAN.infer(book, sheet="mian")
    with pytest.raises(UsageError, match="no sheet `main`"):
        MEAN.infer({"y": [1]}, sheet="main")
    (tmp_path / "m.ppl").write_text(repr(MEAN))
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "m.ppl"), "--data", str(book), "--sheet", "pilot"])
    assert "Normal(1, 1)" in capsys.readouterr().out


def test_date_cells_count_days(tmp_path):
    moments = [datetime.datetime(1970, 1, 3), None, datetime.datetime(1970, 1, 1, 6)]
    sources = [
        workbook(tmp_path / "b.xlsx", one=[["t", "y"], *([t, 1] for t in moments)]),
        pd.DataFrame({"t": moments}),
        pd.DataFrame({"t": pd.to_datetime(moments, utc=True).tz_convert("Asia/Tokyo")}),
        pl.DataFrame({"t": moments}),
        {"t": np.array(moments, "datetime64[ns]")},
    ]
    for source in sources:
        assert_array_equal(gather(source).find("t").numbers(), [2, NAN, 0.25])


def test_an_unused_column_may_hold_anything():
    odd = [[[1], [2, 3]], [{"a": 1}, {"a": 2}], [b"a", b"b"], [datetime.timedelta(1)] * 2]
    columns = {"y": [1, 3]} | {f"odd{k}": values for k, values in enumerate(odd)}
    wide = pl.Series("wide", [1, 2], dtype=pl.Int128)
    periods = pd.period_range("2024-01", periods=2, freq="M")
    frames = [pl.DataFrame(columns).with_columns(wide), pd.DataFrame(columns).assign(p=periods)]
    for frame in frames:
        assert MEAN.infer(frame).mean("m") == pytest.approx(2)


def test_nested_fields_matter_only_in_the_chosen_rows(tmp_path):
    rows = [{"task": "a", "y": 3}, {"task": "b", "y": {"Q0": "fine"}}, {"task": "b", "y": [1]}]
    path = folder(tmp_path, {"d.json": json.dumps(rows)}) / "d.json"
    assert MEAN.infer(path, where="task == a").mean("m") == pytest.approx(3)
    with pytest.raises(DataError, match="not a number"):
        MEAN.infer(path)


def test_matlab(tmp_path):
    trials = np.array([(1.0, "a"), (np.zeros((0, 0)), "b")], [("rt", object), ("key", object)])
    content = {"y": np.ones((3, 1)), "A": [[1, 2], [3, 4]], "s": {"k": 2}, "trials": trials}
    scipy.io.savemat(tmp_path / "d.mat", content | {"g": np.array(["b", "aa"], object)})
    data = gather(tmp_path / "d.mat")
    assert (data.find("y").shape, data.find("k").shape) == ((3,), ())
    assert_array_equal(data.find("A").numbers(), [[1, 2], [3, 4]])
    assert_array_equal(data.find("rt").numbers(), [1, NAN])
    assert spelt(data.find("g")) == ["b", "aa"]


@pytest.mark.parametrize(
    ("suffix", "write"),
    [(".parquet", pd.DataFrame.to_parquet), (".rds", lambda x, path: rdata.write_rds(path, x))],
)
def test_frames_in_files(tmp_path, suffix, write):
    dose = pd.Categorical(["high", None, "low"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"y": [1.5, None, 2], "n": pd.array([1, None, 3]), "dose": dose})
    write(frame.assign(g=pd.array(["a", None, "b"], "string[python]")), tmp_path / f"d{suffix}")
    data = gather(tmp_path / f"d{suffix}")
    assert_array_equal(data.find("y").numbers(), [1.5, NAN, 2])
    assert_array_equal(data.find("n").numbers(), [1, NAN, 3])
    assert spelt(data.find("g")) == ["a", None, "b"]
    assert_array_equal(data.find("dose").labels()[0], [2, -1, 0])


def test_an_r_list(tmp_path):
    rdata.write_rds(tmp_path / "d.rds", {"N": np.array([2]), "y": np.array([1.0, 3.0])})
    assert MEAN.infer(tmp_path / "d.rds").mean("m") == pytest.approx(2)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_are_numbers_or_labels(tmp_path, suffix):
    days = [datetime.date(1970, 1, 2)] * 3
    frame, path = pd.DataFrame({"y": [5, 0, NAN], "day": days}), tmp_path / f"d.{suffix}"
    labels = {"y": {0: "never", 2: "often", 5: "always"}}
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels=labels)
    y = gather(path).find("y")
    assert_array_equal(y.numbers(), [5, 0, NAN])
    assert y.labels()[1] == ("never", "often", "always")
    assert_array_equal(gather(path).find("day").numbers(), [1, 1, 1])
    for where in ("y == always", "y > 2", "y > often"):
        assert MEAN.infer(path, where=where).mean("m") == pytest.approx(5)


def test_missing_codes_of_spss(tmp_path):
    about = {"variable_value_labels": {"y": {1: "a", 9: "refused"}}, "missing_ranges": {"y": [9]}}
    pyreadstat.write_sav(pd.DataFrame({"y": [1.0, 9.0]}), tmp_path / "d.sav", **about)
    y = gather(tmp_path / "d.sav").find("y")
    assert_array_equal(y.numbers(), [1, NAN])
    assert y.labels()[1] == ("a",)


@pytest.mark.parametrize("suffix", ["mat", "parquet", "dta", "sav", "rds"])
def test_a_damaged_file(tmp_path, suffix):
    with pytest.raises(DataError, match="that ppl can read"):
        gather(folder(tmp_path, {f"d.{suffix}": "y\n1\n" * 99}) / f"d.{suffix}")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match=r"ppl-lang\[formats\]"):
        gather(folder(tmp_path, {"d.sav": ""}) / "d.sav")


def test_unused_columns_cost_only_their_text(tmp_path):
    path, header = tmp_path / "wide.csv", ",".join(f"c{k}" for k in range(20))
    values = np.random.default_rng(0).normal(size=(10_000, 20))
    np.savetxt(path, values, "%.6f", ",", header=header, comments="")
    gather(path)  # imports
    tracemalloc.start()
    data = gather(path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 * path.stat().st_size
    assert data.find("c7").numbers() == pytest.approx(values[:, 7], abs=1e-6)


def test_a_long_table_is_held_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl.data.columns.MAX_UNCOMPRESSED_BYTES", 0)
    path, header = tmp_path / "wide.csv", ",".join(f"c{k}" for k in range(20))
    values = np.random.default_rng(0).normal(size=(10_000, 20))
    np.savetxt(path, values, "%.17g", ",", header=header, comments="")
    column = gather(path).find("c7")
    assert_array_equal(column.numbers(), values[:, 7])
    assert_array_equal(column.take(np.array([9999, 3])).numbers(), values[[9999, 3], 7])
    backwards = np.tile(np.arange(10_000)[::-1], 3)
    for part in (column.take(backwards), pickle.loads(pickle.dumps(column.take(backwards)))):
        assert_array_equal(part.numbers(), values[backwards, 7])
    held = sum(len(block.content) for block in column.stored.blocks())
    assert held < 0.55 * path.stat().st_size / 20


def test_the_text_of_a_long_file_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl.data.columns.MAX_UNCOMPRESSED_BYTES", 0)
    monkeypatch.setattr("ppl.data.delimited.BLOCK_CELLS", 1000)
    monkeypatch.setattr("ppl.text.PIECE_BYTES", 1000)
    header, row = ",".join("abcdefghijklmnopqrst"), ",".join(["1" * 99] * 20)
    path = folder(tmp_path, {"d.csv": "\n".join([header, *[row] * 2000])}) / "d.csv"
    gather(path)  # imports
    tracemalloc.start()
    gather(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size


def test_the_inputs_set_the_rows_of_a_folder_of_arrays(tmp_path):
    unused = {"screen": [0, 0, 1920, 1080], "window": [0, 0, 800, 600], "keys": [{"k": 1}] * 2}
    scipy.io.savemat(tmp_path / "a.mat", unused | {"y": [1, 2, 3], "age": 20})
    scipy.io.savemat(tmp_path / "b.mat", unused | {"y": [4, 6], "age": 30})
    trials = ppl.parse("data file[N]: S, y[N], age[S]\nm ~ Normal(sum(y * age[file]), 1)")
    assert trials.infer(tmp_path).mean("m") == pytest.approx(420)
    assert trials.infer(tmp_path, where="file == b").mean("m") == pytest.approx(300)
    people = ppl.parse("data age[N]\nm ~ Normal(sum(age), 1)")
    assert people.infer(tmp_path).mean("m") == pytest.approx(50)
    with pytest.raises(DataError, match="must be equally long"):
        ppl.parse("data y[N], screen[M]\nm ~ Normal(sum(y) + sum(screen), 1)").infer(tmp_path)


def test_each_file_of_a_folder_keeps_its_decimal_mark(tmp_path):
    files = {"a.csv": "t,y\n1,5.052\n2,3.1\n", "b.csv": "t;y\n1;2,5\n2;1.234,5\n"}
    column = gather(folder(tmp_path, files)).find("y")
    assert_array_equal(column.numbers(), [5.052, 3.1, 2.5, 1234.5])
    assert_array_equal(column.take(np.array([2, 0])).numbers(), [2.5, 5.052])
    with pytest.raises(DataError, match=r"b\.csv, row 2\), which is ambiguous"):
        gather(folder(tmp_path, {"b.csv": "t;y\n1;5.052\n"})).find("y").numbers()


def test_a_readme_is_no_data(tmp_path):
    prose = "Data of experiment 1.\nCollected in 2024 by AB.\n"
    data = gather(folder(tmp_path, {"a.csv": "y\n1\n", "README.txt": prose}))
    assert_array_equal(data.find("y").numbers(), [1])
    assert "README.txt" in data.warnings[0]
    with pytest.raises(DataError, match="move it out of the folder"):
        gather(folder(tmp_path, {"about.txt": prose}))
    with pytest.raises(DataError, match="only a folder supplies `file`"):
        ppl.parse("data file[N]: S\nm ~ Normal(size(S), 1)").infer(tmp_path / "a.csv")


@pytest.mark.parametrize("values", [[5, np.nan, np.nan], [np.nan, 1.5] * 3, [np.nan]])
def test_the_empty_cells_that_pandas_writes_in_one_column_are_missing(tmp_path, values):
    pd.DataFrame({"y": values}).to_csv(tmp_path / "y.csv", index=False)
    assert_array_equal(gather(tmp_path / "y.csv").find("y").numbers(), values)


def test_a_workbooks_text_must_show_its_decimal_mark(tmp_path):
    rows = [["typed", "settled", "stored"], ["1.200", "1.200", 1.234], ["3", "0.5", 3]]
    data = gather(workbook(tmp_path / "doses.xlsx", doses=rows))
    assert data.find("settled").numbers().tolist() == [1.2, 0.5]
    assert data.find("stored").numbers().tolist() == [1.234, 3]
    with pytest.raises(ppl.Error, match="ambiguous"):
        data.find("typed").numbers()
