"""With a fault planted in a rewrite, the certificate alone must keep the answer right."""

from dataclasses import replace

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import integrate, stats

import ppl
from ppl.inference import rewrite_certificate
from ppl.inference.answer import Settings
from ppl.inference.exact import gaussian_block
from ppl.ir import interpreter
from ppl.ir.maths import ZERO, constraint
from ppl.passes import gaussian_elimination
from ppl.plan import simplification
from ppl.plan.planner import plan_chain
from ppl.plan.rules import bounds


def says_a_check_failed(posterior):
    return any("failed its check against the model" in step.why for step in posterior.plan)


NAIVE_BAYES = """
data kind[N], spotted[N]
share ~ Beta(1, 1)
rate[1..2] ~ Beta(1, 1)
for i in 1..N:
    kind[i] ~ Bernoulli(share)
    spotted[i] ~ Bernoulli(rate[1 + kind[i]])
"""
ANIMALS = {"kind": [1, 1, 1, 1, 0, 0, 0, None], "spotted": [1, 1, 1, 1, 0, 0, 1, 1]}
BLANK_IS_ONE = (5 / 9 * 5 / 6) / (5 / 9 * 5 / 6 + 4 / 9 * 2 / 5)
ANIMAL_MEANS = {
    "kind[8]": BLANK_IS_ONE,
    "rate[1]": BLANK_IS_ONE * 2 / 5 + (1 - BLANK_IS_ONE) * 3 / 6,
    "rate[2]": BLANK_IS_ONE * 6 / 7 + (1 - BLANK_IS_ONE) * 5 / 6,
}


def test_a_blank_label_is_solved_exactly():
    posterior = ppl.parse(NAIVE_BAYES).infer(ANIMALS, seed=1)
    assert posterior.method == "exact" and not says_a_check_failed(posterior)
    assert_means(posterior, ANIMAL_MEANS)


def test_an_interpreter_that_ignores_scatter(monkeypatch):
    run = interpreter._run_table
    monkeypatch.setattr(
        interpreter, "_run_table", lambda table, *rest: run(replace(table, scatter=None), *rest)
    )
    posterior = ppl.parse(NAIVE_BAYES).infer(ANIMALS, seed=1)
    assert posterior.method != "exact" and says_a_check_failed(posterior)
    assert_means(posterior, ANIMAL_MEANS)


CUBIC = """
data year[N], y[N]
b[1..4] ~ Flat()
noise {}
y ~ Normal(b[1] + b[2] * year + b[3] * year ^ 2 + b[4] * year ^ 3, noise)
"""
YEARS = np.arange(1981.0, 2021)
LEVELS = 2e-4 * (YEARS - 2000) ** 3 + np.random.default_rng(3).normal(0, 0.1, 40)


def cubic_term():
    """Least squares on centred years, which has the same leading coefficient: that, its standard
    error for unit noise, and the residual sum of squares."""
    design = np.vander(YEARS - 2000, 4)
    fit, (residuals,), *_ = np.linalg.lstsq(design, LEVELS)
    return fit[0], np.sqrt(np.linalg.inv(design.T @ design)[0, 0]), residuals


@pytest.mark.parametrize("planted", [False, True])
def test_normal_equations_in_an_exact_answer(monkeypatch, planted):
    if planted:
        monkeypatch.setattr(gaussian_block, "MAX_ROTATION_WORK", 0)
    posterior = ppl.parse(CUBIC.format("= 0.1")).infer({"year": YEARS, "y": LEVELS}, seed=1)
    mean, error, _ = cubic_term()
    assert posterior.method == "exact" and says_a_check_failed(posterior) == planted
    assert posterior.mean("b[4]") == pytest.approx(mean, abs=1e-4 * error)
    assert posterior.sd("b[4]") == pytest.approx(0.1 * error, rel=1e-5)


def test_normal_equations_in_a_chain_give_way_to_rotations():
    model = ppl.parse(CUBIC.format("~ HalfNormal(1)"))
    posterior = model.infer({"year": YEARS, "y": LEVELS}, seed=1)
    mean, _, residuals = cubic_term()

    def density(s):
        return stats.halfnorm.pdf(s) * (0.1 / s) ** 36 * np.exp(-residuals / (2 * s * s))

    moments = [integrate.quad(lambda s, k=k: s**k * density(s), 0.02, 0.5)[0] for k in (0, 1)]
    assert says_a_check_failed(posterior)
    assert_means(posterior, {"b[4]": mean, "noise": moments[1] / moments[0]})


