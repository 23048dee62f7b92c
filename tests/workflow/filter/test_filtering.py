"""Filters, against recursions and enumeration written out in full."""

import json

import numpy as np
import pytest
from scipy import stats
from sequence_models import COIN, HMM, MU, A, X

import ppl
from ppl.cli import main
from ppl.errors import LimitError, UsageError

BLICKETS = """
enum Block = {A, B}
data on[N, Block] = [[1, 1], [1, 0]], lit[N] = [true, true]
for b in Block: blicket[b] ~ Bernoulli(0.2)
for i in 1..N:
    lit[i] ~ Bernoulli(0.9 if any(on[i, b] and blicket[b] for b in Block) else 0.1)
"""


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-10)


def route(result):
    return result.plan[1].step


def hmm_filter(x, transitions=A):
    belief, beliefs, log = np.array([0.6, 0.4]), [], 0.0
    for value in x:
        belief = belief * (1 if np.isnan(value) else stats.norm.pdf(value, MU))
        log += np.log(belief.sum())
        beliefs.append(belief / belief.sum())
        belief = beliefs[-1] @ transitions
    return np.array(beliefs), log


@pytest.mark.parametrize("transitions", [A, np.array([[0.7, 0.3], [0.0, 1.0]])])
@pytest.mark.parametrize("gaps", [[], [2], [4, 5]])
def test_forward_filter(transitions, gaps):
    x = X.copy()
    x[gaps] = np.nan
    result = ppl.parse(HMM).filter({"x": x, "A": transitions})
    beliefs, log = hmm_filter(x, transitions)
    assert list(result) == ["z"] and route(result) == "exact: forward filter"
    close(result.marginals["z"].probabilities, beliefs)
    close(result.log_evidence, log)


def test_a_long_chain_takes_one_pass():
    x = np.random.default_rng(0).normal(size=3000)
    close(ppl.parse(HMM).filter({"x": x}).mean("z"), 1 + hmm_filter(x)[0][:, 1])


def test_a_computed_sequence_takes_one_pass():
    model = ppl.parse(HMM + "for t in 1..T: level[t] = mu[z[t]]")
    x = np.random.default_rng(0).normal(size=3500)
    result = model.filter({"x": x}, query="level", seed=1)
    assert "messages" in route(result)
    close(result.mean("level"), hmm_filter(x)[0] @ MU)
    result = model.filter({"x": X}, query="level", seed=1)
    assert np.abs(result["level"].mean((0, 1)) - result.mean("level")).max() < 6 / np.sqrt(4000)


def test_too_many_marginals_for_messages_are_left_to_refits(monkeypatch):
    monkeypatch.setattr("ppl.workflow.filter.as_learner.MAX_LEARNER_ROWS", 1)
    model = ppl.parse(HMM + "for t in 1..T: level[t] = mu[z[t]]")
    result = model.filter({"x": X[:2]}, query="level", seed=1)
    assert "messages" not in route(result)
    close(result.mean("level"), hmm_filter(X[:2])[0] @ MU)


def test_a_kalman_filter_whose_drift_is_on_a_grid():
    text = """
data x[T]
k ~ DiscreteUniform(1, 3)
level[1] ~ Normal(0, 1)
for t in 2..T: level[t] ~ Normal(level[t-1], k / 2)
x ~ Normal(level, 1)
"""
    result = ppl.parse(text).filter({"x": X}, seed=1)
    mean, variance, log_weights = np.zeros(3), np.ones(3), np.zeros(3)
    wanted = []
    for value in X:
        log_weights += stats.norm.logpdf(value, mean, np.sqrt(variance + 1))
        variance = variance / (variance + 1)
        mean = mean + variance * (value - mean)
        weights = np.exp(log_weights) / np.exp(log_weights).sum()
        wanted.append(weights @ np.array([[1, 2, 3], mean, variance + mean**2]).T)
        variance = variance + (np.arange(1, 4) / 2) ** 2
    k, first, second = np.transpose(wanted)
    assert "messages" in route(result)
    close([result.mean("k"), result.mean("level")], [k, first])
    close(result.sd("level"), np.sqrt(second - first**2))
    assert np.abs(result["level"].mean((0, 1)) - first).max() < 6 / np.sqrt(4000)


