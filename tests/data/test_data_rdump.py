"""R dumps and both of WinBUGS's forms."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ppl.data import gather
from ppl.errors import DataError

NAN = np.nan
BY_ROWS, BY_COLUMNS = [[1, 2, 3], [4, 5, 6]], [[1, 3, 5], [2, 4, 6]]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "d.txt").write_text(text)
        return gather(tmp_path / "d.txt")

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x <-\n5L", 5),
        (
            "# note\n`x` <- c(1, NA, -2.5E-1, # why\n .5, -Inf); T <- 2",
            [1, NAN, -0.25, 0.5, -np.inf],
        ),
        ('"x" <- c(3:1, rep(0, 2))', [3, 2, 1, 0, 0]),
        ("x <- c(TRUE, NA, F)", [1, NAN, 0]),
        ("x <- integer(0)", []),
        ("x <- structure(1:6, dim = 2:3)", BY_COLUMNS),
        ("x <- structure(.Data = c(1,2,3,4,5,6), .Dim = as.integer(c(2, 3)))", BY_COLUMNS),
        ('x <- structure(1:6, dim = 2:3, dimnames = list(NULL, c("a", "b", "c")))', BY_COLUMNS),
        ("x <- matrix(1:6, ncol = 3)", BY_COLUMNS),
        ("x <- matrix(1:6, 2, byrow = TRUE)", BY_ROWS),
        ("x <- array(1:8, c(2, 2, 2))", [[[1, 5], [3, 7]], [[2, 6], [4, 8]]]),
        ('d <- structure(list(x = c(1, 2)), class = "data.frame", row.names = c(NA, -2L))', [1, 2]),
    ],
)
def test_dumps(read, text, expected):
    data = read(text)
    assert_array_equal(data.find("x").numbers(), np.array(expected, float), strict=True)
    assert not data.winbugs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("list(n.a = 2, x = structure(.Data = c(1,2,3,4,5,6), .Dim = c(2,3)),)", BY_ROWS),
        ("list(x = structure(.Data = 1:8, .Dim = c(2,2,2)))", np.arange(1, 9).reshape(2, 2, 2)),
        ("y[] x[]\n1 2\n3 NA\nEND\n", [2, NAN]),
        ("x[,2] x[,1] x[,3]\n2 1 3\n5 4\n6\nEND", BY_ROWS),
        ("x[,1,1] x[,2,1] x[,1,2] x[,2,2]\n1 2 3 4\nEND", [[[1, 3], [2, 4]]]),
    ],
)
def test_winbugs(read, text, expected):
    data = read(text)
    assert_array_equal(data.find("x").numbers(), expected)
    assert data.winbugs
    assert data.find("X") is None


def test_a_frame_from_dput(tmp_path):
    path = tmp_path / "d.R"
    path.write_text('structure(list(y = c(1, 2)), class = "data.frame", row.names = c("a", "b"))')
    data = gather(path)
    assert_array_equal(data.find("y").numbers(), [1, 2])
    assert data.find("y").names_along(0).labels()[1] == ("a", "b")


def test_factors_are_labels(read):
    x = read('x <- structure(c(2L, NA, 1L), levels = c("u", "a"), class = "factor")').find("x")
    assert_array_equal(x.labels()[0], [1, -1, 0])
    assert x.labels()[1] == ("u", "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a <- 1\nx <- rnorm(3)", r"d.txt:2:6.*`rnorm`"),
        ("x <- c(1, 2", "end too soon"),
        ("x <- c(1 2)", "value 1 is `1 2`"),
        ("x <- c(1,,2)", "value 2 is empty"),
        ("x <- 2 - 1", "not R dump"),
        ("x <- rep(1:2, each = 2)", "x, times only"),
        ("x <- 1:1e12", "a size must be"),
        ("x <- structure(1:5, dim = 2:3)", "needs 6 values, not 5"),
        ("list(x = structure(1:6, dim = 2:3))", "by rows, as in WinBUGS, or by columns"),
        ("d <- list(x = structure(.Data = 1:6, .Dim = 2:3))", "by rows"),
        ("list(x = 1)\nlist(mu = 0)", "initial values"),
        ("list(1)", "no name"),
        ("x[] y[]\n1\n2 3\n4\nEND", "row 2"),
        ("x[,1] x[,3]\n1 2\nEND", "do not fill"),
    ],
)
def test_faults(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)
