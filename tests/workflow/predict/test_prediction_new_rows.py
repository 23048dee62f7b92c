"""Predictions for new rows and labels, and along a filter."""

import pytest
from small_files import (
    COIN,
    GROUPS,
    among_small_files,  # noqa: F401
)

import ppl
from ppl.errors import Error


def test_a_bugs_loop_follows_the_new_rows():
    fit = ppl.load("line.bug").infer("line.csv", set={"N": 3}, seed=1)
    assert fit.predict({"x": [0, 15]}).mean("y") == pytest.approx([0, 14], abs=0.6)


def test_filtering_with_a_prediction():
    result = ppl.parse(COIN + "next ~ Bernoulli(p)").filter("t.csv")
    assert result.mean("next") == pytest.approx([2 / 3, 2 / 4, 3 / 5])
    with pytest.raises(Error, match="not available on a filtered result"):
        result.predict()


def test_a_new_label_is_named():
    fit = ppl.parse(GROUPS).infer({"y": [5, 4], "g": ["easy", "hard"]}, seed=1)
    assert "no data for medium" in fit.predict({"g": ["medium"]}).plan[-1].why


@pytest.mark.parametrize(("new", "words"), [(["Easy"], "`easy` .*`Easy`"), (["a", "A."], "`A.`")])
def test_a_new_label_that_looks_like_another_is_refused(new, words):
    fit = ppl.parse(GROUPS).infer({"y": [5, 4], "g": ["easy", "hard"]}, seed=1)
    with pytest.raises(ppl.DataError, match=f"labels of G differ only in case.*{words}"):
        fit.predict({"g": new})
