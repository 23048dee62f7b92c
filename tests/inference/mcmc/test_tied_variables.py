"""Variables that are tied so closely that none can move alone."""

import itertools

import numpy as np
import pytest
from engine_helpers import assert_means
from known_answers import summed_mean
from oracle.checks import Trial
from oracle.generator import case_of
from scipy import special, stats
from scipy.stats import norm

import ppl


def first_of_states(weight, values, n):
    states = list(itertools.product(values, repeat=n))
    return np.average([s[0] for s in states], weights=[weight(s) for s in states])


FROZEN = {
    "copies in a ring": (
        "for i in 1..6: b[i] ~ Bernoulli(0.55)\nfor i in 1..6: condition b[i] == b[i % 6 + 1]",
        {"b[1]": 0.55**6 / (0.55**6 + 0.45**6)},
    ),
    "a permutation": (
        "for i in 1..4: k[i] ~ Categorical(weights=[i, 1, 2, 5 - i])\n"
        "condition all(k[i] != k[j] for i in 1..4 for j in 1..i - 1)",
        {
            "k[1]": first_of_states(
                lambda s: (
                    (len(set(s)) == 4)
                    * np.prod([[i, 1, 2, 5 - i][k - 1] for i, k in enumerate(s, 1)])
                ),
                range(1, 5),
                4,
            )
        },
    ),
    "counts with a known sum": (
        "for i in 1..3: k[i] ~ Poisson(4 * i)\ncondition sum(k) == 60",
        {"k[1]": 10, "k[3]": 30},
    ),
    "counts with a weighted sum": (
        "a ~ Poisson(20)\nb ~ Poisson(20)\ncondition 3 * a + 7 * b == 210",
        {
            "a": summed_mean(
                lambda a: stats.poisson.logpmf([a, (210 - 3 * a) / 7], 20).sum(0), range(71)
            )
        },
    ),
    "a count that must be a multiple": (
        "k ~ Poisson(60)\ncondition k % 25 == 0",
        {"k": summed_mean(lambda k: stats.poisson.logpmf(k, 60), range(0, 300, 25))},
    ),
    "a switch between disjoint supports": (
        "z ~ Bernoulli(0.3)\nx ~ Uniform(0, 1) if z else Uniform(2, 3)\n"
        "y ~ Normal(x, 2)\nobserve y = 1.5",
        {"z": 0.3},
    ),
    "a spike and a slab": (
        "z ~ Bernoulli(0.5)\nx ~ Normal(0, 1 if z else 1e-4)\ny ~ Normal(x, 1)\nobserve y = 1",
        {"z": special.expit(norm.logpdf(1, 0, 2**0.5) - norm.logpdf(1))},
    ),
    "a count tied to its thinning": (
        "n ~ Poisson(50)\nk ~ Binomial(n, 1)\ny ~ Poisson(k)\nobserve y = 70",
        {
            "n": summed_mean(
                lambda n: stats.poisson.logpmf([n, 70 + 0 * n], [50 + 0 * n, n]).sum(0),
                range(1, 200),
            )
        },
    ),
}


@pytest.mark.parametrize("name", FROZEN)
def test_the_default_answer_is_right(name):
    text, wanted = FROZEN[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_metropolis_never_passes_without_the_spike(seed):
    text, wanted = FROZEN["a spike and a slab"]
    posterior = ppl.parse(text).infer(method="metropolis", seed=seed, draws=2000)
    if posterior.converged:
        assert_means(posterior, wanted)
    else:
        assert posterior.warnings


def test_metropolis_weighs_a_spike_against_a_slab():
    text = "z ~ Bernoulli(0.5)\nx ~ Normal(0, 0.001) if z else Normal(0, 3)\ndata y = 1\n"
    verdict, detail = Trial(case_of(text + "y ~ Logistic(x, 1)"), 0).answered("metropolis", ())
    assert verdict in ("right", "unconverged"), detail


def test_a_summed_flag_that_ties_a_count():
    case = case_of("n ~ Poisson(2.3)\nb ~ Bernoulli(0.7)\ncondition b == n % 2")
    outcomes = Trial(case, 0).outcomes([("auto", ()), ("auto", ("prune",))])
    assert [outcome for outcome in outcomes if outcome.verdict != "right"] == []


def test_a_costly_tree_is_drawn_now_and_then_and_joins_separated_modes():
    """Eleven spins pull so hard on one another that single flips never turn them all over."""
    model = ppl.parse(
        "h ~ Normal(0.05, 0.1)\ns[1..11] ~ Bernoulli(0.5)\n"
        "for i in 1..11:\n    factor h * s[i]\n"
        "    for j in 1..i - 1: factor 3 * (s[i] == s[j])"
    )
    posterior = model.infer(seed=1)
    assert any("now and then" in step.step for step in posterior.plan)
    up = np.arange(12)  # given how many are up, h is Gaussian and integrates in closed form
    agreeing = special.comb(up, 2) + special.comb(11 - up, 2)
    logs = np.log(special.comb(11, up)) + 3 * agreeing + 0.05 * up + (0.1 * up) ** 2 / 2
    mean_up = special.softmax(logs) @ up
    assert_means(posterior, {"s[1]": mean_up / 11, "h": 0.05 + 0.01 * mean_up})
