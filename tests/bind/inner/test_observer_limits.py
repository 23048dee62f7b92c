"""Inner models at their limits of work and precision: there is another way, or a clear refusal."""

import numpy as np
import pytest
from observer_helpers import answer, check, inner
from scipy import integrate, stats
from solver_helpers import Compiled

import ppl

LEARNER = inner(
    "b[1..3] ~ Normal(0, 1); for t in 1..30: o[t] ~ Normal(b[1] + t * b[2] + sin(t) * b[3], 1)"
)
LEARNING = LEARNER + "for t in 1..30: y[t] = expect(b[1] in m(1) given o[1..t] = 1..t)"
FIBONACCI = "def f(n) = 1 if n < 2 else f(n - 1) + f(n - 2)\ny = f(20)"

# Six unknowns of 41 values each, which are too many to take together
LINKS = "z1 ~ Binomial(40, 0.5)" + "".join(
    f"; z{k + 1} ~ Binomial(40, z{k} / 41)" for k in range(1, 6)
)
VALUES = np.arange(41)


def first_link_given(likelihood_of_last):
    moves = stats.binom.pmf(VALUES, 40, VALUES[:, None] / 41)
    likelihood = np.linalg.matrix_power(moves, 5) @ likelihood_of_last
    return np.average(VALUES, weights=stats.binom.pmf(VALUES, 40, 0.5) * likelihood)


@pytest.mark.parametrize(
    ("limit", "program", "message"),
    [
        ("inner.factor_graph.MAX_PAIRS", LEARNING, "takes more than 2 terms"),
        ("inner.local_models.MAX_WRITTEN_NODES", LEARNING, "terms, past the limit of 2"),
        ("equal_calls.MAX_SOLVED_CALLS", FIBONACCI, "`f` leads to more than 2 different calls"),
    ],
)
def test_refusals(limit, program, message, monkeypatch):
    monkeypatch.setattr(f"ppl.bind.{limit}", 2)
    with pytest.raises(ppl.Error, match=message):
        answer(program)


@pytest.mark.parametrize("limit", ["messages.MAX_GAUSSIANS", "time_slices.MAX_FRONTIER"])
def test_a_learner_who_hands_on_too_much_is_written_out(limit, monkeypatch):
    monkeypatch.setattr("ppl.bind.inner.local_models.MAX_WRITTEN_NODES", 100)
    ppl.parse(LEARNING).problem().bind()
    monkeypatch.setattr(f"ppl.bind.inner.{limit}", 2)
    with pytest.raises(ppl.Error, match="would be written out"):
        answer(LEARNING)


@pytest.mark.parametrize(
    ("last", "likelihood"),
    [
        ("o ~ Normal(z6, 1)", stats.norm.pdf(9, VALUES)),
        ("s ~ Normal(z6, 3); o ~ Normal(s, 4)", stats.norm.pdf(9, VALUES, 5)),
        ("o ~ Normal(0, 30 - z6)", np.nan_to_num(stats.norm.pdf(9, 0, (30 - VALUES).clip(1e-9)))),
    ],
    ids=["discrete", "with a Gaussian", "with a check that may fail"],
)
def test_no_check_enumerates_a_whole_chain(last, likelihood):
    wanted = {"expect(z1 in m(1) given o = 9)": first_link_given(likelihood)}
    check(inner(f"{LINKS}; {last}"), "folded", wanted)


def test_too_large_a_table_is_blamed_on_its_unknown_though_a_check_reads_it_first():
    model = inner("z[1..26] ~ Bernoulli(0.5); o ~ Poisson(sum(z) - z[1] + 0.5 * z[2])")
    with pytest.raises(ppl.Error, match="summing over `z` in `m` takes a table"):
        answer(model + "y = expect(o in m(1))")


def test_an_argument_with_too_many_settings_is_passed_on_as_it_is():
    models = "model near(c):\n    s ~ Normal(c, 1)\n"
    models += inner("z[1..40] ~ Bernoulli(a); e = expect(s in near(sum(z)))")
    check(models, "folded", {"expect(e in m(0.25))": 10})


