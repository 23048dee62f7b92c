"""A trial's answer does not depend on what the other trials are given or ask."""

import numpy as np
import pytest
from observer_helpers import COVARIANCE, answer, inner
from scipy import stats

import ppl

LIMITS = np.arange(1, 11)
CHECKED = "exp(logpdf(Bernoulli(k / L), 1))"  # k / L, which must be a probability
SEEN = "data v[4] = [1, 0, 0, 1]\n"


def curve(body, question):
    return answer(f"{SEEN}{inner(body)}for t in 1..4: y[t] = {question}")


def belief(seen, valid=0):
    """Of L, when e[k] ~ Bernoulli(k / L)."""
    weights = (max(len(seen), valid) <= LIMITS) * 1.0
    for k, e in enumerate(seen, 1):
        weights *= k / LIMITS if e else 1 - k / LIMITS
    return weights / weights.sum()


@pytest.mark.parametrize(
    "body",
    [
        "for k in 1..4: e[k] ~ Bernoulli(k / L)",
        "e ~ Bernoulli([1, 2, 3, 4] / L)",
        "for k in 1..4: u[k] ~ Bernoulli(k / L); for k in 1..4: e[k] = u[k]",
        "for k in 1..4: u[k] ~ Bernoulli(k / L); for k in 1..4: e[k] ~ Bernoulli(u[k])",
        "for k in 1..4: p[k] = exp(logpdf(Bernoulli(k / L), 1)); e ~ Bernoulli(p)",
        f"for k in 1..4: p[k] = {CHECKED}; for k in 1..4: e[k] ~ Bernoulli(p[k])",
        f"e ~ Bernoulli([{CHECKED} for k in 1..4])",
        f"for k in 1..4: p[k] = {CHECKED}; e ~ Bernoulli([p[k] for k in 1..4])",
        f"for k in 1..4: p[k] = {CHECKED} / k; e ~ Bernoulli(cumsum(p))",
        f"for k in 1..4: p[k] = log({CHECKED}); for k in 1..4: e[k] ~ Bernoulli(exp(p[k]))",
        f"p = [{CHECKED} for k in 1..4]; for k in 1..4: e[k] ~ Bernoulli(p[k])",
        f"e ~ Bernoulli([max([{CHECKED} for k in 1..j]) for j in 1..4])",
        "if a > 2: e ~ Bernoulli([1, 2, 3, 4] / L); else: e ~ Bernoulli([2, 4, 6, 8] / (2 * L))",
    ],
)
def test_trials_not_yet_seen_cut_no_belief(body):
    body = f"L ~ DiscreteUniform(1, 10); {body}"
    wanted = [belief([1, 0, 0, 1][:t]) @ LIMITS for t in range(1, 5)]
    assert curve(body, "expect(L in m(t) given e[1..t] = v[1..t])") == pytest.approx(wanted)
    assert curve(body, "expect(L in m(t) given e[1] = 1)") == pytest.approx([wanted[0]] * 4)


def test_asking_for_the_next_trial_brings_in_no_later_one():
    body = "L ~ DiscreteUniform(1, 10); for k in 1..4: e[k] ~ Bernoulli(k / L); condition L >= a"
    found = curve(body, "expect(e[t] in m(t) given e[1..t-1] = v[1..t-1])")
    wanted = [belief([1, 0, 0][: t - 1], t) @ (t / LIMITS) for t in range(1, 5)]
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("body", "subject"),
    [
        ("for k in 1..4: e[k] ~ Bernoulli(k / L)", "e[4]"),
        ("e ~ Bernoulli([1, 2, 3, 4] / L)", "e[4]"),
        ("e[1..4] ~ Bernoulli(1 / L); u ~ DiscreteUniform(4, L)", "u"),
        ("e[1..4] ~ Bernoulli(1 / L); u ~ Normal(0, L - 1)", "u"),
        ("e[1..4] ~ Bernoulli(1 / L); u = logpdf(Bernoulli(4 / L), 1)", "u"),
        ("e[1..4] ~ Bernoulli(1 / L); u ~ DiscreteUniform(4, L); w ~ Bernoulli(a / u)", "w"),
    ],
)
@pytest.mark.parametrize("given", ["e[1] = 1", "e[1..t] = [1, 1, 1, 1][1..t]"])
def test_a_prediction_that_is_asked_for_must_be_valid(body, subject, given):
    body = f"L ~ DiscreteUniform(1, 10); {body}"
    question = f"expect({subject} in m(1) given {given})"
    with pytest.raises(ppl.errors.InferenceError, match="no value in some inner states"):
        curve(body, question)
    assert np.isfinite(curve(f"{body}; condition L > 3", question)).all()


