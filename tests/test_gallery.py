"""Each gallery model, against figures worked out without ppl."""

import ast
import functools
import itertools
import math
import re
import tomllib
from pathlib import Path

import networkx as nx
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


def inline(name, variable):
    """The numbers that a model's text gives one of its inputs."""
    found = re.search(rf"(?ms)^data {variable}\[.*?\] = (\[\n.*?^\]|[^\n]*\])", gallery()[name])
    return np.array(ast.literal_eval(found[1].replace("NA", "None")))


def grid_means(log_density, **points):
    """Posterior means, from the log density at evenly spaced points."""
    weight = special.softmax(log_density)
    return {name: np.sum(weight * values) for name, values in points.items()}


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
    """The likelier answer is "same" where the gap that is sensed is under a criterion."""
    log_noise, prior = np.meshgrid(np.linspace(0, 3.6, 60), np.linspace(0.002, 0.998, 250))
    noise, wide = np.exp(log_noise), np.hypot(np.exp(log_noise), 20)
    odds_at_0 = np.maximum(special.logit(prior) + np.log(wide / noise), 0)
    criterion = np.sqrt(2 * odds_at_0 / (noise**-2 - wide**-2))
    gap = inline("same_source", "disparity")[:, None, None]
    inside = special.ndtr((criterion - gap) / noise) - special.ndtr((-criterion - gap) / noise)
    yes = 0.02 + 0.96 * inside
    log_prior = stats.norm.logpdf(log_noise, math.log(6), 0.5) + stats.beta.logpdf(prior, 2, 2)
    for s, same in enumerate(inline("same_source", "same"), 1):
        log_density = log_prior + np.log(np.where(same[:, None, None], yes, 1 - yes)).sum(0)
        points = {f"noise[{s}]": noise, f"p_common[{s}]": prior}
        assert_means(fit("same_source"), grid_means(log_density, **points))


def test_interval_timing():
    shown, produced = (inline("interval_timing", name) for name in ("shown", "produced"))
    logs, interval = np.linspace(-4, -0.5, 30), np.arange(602, 1000, 4)
    z, motor = np.linspace(-6, 6, 121), np.exp(logs)[:, None, None]
    log_density = []
    for weber in np.exp(logs):
        sensed = np.outer(shown, 1 + weber * z)[..., None]
        belief = special.softmax(
            -0.5 * ((sensed / interval - 1) / weber) ** 2 - np.log(interval), 2
        )
        aim = belief @ interval
        likelihood = stats.norm.pdf(produced[:, None], aim, motor * aim) @ stats.norm.pdf(z)
        log_density.append(np.log(likelihood).sum(1))
    prior = stats.norm.logpdf(logs, math.log(0.1), 0.5)
    wanted = grid_means(
        log_density + prior + prior[:, None], weber=np.exp(logs)[:, None], motor=np.exp(logs)
    )
    assert_means(fit("interval_timing"), wanted)


def test_drift_diffusion():
    truth = {
        "boundary": [1.2, 1.3, 2.2, 1.5, 1.9, 1.4],
        "drift": [2, 1.5, 1.6, 0.4, 0.8, 1.1],
        "onset": [0.3, 0.25, 0.35, 0.3, 0.4, 0.28],
    }
    assert_recovers(fit("drift_diffusion"), truth)


def test_reversal_learning():
    hazard, log_slope = np.meshgrid(np.linspace(0.005, 0.4, 80), np.linspace(0, 2.5, 40))
    log_density = stats.beta.logpdf(hazard, 1, 4) + stats.norm.logpdf(log_slope, 1, 1)
    belief, slope = 0.5, np.exp(log_slope)
    for left, won in zip(inline("reversal_learning", "left"), inline("reversal_learning", "won")):
        log_density += special.log_expit((2 * left - 1) * slope * (2 * belief - 1))
        belief = special.expit(special.logit(belief) + math.log(4 if left == won else 1 / 4))
        belief = belief * (1 - hazard) + (1 - belief) * hazard
    wanted = grid_means(log_density, hazard=hazard, decisiveness=slope)
    assert_means(fit("reversal_learning"), wanted)


def test_kalman_bandit():
    axes = np.linspace(-1, 3, 20), np.linspace(-2.5, 0.5, 20), np.linspace(-2, 5, 20)
    points = np.reshape(np.meshgrid(*axes), (3, -1))
    log_density = stats.norm.logpdf(points.T, [1, -1, 0], [0.5, 1, 2]).sum(1)
    (drift, slope), bonus = np.exp(points[:2]), points[2]
    mean, variance = np.full(points.shape, 50.0), np.full(points.shape, 100.0)
    for arm, won in zip(inline("kalman_bandit", "arm") - 1, inline("kalman_bandit", "won")):
        log_density += special.log_softmax(slope * (mean + bonus * np.sqrt(variance)), 0)[arm]
        gain = variance[arm] / (variance[arm] + 16)
        mean[arm] += gain * (won - mean[arm])
        variance[arm] *= 1 - gain
        variance += drift**2
    wanted = grid_means(log_density, drift=drift, decisiveness=slope, bonus=bonus)
    assert_means(fit("kalman_bandit"), wanted)