def test_a_function_of_a_conjugate_unknown_is_refitted():
    model = ppl.parse("data y[N]\np ~ Beta(1, 1)\ny ~ Bernoulli(p)\nq = 1 - p")
    result = model.filter({"y": [1, 1, 0]}, query="q")
    assert "afresh" in route(result)
    close(result.mean("q"), [1 / 3, 1 / 4, 2 / 5])
    with pytest.raises(LimitError, match="2,001 steps"):
        model.filter({"y": np.zeros(2001)}, query="q")


def test_late_evidence_does_not_leak_backwards():
    text = HMM.replace("for t in 1..T: x[t] ~ Normal(mu[z[t]], 1)", "x[1] ~ Normal(0, 1)")
    result = ppl.parse(text + "for t in 2..T: x[t] ~ Normal(mu[z[t-1]], 1)").filter({"x": X})
    close(result.marginals["z"].probabilities, [[0.6, 0.4], *hmm_filter(X[1:])[0] @ A])


def test_a_coin_learns_trial_by_trial():
    y = np.array([1, 1, 0, 1, 0])
    result = ppl.parse(COIN).filter({"y": y}, seed=1)
    a, b = 2 + y.cumsum(), 3 + (1 - y).cumsum()
    assert route(result) == "exact: conjugate updates"
    close(result.mean("p"), a / (a + b))
    close(result.marginals["p"].quantiles[:, 0], stats.beta.ppf(0.05, a, b))
    assert result.marginals["p"].forms[1] == "Beta(4, 3)"
    assert np.abs(result["p"].mean((0, 1)) - a / (a + b)).max() < 6 * 0.2 / np.sqrt(4000)


def test_other_conjugate_learners():
    y, n = np.array([2, 1, 3, 3]), np.arange(1, 5)
    text = "data y[N]\nw ~ {}\nfor i in 1..N: y[i] ~ {}"
    cases = {
        ("Gamma(2, 1)", "Poisson(w)"): (2 + y.cumsum()) / (1 + n),
        ("Normal(1, 1)", "Normal(w, 2)"): (1 + y.cumsum() / 4) / (1 + n / 4),
        ("Dirichlet([1, 1, 1])", "Categorical(w)"): (1 + np.eye(3)[y - 1].cumsum(0))
        / (3 + n[:, None]),
    }
    for pair, means in cases.items():
        result = ppl.parse(text.format(*pair)).filter({"y": y})
        assert route(result) == "exact: conjugate updates"
        close(result.mean("w"), means)


def test_the_steps_can_be_a_later_axis():
    model = ppl.parse(
        "data y[S, N]\nfor s in 1..S:\n  p[s] ~ Beta(1, 1)\n"
        "  for i in 1..N: y[s, i] ~ Bernoulli(p[s])"
    )
    y = np.array([[1, 1, 0], [0, 1, 0]])
    close(model.filter({"y": y}, along="N").mean("p"), ((1 + y.cumsum(1)) / np.arange(3, 6)).T)
    with pytest.raises(UsageError, match="runs along `M`"):
        model.filter({"y": y}, along="M")


def test_backward_blocking():
    result = ppl.parse(BLICKETS).filter()
    first = 0.2 * 0.9 / (0.36 * 0.9 + 0.64 * 0.1)
    weights = np.array([[0.64 * 0.01, 0.16 * 0.09], [0.16 * 0.81, 0.04 * 0.81]])  # [A, B]
    second = np.array([weights[1].sum(), weights[:, 1].sum()]) / weights.sum()
    close(result.mean("blicket"), [[first, first], second])
    assert "blicket[2,B]" in result.to_dict()["variables"]


def test_kalman_filter_with_a_static_drift_and_a_gap():
    model = ppl.parse(
        "data y[T]\ndrift ~ Normal(0, 2)\nx[1] ~ Normal(1, 3)\n"
        "for t in 2..T: x[t] ~ Normal(0.9 * x[t-1] + drift, 0.5)\n"
        "for t in 1..T: y[t] ~ Normal(2 * x[t] + 1, 1.5)"
    )
    y = np.array([1.0, 2.5, np.nan, 4.0, 3.0, 7.0])
    mean, cov, move = np.array([1.0, 0.0]), np.diag([9.0, 4.0]), np.array([[0.9, 1], [0, 1]])
    means, sds, log = [], [], 0.0
    for value in y:
        if not np.isnan(value):
            spread = 4 * cov[0, 0] + 2.25
            log += stats.norm.logpdf(value, 2 * mean[0] + 1, np.sqrt(spread))
            gain = 2 * cov[0] / spread
            mean, cov = mean + gain * (value - 2 * mean[0] - 1), cov - np.outer(gain, gain) * spread
        means.append(mean)
        sds.append(np.sqrt(np.diag(cov)))
        mean, cov = move @ mean, move @ cov @ move.T + np.diag([0.25, 0])
    result = model.filter({"y": y})
    assert route(result) == "exact: Kalman filter"
    close([result.mean("x"), result.mean("drift")], np.transpose(means))
    close([result.sd("x"), result.sd("drift")], np.transpose(sds))
    close(result.log_evidence, log)


