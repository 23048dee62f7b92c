"""The oracle against closed forms and SciPy, and then ppl against the oracle on random programs."""

import dataclasses
import os
import signal

import numpy as np
import pytest
from oracle import laws
from oracle.annealing import annealed_draws
from oracle.checks import DEFAULT, FAILURES, Outcome, Trial, variants
from oracle.generator import Case, case_of, generate
from oracle.hanging import hang_if_odd
from oracle.posteriors import Comparison
from oracle.readings import Reading, Wrong, require_none
from oracle.reference import reference, tail_shape, weighted_draws
from oracle.tally import Tally
from oracle.textbook import FAMILIES, textbook_model
from oracle.workers import Death, results
from scipy import stats

from ppl.variables import Step

COV = [[2.0, 0.3], [0.3, 1.0]]
MATRIX = [[1.5, -0.2], [-0.2, 0.7]]


@pytest.mark.parametrize(
    ("law", "x", "expected"),
    [
        (laws.Dirichlet([2, 0.5]), [0.3, 0.7], stats.dirichlet.logpdf([0.3, 0.7], [2, 0.5])),
        (laws.Multinomial(4, [0.3, 0.7]), [1, 3], stats.binom.logpmf(1, 4, 0.3)),
        (laws.MvNormal([1, 2], COV), [0, 1], stats.multivariate_normal.logpdf([0, 1], [1, 2], COV)),
        (laws.Wishart(5, COV), MATRIX, stats.wishart.logpdf(MATRIX, 5, COV)),
        (laws.LKJ(2, 3), [[1, 0.4], [0.4, 1]], stats.beta.logpdf(0.4, 3, 3, loc=-1, scale=2)),
        (laws.Truncated(laws.Scipy(stats.norm), 7, 9), 8, stats.truncnorm.logpdf(8, 7, 9)),
    ],
)
def test_the_laws_that_are_written_out_match_scipy(law, x, expected):
    assert law.logpdf(x) == pytest.approx(expected)


def test_a_matrix_that_is_not_positive_definite_makes_only_its_own_state_invalid():
    rho = np.array([0.3, 1.0, np.nan])
    matrix = [[1.0, rho], [rho, 1.0]]
    rng = np.random.default_rng(0)
    for law in (laws.MvNormal([0, 0], matrix), laws.Wishart(5, matrix)):
        drawn = law.draw(rng, len(rho))
        assert np.isnan(laws.stacked(drawn, len(rho))).reshape(3, -1).all(1).tolist() == [0, 1, 1]


def test_the_references_match_closed_forms():
    rng = np.random.default_rng(0)
    dice = case_of("for i in 1..2: d[i] ~ DiscreteUniform(1, 6)\ncondition sum(d) > 10")
    found = reference(dice, rng)
    assert (found.kind, found.log_evidence) == ("enumeration", pytest.approx(np.log(3 / 36)))
    assert found.moments["d", 1][0] == pytest.approx(17 / 3)

    cue = case_of("data y = 2\nx ~ Normal(0, 1)\ny ~ Normal(x, 1)")
    found, evidence = reference(cue, rng), stats.norm.logpdf(2, 0, 2**0.5)
    assert (found.kind, found.log_evidence) == ("closed form", pytest.approx(evidence))
    assert found.moments["x",] == pytest.approx((1, 0.5**0.5))

    found = weighted_draws(cue, 20_000, rng)
    assert found.log_evidence == pytest.approx(evidence, abs=5 * found.evidence_error)
    assert found.states["x",] @ found.weights == pytest.approx(1, abs=5 * found.evidence_error)


def test_the_gaps_of_a_vector_are_weighted_to_their_conditional():
    text = f"data y\ny ~ MvNormal([0, 0], {COV})"
    found = weighted_draws(Case(text, ("y",), {"y": [None, 1.5]}), 20_000, np.random.default_rng(0))
    error = 5 * found.evidence_error
    assert found.log_evidence == pytest.approx(stats.norm.logpdf(1.5), abs=error)
    assert found.states["y", 1] @ found.weights == pytest.approx(0.3 * 1.5, abs=2 * error)