GROUPS = """
data y[J] = [2.1, 0.4, 1.3, 3.0, -1.8]
tau ~ HalfNormal(2)
for j in 1..J:
    effect[j] ~ Normal(0, tau)
    y[j] ~ Normal(effect[j], 1)
"""


def test_an_integral_that_loses_a_term(monkeypatch):
    right = gaussian_elimination.integrate

    def without_one_square(joint, randoms, squares, *rest, **options):
        return right(joint, randoms, squares[:1], *rest, **options)

    monkeypatch.setattr("ppl.plan.rules.integrate.integrate", without_one_square)
    posterior = ppl.parse(GROUPS).infer(seed=1)
    tau = np.linspace(0, 15, 3001)
    likelihood = stats.norm.pdf([[2.1], [0.4], [1.3], [3.0], [-1.8]], 0, np.hypot(tau, 1)).prod(0)
    assert says_a_check_failed(posterior)
    assert_means(
        posterior, {"tau": np.average(tau, weights=stats.norm.pdf(tau, 0, 2) * likelihood)}
    )


def test_sums_of_data_that_drop_a_row(monkeypatch):
    right = simplification.compress
    monkeypatch.setattr(simplification, "compress", lambda t: right(t.take(np.arange(1, t.count))))
    y = np.append(30.0, np.linspace(-1, 1, 199))
    model = ppl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
    for off in ([], ["exact"]):
        posterior = model.infer({"y": y}, seed=1, off=off)
        assert says_a_check_failed(posterior)
        assert_means(posterior, {"m": 30 / 201})


def test_a_wrong_rewrite_is_the_rule_that_is_switched_off(monkeypatch):
    def with_the_last_term_doubled(joint):
        return joint.having(terms=[*joint.terms, joint.terms[-1]]), []

    monkeypatch.setattr(bounds, "with_bounds_from_evidence", with_the_last_term_doubled)
    monkeypatch.setattr(bounds, "with_bounds_on_counts", lambda joint: (joint, joint.randoms))
    model = ppl.parse("data y = 3\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
    posterior = model.infer(seed=1, off=["exact", "integrate"])
    assert says_a_check_failed(posterior)
    assert any("`bounds`" in step.step + step.why for step in posterior.plan)
    assert_means(posterior, {"m": 1.5})


def with_a_floor_at_zero(joint):
    (random,) = joint.randoms
    return joint.having(randoms=[replace(random, lower=ZERO)]), [random]


def without_negative_values(joint):
    (random,) = joint.randoms
    cut = random.density.having(constraint(random.value > 0))
    return joint.having(terms=[*joint.terms, cut]), [random]


@pytest.mark.parametrize("planted", [with_a_floor_at_zero, without_negative_values])
def test_a_rewrite_that_keeps_the_chains_out_of_a_region(monkeypatch, planted):
    monkeypatch.setattr(bounds, "with_bounds_from_evidence", planted)
    model = ppl.parse("data y = 1\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
    posterior = model.infer(seed=1, off=["exact", "integrate"])
    assert says_a_check_failed(posterior)
    assert_means(posterior, {"m": 0.5})


def test_a_rewrite_is_checked_at_fewer_draws_if_the_data_are_many(monkeypatch):
    model = ppl.parse("data y[N]\nm ~ Normal(3, 1)\ncondition m > 0\ny ~ Cauchy(m, 1)")
    allows, gaps = rewrite_certificate.AsWritten.allows, []

    def counted(self, gap, chain):
        gaps.append(gap)
        return allows(self, gap, chain)

    def draws_checked(rows):
        gaps.clear()
        bound = model.problem({"y": np.linspace(0, 1, rows)}).bind().bound.branch()
        rewrite_certificate.certify_rewrites(plan_chain(bound), Settings(seed=1))
        return len(gaps)

    monkeypatch.setattr(rewrite_certificate.AsWritten, "allows", counted)
    assert 0 < draws_checked(200_000) < draws_checked(10) / 2
