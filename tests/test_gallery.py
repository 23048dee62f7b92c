"""Each gallery model, against figures worked out without ppl."""

import functools
import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from engine_helpers import assert_close, assert_means
from scipy import special, stats

import ppl
from ppl.api.loading import gallery
from ppl.cli.gallery import title_of

DOCS = Path(__file__).parent.parent / "docs"
A, B, AB = [1, 0], [0, 1], [1, 1]


@functools.cache
def plain_fit(name):
    return ppl.example(name).infer(seed=1)


def fit(name, data=None, **options):
    return ppl.example(name).infer(data, seed=1, **options) if data or options else plain_fit(name)


def observed(post, name):
    return np.asarray(post.observed[name][1], float)


def assert_exact(post, wanted, places=4):
    assert post.method == "exact"
    for name, value in wanted.items():
        assert_close(post.mean(name), value, rtol=0, atol=0.6 * 10**-places, note=name)


def assert_recovers(post, truth):
    assert post.converged, post.warnings
    for name, value in truth.items():
        assert np.all(abs(post.mean(name) - np.array(value)) < 3.5 * post.sd(name)), name


@pytest.mark.parametrize("name", gallery())
def test_it_runs_by_name_with_no_warning(name):
    post = fit(name)
    assert post.converged and post.keys() and not post.warnings


def test_the_page_shows_every_model_as_it_is_now():
    contents = tomllib.loads((DOCS / "gallery" / "entries.toml").read_text("utf-8"))
    assert sorted(name for part in contents["section"] for name in part["models"]) == sorted(
        gallery()
    )
    page = (DOCS / "gallery.md").read_text("utf-8")
    for name, source in gallery().items():
        assert title_of(source) and (DOCS / "gallery" / f"{name}.png").exists()
        assert source.partition("= [\n")[0].rstrip() in page, "run docs/gallery/remake.py"


def test_coin():
    post = fit("coin")
    assert_exact(post, {"bias": 4 / 9, "next_toss": 4 / 9}, places=10)
    assert_close(post.sd("bias"), stats.beta.std(4, 5))
    assert_close(post.log_evidence, -math.log(280))
    assert_exact(fit("coin", set={"toss": [0, 0]}), {"bias": 1 / 4})
    alone = fit("coin", method="map", do={"next_toss": False})  # a joint mode would count it
    assert_close(alone.mean("bias"), 3 / 7, rtol=1e-4)


def test_fair_coin():
    assert_close(special.logit(fit("fair_coin").mean("fair")), math.log(2.1875))


def test_flu():
    assert_exact(fit("flu", given={"cough": True}), {"flu": 8 / 27}, places=10)
    assert_close(fit("flu", do={"cough": True}).mean("flu"), 0.05)


def test_cue_integration():
    post = fit("cue_integration")
    assert_exact(post, {"height": 56.912}, places=3)
    assert post.sd("height") == pytest.approx(1.4076, abs=1e-4)


def test_reaching_slopes():
    assert_close(fit("reaching_bayes").mean("slope"), [0.341, 0.642, 0.719], atol=5e-4)
    blind = fit("reaching_bayes", {"sd_seen": [0.36, 0.67, 1e6]})
    assert blind.mean("slope")[2] == pytest.approx(1)


@pytest.mark.parametrize("maker", ["bayes", "full", "mapping"])
def test_the_evidence_picks_the_hypothesis_that_made_the_reaches(maker):
    fixed = {"motor": 0.1} | ({"slope": 0.5} if maker == "mapping" else {})
    shifts = {"shift": np.linspace(0, 2, 200)}
    made = ppl.example(f"reaching_{maker}").simulate(shifts, do=fixed, query="reach", seed=1)
    data = shifts | {"reach": made["reach"]}
    logs = {
        name: fit(f"reaching_{name}", data, method="importance").log_evidence
        for name in ("bayes", "full", "mapping")
    }
    assert logs.pop(maker) > max(logs.values()) + 5


@pytest.mark.parametrize(("heard", "common"), [(0, 0.3876), (10, 0.3086), (20, 0.1353)])
def test_one_or_two(heard, common):
    assert_exact(fit("one_or_two", {"heard": heard}), {"common": common})


def test_same_source():
    truth = {"sd_felt": [4, 7, 10, 5], "p_common": [0.7, 0.5, 0.8, 0.35]}
    post = fit("same_source", query=[*truth, "p_same"])
    assert_recovers(post, truth)
    assert np.all(np.diff(post.mean("p_same")) < 0)


TWO_CAUSES = {"on": 3 * [A] + 3 * [B], "lit": [1, 1, 1, 0, 1, 1]}


def test_blickets():
    assert_exact(fit("blicket"), {"blicket": [0.9891, 0.1146]})
    assert_exact(fit("blicket", TWO_CAUSES), {"blicket": [0.9987, 0.8923]})
    with pytest.raises(ppl.Error, match="impossible"):
        fit("blicket", TWO_CAUSES | {"error": 0})


def test_make_it_stop():
    assert_exact(fit("make_it_stop"), {"stops": [0.8142, 0.1065, 0.9]})
    assert_exact(fit("make_it_stop", {"lit": [1, 1, 1]}), {"stops": [0.1588, 0.1588, 0.9]})


@pytest.mark.parametrize("rate", [1 / 6, 5 / 6])
def test_backward_blocking(rate):
    together = 1 / (2 - rate)
    wanted = {"belief": [[together, together], [1, rate]], "strength": [[0.3, 0.3], [0.51, 0.3]]}
    assert_exact(fit("backward_blocking", {"base_rate": rate}), wanted, places=10)