def test_integers_that_lie_far_apart_are_not_taken_as_a_range():
    check(inner("k ~ Bernoulli(a)"), "folded", {"mode(posterior(1e12 * k in m(0.7)))": 1e12})


def test_rounding_decides_no_quantile_and_no_mode():
    deciles = "[quantile(posterior(k in m(1)), j / 10) for j in 1..9]"
    check(inner("k ~ Categorical(ones(10) / 10)"), "folded", {deciles: np.arange(1, 10)})
    tied = inner("k ~ Categorical([0.3, 0.1, 0.2, 0.25, 0.15])")
    check(tied, "folded", {"mode(posterior([1, 2, 2, 3, 4][k] in m(1)))": 1})


def test_rounding_does_not_make_collinear_evidence_proper():
    model = inner("u ~ Flat(); v ~ Flat(); o ~ Normal([0.1, 0.3] * u + [0.7, 2.1] * v, 1)")
    with pytest.raises(ppl.Error, match="is improper"):
        answer(model + "y = expect(u in m(1) given o = [1, 2])")


def test_many_probabilities_of_one_unknown_share_a_table():
    model = inner("k ~ Binomial(40, 0.5); o ~ Normal(k, 3)")
    joint = stats.binom.pmf(VALUES, 40, 0.5) * stats.norm.pdf(9, VALUES, 3)
    wanted = np.zeros(85)
    wanted[2:83:2] = joint / joint.sum()
    check(model, "folded", {"[expect(k == j / 2 in m(1) given o = 9) for j in -2..82]": wanted})


@pytest.mark.parametrize(("a", "is_valid"), [(30.5, True), (29.5, False)])
def test_a_running_check_counts_only_the_steps_that_are_seen(a, is_valid):
    """Each step has a check of its own, and there are too many to list for every question."""
    program = inner("z ~ Bernoulli(0.5); for t in 1..40: o[t] ~ Normal(z, a - t)")
    program += f"a ~ Normal({a}, 0.001)\n"
    program += "for t in 1..30: y[t] = expect(z in m(a) given o[1..t] = ones(t))"
    posterior = ppl.parse(program).infer(query="y", draws=5, chains=1, seed=1)
    assert any("must be positive" in text for text in posterior.warnings) != is_valid


def test_waves_that_crowd_against_a_pole_at_one_are_followed():
    def density(t):  # t = -log(1 - s) is Exponential(0.2)
        return stats.expon.pdf(t, scale=5) * stats.cauchy.pdf(1, np.sin(-3 * t))

    period = 2 * np.pi / 3
    evidence = integrate.quad(density, 0, period)[0] / -np.expm1(-0.2 * period)
    model = inner("s ~ Beta(1, 0.2); r ~ Cauchy(sin(3 * log(1 - s)), 1)")
    assert answer(model + "y = evidence(m(1) given r = 1)") == pytest.approx(np.log(evidence))


def test_waves_that_crowd_against_a_pole_elsewhere_are_refused():
    """The last panel is too short to show a power, and splitting it would be 1% wrong."""
    prior = "s ~ Uniform(1, 2); factor -0.8 * log(2 - s)"
    model = inner(prior + "; r ~ Cauchy(sin(3 * log(2 - s)), 1)")
    with pytest.raises(ppl.ModelError, match="the posterior of `s` in `m` must"):
        answer(model + "y = evidence(m(1) given r = 1)")


def test_a_quantity_that_overflows_where_there_is_no_mass_leaves_the_gradient_alone():
    def mean(a):
        def moment(k):
            def weighted(s):
                return np.exp(k * s - abs(1 - s) / 0.3) / (1 + (s - a) ** 2)

            return integrate.quad(weighted, -20, 20, points=[1], epsrel=1e-12)[0]

        return moment(1) / moment(0)

    model = inner("s ~ Cauchy(a, 1); r ~ Laplace(s, 0.3)")
    Compiled(model, "expect(exp(s) in m(a[1]) given r = 1)", 1).check(mean, 0.5, rtol=1e-5)
