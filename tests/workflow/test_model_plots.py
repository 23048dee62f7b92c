"""Effect plots, and predictive checks by group."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom

import ppl

TABLE = pd.DataFrame(
    {
        "subject": ["s2", "s2", "s2", "s1", "s1", "s3"],
        "cond": ["easy", "hard", "easy", "hard", "easy", "hard"],
        "x": [0.5, 1.0, 2.0, 3.0, 4.5, 1.0],
        "age": [20, 20, 20, 30, 30, 60],
        "room": ["b", "a", "a", "b", "b", "a"],
        "y": [1.0, 2.0, None, 4.0, 8.0, 3.0],
    }
)
X = np.linspace(0.5, 4.5, 25)


def fitted(mean, **options):
    model = ppl.parse(f"""
enum Cond = {{hard, easy}}
data subject[N]: Subject, cond[N]: Cond, x[N], age[Subject], y[N]
for c in Cond: b[c] ~ Normal(0, 3)
for s in Subject: u[s] ~ Normal(0, 1)
for i in 1..N: mu[i] = {mean}
y ~ Normal(mu, 1)
""")
    return model.infer(TABLE, seed=1, chains=1, draws=400, **options)


@pytest.fixture(scope="module")
def post():
    return fitted("b[cond[i]] * (x[i] - mean(x)) + u[subject[i]] + age[subject[i]] / 10")


def curves(figure):
    return np.array([line.get_ydata() for line in figure.axes[0].lines])


def test_an_effect_is_the_average_over_the_fitted_rows(post):
    figure = post.plot("effect", "mu", along="x", by="cond", interval=0.5)
    others = post["u"][0] @ [2, 3, 1] / 6 + 3
    draws = post["b"][0, :, :, None] * (X - 2) + others[:, None, None]
    np.testing.assert_allclose(curves(figure), draws.mean(0))
    (axes,) = figure.axes
    np.testing.assert_allclose(axes.lines[0].get_xdata(), X)
    assert [text.get_text() for text in axes.get_legend().texts] == ["hard", "easy"]
    band = axes.collections[0].get_paths()[0].vertices
    ends = np.unique(band[band[:, 0] == 0.5, 1])
    np.testing.assert_allclose(ends, np.quantile(draws[:, 0, 0], [0.25, 0.75]))


def test_an_expression_along_labels_for_chosen_values_of_a_joined_input(post):
    figure = post.plot("effect", "2 * mu", along="subject", by={"age": [10, 50]})
    slopes = (post["b"][0][:, [1, 0, 1, 0, 1, 0]] @ (TABLE["x"] - 2)).mean() / 6
    np.testing.assert_allclose(curves(figure), 2 * (slopes + post["u"][0].mean(0) + [[1], [5]]))
    assert [x.get_text() for x in figure.axes[0].get_xticklabels()] == ["s1", "s2", "s3"]


@pytest.mark.parametrize(
    ("term", "factor"), [("x[i] * i", 3.5), ("cumsum(x)[i]", 3.5), ("x[i] * (i < 3)", 1 / 3)]
)
def test_rows_that_rest_on_their_places_keep_them(term, factor):
    post = fitted(f"b[hard] * {term}")
    (curve,) = curves(post.plot("effect", "mu", along={"x": [1, 2]}))
    np.testing.assert_allclose(curve, post["b[hard]"].mean() * factor * np.array([1, 2]))


def test_a_sample_of_the_rows_is_even_and_is_owned_up_to(post, monkeypatch):
    monkeypatch.setattr("ppl.workflow.row_averages.MAX_STACKED_ROWS", 6)
    figure = post.plot("effect", "mu", along={"age": [0]}, by="cond")
    assert "in 3 of the 6 kinds of row" in figure.get_supxlabel()


def test_the_band_of_an_outcome_is_that_of_one_row(post):
    def width(name):
        figure = post.plot("effect", name, along="cond")
        return np.ptp(figure.axes[0].collections[0].get_segments()[0][:, 1])

    assert width("y") > 2 * 1.645 > width("mu")


def band(figure):
    return figure.axes[0].collections[0].get_segments()[0][:, 1]


@pytest.mark.parametrize("chance", ["p[g[i]]", "p[g[i]] + 0 * i"])  # rows stacked, and in place
def test_an_outcome_of_truth_values_is_shown_as_a_proportion(chance):
    model = ppl.parse(f"""
data g[N]: G, hit[N]
for k in G: p[k] ~ Beta(1, 1)
for i in 1..N: hit[i] ~ Bernoulli({chance})
""")
    post = model.infer({"g": ["a", "b"] * 100, "hit": [1, 0, 1, 1, 1, 0, 0, 0] * 25}, seed=1)
    figure = post.plot("effect", "hit", along="g")
    assert band(figure) == pytest.approx(betabinom.ppf([0.05, 0.95], 200, 76, 26) / 200, abs=0.016)
    assert "over 200 new rows" in figure.get_supxlabel()
    assert figure.axes[0].get_ylabel() == "mean of hit"


def test_a_statistic_of_an_effect_counts_equal_rows_apart():
    post = fitted("b[cond[i]] + age[subject[i]]")
    (curve,) = curves(post.plot("effect", "mu", along="cond", stat="median"))
    np.testing.assert_allclose(curve, post["b"][0].mean(0) + 25)


@pytest.mark.parametrize(
    ("by", "names", "observed"),
    [
        ("cond", ["hard", "easy"], [3, 4.5]),
        ("room", ["a", "b"], [2.5, 13 / 3]),
        ("age", ["20", "30", "60"], [1.5, 6, 3]),
        ("x > 2", ["false", "true"], [2, 6]),
        (["room", "cond"], ["a, hard", "b, hard", "b, easy"], [2.5, 4, 4.5]),
    ],
)
def test_a_statistic_by_group(post, by, names, observed):
    figure = post.plot("predictive", by=by, stat="mean")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == names
    np.testing.assert_allclose(curves(figure)[1], observed)


def test_replicates_leave_out_the_cells_that_are_blank(post):
    figure = post.plot("predictive", by="cond", stat=np.max)
    drawn = post.predict(seed=post.seed)["y"][0]
    assert curves(figure)[0, 1] == pytest.approx(np.median(drawn[:, [0, 4]].max(1)))
    assert [axes.get_title() for axes in post.plot("predictive", by="cond").axes] == [
        "cond: hard",
        "cond: easy",
    ]
    (axes,) = post.plot("predictive", stat=0.5).axes
    assert axes.lines[1].get_xdata()[0] == 3


def test_an_outcome_splits_each_data_set_by_its_own_values():
    model = ppl.parse("""
