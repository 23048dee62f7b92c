"""Columns of a data frame that serve as labels."""

import pytest
from small_files import GROUPS

import ppl


def test_dates_and_ranges_are_labels():
    pd = pytest.importorskip("pandas")
    days, ranges = pd.to_datetime(["2024-01-02", "2024-01-03"]), pd.cut([1, 3], [0, 2, 4])
    for column, label in ((days, "2024-01-02"), (ranges, "(0, 2]")):
        fit = ppl.parse(GROUPS).infer(pd.DataFrame({"y": [5, 4], "g": column}))
        assert fit.variables[0].axes[0].labels[0] == label