def test_an_invalid_prediction_rules_out_the_outer_state_whose_evidence_reads_it():
    model = inner("k ~ DiscreteUniform(1, 2); u ~ Bernoulli(a * k)")
    program = "L ~ DiscreteUniform(1, 10)\nr ~ Bernoulli(expect(u in m(1 / L)))\nobserve r = 1"
    wanted = np.average(LIMITS[1:], weights=1 / LIMITS[1:])
    assert ppl.parse(model + program).infer(seed=1).mean("L") == pytest.approx(wanted)


def test_a_copy_of_an_unseen_trial_adds_nothing_to_the_evidence():
    body = "for k in 1..4: u[k] ~ Bernoulli(0.2); for k in 1..4: e[k] = u[k]"
    found = curve(body, "evidence(m(0) given e[1..t] = v[1..t])")
    assert found == pytest.approx(np.log([0.2, 0.8, 0.8, 0.2]).cumsum())


def test_a_continuous_parent_of_an_unseen_trial_cuts_no_belief():
    body = "L ~ DiscreteUniform(1, 10); for k in 1..4: u[k] ~ Normal(0, L - k); e ~ Normal(u, 1)"
    weights, wanted = np.ones(10), []
    for k, e in enumerate([1, 0, 0, 1], 1):
        weights *= (k < LIMITS) * stats.norm.pdf(e, 0, np.hypot(LIMITS - k, 1))
        wanted.append(np.average(LIMITS, weights=weights))
    assert curve(body, "expect(L in m(0) given e[1..t] = v[1..t])") == pytest.approx(wanted)


def test_an_ordered_vector_is_not_given_in_part():
    model = inner("z ~ Bernoulli(0.5); x[1..2] ~ Ordered(Normal(z, 1))")
    asked = "for t in 1..2: y[t] = expect(z in m(0) given x[1..t] = v[1..t])"
    with pytest.raises(ppl.errors.ModelError, match="as a whole"):
        answer(f"data v[2] = [0, 1]\n{model}{asked}")


def test_a_learning_curve_of_counts():
    body = "l ~ Gamma(1, 1); for k in 1..4: e[k] ~ Poisson(l)"
    found = curve(body, "expect(l in m(0) given e[1..t] = v[1..t])")
    assert found == pytest.approx([2 / 2, 2 / 3, 2 / 4, 3 / 5])


def test_the_surprise_of_each_trial():
    body = "s ~ Normal(0, 1); for k in 1..4: e[k] ~ Normal(s, 1)"
    found = curve(body, "logpdf(posterior(e[t] in m(0) given e[1..t-1] = v[1..t-1]), v[t])")
    sd = np.sqrt(1 + 1 / np.arange(1, 5))
    assert found == pytest.approx(stats.norm.logpdf([1, 0, 0, 1], [0, 1 / 2, 1 / 3, 1 / 4], sd))


def test_a_flat_prior_counts_only_on_the_trials_that_define_it():
    body = (
        "s ~ Normal(0, 1); d ~ Normal(s, 1); if a > 2: u ~ Flat(); if a > 2: c ~ Normal(u + s, 1)"
    )
    found = curve(body, "evidence(m(t) given d = 1, c = 1)")
    assert found == pytest.approx([stats.norm.logpdf(1, 0, np.sqrt(2))] * 4)


