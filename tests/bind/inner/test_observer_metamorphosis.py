"""An inner model gives what the same model gives at top level."""

import numpy as np
import pytest
from engine_helpers import assert_means
from observer_helpers import answer, inner
from oracle import observers

import ppl
from ppl.bind.inner.instances import Instances

# The statements, what is given, and the subjects.
MODELS = {
    "network": (
        "c ~ Bernoulli(0.3); r ~ Bernoulli(0.8 if c else 0.1); w ~ Bernoulli(0.9 if r or c else 0)",
        {"w": 1},
        ["c", "r and not c", "c == r"],
    ),
    "nested_ranges": (
        "lo ~ DiscreteUniform(1, 5); hi ~ DiscreteUniform(lo, 5); x ~ DiscreteUniform(lo, hi)",
        {"x": 3},
        ["hi - lo", "hi == 5"],
    ),
    "crossed_ranges": (
        "lo ~ DiscreteUniform(1, 4); hi ~ DiscreteUniform(1, 4); x ~ DiscreteUniform(lo, hi)",
        {"x": 2},
        ["hi", "lo * hi"],
    ),
    "invalid_states": (
        "k ~ DiscreteUniform(1, 5); x ~ Binomial(3, 0.3 * k)",
        {"x": 3},
        ["k", "k > 3"],
    ),
    "condition_and_factor": (
        "u ~ Binomial(4, 0.4); v ~ Binomial(3, 0.5); condition u >= v; factor -0.3 * u * v",
        {},
        ["u", "max(u, v) == v"],
    ),
    "intervention": (
        "u ~ Bernoulli(0.2); v ~ Bernoulli(0.9 if u else 0.1); do v = true;"
        "w ~ Bernoulli(0.1 + 0.5 * v + 0.3 * u)",
        {"w": 0},
        ["u"],
    ),
    "computed_evidence": (
        "for i in 1..3: d[i] ~ DiscreteUniform(1, 4); t = sum(d)",
        {"t": 8},
        ["max(d)", "d[1] == d[2]"],
    ),
    "hidden_chain": (
        "z[1] ~ Categorical([0.5, 0.5]);"
        "for t in 2..4: z[t] ~ Categorical([[0.9, 0.1], [0.3, 0.7]][z[t-1]]);"
        "for t in 1..4: x[t] ~ Normal(z[t], 0.6)",
        {"x[1]": 2.2, "x[3]": 0.7},
        ["z[2]", "z[4] == z[1]", "x[4]"],
    ),
    "counts": (
        "n[1..3] ~ Multinomial(4, [0.2, 0.5, 0.3]); x ~ Normal(n[1] - n[3], 1)",
        {"x": 1},
        ["n[2]", "n[1] * n[3]"],
    ),
    "choice_of_laws": (
        "k ~ Bernoulli(0.4); x ~ Poisson(2) if k else Geometric(0.3)",
        {"x": 3},
        ["k"],
    ),
    "two_options": (
        "u ~ Normal(1, 1); v ~ Normal(0.5 * u, 2); x ~ Normal(u + v, 1)",
        {"x": 0.5},
        ["max(u, v)", "max(u, v) == u", "u * v", "abs(u - v) < 1", "v * (u > 0)"],
    ),
    "random_walk": (
        "s[1] ~ Normal(0, 1); for t in 2..4: s[t] ~ Normal(0.8 * s[t-1], 0.5); x ~ Normal(s[3], 1)",
        {"x": 2},
        ["s[1]", "s[4] > s[2]", "min(max(s[4], 0), 1)"],
    ),
    "gaussian_vector": (
        "s[1..3] ~ MvNormal([0, 1, 2], [[1, 0.5, 0.2], [0.5, 2, 0.3], [0.2, 0.3, 1]])",
        {"s[3]": 0.5},
        ["s[1]", "s[1] * s[2]"],
    ),
    "flat_prior": ("s ~ Flat(); x ~ Normal(2 * s, 1)", {"x": 3}, ["s", "s > 1"]),
    "lognormal": (
        "s ~ LogNormal(0, 0.5); x ~ LogNormal(log(s), 0.4)",
        {"x": 2},
        ["s", "1 < s < 2", "log(s)"],
    ),
    "spike_and_slab": (
        "on ~ Bernoulli(0.5); s ~ Normal(0, 2); e = s if on else 0; x ~ Normal(e, 1)",
        {"x": 1.5},
        ["e", "e == 0", "e >= 0"],
    ),
    "mixture_prior": (
        "s ~ Mixture([0.3, 0.7], [Normal(-1, 1), Normal(1.5, 0.7)]); x ~ Normal(s, 1)",
        {"x": 0},
        ["s", "s > 0", "abs(s)"],
    ),
    "outliers": (
        "s ~ Normal(0, 2); x[1..2] ~ Mixture([0.8, 0.2], [Normal(s, 1), Normal(0, 5)])",
        {"x[1]": 1, "x[2]": 3},
        ["s", "s^2"],
    ),
    "payoff": (
        "p ~ Beta(2, 2); n ~ Binomial(5, p); pay ~ Normal(6 * p, 1)",
        {"n": 4},
        ["pay^2", "pay > 4", "pay * p", "max(pay, 4)"],
    ),
    "noisy_rate": (
        "r ~ Gamma(2, 1); n ~ Poisson(2 * r); v ~ Normal(r, 0.5)",
        {"n": 3},
        ["v > 2", "v^2", "1 / r"],
    ),
    "normal_gamma": (
        "t ~ Gamma(4, 2); mu ~ Normal(0, precision=t); x[1..2] ~ Normal(mu, precision=t)",
        {"x[1]": 1.5},
        ["mu^2", "x[2] > 2", "mu * t", "abs(mu)"],
    ),
    "urn": (
        "w ~ Dirichlet([1, 2, 1]); for i in 1..3: b[i] ~ Categorical(w)",
        {"b[1]": 3},
        ["w[1] * w[3]", "b[2] == b[3]", "w[2] > 0.4"],
    ),
    "two_urns": (
        "k ~ Bernoulli(0.5); u ~ Dirichlet([3, 1]); v ~ Dirichlet([1, 2]);"
        "b ~ Categorical(u if k else v)",
        {"b": 1},
        ["k", "u[1] * v[1]"],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_inner_model_agrees_with_the_same_model_at_top_level(name):
    body, given, subjects = MODELS[name]
    evidence = [f"{target} = {value}" for target, value in given.items()]
    asked = "m(0)" + (" given " + ", ".join(evidence) if given else "")
    inside = answer(inner(body) + f"y = expect([{', '.join(subjects)}] in {asked})")

    names = [f"subject_{k}" for k in range(len(subjects))]
    lines = [line.strip() for line in body.split(";")]
    lines += [f"observe {item}" for item in evidence]
    lines += [f"{name} = 0.5 * ({subject})" for name, subject in zip(names, subjects)]
    outside = ppl.parse("\n".join(lines)).infer(query=names, seed=1)
    assert_means(outside, dict(zip(names, 0.5 * np.ravel(inside))))


@pytest.mark.parametrize("seed", range(101, 108))
def test_a_generated_inner_model_agrees_with_the_top_level(seed):
    """One of each family. `python -m tests.oracle.observers` tries many."""
    verdicts = observers.verdicts(seed, compiled=seed == 102)
    assert len(verdicts) >= 6 and {verdict.outcome for verdict in verdicts} == {"right"}, verdicts


def test_a_generated_model_notices_evidence_that_comes_too_early(monkeypatch):
    first_step = Instances.first_step_with
    monkeypatch.setattr(Instances, "first_step_with", lambda *args: first_step(*args) // 2)
    assert "wrong" in [verdict.outcome for verdict in observers.verdicts(46, compiled=False)]
