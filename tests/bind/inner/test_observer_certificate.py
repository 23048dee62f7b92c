"""The certificate of inner models: it stops planted faults, and passes what is right."""

import dataclasses

import numpy as np
import pytest
from engine_helpers import assert_close
from observer_helpers import answer, inner
from scipy import stats

import ppl
from ppl.bind.inner import answers, expectations, inner_integrals, messages, variable_elimination
from ppl.bind.inner.inner_certificate import InnerCertificate
from ppl.ir.maths import ZERO, total

CUE = inner("s ~ Normal(1, 2); x ~ Normal(s, a); b ~ Normal(0, 1)")
COIN = inner("p ~ Beta(a, 1); x ~ Binomial(5, p)")
COINS = inner("p ~ Beta(a, 1); for t in 1..20: x[t] ~ Bernoulli(p)")
URN = inner("w ~ Dirichlet([a, 1, 2]); x ~ Categorical(w)")
SWITCH = inner("k ~ Categorical([0.2, 0.3, 0.5]); x ~ Normal(k, a)")
CHAIN = inner(
    "z[1] ~ Bernoulli(0.5); for t in 2..12: z[t] ~ Bernoulli(0.8 if z[t-1] else 0.3);"
    "for t in 1..12: x[t] ~ Normal(z[t], a)"
)