@pytest.mark.parametrize(
    "text",
    [
        "x[1..2] ~ Normal(0, 1)\nfor t in 3..T: x[t] ~ Normal(x[t-1] - 0.5 * x[t-2], 1)\n"
        "for t in 1..T: y[t] ~ Normal(x[t], 1)",
        "x[1] ~ MvNormal([0, 1], eye(2))\n"
        "for t in 2..T: x[t] ~ MvNormal([[1, 1], [0, 1]] @ x[t-1], [[1, 0.3], [0.3, 1]])\n"
        "for t in 1..T: y[t] ~ Normal(x[t, 1], 1)",
    ],
)
def test_a_filter_is_the_last_step_of_a_smoother(text):
    model = ppl.parse("data y[T]\n" + text)
    result = model.filter({"y": X})
    assert route(result) == "exact: Kalman filter"
    for t in (3, 4, 6):
        smoothed = model.infer({"y": X[:t]})
        close(result.mean("x")[t - 1], smoothed.mean("x")[-1])
        close(result.sd("x")[t - 1], smoothed.sd("x")[-1])


def test_a_model_with_no_closed_form_is_sampled_at_each_step():
    model = ppl.parse("data y[N]\nm ~ Logistic(0, 1)\nfor i in 1..N: y[i] ~ Bernoulli(sigmoid(m))")
    result = model.filter({"y": [1, 1, 0]}, seed=1)
    rows = result.to_dict()["variables"]
    assert result.converged and result.method != "exact"
    for step, mean in enumerate([1, 1.5, 0.5], 1):  # the mean logit of Beta(a, b)
        assert abs(rows[f"m[{step}]"]["mean"] - mean) < 5 * rows[f"m[{step}]"]["mcse"]


def test_conditions_in_a_loop_are_steps():
    model = ppl.parse(
        "data seen[N]\nn ~ DiscreteUniform(1, 6)\nfor i in 1..N: condition n > seen[i]"
    )
    close(model.filter({"seen": [1, 4, 2]}).mean("n"), [4, 5.5, 5.5])


def test_what_cannot_be_filtered():
    with pytest.raises(UsageError, match="sequence of observations"):
        ppl.parse("m ~ Normal(0, 1)").filter()
    with pytest.raises(UsageError, match="reads the observations"):
        ppl.parse(COIN + "error = p - mean(y)").filter({"y": [1, 0]}, query="error")
    with pytest.raises(UsageError, match="cannot be combined"):
        ppl.parse(COIN).filter({"y": [1, 0]}, path=True)


def test_a_filter_prints_plots_and_saves(tmp_path):
    for text, data in ((COIN, {"y": [1, 0, 1]}), (HMM, {"x": X}), (BLICKETS, None)):
        result = ppl.parse(text).filter(data, seed=1)
        name = next(iter(result))
        assert "filtering" in str(result)
        saved = np.load(result.save(tmp_path / "draws.npz"))[name]
        assert saved.shape[2:] == result.mean(name).shape
        assert result.plot("states" if result.mean(name).ndim == 1 else "density").axes


def test_command_line(tmp_path, capsys):
    (tmp_path / "m.ppl").write_text(BLICKETS)
    for flag, name, mean in (
        ("--filter", "blicket[1,A]", 0.18 / 0.388),
        ("--path", "blicket[A]", 1),
    ):
        with pytest.raises(SystemExit) as stopped:
            main(["run", str(tmp_path / "m.ppl"), flag, "--json"])
        assert stopped.value.code == 0
        close(json.loads(capsys.readouterr().out)["variables"][name]["mean"], mean)