def test_rescorla_wagner_tells_one_cause_from_two():
    one_cause = {"on": [A, B, AB, AB], "lit": [1, 0, 1, 1]}
    one, two = (
        fit("backward_blocking", trials | {"error": 0.1}).mean("strength")[-1, 1]
        for trials in (one_cause, TWO_CAUSES)
    )
    assert (one, two) == pytest.approx((0.294, 0.51))


def test_causal_support():
    assert_exact(fit("causal_support"), {"support": 8.0192})
    assert_exact(fit("causal_support", {"with_cause": 4, "without_cause": 4}), {"support": -0.7029})


def test_towers():
    assert fit("tower", {"noise": 1e-4}).mean("falls") == 0
    assert_means(fit("tower"), {"falls": 0.6293})
    leaning = {"seen": [0, 0.2, 0.4], "noise": 0.2}
    assert_means(fit("tower", leaning), {"falls": 0.3274})
    assert_means(fit("tower", leaning, condition="falls"), {"falls_right": 0.9782})
    assert_means(fit("heavy_block"), {"heavy": 1.7661})


@pytest.mark.parametrize(("side", "convex"), [(0, 0.9676), (64, 0.5), (180, 0.0324)])
def test_light_from_above(side, convex):
    assert_means(fit("light_from_above", {"bright_side": side}), {"convex": convex})


def test_pragmatic_listener():
    chances = fit("pragmatic_listener").summary()["eaten"]["probabilities"]
    assert chances == pytest.approx({"zero": 0, "one": 4 / 9, "two": 4 / 9, "three": 1 / 9})


def test_hmm_with_known_parameters():
    assert fit("hmm_known").log_evidence == pytest.approx(-17.514642, abs=1e-6)
    assert fit("hmm_known", method="map").mean("z").tolist() == [1, 1, 2, 2, 2, 2, 2, 1, 1, 1]


def test_hmm_learns_its_own_data():
    assert_recovers(fit("hmm"), {"mu": [-3, 0, 3], "sigma": [0.7, 0.5, 1]})


def test_hmm_simulates_learns_smooths_and_decodes():
    truth = {"mu": [-4, 0, 4], "sigma": [1, 0.5, 1], "A": 0.05 + 0.85 * np.eye(3)}
    made = ppl.example("hmm").simulate(set={"T": 500}, do=truth, query=["x", "z"], seed=1)
    post = fit("hmm", {"x": made["x"]})
    assert_recovers(post, {"mu": truth["mu"], "sigma": truth["sigma"]})
    assert np.mean(post["z"] == made["z"]) > 0.97
    assert np.mean(fit("hmm", {"x": made["x"]}, method="map").mean("z") == made["z"]) > 0.97


def test_earthquakes():
    rates, moves = np.array([13, 20, 30]), np.array([[95, 3, 2], [5, 90, 5], [0, 20, 80]]) / 100
    assert_recovers(fit("earthquakes"), {"rate": rates})
    post = fit("earthquakes", do={"rate": rates, "A": moves})
    forward = np.linalg.matrix_power(moves, 2000)[0]
    for count in observed(post, "count"):
        forward = (forward * stats.poisson.pmf(count, rates)) @ moves
    assert_close(post.log_evidence, math.log(forward.sum()), rtol=1e-9)


def test_kalman_ends_where_the_filter_does():
    post, move = fit("kalman"), np.array([[1, 1], [0, 1]])
    mean, cov = np.zeros(2), np.diag([25.0, 4])
    for seen in observed(post, "seen"):
        gain = cov[0] / (cov[0, 0] + 4)
        mean = move @ (mean + gain * (seen - mean[0]))
        cov = move @ (cov - np.outer(gain, cov[0])) @ move.T + np.diag([0.01, 0.09])
    assert_exact(post, {"position[31]": mean[0], "velocity[35]": mean[1]}, places=8)
    assert_close(post.sd("position[31]"), math.sqrt(cov[0, 0]), rtol=1e-8)


def test_mixture():
    truth = {"weight": [0.3, 0.5, 0.2], "centre": [-4, 0, 5], "spread": [0.8, 1, 1.2]}
    assert_recovers(fit("mixture"), truth)


def test_hierarchical_regression():
    truth = {"mean_start": 600, "mean_slope": -20, "sd_start": 50, "sd_slope": 8, "noise": 25}
    assert_recovers(fit("hierarchical_regression"), truth)


def test_sampling_transforms():
    wanted = {"waiting": 0.5, "moved": 1, "log_density_at_0": -1.737086}
    assert_means(fit("sampling_transforms"), wanted)
    median = fit("sampling_transforms", do={"u": 0.5}).mean("waiting")
    assert median == pytest.approx(0.346574, abs=1e-6)


@pytest.mark.parametrize(("size", "share"), [(2, math.pi / 4), (10, math.pi**5 / 120 / 2**10)])
def test_sampling_rejection(size, share):
    post = fit("sampling_rejection", {"D": size}, method="rejection", draws=4000)
    assert_means(post, {"radius": size / (size + 1)})
    assert post.details["acceptance_rate"] == pytest.approx(share, rel=5 / math.sqrt(4000))


@pytest.mark.parametrize("method", ["exact", "metropolis", "gibbs", "slice", "nuts", "importance"])
def test_sampling_chains(method):
    assert_means(fit("sampling_chains", method=method), {"a": 2 / 2.04, "b": 2 / 2.04})
