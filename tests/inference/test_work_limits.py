"""What only a huge model meets: with a budget spent, an answer is right, flagged or refused."""

import math

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import stats

import ppl
from ppl.errors import InferenceError, UsageError
from ppl.inference import audit, extremes, forward, improper
from ppl.inference.answer import Draws
from ppl.inference.approximate import (
    bridge_sampling,
    em,
    gaussian_fit,
    joint_mode,
    laplace,
    variational,
)
from ppl.inference.approximate.gaussian_checks import Moments
from ppl.inference.approximate.gaussian_mixture import GaussianMixture
from ppl.inference.exact import closed_forms, cutset, gaussian_block
from ppl.inference.mcmc import gibbs_moves
from ppl.inference.mcmc.missed_mass import plateaus
from ppl.inference.optimise import multistart, point_estimates
from ppl.inference.pointwise import excluded_modes, quadrature_plan
from ppl.inference.pointwise.likelihood import Likelihood
from ppl.inference.smc import (
    cross_check,
    importance,
    islands,
    particle_filter,
    prior_proposal,
    sequential,
    state_space,
    tempering,
)
from ppl.inference.smc.weights import Weights

COIN = "data k = 7; p ~ Beta(2, 3); k ~ Binomial(10, p)"  # p is Beta(9, 6)
# x[9] and the noise of y both have the variance 9, so x[9] has the mean y / 2.
WALK = """
data y = 2; x[1] ~ Normal(0, 1); for t in 2..9: x[t] ~ Normal(x[t - 1], 1); y ~ Normal(x[9], 3)
"""


def fit(text, method="auto", data=None, **options):
    return ppl.parse(text.replace("; ", "\n")).infer(data, method=method, seed=1, **options)


def assert_particle_mean(posterior, values, mean):
    assert posterior.converged, posterior.warnings
    assert abs(values.mean() - mean) < 5 * values.std() / math.sqrt(posterior.effective_size)


# Exact inference


def test_a_count_with_too_many_values_to_list_is_drawn(monkeypatch):
    monkeypatch.setattr(closed_forms, "MAX_PREDICTED_VALUES", 3)
    assert_means(fit(COIN + "; next ~ Binomial(20, p)"), {"next": 12})


def test_settings_that_were_not_kept_are_solved_again_to_draw_from(monkeypatch):
    monkeypatch.setattr(cutset, "MAX_KEPT_CELLS", 0)
    posterior = fit(
        "data y = 2; z ~ Bernoulli(0.5); m ~ Normal(4 * z, 1); y ~ Normal(m, 1)", "exact"
    )
    z, m = posterior["z"], posterior["m"]
    for value, mean in ((0, 1), (1, 3)):
        drawn = m[z == value]
        assert abs(drawn.mean() - mean) < 5 * math.sqrt(0.5 / len(drawn))


def test_variances_that_are_in_doubt_and_too_costly_to_redo_are_refused(monkeypatch):
    monkeypatch.setattr(gaussian_block, "VARIANCE_TOLERANCE", -1)
    monkeypatch.setattr(gaussian_block, "MAX_WORK", 20_000)
    text = WALK.replace("9", "300")
    with pytest.raises(UsageError, match="would lose digits"):
        fit(text, "exact")


# Checks, which are made however little they can afford


def test_a_costly_model_is_still_audited(monkeypatch):
    monkeypatch.setattr(audit, "AUDIT_WORK", 0)
    with pytest.raises(ppl.Error, match="sum to"):
        fit("data k = 1; p[1..3] ~ Beta(2, 2); k ~ Categorical(p)", "nuts")


def test_large_draws_are_still_checked_for_rounding(monkeypatch):
    monkeypatch.setattr(extremes, "MAX_PROBED_VALUES", 0)
    assert not fit("p ~ Beta(5, 0.01); v = min(logit(p), 100)", "rejection").converged


@pytest.mark.parametrize(("element", "work"), [(40, improper.PROBING_WORK), (8, 0)])
def test_a_plateau_is_found_in_any_element_that_can_be_afforded(monkeypatch, element, work):
    monkeypatch.setattr(improper, "PROBING_WORK", work)
    floor = f"1e-8 * (i == {element})"
    posterior = fit(f"a[1..40] ~ Flat(); for i in 1..40: factor log(exp(-a[i]^2 / 2) + {floor})")
    assert not posterior.converged and "`a` is improper" in posterior.warnings[0]