@pytest.mark.parametrize("law", ["Bernoulli(n / 2 - 0.25)", "Binomial(1, n / 2 - 0.25)"])
def test_a_state_with_an_invalid_parameter_has_no_weight(law):
    case = case_of(f"n ~ DiscreteUniform(0, 3)\nk ~ {law}\nfactor 0 * k")
    rng = np.random.default_rng(0)
    for found in (reference(case, rng), weighted_draws(case, 4000, rng)):
        assert set(found.states["n",]) == {1, 2}
        assert found.log_evidence == pytest.approx(np.log(0.5), abs=1e-9 + 5 * found.evidence_error)


def test_evidence_that_only_a_small_region_allows_is_not_called_impossible():
    case = case_of("x[1..3] ~ Normal(50, 1)\nk ~ Bernoulli(0.5)\ncondition k or min(x) > 49")
    found = reference(case, np.random.default_rng(0))
    evidence = np.log(0.5 + 0.5 * stats.norm.cdf(1) ** 3)
    assert found.log_evidence == pytest.approx(evidence, abs=1e-9 + 5 * found.evidence_error)


@pytest.mark.parametrize("shape", [-0.5, 0.2, 0.9])
def test_the_tail_of_the_weights_is_measured(shape):
    weights = stats.genpareto.ppf(np.arange(0.5, 10_000) / 10_000, shape)
    assert tail_shape(weights) == pytest.approx(shape, abs=0.03)


def test_weights_with_no_variance_are_not_trusted():
    """The posterior is Normal(2, 1). Prior draws seem to be enough, but lack its upper tail."""
    case = case_of("x ~ Normal(0, 1)\nfactor 2 * x\nk ~ Poisson(1)")
    plain = weighted_draws(case, 48_000, np.random.default_rng(0))
    assert plain.effective > 200 and not plain.trusted
    found = reference(case, np.random.default_rng(0))
    assert found.kind == "annealed draws"
    error = 5 * found.evidence_error
    assert found.states["x",] @ found.weights == pytest.approx(2, abs=error)
    assert found.log_evidence == pytest.approx(2, abs=error)


def test_annealing_weighs_gaps_and_leaves_rightly():
    text = f"data y\nm ~ Normal(0, 1)\ny ~ MvNormal([m, m], {COV})\nnext ~ Normal(m, 1)"
    case = Case(text, (), {"y": [None, 3]})
    states, logs = annealed_draws(case, 4000, 1, np.random.default_rng(0))
    weights = np.exp(logs)
    error = 5 * (weights**2).sum() ** 0.5 / weights.sum()
    assert weights.mean() == pytest.approx(stats.norm.pdf(3, 0, 2**0.5), rel=error)
    means = [np.average(states[e], weights=weights) for e in (("m",), ("next",), ("y", 1))]
    assert means == pytest.approx([1.5, 1.5, 1.5 + 0.3 * 1.5], abs=1.5 * error)


MIXTURE = """
data y = [-1.5, 1.5, 1]
mu[1..2] ~ Normal(0, 2)
arm[1..2] ~ Normal(0, 1)
gap = mu[2] - mu[1]
for i in 1..3: y[i] ~ Mixture([0.5, 0.5], [Normal(mu[1], 1), Normal(mu[2], 1)])
"""
TIE = "data y = [1, 1]\nmu[1..2] ~ Normal(0, 2)\narm[1..2] ~ Normal(0, 1)\ngap = mu[2] - mu[1]\n"


def in_order(draws):
    draws["mu"] = np.sort(draws["mu"])


def in_order_with_the_gap(draws):
    in_order(draws)
    draws["gap"] = np.diff(draws["mu"])


def with_a_bystander_in_order(draws):
    in_order(draws)
    draws["arm"] = np.sort(draws["arm"])


def drawn_together(draws):
    draws["mu"] = 0.7 * np.sort(draws["mu"])
    draws["gap"] = np.diff(draws["mu"])


def with_the_gap_reversed(draws):
    in_order(draws)
    draws["gap"] = -np.diff(draws["mu"])