@pytest.mark.parametrize("law", ["Bernoulli(3 / L)", "Categorical([3 / L, 1 - 3 / L])"])
def test_a_check_that_elements_share_holds_for_each(law):
    body = f"L ~ DiscreteUniform(1, 10); e[1..4] ~ {law}"
    body += "; for k in 1..4:\n        if k == a: observe e[k] = 1"
    found = curve(body, "expect(L in m(t))")
    assert found == pytest.approx([np.average(LIMITS[2:], weights=3 / LIMITS[2:])] * 4)


def test_a_parent_of_evidence_is_unknown_until_it_is_given():
    body = "x[1..4] ~ Normal(0, 1); w ~ Normal(x[3], 1)"
    found = curve(body, "evidence(m(0) given w = 1, x[1..t] = v[1..t])")
    own = stats.norm.logpdf([1, 0, 0, 1]).cumsum()
    assert found == pytest.approx(own + stats.norm.logpdf(1, 0, np.sqrt([2, 2, 1, 1])))


def test_a_chain_is_predicted_from_as_much_as_is_seen():
    body = "x[1] ~ Normal(0, 1); for k in 2..4: x[k] ~ Normal(x[k-1] / 2 + 1, 1)"
    found = curve(body, "expect(x[4] in m(0) given x[1..t] = v[1..t])")
    assert found == pytest.approx([1.875, 1.5, 1, 1])


def test_the_rest_of_a_normal_vector_is_predicted_from_its_start():
    model = inner(f"x[1..3] ~ MvNormal([1, 2, 3], {COVARIANCE.tolist()})")
    asked = "for t in 1..4: y[t] = expect(x[3] in m(0) given x[1..t-1] = v[1..t-1])"
    errors = np.array([1, 0, 0]) - [1, 2, 3]
    shifts = [COVARIANCE[2, :t] @ np.linalg.solve(COVARIANCE[:t, :t], errors[:t]) for t in range(4)]
    assert answer(SEEN + model + asked) == pytest.approx(3 + np.array(shifts))


def test_the_end_of_a_normal_vector_has_its_marginal_density():
    law = f"x[1..3] ~ MvNormal([0, 0, 0], {COVARIANCE.tolist()})"
    model = inner(f"{law}; for k in 1..3:\n        if k >= a: observe x[k] = 1")
    wanted = [
        stats.multivariate_normal.logpdf(np.ones(3 - t), cov=COVARIANCE[t:, t:]) for t in range(3)
    ]
    assert answer(model + "for t in 1..3: y[t] = evidence(m(t))") == pytest.approx(wanted)


def test_a_vector_given_whole_on_some_trials_says_nothing_on_the_others():
    model = inner(
        "z ~ Bernoulli(0.5); x[1..2] ~ Ordered(Normal(z, 1)); if a > 1: observe x = [1, 2]"
    )
    found = answer(model + "for t in 1..2: y[t] = expect(z in m(t))")
    assert found == pytest.approx([0.5, 1 / (1 + np.exp(-2))])


def test_trials_not_yet_seen_cut_no_outer_state():
    model = inner("z ~ Bernoulli(0.5); for k in 1..4: e[k] ~ Bernoulli(k / a if z else 0.5)")
    asked = "for t in 1..2: factor evidence(m(L * t) given e[1..3*t-2] = v[1..3*t-2])"
    fit = ppl.parse(f"{SEEN}{model}L ~ DiscreteUniform(1, 10)\n{asked}").infer(seed=1)
    first = 1 / LIMITS + 0.5
    p = np.arange(1, 5)[:, None] / (2 * LIMITS)
    second = (LIMITS >= 2) * p[0] * (1 - p[1]) * (1 - p[2]) * p[3] + 0.5**4
    assert fit.mean("L") == pytest.approx(np.average(LIMITS, weights=first * second))
