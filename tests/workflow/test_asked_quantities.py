"""Contrasts and intervals, asked for with the fit or after it."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl

GROUPS = ppl.parse("""
data group[N]: Group, y[N]
for g in Group: m[g] ~ Normal(0, 10)
y ~ Normal(m[group], 1)
""")
DATA = {"group": ["old", "old", "old", "young", "young"], "y": [1, 2, 3, 4, 6]}
GAIN = stats.norm(10 / 2.01 - 6 / 3.01, np.sqrt(1 / 2.01 + 1 / 3.01))


@pytest.fixture(scope="module")
def exact():
    return GROUPS.infer(DATA, seed=1)


@pytest.fixture(scope="module")
def sampled():
    model = ppl.parse(
        """
    a[1..2] ~ Normal(0, 1)
    b[1..2] ~ Normal(a, 1)
    total = b[1] + b[2]
    query a
    """.replace("\n    ", "\n")
    )
    return model.infer(seed=1, method="rejection", draws=1000)


def ends(figures):
    return figures["lower"], figures["upper"]


def test_a_contrast_is_exact_whenever_it_is_asked_for(exact):
    definition = "gain = m[young] - m[old]"
    before = GROUPS.infer(DATA, query=definition, interval=0.95)
    after = exact.query(definition, interval=0.95)
    for result in (before, after):
        (figures,) = result.to_dict()["variables"].values()
        assert ends(figures) == pytest.approx(GAIN.interval(0.95))
        assert (figures["q5"], figures["q95"]) == pytest.approx(GAIN.interval(0.9))
        assert "2.5%  97.5%" in str(result)
    assert exact.query(definition).sd("gain") == pytest.approx(GAIN.std())
    assert ends(exact.summary(interval=0.5)["m[young] - m[old]"]) == pytest.approx(
        GAIN.interval(0.5)
    )
    assert "lower" not in exact.summary()["m[old]"]


def test_queries_split_at_their_own_commas_and_read_earlier_ones(exact):
    text = 'm[old], top = max(m[old], m["young"]), gain = m[young] - m[old], gain > 2'
    before, after = GROUPS.infer(DATA, query=text, seed=1), exact.query(text)
    assert (
        list(before.to_dict()["variables"]) == list(after) == ["m[old]", "top", "gain", "gain > 2"]
    )
    assert after.prob("gain > 2") == pytest.approx(GAIN.sf(2))
    assert after["gain > 2"].dtype == bool
    np.testing.assert_array_equal(after["top"], exact["m"].max(2))
    assert after.method == "direct"
    assert after.summary()["top"]["mcse"] > 0 == after.summary()["gain"]["mcse"]


def test_a_result_at_another_interval_keeps_draws_of_its_own():
    post = GROUPS.infer(DATA, seed=1)
    wider = post.query(interval=0.99)
    np.testing.assert_array_equal(wider["m"], post["m"])
    for changed, count in ((post, 5), (wider, 7)):
        changed.sample(count)
        for result in (post, wider):
            np.testing.assert_array_equal(result["m + 0"], result["m"])


def test_an_array_keeps_its_labels(exact):
    assert list(exact.summary()["m - 1"]) == ["(m - 1)[old]", "(m - 1)[young]"]
    assert exact.summary()["(m - 1)[old]"]["mean"] == pytest.approx(6 / 3.01 - 1)


def test_separate_questions_agree_draw_by_draw(sampled):
    np.testing.assert_array_equal(sampled["b[1]"] + sampled["b[2]"], sampled["total"])
    np.testing.assert_array_equal(sampled["b - a"], sampled["b"] - sampled["a"])
    assert abs(np.corrcoef(sampled["b[1]"].ravel(), sampled["b[2]"].ravel())[0, 1]) < 0.1


def test_the_interval_of_draws_is_their_quantiles(sampled):
    result = sampled.query(["a[2]", "total"], interval=0.8)
    assert list(result.to_dict()["variables"]) == ["a[2]", "total"]
    for name in ("a[2]", "total"):
        assert ends(result.summary()[name]) == pytest.approx(np.quantile(sampled[name], [0.1, 0.9]))
    (line,) = result.plot("forest", "total").axes[0].collections[0].get_segments()
    assert line[:, 0] == pytest.approx(ends(result.summary()["total"]))


def test_plots_take_expressions(exact):
    for kind in ("density", "prior"):
        figure = exact.plot(kind, ["gain = m[young] - m[old]", "m[old]"])
        assert [axes.get_title() for axes in figure.axes] == ["gain", "m[old]"]
    assert len(figure.axes[0].lines) == 2


def test_filters_and_tables_of_fits_have_the_interval():
    model = ppl.parse("data y[N], s = 1\nm ~ Normal(0, s)\ny ~ Normal(m, 1)")
    law = stats.norm(1, np.sqrt(0.5))
    filtered = model.filter({"y": [2, 0]}, interval=0.99)
    assert ends(filtered.summary()["m[1]"]) == pytest.approx(law.interval(0.99))
    header, (row,) = model.infer_each({"y": [2]}, sweep={"s": [1]}, interval=0.99).table()
    assert row[header.index("m upper")] == pytest.approx(law.ppf(0.995))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"query": "y = m[old]"}, "already has a meaning"),
        ({"query": "d = m[old], d = m[young]"}, "two meanings"),
        ({"query": "d = m[old] -"}, "expected"),
        ({"query": "d = n[old]"}, "`n` is not defined"),
        ({"interval": 95}, "write 0.95"),
        ({"interval": float("nan")}, "between 0 and 1"),
    ],
)
def test_faults(exact, options, cause):
    with pytest.raises(ppl.Error, match=cause):
        GROUPS.infer(DATA, **options)
    with pytest.raises(ppl.Error, match=cause):
        exact.summary(options.get("query"), interval=options.get("interval"))


def test_a_new_name_may_not_hide_a_label_that_the_model_reads():
    model = ppl.parse("enum G = {a, b}\nfor g in G: m[g] ~ Normal(g, 1)\nfirst = m[a]")
    with pytest.raises(ppl.UsageError, match="already has a meaning"):
        model.infer(query="first, a = 2")


def test_what_cannot_be_answered(exact):
    with pytest.raises(ppl.UsageError, match="`mm` is not defined"):
        exact["mm"]
    with pytest.raises(ppl.UsageError, match="is observed"):
        exact["y"]
    with pytest.raises(ppl.UsageError, match="not one quantity"):
        exact["m[old] + 1, m[young] + 1"]
    with pytest.raises(ppl.UsageError, match="other levels"):
        pickle.loads(pickle.dumps(exact)).summary(interval=0.5)