data hit[N], t[N]
p ~ Beta(1, 1)
hit ~ Bernoulli(p)
t ~ Normal(10 * hit, 0.01)
""")
    post = model.infer({"hit": [0, 1, 1, 0], "t": [0, 10, 10.01, 0]}, seed=1)
    figure = post.plot("prior_predictive", by="hit", stat="mean")
    for segment, mean in zip(figure.axes[0].collections[0].get_segments(), (0, 10), strict=True):
        assert segment[:, 1] == pytest.approx([mean, mean], abs=0.05)


@pytest.mark.parametrize("second", ["", "data z[N] = [-3, -3, 3, 3]\nz ~ Normal(sensed, 0.1)"])
def test_a_check_draws_each_rows_own_unknowns_afresh(second):
    """Held, they would give the data back, though the model has no difference between groups."""
    model = ppl.parse(f"""
data g[N], y[N]
m ~ Normal(0, 0.01)
sensed[1..N] ~ Normal(m, 1)
y ~ Normal(sensed, 0.1)
{second}
""")
    post = model.infer({"g": [1, 1, 2, 2], "y": [-3, -3, 3, 3]}, seed=1)
    figure = post.plot("predictive", "y", by="g", stat="mean")
    assert band(figure) == pytest.approx(np.array([-1.645, 1.645]) * np.sqrt(1.01 / 2), abs=0.25)
    assert figure.get_supxlabel() == "drawn afresh for each row: sensed"


def test_a_check_holds_the_states_of_a_series():
    model = ppl.parse("""
data y[N] = [3, 3, 3]
x[1] ~ Normal(0, 1)
for t in 2..N: x[t] ~ Normal(x[t - 1], 1)
y ~ Normal(x, 0.1)
""")
    figure = model.infer(seed=1).plot("predictive", by="y > 0", stat="mean")
    assert band(figure) == pytest.approx([3, 3], abs=0.2)


def test_a_function_of_the_data_is_checked_along_an_axis():
    model = ppl.parse("data y[S, T]\nm ~ Normal(0, 1)\nlog(y) ~ Normal(m, 1)")
    post = model.infer({"y": np.exp([[0, 2], [4, 8]])}, seed=1)
    for by, observed in (("S", [1, 6]), ("T", [2, 5])):
        for kind in ("predictive", "prior_predictive"):
            np.testing.assert_allclose(curves(post.plot(kind, by=by, stat="mean"))[1], observed)
    assert post.prior()["log(y)"].std() == pytest.approx(np.sqrt(2), rel=0.05)


@pytest.mark.parametrize(
    ("kind", "name", "options", "cause"),
    [
        ("effect", "mu", {}, "choose from subject, cond, x, age"),
        ("effect", "mu", {"along": "room"}, "not an input that `mu` depends on"),
        ("effect", "mu", {"along": "x", "by": "x"}, "both name"),
        ("effect", "mu", {"along": {"cond": ["soft"]}}, r"its labels \(hard, easy\)"),
        ("effect", "[[m, m] for m in mu]", {"along": "x"}, "several values on each row"),
        ("effect", "y", {"along": "x", "stat": ["mean", "sd"]}, "there is no statistic"),
        ("effect", "sum(mu)", {"along": "x", "stat": "mean"}, "is one number"),
        ("effect", None, {"along": "x"}, "one quantity"),
        ("predictive", None, {"by": "rooom"}, "did you mean `room`"),
        ("predictive", None, {"by": "[1, 2]"}, "a value for each row"),
        ("predictive", None, {"by": "b"}, "fixed by data"),
        ("predictive", None, {"stat": "maen"}, "did you mean `mean`"),
        ("forest", None, {"by": "cond"}, "takes no `by`"),
    ],
)
def test_bad_requests(post, kind, name, options, cause):
    with pytest.raises(ppl.Error, match=cause):
        post.plot(kind, name, **options)


def test_a_question_about_a_temporary_is_told_how_to_keep_it():
    model = ppl.parse("""
data x[N] = [1, 2], y[N] = [1, 3]
mu ~ Normal(0, 1)
for i in 1..N:
    m = mu * x[i]
    y[i] ~ Normal(m, 1)
""")
    post = model.infer(seed=1)
    for ask in (lambda: post.plot("effect", "m", along="x"), lambda: post.mean("2 * m")):
        with pytest.raises(ppl.ModelError, match=r"local to the loop on line 4.*m\[i\] ="):
            ask()