@pytest.mark.parametrize(
    ("text", "change", "fault"),
    [
        (MIXTURE, in_order, None),
        (MIXTURE, in_order_with_the_gap, None),
        (MIXTURE, with_a_bystander_in_order, r"P\(arm"),
        (MIXTURE, drawn_together, "standard errors"),
        (MIXTURE, with_the_gap_reversed, "neither before relabelling nor after"),
        (MIXTURE + "condition mu[2] < 3", in_order, "not exchangeable"),
        (TIE + "y ~ Logistic(mu, 1)", in_order_with_the_gap, "not exchangeable"),
    ],
    ids=["before", "after", "bystander", "shrunk", "reversed", "condition", "tie"],
)
def test_relabelled_draws_pass_only_as_images_of_true_draws(text, change, fault):
    case, rng = Case(text, ("mu", "arm", "gap")), np.random.default_rng(0)
    true = weighted_draws(case, 100_000, rng)
    rows = rng.choice(len(true.weights), 4000, p=true.weights)
    draws = {n: np.array([true.states[n, k][rows] for k in (1, 2)]).T for n in ("mu", "arm")}
    draws["gap"] = np.diff(draws["mu"])
    change(draws)
    answer = dataclasses.replace(
        case.model.infer(query=case.queries, method="importance", draws=100, seed=0),
        draws={name: values[None] for name, values in draws.items()},
        plan=[Step(("mu",), "relabelled in each draw", "")],
        effective_size=None,
        log_evidence=None,
    )
    faults = Comparison(case, true, sorting=True).faults(Reading(case, answer))
    if fault is None:
        assert not list(faults)
    else:
        with pytest.raises(Wrong, match=fault):
            require_none(faults)


def test_a_run_fails_if_it_flags_or_declines_too_much():
    def complaints(right, flagged=0, declined=0):
        outcomes = [Outcome(DEFAULT, "right")] * right + [Outcome(DEFAULT, "unconverged")] * flagged
        return Tally(outcomes + [Outcome("exact", "declined")] * declined).complaints()

    assert not complaints(right=100, flagged=1, declined=10)
    assert "flagged" in complaints(right=99, flagged=1)[0]
    assert "100 of 130 checks" in complaints(right=100, declined=30)[0]


@pytest.mark.skipif(os.name != "posix", reason="it takes a signal to end a process")
def test_the_long_run_outlives_a_worker_that_dies():
    harmless, fatal = signal.SIGCHLD, signal.SIGTERM
    found = list(results(signal.raise_signal, [harmless, fatal, harmless], workers=1))
    death = Death(f"its process ended with status {-fatal}")
    assert found == [(harmless, None), (fatal, death), (harmless, None)]


@pytest.mark.skipif(os.name != "posix", reason="it calls the C library")
def test_the_long_run_outlives_a_worker_that_hangs():
    found = list(results(hang_if_odd, [0, 1, 2], workers=1, patience=1))
    assert found == [(0, 0), (1, Death("it hung")), (2, 2)]


def test_a_seed_fixes_the_program():
    assert generate(5) == generate(5) != generate(6)


def assert_right(cases):
    """None may fail, and flagging or declining them is no way out."""
    tally, failures = Tally(), []
    for seed, case in cases:
        outcomes = list(Trial(case, seed).outcomes(variants(seed)))
        tally.add(outcomes)
        failures += [
            f"seed {seed}, {outcome.check}: {outcome.detail}\n{case.text}{case.data}"
            for outcome in outcomes
            if outcome.verdict in FAILURES
        ]
    assert not failures, "\n\n".join(failures)
    assert not tally.shortfalls()


def test_random_programs_agree_with_the_oracle():
    """A sample. The long run, `python -m tests.oracle`, has thousands."""
    assert_right((seed, generate(seed)) for seed in range(10))


def test_textbook_models_agree_with_the_oracle():
    """Every other family. The long run has hundreds of each."""
    sample = list(enumerate(FAMILIES, 100))[::2]
    assert_right((seed, textbook_model(family, seed)) for seed, family in sample)