@pytest.mark.parametrize("limit", ["MAX_HESSIAN_SIZE", "MAX_ELEMENTS"])
def test_mass_near_a_bound_is_not_missed_in_a_large_model(monkeypatch, limit):
    monkeypatch.setattr(plateaus, limit, 1)
    text = "data y = [3, 3]; log_sd[1..2] ~ Normal(0, 1000); y ~ Normal(0, sqrt(0.4 + exp(log_sd)))"
    posterior = fit(text + "; first = log_sd[1] < -10; second = log_sd[2] < -10")
    x = np.linspace(-7000, 100, 142_001)
    weights = stats.norm.pdf(x, 0, 1000) * stats.norm.pdf(3, 0, np.sqrt(0.4 + np.exp(x)))
    low = np.average(x < -10, weights=weights)
    assert_means(posterior, {"first": low, "second": low})


# Markov chains


def test_ripples_are_too_many_modes_to_list_but_local_steps_cross_them():
    assert_means(fit("x ~ Normal(1, 10); factor 0.5 * cos(5 * x)"), {"x": 1})


def test_a_costly_rugged_density_is_still_searched(monkeypatch):
    monkeypatch.setattr(multistart, "SCREENING_WORK", 0)
    monkeypatch.setattr(multistart, "REPEAT_WORK", 0)
    x = np.linspace(-8, 10, 20_001)
    weights = stats.norm.pdf(x, 1, 1.5) * np.exp(8 * np.cos(4 * x))
    posterior = fit("x ~ Normal(1, 1.5); factor 8 * cos(4 * x)")
    assert_means(posterior, {"x": np.average(x, weights=weights)})


def test_tied_cells_mix_by_some_of_their_pairs(monkeypatch):
    monkeypatch.setattr(gibbs_moves, "MAX_PAIRS_PER_CELL", 1)
    posterior = fit("s[1..7] ~ Bernoulli(0.5); condition sum(s) == 2", "metropolis")
    assert_means(posterior, {f"s[{i}]": 2 / 7 for i in range(1, 8)})


@pytest.mark.parametrize("scale", [1e-13, 1e13])
def test_a_first_metric_that_was_clipped_is_tuned(scale):
    text = f"s[1..130] ~ Logistic(0, {scale}); for i in 1..130: factor -abs(s[i]) / {scale}"
    x = np.linspace(0, 30, 30_001)
    mean = np.average(x, weights=stats.logistic.pdf(x) * np.exp(-x))
    assert_means(fit(f"{text}; size = abs(s[1]) / {scale}"), {"size": mean})


def test_rejection_refuses_a_scale_that_can_near_zero():
    with pytest.raises(UsageError, match="no upper bound"):
        fit("data y = 0.3; v ~ Uniform(0, 1); y ~ Normal(0, sqrt(v))", "rejection")


@pytest.mark.parametrize(("budget", "passes"), [(1e3, False), (1e6, True)])
def test_rejection_that_runs_out_passes_only_with_enough_draws(monkeypatch, budget, passes):
    monkeypatch.setattr(forward, "BUDGET", budget)
    monkeypatch.setattr(forward, "MAX_FRUITLESS_WORK", budget)
    monkeypatch.setattr(forward, "TRIES_PER_DRAW", 0)
    posterior = fit(COIN, "rejection")
    assert posterior.converged == passes and "rejection stopped" in posterior.warnings[0]


# Optimisers and Gaussian fits


@pytest.mark.parametrize(
    ("method", "module", "limit"),
    [
        ("map", point_estimates, "RESTART_WORK"),
        ("em", em, "MAX_ITERATIONS"),
    ],
)
def test_a_mode_is_reached_with_no_work_to_spare(monkeypatch, method, module, limit):
    monkeypatch.setattr(module, limit, 0)
    posterior = fit(COIN + "; z ~ Bernoulli(0.5); factor 50 * z", method)
    assert posterior.converged and posterior.mean("p") == pytest.approx(8 / 13)


def test_counts_that_are_too_many_for_a_search_each_reach_their_mode():
    size = joint_mode.MAX_RIDGE_CELLS + 1
    posterior = fit(f"{COIN}; n[1..{size}] ~ Poisson(7); factor -log(2) * sum(n)", "map")
    assert posterior.converged and posterior.mean("n").tolist() == [3] * size