def wrapping(patch, owner, name, change):
    """Pass a function's result through `change`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args: change(original(*args), *args))


def overweigh_a_cue(patch):
    rotate = inner_integrals._rotate

    def overweighing(held, pivot, weight, slope, row):
        return rotate(held, pivot, weight if held.equals(0) else 1.01 * weight, slope, row)

    patch.setattr(inner_integrals, "_rotate", overweighing)


def shift_a_mean(patch):
    def shifted(block, *_):
        return dataclasses.replace(block, means={x: m + 0.01 for x, m in block.means.items()})

    wrapping(patch, inner_integrals, "InnerGaussian", shifted)


def drop_a_count(patch):
    wrapping(patch, inner_integrals, "statistics", lambda found, *_: found[:-1])


def drop_a_state(patch):
    summed = variable_elimination.summed
    patch.setattr(variable_elimination, "summed", lambda grid, parts: summed(grid, [*parts][1:]))


def deny_the_evidence(patch):
    patch.setattr(variable_elimination.Weight, "is_zero", property(lambda weight: ZERO))
    patch.setattr(variable_elimination, "summed", lambda *_: variable_elimination.NO_WEIGHT)


def tilt_the_weights(patch):
    def tilted(weights, *_):
        weights = [weights[0] * 1.001, *weights[1:]]
        return [weight / total(weights) for weight in weights]

    wrapping(patch, answers.DiscreteCases, "probabilities", tilted)


def reverse_the_weights(patch):
    wrapping(patch, answers.DiscreteCases, "probabilities", lambda weights, *_: weights[::-1])


def lose_a_statistic_of_a_message(patch):
    def halved(entries, *_):
        return {key: x if key is messages.WEIGHT else x / 2 for key, x in entries.items()}

    wrapping(patch, messages.MessageShape, "decomposed", halved)


def lose_a_covariance(patch):
    patch.setattr(expectations.GaussianAverage, "covariance", lambda *_: ZERO)


def deny_ties(patch):
    piecewise = expectations.Average._piecewise
    patch.setattr(
        expectations.Average,
        "_piecewise",
        lambda self, x, interval: ZERO if x.op == "eq" else piecewise(self, x, interval),
    )


def widen_a_law(patch):
    wrapping(patch, expectations.GaussianAverage, "variance", lambda found, *_: 2 * found)


def flatten_a_law(patch):
    wrapping(
        patch, answers.DiscreteCases, "log_probabilities", lambda logs, *_: [x / 2 for x in logs]
    )


FAULTS = [
    (overweigh_a_cue, CUE, "expect(s in m(a) given x = 3)"),
    (overweigh_a_cue, CUE, "evidence(m(a) given x = 3)"),
    (shift_a_mean, CUE, "expect(s in m(a) given x = 3)"),
    (drop_a_count, COIN, "expect(p in m(a) given x = 2)"),
    (drop_a_count, URN, "expect(w[1] in m(a) given x = 2)"),
    (drop_a_state, SWITCH, "evidence(m(a) given x = 2)"),
    (drop_a_state, CHAIN, "evidence(m(a) given x = ones(12))"),
    (deny_the_evidence, SWITCH, "evidence(m(a) given x = 2)"),
    (tilt_the_weights, SWITCH, "expect(k in m(a) given x = 2)"),
    (reverse_the_weights, CHAIN, "expect(z[6] in m(a) given x = ones(12))"),
    (lose_a_statistic_of_a_message, COINS, "expect(p in m(a) given x = ones(20))"),
    (lose_a_covariance, CUE, "expect(s^2 in m(a) given x = 0)"),
    (deny_ties, CUE, "expect(max(s, b) == s in m(a) given x = 1)"),
    (widen_a_law, CUE, "cdf(posterior(s in m(a) given x = 1), 2)"),
    (flatten_a_law, SWITCH, "logpdf(posterior(k in m(a) given x = 1), 1)"),
]
CALLERS = {
    "data": "a = 1.5\ny = {}",
    "unknown": "a ~ Gamma(9, 6)\ny = {}",
    "trials": "for i in 1..3:\n    c[i] ~ Gamma(9, 6)\n    a = c[i] + 1 / i\n    y[i] = {}",
}


def switch_off_the_certificate(patch):
    patch.setattr(InnerCertificate, "check_posterior", lambda *_: None)
    patch.setattr(InnerCertificate, "compare", lambda *_: None)


def assert_only_the_certificate_stops(plant, program, patch):
    right = answer(program)
    plant(patch)
    with pytest.raises(ppl.InferenceError, match="solution of `m` fails its check"):
        answer(program)
    switch_off_the_certificate(patch)
    assert not np.allclose(answer(program), right, rtol=1e-5)


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("plant", "model", "question"), FAULTS, ids=[f[0].__name__ for f in FAULTS]
)
def test_a_planted_fault_is_stopped(plant, model, question, caller, monkeypatch):
    assert_only_the_certificate_stops(plant, model + CALLERS[caller].format(question), monkeypatch)


def test_a_fault_within_a_nested_model_names_that_model(monkeypatch):
    program = CUE + "model outer():\n    k ~ DiscreteUniform(1, 3)\n"
    program += "y = expect(expect(s in m(k) given x = 3) in outer())"
    assert_only_the_certificate_stops(shift_a_mean, program, monkeypatch)


def test_the_certificate_moves_no_draw(monkeypatch):
    program = CUE + "a ~ Gamma(9, 6)\ny ~ posterior(s in m(a) given x = 3)"
    checked = answer(program)
    switch_off_the_certificate(monkeypatch)
    assert answer(program) == checked


def test_the_certificate_does_not_grow_with_the_trials(monkeypatch):
    sizes = []
    evaluate = InnerCertificate.check_posterior

    def counting(certificate):
        sizes.append(len(certificate.points.probe))
        evaluate(certificate)

    monkeypatch.setattr(InnerCertificate, "check_posterior", counting)
    for count in (10, 10_000):
        answer(CUE + f"for i in 1..{count}: y[i] = expect(s in m(1) given x = i)")
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("body", "question", "wanted"),
    [
        ("s ~ Normal(0, 6)", "exp(s) in m(0)", np.exp(18)),
        ("s ~ Normal(0, 20)", "exp(s) in m(0)", np.exp(200)),
        ("s ~ Normal(0, 1)", "s > 3.2 in m(0)", stats.norm.sf(3.2)),
        ("s ~ Normal(0, 1)", "(1e12 if s > 6 else s) in m(0)", 1e12 * stats.norm.sf(6)),
        ("k ~ Bernoulli(1e-9); s ~ Normal(1e12 * k, 1)", "s in m(0)", 1000),
        ("for i in 1..11: k[i] ~ Bernoulli(0.1)", "1e11 * prod(k) in m(0)", 1),
        ("k ~ DiscreteUniform(1, 3); s ~ Normal(1, 1)", "k * s in m(0)", 2),
        ("v ~ InverseGamma(1.01, 1)", "v in m(0)", 100),
        ("r ~ Gamma(1e-6, 1e-6)", "r in m(0)", 1),
        ("p ~ Beta(1e-5, 1)", "1e5 * p in m(0)", 1 / (1 + 1e-5)),
        ("p ~ Beta(0.001, 0.001)", "p > 0.5 in m(0)", 0.5),
        ("w ~ Dirichlet([0.001, 0.001, 0.002])", "w[3] in m(0)", 0.5),
        ("t ~ Gamma(0.51, 0.001); s ~ Normal(2, precision=t)", "s in m(0)", 2),
        ("p ~ Beta(1, 1); x ~ Binomial(1e12, p)", "p in m(0) given x = 3e11", 0.3),
        ("s ~ Normal(1e9, 1); x ~ Normal(s, 1e-6)", "s - 1e9 in m(0) given x = 1e9 + 2", 2),
        ("s ~ Normal(0, 1e8); x ~ Normal(s, 1e-8)", "s in m(0) given x = 5", 5),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1)", "s in m(0) given x = 1e8", 5e7),
        ("v ~ InverseGamma(3, 1e18); x ~ Normal(0, var=v)", "v in m(0) given x = 1e9", 6e17),
    ],
)
def test_rare_events_heavy_tails_and_extreme_numbers_raise_no_alarm(body, question, wanted):
    assert_close(answer(inner(body) + f"y = expect({question})"), wanted, rtol=1e-6)