@pytest.mark.parametrize("examples", [None, [16, 23, 19, 20]])
def test_number_game(examples):
    post = fit("number_game", examples and {"examples": examples})
    rules = [set(range(base, 101, base)) for base in range(2, 11)]
    rules += [{base**k for k in range(1, 7) if base**k <= 100} for base in range(2, 11)]
    ranges = [set(range(a, a + width)) for width in (5, 10, 20, 50) for a in range(1, 102 - width)]
    weighted = [
        (concept, share / len(family) / len(concept) ** 4)
        for share, family in ((0.6, rules), (0.4, ranges))
        for concept in family
        if concept >= set(examples or [16, 8, 2, 64])
    ]
    holds = [[n in concept for n in (4, 10, 17, 32, 87)] for concept, _ in weighted]
    assert_exact(post, {"belongs": np.average(holds, 0, [w for _, w in weighted])}, places=10)


def partitions(count):
    if count == 0:
        yield []
        return
    for smaller in partitions(count - 1):
        yield [*smaller, [count - 1]]
        for k, kind in enumerate(smaller):
            yield [*smaller[:k], [*kind, count - 1], *smaller[k + 1 :]]


def test_categories():
    """With alpha = 1, a kind of n items weighs (n - 1)!, times a Beta integral for each feature."""
    items = [[1, 1, 1, 1], [1, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]]

    def weights(rows):
        def of_kind(has):
            return math.gamma(len(has)) * special.beta(1 + has.sum(0), 1 + (1 - has).sum(0)).prod()

        return [math.prod(of_kind(np.array(rows)[k]) for k in p) for p in partitions(len(rows))]

    without, having = (sum(weights([*items, [1, 1, 0, last]])) for last in (0, 1))
    kinds = np.average([len(p) for p in partitions(4)], weights=weights(items))
    wanted = {"has_last": having / (having + without), "kinds": kinds}
    assert_exact(fit("categories"), wanted, places=10)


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


def test_causal_structure():
    lit, forced = inline("causal_structure", "lit"), inline("causal_structure", "forced")
    graphs = np.reshape(list(itertools.product((0, 1), repeat=9)), (-1, 3, 3))
    orders = [list(order) for order in itertools.permutations(range(3))]
    graphs = graphs[[any(not np.tril(g[o][:, o]).any() for o in orders) for g in graphs]]
    assert len(graphs) == 25
    on = np.where(forced[:, None] == [1, 2, 3], 1, 1 - 0.8 * 0.2 ** (lit @ graphs))
    wanted = np.average(graphs, 0, np.where(lit, on, 1 - on).prod((1, 2)))
    assert_exact(fit("causal_structure"), {"belief": wanted}, places=10)


def test_towers():
    assert fit("tower", {"noise": 1e-4}).mean("falls") == 0
    assert_means(fit("tower"), {"falls": 0.6293})
    leaning = {"seen": [0, 0.2, 0.4], "noise": 0.2}
    assert_means(fit("tower", leaning), {"falls": 0.3274})
    assert_means(fit("tower", leaning, condition="falls"), {"falls_right": 0.9782})
    assert_means(fit("heavy_block"), {"heavy": 1.7661})


def test_tower_judgements():
    towers, said = inline("tower_judgements", "towers"), inline("tower_judgements", "said_falls")
    noise, jitter = np.geomspace(0.05, 0.3, 25), np.random.default_rng(1).normal(size=(4000, 3))
    x = towers[:, None] + noise[:, None, None, None] * jitter
    reach = [abs(x[..., k + 1 :].mean(-1) - x[..., j]) for k in (0, 1) for j in (k, k + 1)]
    risk = special.expit((np.max(reach, 0) - 0.5) / 0.02).mean(-1)
    log_density = stats.binom.logpmf(said, 40, 0.02 + 0.96 * risk).sum(1)
    log_density += stats.norm.logpdf(np.log(noise), math.log(0.1), 0.5)
    # The observer's 200 draws are not ours: from seed to seed, they move the mean by about 4%.
    wanted = grid_means(log_density, noise=noise)["noise"]
    assert fit("tower_judgements").mean("noise") == pytest.approx(wanted, rel=0.15)


