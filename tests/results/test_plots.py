"""What the pictures and the report show."""

import base64
import io
import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from synthetic_results import HOSTILE, exact, hostile, sampled, single, variable

from ppl.errors import ModelError, UsageError
from ppl.results import canvas, predictive_plots
from ppl.results.posterior import Posterior
from ppl.variables import Axis


def test_bars_are_exact_and_densities_keep_their_bounds():
    theta, weather = exact().sample(100_000).plot().axes
    assert [bar.get_height() for bar in weather.patches] == [0.7, 0.3, 0]
    assert [label.get_text() for label in weather.get_xticklabels()] == ["sunny", "rainy", "snowy"]
    x, y = theta.lines[0].get_data()
    assert 0 <= x[0] < x[-1] <= 1
    np.testing.assert_allclose(y, 2 * x, atol=0.15)  # five standard errors, and the kernel's bias


def test_small_variables_come_before_long_arrays():
    figure = sampled().plot()
    titles = [axes.get_title() for axes in figure.axes]
    assert {"mu[2]", "sigma", "weather", "z[1]", "y[4]"} <= set(titles)
    assert "z[2]" not in titles
    assert figure.get_supxlabel() == "12 of 52 elements"


def test_traces_pairs_and_forests_show_the_draws():
    post = sampled()
    post.sampler_stats["diverging"][2, 5] = True
    lines = post.plot("trace", "mu[2]").axes[0].lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], post["mu[2]"])
    divergent = post.plot("pairs", "mu").axes[1].collections[1]
    np.testing.assert_array_equal(divergent.get_offsets(), [post["mu"][2, 5]])
    means = post.plot("forest", ["mu", "sigma"]).axes[0].lines[0].get_xdata()
    np.testing.assert_allclose(means, [*post.mean("mu"), post.mean("sigma")])


def several(**draws):
    """Each variable from its draws, (draw, *shape)."""
    variables = [variable(name, *values.shape[1:]) for name, values in draws.items()]
    flat = {name: values.reshape(1, len(values), -1) for name, values in draws.items()}
    return Posterior(method="mcmc", seed=1, variables=variables, draws=flat)


def test_a_forest_gives_another_scale_its_own_axis():
    noise = np.random.default_rng(0).normal(size=(99, 2))
    figure = several(b=noise, y=900 + 50 * noise[:, :1], c=3 + noise).plot("forest")
    names = [[label.get_text() for label in axes.get_yticklabels()] for axes in figure.axes]
    assert names == [["b[1]", "b[2]", "c[1]", "c[2]"], ["y[1]"]]


def test_correlations_take_the_panels_and_constants_do_not():
    roots = np.random.default_rng(0).normal(size=(99, 3, 3))
    roots /= np.linalg.norm(roots, axis=2, keepdims=True)
    post = several(R=roots @ roots.swapaxes(1, 2), A=roots[:, :2, :2], one=np.ones(99))
    titles = [axes.get_title() for axes in post.plot().axes]
    assert titles == ["R[1,2]", "R[1,3]", "R[2,3]", "A[1,1]", "A[1,2]", "A[2,1]", "A[2,2]"]
    assert [axes.get_title() for axes in post.plot(names=["R[1,1]", "one"]).axes] == [
        "R[1,1]",
        "one",
    ]


def test_tick_labels_keep_apart():
    noise = np.random.default_rng(0).normal(size=(99, 3))
    labels = tuple(f"participant {k}" for k in range(70))
    for figure in (
        several(x=noise * [3e-4, 8e4, 0.02] + [-0.004, -5e5, -150]).plot("pairs"),
        Posterior(
            method="mcmc",
            seed=1,
            variables=[variable("u", Axis(70, "Subject", labels))],
            draws={"u": np.resize(noise, (1, 9, 70))},
        ).plot("states"),
    ):
        figure.draw_without_rendering()
        for axes in figure.axes:
            boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
            assert len(boxes) > 1
            assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_states_stack_their_probabilities():
    post = sampled()
    top, edges, bottom = post.plot("states").axes[0].patches[1].get_data()
    np.testing.assert_allclose(top - bottom, (post["z"] == 2).mean((0, 1)), atol=1e-12)
    assert (edges[0], edges[-1]) == (0.5, 40.5)


def test_a_long_series_is_averaged():
    series = single(np.broadcast_to(np.arange(3000.0), (1, 2, 3000)))
    means = series.plot("states").axes[0].patches[1].get_data().values
    np.testing.assert_array_equal(means, np.arange(1, 3000, 3))


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("prior", ["posterior", "prior"]),
        ("predictive", ["predicted", "observed"]),
        ("prior_predictive", ["predicted", "observed"]),
    ],
)
def test_checks_show_both_sides(kind, entries):
    assert [text.get_text() for text in sampled().plot(kind).legends[0].texts] == entries


def test_discrete_predictive_check_leaves_out_missing_cells():
    y, figure = variable("y", 5, kind="boolean"), canvas.Picture()
    predicted = Posterior(
        method="",
        seed=1,
        variables=[y],
        draws={"y": np.broadcast_to([0, 0, 0, 1, 1], (1, 9, 5))},
        replicated={"y": (y, np.array([1, 1, 0, np.nan, 1]))},
    )
    predictive_plots.predictive(figure, predicted, None, [], None, None)
    assert [bar.get_height() for bar in figure.axes[0].patches] == [0.25, 0.75]
    assert figure.axes[0].lines[0].get_ydata().tolist() == [0.75, 0.25]


@pytest.mark.parametrize("kind", ["density", "trace", "pairs", "forest", "states"])
def test_awkward_draws_are_drawn(kind):
    draws = np.random.default_rng(0).random((2, 50, 3)) * [1e-300, 0, 1]
    draws[0, :, 2] = np.inf
    assert single(draws).plot(kind)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("pie",), "the kinds are"),
        (("mu",), "names='mu'"),
        (("pairs", "sigma"), "two elements"),
        (("states", "A"), "one index"),
        (("predictive", "mu"), "not an observed"),
    ],
)
def test_bad_requests(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        sampled().plot(*arguments)


def test_a_picture_is_saved(tmp_path):
    exact().plot(path=tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    page = hostile().save(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;/pre&gt;&lt;script&gt;" in page
    assert re.findall("<h2>(.*)</h2>", page) == ["Model", "Plan", "Summary", "Diagnostics", "Plots"]
    sources = re.findall('(?:src|href)="([^"]*)"', page)
    assert [source.partition(",")[0] for source in sources] == ["data:image/svg+xml;base64"] * 4
    picture = ElementTree.parse(io.BytesIO(base64.b64decode(sources[0].partition(",")[2])))
    assert set(HOSTILE) <= set(picture.getroot().itertext())


def test_report_survives_a_prior_that_cannot_be_drawn(tmp_path):
    def improper(n):
        raise ModelError("an improper prior cannot be simulated")

    post = sampled(variables=[variable("sigma")])
    post.engine.prior = improper
    page = post.save(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Not drawn: an improper prior" in page
    assert 'alt="Predictive check"' in page