def test_a_kink_is_polished_within_its_budget(monkeypatch):
    monkeypatch.setattr(point_estimates, "POLISHING_WORK", 1e5)
    posterior = fit("x ~ Normal(0, 1); y ~ Normal(0, 1); condition x + y > 2", "map")
    assert [posterior.mean("x"), posterior.mean("y")] == pytest.approx([1, 1], abs=0.01)


def test_map_gives_unlike_labels_their_best_order():
    text = """
data y[N]; mu[1..9] ~ Normal([10 * k for k in 1..9], 100)
for i in 1..N: y[i] ~ Mixture(ones(9) / 9, [Normal(mu[k], 1) for k in 1..9])
"""
    y = 10 * np.arange(1, 10)
    assert fit(text, "map", {"y": y}).mean("mu") == pytest.approx(y, abs=1e-3)


def test_a_count_that_gains_without_end_has_no_mode():
    posterior = fit("k ~ Geometric(0.5); m ~ Normal(k, 0.1); factor m", "map")
    assert not posterior.converged and "still rising" in posterior.warnings[0]


def test_a_search_that_runs_out_of_turns_fails(monkeypatch):
    monkeypatch.setattr(joint_mode, "MAX_ALTERNATIONS", 1)
    posterior = fit(COIN + "; z ~ Bernoulli(p); factor z", "map")
    assert not posterior.converged and "still rising" in posterior.warnings[0]


def test_a_costly_gaussian_fit_still_reaches_the_mode(monkeypatch):
    monkeypatch.setattr(gaussian_fit, "START_WORK", 0)
    posterior = fit("data y = 40; m ~ Normal(0, 1); y ~ Normal(m, 1)", "laplace")
    assert posterior.converged and posterior.mean("m") == pytest.approx(20, abs=0.05)


@pytest.mark.parametrize(("shift", "fails"), [(0.4, False), (0.8, True)])
def test_a_gaussian_fails_if_its_weights_move_a_mean(shift, fails):
    moments = Moments(np.array([0, -shift]), np.ones(2), Weights(np.zeros(1000)))
    assert ("move a mean" in (moments.fault or "")) == fails


def test_laplace_refuses_too_large_a_hessian():
    text = f"x[1..{laplace.MAX_COORDINATES + 1}] ~ Logistic(0, 1); factor -abs(sum(x))"
    with pytest.raises(UsageError, match="dense Hessian"):
        fit(text, "laplace")


def test_vi_does_without_the_draws_whose_gradients_are_too_large(monkeypatch):
    monkeypatch.setattr(variational, "MAX_GRADIENT", 4)  # 2.8 standard deviations out
    posterior = fit("data y = 2; m ~ Normal(0, 1); y ~ Normal(m, 1)", "vi")
    assert [posterior.mean("m"), posterior.sd("m")] == pytest.approx([1, 0.5**0.5], abs=0.05)


# Particles


@pytest.mark.parametrize(
    ("method", "module"), [("importance", importance), ("smc", tempering), ("smc", particle_filter)]
)
def test_particles_that_are_too_large_for_the_usual_room_are_few(monkeypatch, method, module):
    monkeypatch.setattr(module, "USUAL_BYTES", 0)
    posterior = fit(WALK if module is particle_filter else COIN, method)
    values, mean = (
        (posterior["x"][..., 8], 1) if module is particle_filter else (posterior["p"], 0.6)
    )
    assert values.size == islands.MIN_PARTICLES
    assert_particle_mean(posterior, values, mean)


@pytest.mark.parametrize("limit", ["MAX_LAG", "MAX_STEP_WIDTH"])
def test_a_series_that_is_too_wide_to_filter_is_tempered(monkeypatch, limit):
    assert "steps" in fit(WALK, "smc").details
    monkeypatch.setattr(state_space, limit, 0)
    posterior = fit(WALK, "smc")
    assert "stages" in posterior.details
    assert_particle_mean(posterior, posterior["x"][..., 8], 1)


def test_smc_is_not_repeated_past_its_budget(monkeypatch):
    monkeypatch.setattr(sequential, "TARGET_ERROR", 0)
    monkeypatch.setattr(sequential, "BUDGET", 0)
    assert fit(COIN, "smc").details["particles"] == tempering.DEFAULT_PARTICLES


