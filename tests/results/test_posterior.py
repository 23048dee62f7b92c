"""Looking up draws, and the summary as JSON and as text."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from synthetic_results import exact, sampled, single, variable

from ppl.diagnostics.convergence import diagnose
from ppl.errors import LimitError, UsageError
from ppl.results.posterior import Posterior
from ppl.variables import Axis

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:ppl")


def test_draws_have_the_variables_shape_and_type():
    post = sampled()
    assert [post[name].shape[2:] for name in ("sigma", "A", "y")] == [(), (2, 2), (30,)]
    assert [post[name].dtype for name in ("blicket", "count", "z")] == [bool, np.int64, np.int64]
    np.testing.assert_array_equal(post["A[2, 1]"], post.draws["A"][..., 2])
    np.testing.assert_array_equal(post["blicket[B]"], post.draws["blicket"][..., 1])
    np.testing.assert_array_equal(post["y"][..., 3], post["y[4]"])
    assert (post["y"][..., 0] == post.observed["y"][1][0]).all()
    with pytest.raises(ValueError, match="read-only"):
        post["mu"][0] = 0


def test_gaps_are_nan_even_in_integer_arrays():
    z = variable("z", 3, kind="integer", elements=[1])
    post = Posterior(method="mcmc", seed=1, variables=[z], draws={"z": np.ones((1, 5, 1), "i1")})
    np.testing.assert_array_equal(post["z"][0, 0], [np.nan, 1, np.nan])
    np.testing.assert_array_equal(post.mean("z"), [np.nan, 1, np.nan])


def test_labels_with_commas_and_digits_name_elements():
    x = variable("x", Axis(2, "L", ("a", "a,b")), Axis(2, "Id", ("7", "1")))
    post = Posterior(method="map", seed=1, variables=[x], draws={"x": np.arange(4.0)[None, None]})
    assert [post.mean(name) for name in post.to_dict()["variables"]] == [0, 1, 2, 3]
    assert post.mean("x[a,b, 1]") == 3


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("sigam", "did you mean `sigma`"),
        ("other", "add it to `query`"),
        ("mu[0]", r"between `mu\[1\]` and `mu\[2\]`"),
        ("A[1]", r"between `A\[1,1\]`"),
        ("y[1]", r"only `y\[4\]`"),
        (0, "expected the name"),
    ],
)
def test_unknown_names(name, hint):
    assert name not in sampled()
    with pytest.raises(UsageError, match=hint):
        sampled(engine=None)[name]


def test_a_few_elements_of_a_huge_array_are_not_padded():
    z = variable("z", 10**7, elements=[18])
    post = Posterior(method="mcmc", seed=1, variables=[z], draws={"z": np.ones((4, 100, 1))})
    assert post["z[19]"].shape == (4, 100)
    with pytest.raises(LimitError, match="single elements"):
        post["z"]


def test_moments_of_names_and_expressions():
    post = sampled()
    assert type(post.mean("sigma")) is type(post.sd("mu[1] + 1")) is float
    np.testing.assert_allclose(post.mean("A"), post["A"].mean((0, 1)))
    np.testing.assert_allclose(post.sd("2 * mu"), 2 * post["mu"].std((0, 1), ddof=1))
    assert post.sd("y")[0] == 0
    assert post.prob("mu[1] < 0") == (post["mu[1]"] < 0).mean()
    assert post.prob("blicket[A]") == post["blicket[A]"].mean()
    assert post.predict({"N": 5}, seed=1)["y"].shape == (4, 200, 5)


def test_json_figures():
    post = sampled()
    answer = json.loads(post.to_json())
    x, found = post["sigma"], diagnose(post.draws["sigma"])
    expected = [x.mean(), x.std(ddof=1), *np.quantile(x, [0.05, 0.5, 0.95])]
    expected += [found.mcse[0], found.ess_bulk[0], found.rhat[0]]
    keys = ["mean", "sd", "q5", "q50", "q95", "mcse", "ess", "rhat"]
    entries = answer["variables"]
    assert entries["sigma"] == pytest.approx(dict(zip(keys, expected)))
    assert entries["weather"]["probabilities"] == {
        label: (post["weather"] == code).mean()
        for code, label in enumerate(["sunny", "rainy", "snowy"], 1)
    }
    assert entries["blicket[B]"]["probabilities"]["true"] == entries["blicket[B]"]["mean"]
    assert entries["z[1]"]["probabilities"] == {"1": 1, "2": 0, "3": 0}
    assert entries["z[1]"]["rhat"] is None
    assert entries["count"]["q95"] == np.quantile(post["count"], 0.95, method="inverted_cdf")
    assert entries["A[1,2]"] == post.summary()["A[1,2]"] == post.summary()["A"]["A[1,2]"]
    assert answer["plan"][0]["variables"] == ["mu", "sigma"]
    assert (answer["log_evidence"], answer["converged"], answer["divergences"]) == (None, True, 0)


@pytest.mark.parametrize("kind", ["real", "integer", "boolean"])
@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, 1.7e308])
def test_json_is_strict_whatever_the_draws(kind, odd):
    draws = np.random.default_rng(0).integers(0, 2, (2, 20, 3)).astype(float)
    draws[0, 0, 0], draws[..., 1], draws[0, :, 2], draws[1, :, 2] = odd, odd, odd, -odd
    post = single(draws, kind, details={"k": [odd], "method": "other"}, log_evidence=odd)
    answer = json.loads(post.to_json(), parse_constant=pytest.fail)
    assert answer["method"] == "mcmc"
    assert answer["variables"]["x[2]"]["mean"] == (odd if np.isfinite(odd) else None)
    assert "x[3]" in str(post)


@pytest.mark.parametrize("shape", [(2, 0, 1), (1, 2, 1), (2, 5, 0)])
def test_results_with_next_to_nothing(shape):
    post = single(np.ones(shape))
    assert len(post.to_dict()["variables"]) == shape[2]
    assert str(post).startswith("mcmc")


@pytest.mark.parametrize(
    ("options", "ess"), [({"independent": True}, 400), ({"effective_size": 25.0}, 25)]
)
def test_draws_that_are_not_a_chain(options, ess):
    entry = single(np.arange(400.0)[None], **options).summary()["x"]
    assert (entry["rhat"], entry["ess"], entry["mcse"]) == (None, ess, entry["sd"] / ess**0.5)


def test_points_and_approximations_say_so():
    post = single(np.array([[2.5]]), method="map", approximate=True)
    assert {k: v for k, v in post.summary()["x"].items() if v is not None} == {"mean": 2.5}
    assert "a point estimate" in str(post)
    assert "an approximation" in str(single(np.ones((1, 9)), method="vi", approximate=True))
    assert "NOT CONVERGED" in str(sampled(converged=False))


def test_exact_results_draw_only_on_demand():
    post = exact()
    assert (post.mean("theta"), post.summary()["theta"]["mcse"]) == (2 / 3, 0)
    assert "Beta(2, 1)" in str(post)
    assert post.to_dict()["variables"]["weather"]["probabilities"]["rainy"] == 0.3
    assert post.draws is None
    assert post["theta"].shape == (1, 4000)
    np.testing.assert_array_equal(post["theta"], post["theta"])
    assert post.sample(10)["weather"].shape == (1, 10)
    assert post.mean("theta") == 2 / 3
    with pytest.raises(UsageError, match="positive integer"):
        post.sample(0)


def test_pickling_drops_the_engine_and_the_sampler():
    post, known = (pickle.loads(pickle.dumps(p)) for p in (sampled(), exact()))
    assert (post.to_dict(), known.to_dict()) == (sampled().to_dict(), exact().to_dict())
    for call in (post.predict, post.loo, lambda: post.prob("1 < 2"), lambda: post.mean("2 * mu")):
        with pytest.raises(UsageError, match="needs the model"):
            call()
    with pytest.raises(UsageError, match="no draws"):
        known["theta"]
    partly = exact()
    del partly.marginals["theta"]
    assert pickle.loads(pickle.dumps(partly)).to_dict() == partly.to_dict()


def test_importing_loads_no_heavy_library():
    heavy = "{'scipy', 'matplotlib', 'pandas', 'arviz', 'h5py', 'rich'}"
    code = f"import sys, ppl.results.posterior; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