@pytest.mark.parametrize(("side", "convex"), [(0, 0.9676), (64, 0.5), (180, 0.0324)])
def test_light_from_above(side, convex):
    assert_means(fit("light_from_above", {"bright_side": side}), {"convex": convex})


def test_pragmatic_listener():
    chances = fit("pragmatic_listener").summary()["eaten"]["probabilities"]
    assert chances == pytest.approx({"zero": 0, "one": 4 / 9, "two": 4 / 9, "three": 1 / 9})


def test_level_k():
    coins = np.arange(11, 21)
    payoff, levels = coins[:, None] + 20 * np.eye(10, k=1), [coins == 20]
    for _ in range(3):
        levels.append(special.softmax(0.25 * payoff @ levels[-1]))
    # A flat Dirichlet's moments, over the terms of the likelihood as a polynomial in the shares.
    terms = np.zeros((21, 21, 21))  # by the players at levels 1 to 3; the rest are at level 0
    terms[0, 0, 0] = 1
    for chance in np.transpose(levels)[inline("level_k", "asked") - 11]:
        terms = chance[0] * terms + sum(chance[k + 1] * np.roll(terms, 1, k) for k in range(3))
    above = np.argwhere(terms > 0)
    counts = np.column_stack([20 - above.sum(1), above])
    shares = np.average((counts + 1) / 24, 0, terms[terms > 0] * special.factorial(counts).prod(1))
    assert_means(fit("level_k"), {f"share[{k}]": share for k, share in enumerate(shares, 1)})


def test_inverse_planning():
    streets = nx.grid_2d_graph(range(1, 6), range(1, 6))
    streets.remove_nodes_from([(3, 1), (3, 2)])
    (x, y), belief, beliefs = (1, 1), np.ones(3), []
    for move in map("NESW".index, "ENNEES"):
        ahead = [(x, y + 1), (x + 1, y), (x, y - 1), (x - 1, y)]
        ahead = [cell if cell in streets else (x, y) for cell in ahead]
        goals = (1, 5), (5, 5), (5, 1)
        way = np.array([[nx.shortest_path_length(streets, a, g) for g in goals] for a in ahead])
        belief = belief * special.softmax(-2 * way, 0)[move]
        beliefs.append(belief / belief.sum())
        x, y = ahead[move]
    assert_exact(fit("inverse_planning"), {"belief": beliefs}, places=10)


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


def test_epidemic():
    assert_recovers(fit("epidemic"), {"R0": 2.5, "contact": 0.5, "recovery": 0.2})


def test_q_learning():
    post = fit("q_learning")
    assert_recovers(post, {"mean_rate": -0.8, "mean_gain": 1.4, "sd_rate": 0.6, "sd_gain": 0.3})
    # At fixed parameters, the likelihood is that of a plain loop which skips the missed trials.
    wanted = 0.0
    for choices, rewards in zip(*(observed(post, x).reshape(8, 60) for x in ("choice", "reward"))):
        value = np.full(2, 0.5)
        for trial in np.flatnonzero(~np.isnan(choices)):
            arm, reward = int(choices[trial]) - 1, rewards[trial]
            wanted += special.log_softmax(math.e * value)[arm]
            wanted += math.log(0.8 if (arm == trial // 20 % 2) == reward else 0.2)
            value[arm] += 0.5 * (reward - value[arm])
    fixed = fit("q_learning", do={"logit_rate": [0] * 8, "log_gain": [1] * 8}, method="map")
    assert_close(fixed.details["log_likelihood"], wanted)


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


def test_swap_errors():
    post = fit("swap_errors")
    assert_recovers(post, {"precision": 20, "swap": 0.15, "guess": 0.1})
    items = np.array(inline("swap_errors", "item"), float)
    kappa, swap, guess = np.ix_(np.arange(5, 50, 0.75), *[np.arange(0.005, 0.6, 0.01)] * 2)
    log_density = np.log(kappa) - 0.1 * kappa + 2 * np.log1p(-swap) + 2 * np.log1p(-guess)
    for report, row in zip(observed(post, "report"), items):
        target, *others = (stats.vonmises.pdf(report - x, kappa) for x in row[~np.isnan(row)])
        recalled = (target + swap * sum(others)) / (1 + swap * len(others))
        log_density = log_density + np.log((1 - guess) * recalled + guess / (2 * np.pi))
    assert_means(post, grid_means(log_density, precision=kappa, swap=swap, guess=guess))


def test_ratings():
    gain = stats.norm.cdf(0.6) - stats.norm.cdf(0.6 - 2 * 0.7)
    truth = {"effect": 0.7, "cuts": [-1, 0, 0.6, 2], "sd_rater": 0.6, "gain": gain}
    assert_recovers(fit("ratings"), truth)