def test_tempering_that_does_not_arrive_is_refused(monkeypatch):
    monkeypatch.setattr(tempering, "MAX_STAGES", 2)
    with pytest.raises(InferenceError, match="did not reach the posterior"):
        fit("data y = 1; m ~ Logistic(0, 1000); y ~ Logistic(m, 0.01)", "smc")


def test_a_costly_ordered_prior_is_still_drawn(monkeypatch):
    monkeypatch.setattr(prior_proposal, "MAX_ORDERING_WORK", 0)
    posterior = fit("x[1..2] ~ Ordered(Normal([0, 1e-9], 1)); condition x[2] < 50", "importance")
    assert_particle_mean(posterior, posterior["x"][..., 1], 1 / math.sqrt(math.pi))


def test_many_particle_cells_are_screened_on_a_few_draws(monkeypatch):
    monkeypatch.setattr(cross_check, "MAX_COMPARED_CELLS", 2)
    monkeypatch.setattr(cross_check, "MAX_SCREENING_VALUES", 0)
    posterior = fit("x[1..4] ~ Logistic(0, 1); factor -abs(sum(x))", "importance")
    assert_particle_mean(posterior, posterior["x"][..., 0], 0)


def test_one_cell_whose_islands_have_collapsed_fails_the_run():
    values = np.random.default_rng(0).normal(size=(islands.ISLANDS, 100, 2000))

    def fault():
        draws = Draws(np.arange(2000), values)
        return islands.Population(draws, np.zeros(islands.ISLANDS), 0.0, {}).fault

    assert fault() is None
    values[..., 0] = values[:, :1, 0]
    assert "worth only" in fault()


# Bridge sampling


@pytest.fixture(scope="module")
def coin():
    return fit(COIN, "nuts").engine


def test_too_few_draws_give_no_bridge(coin):
    few = Draws(coin.draws.cells, coin.draws.values[:, :40])
    assert bridge_sampling.bridged(coin.bound, few, coin.settings) is None


def test_a_bridge_has_no_more_components_than_its_draws_can_fit(monkeypatch, coin):
    monkeypatch.setattr(bridge_sampling, "TARGET_ERROR", 0)
    few = Draws(coin.draws.cells, coin.draws.values[:, :200])
    monkeypatch.setattr(bridge_sampling, "DRAWS_PER_COORDINATE", 100)
    found = bridge_sampling.bridged(coin.bound, few, coin.settings)
    assert abs(found.log_evidence - stats.betabinom.logpmf(7, 10, 2, 3)) < 5 * found.error
    monkeypatch.setattr(bridge_sampling, "MAX_ERROR", 0)
    assert bridge_sampling.bridged(coin.bound, few, coin.settings) is None


def test_a_component_of_one_outlier_is_dropped():
    rng = np.random.default_rng(0)
    points = np.append(rng.normal(size=200), 1e3)[:, None]
    mixture = GaussianMixture.fitted(points, 8, rng)
    assert len(mixture.shares) < 8 and np.isfinite(mixture.log_density(points)).all()


# Leave-one-out

EFFECTS = """
data y = [0.5, -1, 2]; m ~ Normal(0, 1)
for i in 1..3: u[i] ~ Normal(m, 1)
for i in 1..3: z[i] ~ Bernoulli(0.5)
y ~ Normal(u + z, 1)
"""


@pytest.mark.parametrize("limit", ["MAX_WORK_PER_DRAW", "MAX_COMBINATIONS"])
def test_a_row_with_too_many_unknowns_is_scored_given_them(monkeypatch, limit):
    monkeypatch.setattr(quadrature_plan, limit, 1)
    posterior = fit(EFFECTS, "gibbs", draws=200)
    wanted = stats.norm.logpdf([0.5, -1, 2], posterior["u"] + posterior["z"])
    assert posterior.log_likelihood()["y"] == pytest.approx(wanted)


def test_many_rows_are_still_searched_for_one_that_excludes_a_mode(monkeypatch):
    monkeypatch.setattr(excluded_modes, "UNIT_BUDGET", 0)
    text = "data y[N], z; b ~ Normal(0, 1000); y ~ Normal(b^2, 0.5); z ~ Normal(b, 0.5)"
    engine = fit(text, data={"y": 9 + np.linspace(-0.5, 0.5, 12), "z": 3.0}, draws=500).engine
    likelihood = Likelihood(engine.bound, engine.draws, engine.settings)
    assert likelihood.excluding_units().tolist() == [False] * 12 + [True]
