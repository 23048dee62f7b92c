"""The evidence agrees with the posterior that was fitted, or it is withheld."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl
from ppl.inference.answer import Draws
from ppl.inference.approximate.bridge_sampling import bridged
from ppl.inference.smc import sequential
from ppl.workflow.compare import marginal_likelihood

PRIORS = "data year[N], y[N]\na ~ Normal(0, 100)\nb ~ Normal(0, 1)\nsigma ~ HalfNormal(2)\n"
FLAT = PRIORS + "y ~ Normal(a, sigma)"
EITHER = (
    PRIORS + "m ~ Bernoulli(0.5)\nfor i in 1..N: y[i] ~ Normal(a + b * year[i] if m else a, sigma)"
)


def trend(slope, origin=0, rows=500):
    rng = np.random.default_rng(1)
    year, noise = rng.integers(-15, 16, rows), rng.normal(size=rows)
    noise -= np.polyval(np.polyfit(year, noise, 1), year)
    return {"year": year + 2005 - origin, "y": 5 + slope * year + noise}


def true_evidences(data):
    """Of the flat model and of the even mixture. The coefficients integrate in closed form."""
    y, sigma = data["y"], np.linspace(0.7, 1.3, 601)
    ones, logs = np.full(len(y), 100.0), []
    for design in (ones[:, None], np.c_[ones, data["year"]]):
        axes, lengths, _ = np.linalg.svd(design, full_matrices=False)
        along, variance = (axes.T @ y) ** 2, sigma[:, None] ** 2
        squares = (y @ y - along.sum()) / sigma**2 + (along / (lengths**2 + variance)).sum(1)
        volume = len(y) * np.log(2 * np.pi * sigma**2) + np.log1p(lengths**2 / variance).sum(1)
        joint = stats.halfnorm(scale=2).logpdf(sigma) - (squares + volume) / 2
        logs.append(special.logsumexp(joint) + math.log(0.001))
    return logs[0], np.logaddexp(*logs) - math.log(2)


def compare(data):
    return ppl.compare({"flat": ppl.parse(FLAT), "either": ppl.parse(EITHER)}, data, seed=1)


@pytest.mark.parametrize("data", [trend(0.06), trend(0.018, 2005)], ids=["one mode", "two"])
def test_the_evidence_counts_a_mode_that_tempering_loses(data):
    figures = compare(data).figures
    for name, wanted in zip(("flat", "either"), true_evidences(data)):
        assert figures[name]["log_evidence_error"] < 0.05
        assert figures[name]["log_evidence"] == pytest.approx(wanted, abs=0.08)


def test_particles_that_contradict_the_fit_give_no_evidence(monkeypatch):
    monkeypatch.setattr(marginal_likelihood, "bridged", lambda *_: None)
    result = compare(data := trend(0.06))
    flat, either = (result.figures[name]["log_evidence"] for name in ("flat", "either"))
    assert flat == pytest.approx(true_evidences(data)[0], abs=0.3)
    assert math.isnan(either) and "may have lost a mode" in result.warnings[0]


def test_evidence_that_would_cost_too_much_is_left_out(monkeypatch):
    monkeypatch.setattr(marginal_likelihood, "bridged", lambda *_: None)
    monkeypatch.setattr(marginal_likelihood, "MAX_SMC_WORK", 1e3)
    result = compare(trend(0.06))
    assert math.isnan(result.figures["flat"]["log_evidence"])
    assert result.converged and "would take too long" in result.warnings[0]


@pytest.mark.parametrize("method", ["smc", "laplace", "vi"])
def test_an_indicator_is_weighed_rightly_or_the_answer_fails(method):
    data = trend(0.0105, rows=2000)
    flat, either = true_evidences(data)
    result = ppl.parse(EITHER).infer(data, method=method, seed=1)
    wanted = 1 - math.exp(flat - either) / 2
    assert not result.converged or result.mean("m") == pytest.approx(wanted, abs=0.02)


def test_particles_that_all_miss_a_small_mode_are_refuted():
    result = ppl.parse(EITHER).infer(trend(0.0105), method="smc", seed=1)
    assert not result.converged and "lost a mode" in result.warnings[0]


def test_one_chain_in_a_heavier_region_refutes_the_particles():
    fit = ppl.parse(EITHER).infer(trend(0.06), seed=1).engine
    lost = sequential.run(fit.bound, fit.settings, fit.answer).draws
    values = fit.answer.draws.values.copy()
    values[1:] = lost.values[0, np.arange(values.shape[1]) % lost.values.shape[1]]
    apart = replace(fit.answer, draws=Draws(lost.cells, values, lost.redraws), converged=False)
    answer = sequential.run(fit.bound, fit.settings, apart)
    assert not answer.converged and "found a region" in answer.warnings[0]


def test_bridge_sampling_keeps_the_constants_of_bounds_and_simplexes():
    text = """
w ~ Dirichlet([2, 3, 1])
k ~ Categorical(w)
observe k = 2
top ~ Exponential(0.5)
y ~ Uniform(0, top)
observe y = 1.5
condition top < 4
"""
    fit = ppl.parse(text).infer(method="nuts", seed=1).engine
    wanted = math.log(0.5 * integrate.quad(lambda t: stats.expon(scale=2).pdf(t) / t, 1.5, 4)[0])
    found = bridged(fit.bound, fit.draws, fit.settings)
    assert found.log_evidence == pytest.approx(wanted, abs=4 * found.error)
