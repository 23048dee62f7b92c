"""Tables as people and spreadsheets save them."""

import pickle

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import ppl
from ppl.data import gather
from ppl.errors import DataError

NAN = np.nan


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return gather(name)

    return read


def spelt(supplied):
    codes, labels = supplied.labels()
    return [labels[code] if code >= 0 else None for code in codes]


SAVED = {
    "plain": "arm,wait_time\né,1.5\nb,-2\n",
    "mark and CRLF": "\ufeffarm,wait_time\r\né,1.5\r\nb,-2",
    "doubled CR": "arm,wait_time\r\r\né,1.5\r\r\nb,-2\r\r\n",
    "semicolons": "arm;wait_time\né;1,5\nb;-2\n",
    "tabs": "arm\twait_time\né\t1,5\nb\t\u22122\n",
    "bars": "arm|wait_time\né|1.5\nb|-2\n",
    "declared": "sep=:\narm:wait_time\né:1.5\nb:-2\n",
    "quoted comma": 'arm,wait_time\n"é","1,5"\n"b","-2"\n',
    "spaces": ' ARM , Wait Time \n"e\u0301", "1.5"\n b , -2 \n',
    "dotted header": "arm,wait.time\né,15e-1\nb,-2.0\n",
    "title": "Pilot, week 2,\n\n,arm,wait_time\n0,é,1.5\n1,b,-2\n",
    "short title": "Pilot\narm,wait_time\né,1.5\nb,-2\n",
    "comments": "# a, b, c, d\n# seed: 3\narm,wait_time\né,1.5\nb,-2\n",
    "preamble": "Room,north\n\narm,wait_time\né,1.5\nb,-2\n",
    "blank rows": "\narm,wait_time\n\né,1.5\n,\n  \nb,-2\n,\n",
    "footnote": "arm,wait_time\né,1.5\nb,-2\n\nTimes are in seconds,\n",
    "row numbers": '"","arm","wait_time"\n"1","é",1.5\n"2","b",-2\n',
    "row names": 'arm\twait_time\n"r1"\té\t1.5\n"r2"\tb\t-2\n',
    "last separator": "arm,wait_time\né,1.5,\nb,-2,\n",
    "unnamed notes": "arm,wait_time,\né,1.5,\nb,-2,came late\n",
    "words after a quote": 'arm,note,wait_time\né,"no" she said,1.5\nb,5" tall,-2\n',
    "long cell": f"arm,audio,wait_time\né,{'A' * 200_000},1.5\nb,,-2\n",
    "messy column": 'arm,note,wait_time\né,"a,\n""b""",1.5\nb,4O2,-2\n',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_saved_forms_read_alike(read, text):
    data = read(text)
    assert spelt(data.find("arm")) == ["é", "b"]
    assert_array_equal(data.find("wait_time").numbers(), [1.5, -2])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert spelt(read(SAVED["plain"], encoding=encoding).find("arm")) == ["é", "b"]


def test_spaces_separate_in_txt(read):
    data = read('arm   x\n"a b"  1\n c \t 2\n', "t.txt")
    assert spelt(data.find("arm")) == ["a b", "c"]
    assert_array_equal(data.find("x").numbers(), [1, 2])
    assert_array_equal(read("x y\n1 234\n2 345\n", "t.txt").find("y").numbers(), [234, 345])
    assert_array_equal(read("x y\n1,5 2,5\n2,5 3,5\n", "t.txt").find("y").numbers(), [2.5, 3.5])
    with pytest.raises(DataError, match="row 3 has 1 cells"):
        read("x y\n1 2\n3\n4 5\n", "t.dat")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n\n3\n\n\n", [1, NAN, 3]),
        ("x\n0,5\n1,25\n3\n", [0.5, 1.25, 3]),
        ("x,y\n,1\nNA,1\n NaN ,1\n2,1\n", [NAN, NAN, NAN, 2]),
        ("x,y\nTRUE,1\nno,1\n,1\n", [1, 0, NAN]),
        ("x,y\n1.234,1\n", [1.234]),
        ("x;y\n1,234;1\n0,5;1\n", [1.234, 0.5]),
        ("x\ty\n1.234\t1,5\n", [1.234]),
        ("x,y\n.,1\nnull,1\n2,1\n", [NAN, NAN, 2]),
        ("x,y\n1970-01-03,1\nNA,1\n1970-01-01T12:00,1\n", [2, NAN, 0.5]),
        ("x,y\n1970-01-01 07:00:00+01:00,1\n", [0.25]),
        ('"g","x"\n"2","a",1\n"5","b",2\n', [1, 2]),
        ("g,x\na,1\n\nb,\nc,3\n", [1, NAN, 3]),
        ("g,x\n\na,1\n\nb,\n\nc,3\n", [1, NAN, 3]),
        ("g,h,x\na,u,1\nb,v,2\n\nSource:,lab book,\n\nDraft,,\n", [1, 2]),
        ("g,x\nF,1\nF,3\nM,2\n", [1, 3, 2]),
        ("x;y\n1.234;1\n2.000,5;1\n", [1234, 2000.5]),
        ("x\ty\n1,234\t1\n1,000,000\t1\n", [1234, 1e6]),
        ("x;y\n1\u00a0234,5;1\n1'000;1\n", [1234.5, 1000]),
        ("y,x\n1,2\n3\n", [2, NAN]),
        ("x,y\n", []),
    ],
)
def test_numbers(read, text, expected):
    assert_array_equal(read(text).find("x").numbers(), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n5,1\n"1,234",1\n', r"`1,234` \(t.csv, row 3\), which is ambiguous"),
        ("x;y\n1.234;1\n", "ambiguous"),
        ("x;y\n1.234;0,5\n", "ambiguous"),
        ("x;y\n1,234;0,5\n", "ambiguous"),
        ("x;y\n1.234;0.5\n", "ambiguous"),
        ("x,y\n9/1/2024,1\n", "year-month-day"),
        ("x,y\n3 March 2024,1\n", "year-month-day"),
        ("x,y\n2024-02-28,1\n2024-02-30,1\n", "`2024-02-30` .* not a number or an ISO date"),
        ("x,y\n1.5,1\n2024-05-01,1\n", "a date among numbers"),
        ("g,x\na,1\nb,2\n\n,1.5\n", "row 5 follows a blank row"),
        ("g,x\na,1\nb,2\n\n,1.5\n\nc,4\n", "row 5 follows a blank row"),
        ("g,x\na,1\nb,2\n\nSD,0.7\n", "row 5 is headed `SD`"),
        ("g,x\na,1\nb,2\nM,1.5\nSD,0.7\n", "row 4 is headed `M`"),
        ("x\ty\n1,234\t1\n0.5\t1\n", "ambiguous"),
        ("Title,\nx,y\n\n1,1\n4O2,1\n", r"x\[2\] is `4O2` \(t.csv, row 5\)"),
        ('y,x\n"a\nb",1\nc,?\n', "row 3"),
        ("x,y\n1_2,1\n", "not a number"),
        ("x,y\n1.02.2024,1\n", "not a number"),
        ("x,y\nlow,1\n", r"data x\[N\]: X"),
        ("x,y\n1,5,2\n2,5,3\n", "row 2 has 3 cells"),
        ('x,y\n1,"a\n2,b\n', "row 2 has a cell that does not end"),
        ('x,y\n1,"a\n2,"b"\n3,c\n', "row 2 has a cell that does not end"),
        ("1,2\n3,4\n", "no header"),
        (" \n", "empty"),
        ("g,x\na,1\nb,2\nTotal,3\n", "row 4 is headed `Total`"),
        ("g,x\na,1\nb,2\nmean,1.5\n", "summary"),
        ("x\r\r\n1\r\r\n2\r\r\n3\r\r\n", "every second line"),
        ("x,x\n1,2\n", "supplied twice"),
        ("x[a],x[a]\n1,2\n", "two columns"),
    ],
)
def test_faults_name_their_cause(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text).find("x").numbers()


