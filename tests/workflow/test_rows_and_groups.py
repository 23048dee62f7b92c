"""Fits to some of the rows, and to each group of them."""

import pytest
from small_files import (
    WEIGHTED,
    among_small_files,  # noqa: F401
)

import ppl
from ppl.errors import Error


def test_an_array_that_is_as_long_by_chance_keeps_its_rows():
    model, w = ppl.parse(WEIGHTED), {"w": [1, 2, 3]}
    assert model.infer(["t.csv", w], where="s == b").mean("p") == pytest.approx(7 / 9)
    with pytest.raises(Error, match="could be those of K or N"):
        model.infer({"hit": [1, 0, 1], "s": [1, 2, 2], **w}, where="s == 2")


def test_labels_keep_their_numbers_in_every_group():
    model = ppl.parse("data y[N], g[N]: G\nd ~ Normal(0, 1)\ny ~ Normal(d * (g == hard), 1)")
    fits = model.infer_each({"y": [5, 4], "g": ["easy", "hard"]}, by="g")
    assert [fits[g].mean("d") for g in fits] == pytest.approx([0, 2])
