"""The oracle against closed forms and SciPy, and then ppl against the oracle on random programs."""

import numpy as np
import pytest
from oracle import laws
from oracle.checks import FAILURES, Trial, variants
from oracle.generator import case_of, generate
from oracle.reference import reference, weighted_draws
from scipy import stats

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


def test_a_seed_fixes_the_program():
    assert generate(5) == generate(5) != generate(6)


@pytest.mark.parametrize("seed", range(64))
def test_a_random_program_agrees_with_the_oracle(seed):
    case = generate(seed)
    failed = [o for o in Trial(case, seed).outcomes(variants(seed)) if o.verdict in FAILURES]
    assert not failed, f"{case.text}{case.data}"