def test_a_label_may_be_a_summary_word(read):
    assert spelt(read("g,x\nlow,1\nhigh,9\naverage,4\n").find("g")) == ["low", "high", "average"]


def test_labels_are_as_written(read):
    data = read("a,b,c\n10,007,yes\n3.0,7,No\n3,,\n2,1.10,yes\n")
    assert data.find("a").labels()[1] == ("2", "3", "10")
    assert spelt(data.find("b")) == ["007", "7", None, "1.10"]
    assert [data.find(x).is_boolean for x in "abc"] == [False, False, True]
    assert not any(data.find(x).is_text for x in "abc")


def test_exact_names_come_first(read):
    data = read("n,N,Ab,aB\n1,2,3,4\n")
    assert (data.find("n").numbers()[0], data.find("N").numbers()[0]) == (1, 2)
    assert data.find("other") is None
    with pytest.raises(DataError, match="twice"):
        data.find("ab")


def test_indexed_columns_make_a_matrix(read):
    data = read("On[B],on[A],w[10],w[2]\n1,0,5,6\nno,x,7,8\n")
    assert data.find("w").column_labels == ("2", "10")
    assert_array_equal(data.find("w").numbers(), [[6, 5], [8, 7]])
    assert data.find("on").column_labels == ("B", "A")
    with pytest.raises(DataError, match=r"on\[2,A\] is `x` \(t.csv, row 3\)"):
        data.find("on").numbers()


def test_selected_rows_keep_their_places_through_pickling(read):
    data = gather([read("x,y\nbad,1\n\n2,1\n3,1\n"), {"k": 3, "w": [1, 2]}])
    assert data.find("x").is_text
    model = ppl.parse("data x[N], k, w[2]\nx ~ Normal(k, sum(w))")
    part = model.problem(pickle.loads(pickle.dumps(data)), where="x != bad").dataset
    assert_array_equal(part.find("x").numbers(), [2, 3])
    assert part.find("x").place((0,)) == "t.csv, row 4"
    assert (part.find("k").shape, part.find("w").shape) == ((), (2,))


def test_long_table(read):
    x = np.random.default_rng(0).normal(size=12_000).tolist()
    data = read("g,x\n" + "".join(f'"g{i % 3}",{value}\n' for i, value in enumerate(x)))
    assert_array_equal(data.find("x").numbers(), x)
    assert_array_equal(data.find("g").labels()[0], np.arange(12_000) % 3)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Pilot"], [], ["Id", "x", "ok", "f"], ["007", 1.234, True, "=1+1"], [3.0]]:
        book.active.append(row)
    book.create_sheet("blank")
    other = book.create_sheet("doses")
    other.append(["dose"])
    other.append([5])
    book.save(tmp_path / "b.xlsx")
    data = gather(tmp_path / "b.xlsx")
    assert spelt(data.find("id")) == ["007", "3"]
    assert_array_equal(data.find("x").numbers(), [1.234, NAN])
    assert data.find("ok").is_boolean
    assert data.find("dose").place((0,)).endswith("b.xlsx, sheet doses, row 2")
    with pytest.raises(DataError, match=r"`=1\+1`.*row 4"):
        data.find("f").numbers()
